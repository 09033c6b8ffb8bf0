"""Every file and worksheet that the course has received. Things are only ever added."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from autograder.course import documents
from autograder.course.documents import with_tuples
from autograder.formats import storage, times
from autograder.formats.errors import Refused

ID_LENGTH = 12


@dataclass(frozen=True)
class Handin:
    """One file, with all that its download said about it."""

    file: str
    digest: str = ""
    """Of its bytes, which are kept under that name. Empty if they could not be read."""
    sender: str = ""
    """The id in the LMS, or the folder's name. Empty if the file does not say whose it is."""
    name: str = ""
    lms: str = ""
    time: str = ""
    """As it was given, so that correcting the course's time zone corrects it too."""
    late: bool = False
    serial: int = 0
    modified: float = 0
    secret: str = ""
    """By which nbgrader's exchange returns feedback to the sender alone."""
    unreadable: str = ""
    """Completes "The file ..."."""
    unpacked: bool = False
    """A ZIP, whose members are hand-ins of their own."""
    replaces: str = ""
    """For a fix, the id of the hand-in that it stands for, if the instructor named one."""
    notebook: str = ""
    """For a file that the record never had: the notebook that it was handed in as."""
    id: str = ""

    def named(self) -> "Handin":
        """With an id that is the same whenever, and in whatever order, this file arrives."""
        facts = (self.file, self.digest, self.sender, self.time, self.late, self.replaces)
        return replace(self, id=storage.digest(facts)[:ID_LENGTH])


@dataclass(frozen=True)
class Upload:
    """One sender's files in one download."""

    id: str
    handins: tuple[Handin, ...]

    @staticmethod
    def of(handins: Sequence[Handin], kind: "Kind") -> "Upload":
        named = tuple(handin.named() for handin in handins)
        return Upload(storage.digest((str(kind), sorted(h.id for h in named)))[:ID_LENGTH], named)


@dataclass(frozen=True)
class Row:
    """A participant in one assignment's worksheet. Times are ISO 8601, on the LMS's clock."""

    participant: str
    name: str
    ids: tuple[str, ...] = ()
    group: str = ""
    time: str = ""
    seconds_late: float | None = None
    """The least that the status can mean, and 0 for work in time. None if it cannot be read."""
    extension: str = ""
    most_seconds_late: float | None = None
    status: str = ""
    """In the LMS's own words."""
    draft: bool = False
    """Whether the student may not have meant to hand this in yet."""


class Kind(StrEnum):
    DOWNLOAD = "download"
    FIXES = "fixes"
    SUBMITTED = "submitted"
    RECOVERED = "recovered"
    WORKSHEET = "worksheet"


@dataclass(frozen=True)
class Download:
    """One PATH or worksheet of one command."""

    kind: Kind
    source: str
    uploads: tuple[Upload, ...] = ()
    """On record, only those that were new."""
    notebooks: tuple[str, ...] = ()
    """The only ones that count, if any were named."""
    rows: tuple[Row, ...] = ()
    downloads: tuple[str, ...] = ()
    """For a worksheet: the ids of the downloads that were passed beside it."""
    is_template: bool = False
    """For a worksheet: whether it was passed only to be filled in."""
    folder: str = ""
    """Where it lay, if it was a folder. What lies there later has replaced it."""
    other_files: tuple[str, ...] = ()
    """The names of files that are nobody's and are no work, such as an index."""
    holds: tuple[str, ...] = ()
    """The ids of all its uploads, new or not."""
    id: str = ""
    number: int = 0
    received: str = ""


class Received:
    def __init__(self, root: Path) -> None:
        self._files = root / documents.FOLDER / "files"
        self._log = root / documents.FOLDER / "received"
        last = max((int(path.stem) for path in self._log.glob("[0-9]" * 5 + ".json")), default=0)
        self.downloads = [documents.load(self._path(n + 1), _download) for n in range(last)]

    def _path(self, number: int) -> Path:
        return self._log / f"{number:05}.json"

    def add(self, download: Download) -> Download:
        """What is on record already is not added again. Returns the download as it is on record."""
        holds = tuple(sorted(upload.id for upload in download.uploads))
        name = storage.digest((holds, download.rows))[:ID_LENGTH]
        # submitted/ is a place, not a download: a file put back there is news, unless it has a time.
        put_back = download.kind is Kind.SUBMITTED
        known = {upload.id for earlier in self.downloads for upload in earlier.uploads}
        new = tuple(
            upload
            for upload in download.uploads
            if upload.id not in known or (put_back and not all(h.time for h in upload.handins))
        )
        download = replace(download, uploads=new, holds=holds, id=name)
        if not new and (earlier := self._same_as(download)):
            return earlier
        download = replace(download, number=len(self.downloads) + 1, received=times.now())
        fields = dict(vars(download))
        fields["parcels"] = fields.pop("uploads")
        documents.save(self._path(download.number), **fields)
        self.downloads.append(download)
        return download

    def _same_as(self, download: Download) -> Download | None:
        """A folder that has gone back to what it held before is news."""
        from_there = [d for d in self.downloads if d.folder and d.folder == download.folder]
        if from_there and from_there[-1].id != download.id:
            return None
        for earlier in self.downloads:
            same = all(
                getattr(earlier, name) == getattr(download, name)
                for name in ("id", "notebooks", "downloads")
            )
            if same and (download.is_template or not earlier.is_template):
                return earlier
        return None

    def keep(self, data: bytes) -> str:
        digest = storage.digest(data)
        storage.write(self.path_of(digest), data)
        return digest

    def path_of(self, digest: str) -> Path:
        return self._files / digest

    def kept(self) -> set[str]:
        return {path.name for path in self._files.glob("*")}

    def read(self, handin: Handin) -> bytes:
        path = self.path_of(handin.digest)
        if storage.digest(data := path.read_bytes()) != handin.digest:
            path.replace(path.with_suffix(".damaged"))
            raise Refused(
                f"The record's copy of {handin.file} was damaged. Pass its download to "
                "`flashgrade grade` again, or run that with no path to go on without it."
            )
        return data


def _download(fields: dict[str, Any]) -> Download:
    fields["kind"] = Kind(fields["kind"])
    fields["rows"] = [Row(**with_tuples(row)) for row in fields["rows"]]
    fields["uploads"] = [
        Upload(upload["id"], tuple(Handin(**h) for h in upload["handins"]))
        for upload in fields.pop("parcels")
    ]
    return Download(**with_tuples(fields))

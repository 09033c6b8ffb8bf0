"""Every file and worksheet that the course has received. Things are only ever added."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from autograder import storage, times
from autograder.errors import Refused
from autograder.record import documents
from autograder.record.documents import with_tuples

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

    @property
    def source(self) -> str:
        """The sender, told apart from all others: one Moodle number may pass to another person."""
        if self.lms == "moodle":
            return f"{self.name}_{self.sender}"
        return self.sender or self.id

    def named(self) -> "Handin":
        """With an id that is the same whenever, and in whatever order, this file arrives."""
        facts = (self.file, self.digest, self.sender, self.time, self.late, self.replaces)
        return replace(self, id=storage.digest(facts)[:ID_LENGTH])


@dataclass(frozen=True)
class Parcel:
    """One sender's files in one download."""

    id: str
    handins: tuple[Handin, ...]

    @staticmethod
    def of(handins: Sequence[Handin], kind: "Kind") -> "Parcel":
        named = tuple(handin.named() for handin in handins)
        return Parcel(storage.digest((str(kind), sorted(h.id for h in named)))[:ID_LENGTH], named)


@dataclass(frozen=True)
class Row:
    """A participant in a Moodle grading worksheet. Times are ISO 8601, in the course's zone."""

    participant: str
    name: str
    ids: tuple[str, ...] = ()
    group: str = ""
    time: str = ""
    seconds_late: float | None = None
    """As the status says. None if it is in a language that is not understood."""
    extension: str = ""


class Kind(StrEnum):
    DOWNLOAD = "download"
    FIXES = "fixes"
    SUBMITTED = "submitted"
    RECOVERED = "recovered"
    WORKSHEET = "worksheet"


@dataclass(frozen=True)
class Delivery:
    """One PATH or worksheet of one command."""

    kind: Kind
    source: str
    parcels: tuple[Parcel, ...] = ()
    """On record, only those that were new."""
    notebooks: tuple[str, ...] = ()
    """The only ones that count, if any were named."""
    rows: tuple[Row, ...] = ()
    downloads: tuple[str, ...] = ()
    """For a worksheet: the ids of the downloads that were passed beside it."""
    holds: tuple[str, ...] = ()
    """The ids of all its parcels, new or not."""
    id: str = ""
    number: int = 0
    received: str = ""


class Received:
    def __init__(self, root: Path) -> None:
        self._files = root / documents.FOLDER / "files"
        self._log = root / documents.FOLDER / "received"
        last = max((int(path.stem) for path in self._log.glob("[0-9]" * 5 + ".json")), default=0)
        self.deliveries = [documents.load(self._path(n + 1), _delivery) for n in range(last)]

    def _path(self, number: int) -> Path:
        return self._log / f"{number:05}.json"

    def add(self, delivery: Delivery) -> Delivery:
        """What is on record already is not added again. Returns the delivery as it is on record."""
        holds = tuple(sorted(parcel.id for parcel in delivery.parcels))
        name = storage.digest((holds, delivery.rows))[:ID_LENGTH]
        # submitted/ is a place, not a download: a file put back there is news, unless it has a time.
        put_back = delivery.kind is Kind.SUBMITTED
        known = {parcel.id for earlier in self.deliveries for parcel in earlier.parcels}
        new = tuple(
            parcel
            for parcel in delivery.parcels
            if parcel.id not in known or (put_back and not all(h.time for h in parcel.handins))
        )
        facts = (name, delivery.notebooks, delivery.downloads)
        for earlier in () if new else self.deliveries:
            if (earlier.id, earlier.notebooks, earlier.downloads) == facts:
                return earlier
        number = len(self.deliveries) + 1
        delivery = replace(
            delivery, parcels=new, holds=holds, id=name, number=number, received=times.now()
        )
        documents.save(self._path(number), **vars(delivery))
        self.deliveries.append(delivery)
        return delivery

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


def _delivery(fields: dict[str, Any]) -> Delivery:
    fields["kind"] = Kind(fields["kind"])
    fields["rows"] = [Row(**with_tuples(row)) for row in fields["rows"]]
    fields["parcels"] = [
        Parcel(parcel["id"], tuple(Handin(**with_tuples(h)) for h in parcel["handins"]))
        for parcel in fields["parcels"]
    ]
    return Delivery(**with_tuples(fields))

"""COURSE/submitted, which is both a way in and the place where nbgrader's tools look for work.

The record notes what lay at each path, so that the copies put there are not taken for hand-ins.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from autograder.course import documents
from autograder.course.received import Handin, Kind, Received
from autograder.formats import storage
from autograder.formats.files import File, list_files
from autograder.lms import downloads
from flashcourse.notebook.reading import Unreadable


class _Seen(NamedTuple):
    stamp: str
    digest: str
    ours: bool = False
    before: str = ""
    """While a copy is being put here, the digest of what it replaces."""
    text: str = ""
    """Of a time or a secret that we put here."""


class Submitted:
    def __init__(self, root: Path, folder: Path, received: Received) -> None:
        self._folder, self._received = folder, received
        self._path = root / documents.FOLDER / "submitted.json"
        self._seen: dict[str, _Seen] = {}
        if self._path.exists():
            self._seen = documents.load(
                self._path, lambda fields: {k: _Seen(*v) for k, v in fields["files"].items()}
            )

    def take_in(self) -> None:
        """Add to the record the files that are new or changed."""
        files = list_files(self._folder, ExitStack()) if self._folder.is_dir() else []
        seen, fresh = dict(self._seen), set()
        for file in files:
            last = seen.get(name := str(file))
            if last and last.stamp == file.stamp and file.stamp:
                continue
            data = _read(file)
            digest = storage.digest(data.strip() if file.parts[-1] == downloads.STAMP else data)
            if last and (digest in (last.digest, last.before) or self._is_cut_copy(last, data)):
                seen[name] = _Seen(file.stamp, digest, last.ours, text=last.text)
            else:
                seen[name] = _Seen(file.stamp, digest)
                fresh.add(file.parts)
        news = self._news(files, fresh)
        download = downloads.sort(news, Kind.SUBMITTED, self._folder.name, self._received.keep)
        if download.uploads:
            self._received.add(download)
        self._save(seen)

    def _news(self, files: list[File], fresh: set[tuple[str, ...]]) -> list[File]:
        """The fresh files with their times. A new time makes a new hand-in of all that lies beside it."""
        restamped = {parts[:-1] for parts in fresh if parts[-1] == downloads.STAMP}
        tops, news = {parts[0] for parts in fresh}, []
        for top, below in groupby(files, key=lambda file: file.parts[0]):
            own = list(below) if top in tops else []
            # A folder here is a student's, unless it holds an LMS's download.
            for file, renamed in zip(own, downloads.unwrap(own, self._folder, ()), strict=True):
                is_label = file.parts[-1] in (downloads.STAMP, downloads.SECRET)
                if is_label or file.parts in fresh or file.parts[:-1] in restamped:
                    news.append(renamed)
        return news

    def _is_cut_copy(self, last: _Seen, data: bytes) -> bool:
        """What a full disk or a power cut leaves of one of our copies."""
        if not last.ours:
            return False
        kept = self._received.path_of(last.digest)
        return (kept.read_bytes() if kept.exists() else last.text.encode()).startswith(data)

    def show(self, wanted: Mapping[str, Handin | str | None]) -> None:
        """Make each path hold a hand-in, a text or nothing, and remove our other copies."""
        digests = {
            name: content.digest
            if isinstance(content, Handin)
            else content and storage.digest(content.encode())
            for name, content in wanted.items()
        }
        digests |= {name: None for name, s in self._seen.items() if s.ours and name not in wanted}
        changes, busy = {}, set()
        for name, digest in digests.items():
            last = self._seen.get(name, _Seen("", ""))
            stamp = storage.stamp_of(f"{self._folder}/{name}")
            if stamp and stamp != last.stamp:  # it came while we were grading
                busy.add(name.rpartition("/")[0])
            elif (digest or "") != (last.digest if stamp else ""):
                changes[name] = digest
        changes = {
            name: digest
            for name, digest in changes.items()
            if name.rpartition("/")[0] not in busy and not self._is_linked(name)
        }
        coming = {
            name: _Seen("", digest, True, self._seen.get(name, _Seen("", "")).digest)
            for name, digest in changes.items()
            if digest
        }
        self._save(self._seen | coming)
        seen = dict(self._seen)
        for name in changes:
            path, content = self._folder / name, wanted.get(name)
            if not content:
                storage.remove(path, self._folder)
                del seen[name]
                continue
            data = self._received.read(content) if isinstance(content, Handin) else content
            storage.write(path, data, durable=False)
            seen[name] = _Seen(
                storage.stamp_of(path),
                coming[name].digest,
                True,
                text=data if isinstance(data, str) else "",
            )
        self._save(seen)

    def _is_linked(self, name: str) -> bool:
        steps = (Path(name), *Path(name).parents[:-1])
        return any((self._folder / step).is_symlink() for step in steps)

    def _save(self, seen: dict[str, _Seen]) -> None:
        if seen != self._seen:
            documents.save(self._path, files=seen)
            self._seen = seen


def _read(file: File) -> bytes:
    try:
        return file.read()
    except Unreadable as error:
        return str(error).encode()

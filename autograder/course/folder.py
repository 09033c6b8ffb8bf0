"""A course folder: a standard nbgrader course with one assignment for each notebook."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

import filelock
from dateutil import tz
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

from autograder.course import config
from autograder.course.penalty import LatePenalty
from autograder.formats import storage, times
from autograder.formats.errors import Refused
from autograder.formats.words import inert
from flashcourse.notebook.assignment import Assignment, from_cells
from flashcourse.notebook.reading import Cell, Unreadable, read_cells


@dataclass(frozen=True)
class Course:
    root: Path
    config: Config
    zone_name: str
    zone: tzinfo
    penalty: LatePenalty

    @functools.cached_property
    def layout(self) -> CourseDirectory:
        return CourseDirectory(config=self.config)

    def zone_called(self, name: str) -> tzinfo:
        """For a name that c.Exchange.timezone has, or once had."""
        return self.zone if name == self.zone_name else _zone(name)

    @property
    def submitted(self) -> Path:
        return self.root / self.layout.submitted_directory

    def owns(self, path: Path) -> bool:
        """Whether it is, or lies in, something that cannot be made again."""
        kept = ("record", self.layout.source_directory, "roster.json", "gradebook.db", config.FILE)
        return any(path.resolve().is_relative_to(self.root / name) for name in kept)

    def cache(self, name: str) -> Path:
        return self.root / "cache" / f"{name}.json"

    def relative(self, step: str, student: str, notebook: str) -> str:
        """`folder`, from the course's root. Quick enough to call for every page of a term."""
        return self._patterns[step].format(student_id=inert(student), assignment_id=notebook)

    @functools.cached_property
    def _patterns(self) -> dict[str, str]:
        structure = self.layout.directory_structure
        return {
            step: structure.replace("{nbgrader_step}", getattr(self.layout, f"{step}_directory"))
            for step in ("source", "release", "submitted", "autograded", "feedback")
        }

    def folder(self, step: str, student: str, notebook: str) -> Path:
        """`step` is one of nbgrader's, such as "source" or "feedback"."""
        return self.root / self.relative(step, student, notebook)

    def source_file(self, notebook: str) -> Path:
        return self.folder("source", ".", notebook) / f"{notebook}.ipynb"

    def source_names(self) -> list[str]:
        folders = (self.root / self.layout.source_directory).glob("*")
        return sorted(path.name for path in folders if self.source_file(path.name).is_file())

    @functools.cached_property
    def sources(self) -> dict[str, list[Cell]]:
        """The cells of each source notebook, by name."""
        sources = {}
        for name in self.source_names():
            try:
                sources[name] = read_cells(self.source_file(name))
            except Unreadable as error:
                raise Refused(f"{self.source_file(name)} {error}.") from None
        if not sources:
            raise Refused(f"{self.root} has no source notebooks. Run `flashgrade init` on it.")
        return sources

    @functools.cached_property
    def assignments(self) -> dict[str, Assignment]:
        return {name: from_cells(name, cells) for name, cells in self.sources.items()}

    @functools.cached_property
    def with_sweeps(self) -> set[str]:
        """The notebooks that have students make a sweep*.json."""
        asks = re.compile(r"sweep\.json|\bsweep\.run\(").search
        return {n for n, cells in self.sources.items() if any(asks(c.source) for c in cells)}

    @contextlib.contextmanager
    def locked(self, say: Callable[[str], None]) -> Iterator[None]:
        """Wait for any other command on this course. The lock dies with its process."""
        lock = filelock.FileLock(self.root / ".flashgrade.lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            say("Another flashgrade is working on this course. Waiting for it to finish.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def shelve(root: Path, file: Path) -> Path:
    """Keep a copy of a file that is about to be replaced, where nbgrader will not release it."""
    shelf = root / "replaced"
    copy = shelf / f"{file.stem}.{len(list(shelf.glob(f'{file.stem}.*'))) + 1}{file.suffix}"
    storage.write(copy, file.read_bytes())
    return copy


def open_course(root: Path) -> Course:
    """A fault in the settings stops a command here, before it has changed anything."""
    root = root.resolve()
    settings = config.load(root)
    name = settings.Exchange.get("timezone", "UTC")
    return Course(root, settings, name, _zone(name), LatePenalty(root, settings))


def _zone(name: object) -> tzinfo:
    if isinstance(name, str) and name and (zone := tz.gettz(name) or times.zone_named(name)):
        return zone
    raise Refused(f"c.Exchange.timezone is {name!r}, which is not a time zone.")


def choose(wanted: Iterable[str], names: Iterable[str]) -> list[str]:
    """The `names` that `wanted` asks for, in full or by number; all of them if it is empty."""
    names, chosen = list(names), set()
    for word in wanted:
        number = f"{word.zfill(2)}_"
        matches = [n for n in names if n == word.removesuffix(".ipynb") or n.startswith(number)]
        if not matches:
            raise Refused(f"There is no notebook {word!r}. Choose from: {', '.join(names)}.")
        chosen.update(matches)
    return [name for name in names if name in chosen or not chosen]

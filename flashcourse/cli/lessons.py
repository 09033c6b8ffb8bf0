"""Bring one saved notebook up to date with the installed lesson, and keep a copy of the old file."""

import functools
import itertools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from flashcourse.core import files, paths
from flashcourse.frontend import languages
from flashcourse.notebook import migrating, stamps, updating
from flashcourse.notebook.assignment import TEST_PREFIX, Assignment, from_cells, released
from flashcourse.notebook.picking import UnknownNotebook, recognise
from flashcourse.notebook.reading import Cell, Document, Unreadable, cells_of, read_document
from flashcourse.notebook.stamps import Stamp


@dataclass(frozen=True)
class Outcome:
    changed: bool = False
    remarks: tuple[str, ...] = ()
    """Sentences for the student."""


@dataclass(frozen=True)
class Lesson:
    """An installed notebook, which an instructor may have adapted."""

    name: str

    @functools.cached_property
    def _installed(self) -> Document:
        return read_document(paths.NOTEBOOKS / f"{self.name}.ipynb")

    @property
    def is_adapted(self) -> bool:
        return stamps.read(self._installed) != stamps.of_cells(cells_of(self._installed))

    def in_language(self, language: str) -> Document:
        """As a student is given it. A language that the course no longer has gives English."""
        notebook = dict(self._installed)
        if language in languages.available():
            import nbformat

            english = nbformat.reads(json.dumps(notebook), 4)
            translated = languages.with_notice(self.name, english, language)
            notebook = json.loads(nbformat.writes(translated))
        stamps.write(notebook, stamps.of_cells(cells_of(notebook)))
        return notebook


def to_bytes(notebook: Document) -> bytes:
    """As Jupyter writes it. A lone surrogate becomes JSON's escape for it."""
    text = json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")


def update(
    file: Path, lesson: Lesson, language: str | None = None, noted: Stamp | None = None
) -> Outcome:
    """With no `language`, the notebook keeps its own. `noted` stands in for a stamp that is lost."""
    try:
        saved = read_document(file)
        new, remarks = _updated(saved, lesson, language or languages.of(saved), noted or {})
    except Unreadable as error:
        advice = "Repair it, or move it away and run `flashcourse start` for a new one."
        return Outcome(remarks=(f"{file} {error}. It was left as it is. {advice}",))
    return _save(file, saved, new, [f"{file.name}: {remark}" for remark in remarks])


def _lesson_of(file: Path) -> Lesson | None:
    """None for a notebook of the student's own. Raises Unreadable."""
    cells = cells_of(read_document(file))
    try:
        assignment = recognise(cells, released())
    except Unreadable:
        return None
    # A scratch notebook may define an exercise's function too, but has none of our tests.
    return Lesson(assignment.name) if _has_a_test(cells, assignment) else None


def update_any(file: Path) -> Outcome:
    """A lesson under any name, or a notebook that only uses our modules. Raises Unreadable."""
    if lesson := _lesson_of(file):
        return update(file, lesson)
    saved = read_document(file)
    return _save(file, saved, migrating.with_new_names(saved, {}), [])


def _has_a_test(cells: list[Cell], assignment: Assignment) -> bool:
    headers = tuple(f"{TEST_PREFIX} {test.id} " for test in assignment.tests)
    return any(cell.source.startswith(headers) for cell in cells)


def _updated(
    saved: Document, lesson: Lesson, language: str, noted: Stamp
) -> tuple[Document, list[str]]:
    if stamps.is_from_a_later_version(saved):
        return saved, ["a later version of FlashCourse made it, so it was left as it is."]
    today, cells = lesson.in_language(language), cells_of(saved)
    stamp = stamps.read(saved) or stamps.likeliest(lesson.name, cells, [noted, stamps.read(today)])
    renamed = migrating.with_new_names(saved, stamp)
    if stamps.read(saved) == stamps.read(today):  # cells that were moved or deleted stay so
        if languages.of(saved) != language:
            renamed["metadata"]["flashcourse"] = stamps.settings(today)
        return renamed, []
    assignment = from_cells(lesson.name, cells_of(today))
    try:
        if assignment.exercises:
            recognise(cells, [assignment])
    except UnknownNotebook:
        raise Unreadable("has none of this lesson's exercises") from None
    if not lesson.is_adapted and updating.is_adapted(cells, stamp, cells_of(today)):
        return renamed, [
            "it has tests or questions that the installed course lacks, so it keeps its text."
        ]
    update = updating.update(saved, stamp, today, lesson.in_language(languages.of(saved)))
    if names := updating.regraded(saved, update.notebook, assignment):
        return renamed, [
            f"it keeps its text, since an update would change which version of {', '.join(names)} "
            "is graded. Put the version that you want in its answer cell, and delete the others."
        ]
    remarks = [
        f"cell {number} is your version of the cell below it, which has changed."
        for number in update.beside
    ]
    remarks += [
        f"the starter of {name} has changed, and your answer is kept. Reset shows the new starter."
        for name in update.new_starters
    ]
    return update.notebook, remarks


def _save(file: Path, old: Document, new: Document, remarks: list[str]) -> Outcome:
    if to_bytes(new) == to_bytes(old):
        return Outcome(False, tuple(remarks))
    copy = _keep_a_copy(file)
    files.write(file.resolve(), to_bytes(new))
    shutil.copystat(copy, file)  # "Continue where I stopped" goes by the time of the last save
    return Outcome(
        True, (f"{file.name} is updated, and your work is kept. The old file is {copy}.", *remarks)
    )


def _keep_a_copy(file: Path) -> Path:
    """No earlier copy is replaced, and a run that follows a kill makes no second one."""
    content, folder = file.read_bytes(), file.parent / paths.SAVED_ANSWERS
    names = (folder / f"{file.stem}_{number}{file.suffix}" for number in itertools.count(1))
    copy = next(name for name in names if not name.exists() or name.read_bytes() == content)
    files.write(copy, content)
    shutil.copystat(file, copy)
    return copy

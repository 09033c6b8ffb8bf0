"""An outline of each lesson as the course last took it, which shows what its instructor has changed.

An outline holds each cell's name, a digest of its text, and its points.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from nbformat import NotebookNode

from autograder.course import documents
from autograder.formats import storage
from flashcourse.notebook.assignment import TEST_PREFIX

PRINTED_POINTS = re.compile(rf"\A({TEST_PREFIX} \S+|### Question: `\w+`) \([\d.]+ points?\)")
# The outlines of the releases whose courses kept none.
_RELEASED = Path(__file__).with_name("released_lessons.json")


class Summary(NamedTuple):
    text: str
    points: float | None


Outline = dict[str, Summary]
"""By `key_of`, in the notebook's order."""


def summary(cell: NotebookNode) -> Summary:
    ours = sorted(cell.metadata.get("flashcourse", {}).items())
    text = storage.digest((cell.cell_type, PRINTED_POINTS.sub(r"\1", cell.source).strip(), ours))
    return Summary(text[:8], cell.metadata.get("nbgrader", {}).get("points"))


def key_of(cell: NotebookNode) -> str:
    """The id of a cell that nbgrader does not name changes with its place, so its text must do."""
    return cell.metadata.get("nbgrader", {}).get("grade_id") or f"#{summary(cell).text}"


def outline(notebook: NotebookNode) -> Outline:
    return {key_of(cell): summary(cell) for cell in notebook.cells}


def _parsed(stored: Mapping[str, Mapping[str, list]]) -> dict[str, Outline]:
    return {name: {k: Summary(*v) for k, v in cells.items()} for name, cells in stored.items()}


class Bases:
    def __init__(self, root: Path) -> None:
        self._path = root / documents.FOLDER / "lessons.json"
        self._taken: dict[str, Outline] = {}
        if self._path.exists():
            self._taken = documents.load(self._path, lambda fields: _parsed(fields["lessons"]))

    def of(self, name: str, own: NotebookNode) -> Outline:
        """If none is on record, that of the release which the course's copy is most like."""
        if name in self._taken:
            return self._taken[name]
        releases = [_parsed(lessons) for lessons in json.loads(_RELEASED.read_bytes()).values()]
        cells = set(outline(own).items())
        candidates = [lessons[name] for lessons in releases if name in lessons]
        return min(candidates, key=lambda base: len(cells ^ set(base.items())), default={})

    def note(self, taken: Mapping[str, Outline]) -> None:
        if taken:
            self._taken |= taken
            documents.save(self._path, lessons=self._taken)

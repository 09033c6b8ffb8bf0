"""Give a course today's lesson, and keep what its instructor has changed in their own copy.

That is a three-way merge. The base is the lesson as the course last took it, of which the record
keeps only an outline: each cell's name, a digest of its text, and its points.
"""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from nbformat import NotebookNode

from autograder.course import documents
from autograder.formats import storage
from autograder.formats.words import Say, listed
from autograder.publish import editing, notebooks
from flashcourse.notebook.assignment import from_cells

# The outlines of the releases whose courses kept none.
_RELEASED = Path(__file__).with_name("released_lessons.json")


class Summary(NamedTuple):
    text: str
    points: float | None


Outline = dict[str, Summary]
"""By `_key`, in the notebook's order."""


def _summary(cell: NotebookNode) -> Summary:
    ours = sorted(cell.metadata.get("flashcourse", {}).items())
    text = storage.digest((cell.cell_type, editing.without_points(cell.source).strip(), ours))
    return Summary(text[:8], editing.flags(cell).get("points"))


def _key(cell: NotebookNode) -> str:
    """The id of a cell that nbgrader does not name changes with its place, so its text must do."""
    return editing.flags(cell).get("grade_id") or f"#{_summary(cell).text}"


def outline(notebook: NotebookNode) -> Outline:
    return {_key(cell): _summary(cell) for cell in notebook.cells}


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

    def note(self, taken: Mapping[str, NotebookNode]) -> None:
        if taken:
            self._taken |= {name: outline(lesson) for name, lesson in taken.items()}
            documents.save(self._path, lessons=self._taken)


def merged(
    name: str, base: Outline, own: NotebookNode, lesson: NotebookNode, say: Say
) -> NotebookNode:
    """Where both have changed a test or an answer, the instructor's stands."""
    result, theirs, today = copy.deepcopy(lesson), outline(own), outline(lesson)
    removed = base.keys() - theirs.keys()
    for title, exercise in from_cells(name, notebooks.cells_of(lesson)).exercises.items():
        if title in removed:
            editing.drop(result, title, [test.id for test in exercise.tests], lambda _: None)
    cells = [cell for cell in result.cells if _key(cell) not in removed]
    place, overruled = 0, []
    for cell in own.cells:
        key, keys = _key(cell), [_key(other) for other in cells]
        was, now = base.get(key), _summary(cell)
        if key in keys:
            place = keys.index(key)
            points = now.points if was is None or was.points != now.points else today[key].points
            if was is None or was.text != now.text:
                cells[place] = copy.deepcopy(cell)
                if was and today[key].text not in (was.text, now.text):
                    overruled.append(key)
            if points is not None:
                editing.flags(cells[place])["points"] = points
            place += 1
        elif was is None or (was.text != now.text):
            cells.insert(place, copy.deepcopy(cell))
            place += 1
    result.cells = _with_distinct_ids(cells)
    if overruled:
        say(f"{name}: the lesson has changed these too, and yours are kept: {listed(overruled)}.")
    if any(key.startswith("#") and key not in today for key in removed):
        say(f"{name}: the lesson has rewritten text that you had changed or removed. Read it over.")
    return result


def _with_distinct_ids(cells: list[NotebookNode]) -> list[NotebookNode]:
    seen = set()
    for cell in cells:
        stem, n = cell.get("id", "cell"), 1
        cell.id = stem
        while cell.id in seen:
            cell.id, n = f"{stem[:58]}-{n + 1}", n + 1
        seen.add(cell.id)
    return cells

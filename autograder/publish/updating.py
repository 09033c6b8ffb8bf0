"""Give a course today's lesson, and keep what its instructor has changed in their own copy.

That is a three-way merge. The base is the lesson as the course last took it, of which the record
keeps only an outline.
"""

import copy

from nbformat import NotebookNode

from autograder.course.lessons import Outline, key_of, outline, summary
from autograder.formats.words import Say, listed
from autograder.publish import editing, notebooks
from flashcourse.notebook.assignment import from_cells


def merged(
    name: str, base: Outline, own: NotebookNode, lesson: NotebookNode, say: Say
) -> NotebookNode:
    """Where both have changed a test or an answer, the instructor's stands."""
    result, theirs, today = copy.deepcopy(lesson), outline(own), outline(lesson)
    removed = base.keys() - theirs.keys()
    for title, exercise in from_cells(name, notebooks.cells_of(lesson)).exercises.items():
        if title in removed:
            editing.drop(result, title, [test.id for test in exercise.tests], lambda _: None)
    cells = [cell for cell in result.cells if key_of(cell) not in removed]
    place, overruled = 0, []
    for cell in own.cells:
        key, keys = key_of(cell), [key_of(other) for other in cells]
        was, now = base.get(key), summary(cell)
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

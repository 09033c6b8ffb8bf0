"""Change a course's own source notebook: its points, its exercises and its written questions."""

import re
from collections.abc import Iterator

import nbformat
from nbformat import NotebookNode

from autograder.course.folder import Course, shelve
from autograder.course.lessons import PRINTED_POINTS
from autograder.formats import storage
from autograder.formats.errors import Refused
from autograder.formats.words import Say
from autograder.publish import notebooks
from autograder.publish.prose import BuildError
from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import released
from flashcourse.notebook.folds import hints_in

_CELL_ID = re.compile(r"[A-Za-z]\w{0,47}", re.ASCII)


def read(course: Course, name: str) -> NotebookNode:
    try:
        return nbformat.read(course.source_file(name), 4)
    except (ValueError, AttributeError, AssertionError, nbformat.ValidationError) as error:
        raise Refused(f"{course.source_file(name)} is not a sound notebook: {error}") from None


def check(name: str, notebook: NotebookNode) -> None:
    try:
        notebooks.student_notebook(notebook)
    except BuildError as error:
        raise Refused(f"{name}: {error}. Nothing was changed.") from None


def save(course: Course, name: str, notebook: NotebookNode, say: Say) -> None:
    print_points(notebook)
    say(f"The old source notebook is {shelve(course.root, course.source_file(name))}.")
    storage.write(course.source_file(name), notebooks.to_text(notebook))


def flags(cell: NotebookNode) -> NotebookNode:
    return cell.metadata.get("nbgrader", {})


def print_points(notebook: NotebookNode) -> bool:
    """Make the points that students read those that count. Returns whether any differed."""
    changed = False
    for above, cell in zip([None, *notebook.cells], notebook.cells, strict=False):
        if "points" in flags(cell) and (heading := above if flags(cell).get("solution") else cell):
            text = PRINTED_POINTS.sub(
                rf"\1 ({notebooks.in_points(flags(cell).points)})", heading.source
            )
            changed |= text != heading.source
            heading.source = text
    return changed


def loose_ends(name: str, notebook: NotebookNode) -> Iterator[str]:
    """The places that still speak of an exercise that the lesson had and this notebook has not."""
    had = next((a.exercises for a in released() if a.name == name), {})
    code = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    defined = set().union(*(syntax.defined_names(source) for source in code))
    for exercise in (exercise for exercise in had if exercise not in defined):
        for kind, cells in (("code", "code cells use"), ("markdown", "text cells mention")):
            numbers = [
                str(n)
                for n, c in enumerate(notebook.cells, 1)
                if c.cell_type == kind and _mentions(c, exercise)
            ]
            if numbers:
                yield f"{name} has no exercise {exercise}, but these {cells} it: {', '.join(numbers)}."


def _mentions(cell: NotebookNode, exercise: str) -> bool:
    return bool(re.search(rf"\b{re.escape(exercise)}\b", cell.source))


def set_points(notebook: NotebookNode, cell_id: str, points: float) -> None:
    cell = next(cell for cell in notebook.cells if flags(cell).get("grade_id") == cell_id)
    flags(cell).points = int(points) if points == int(points) else points


def add_question(notebook: NotebookNode, name: str, text: str, points: float) -> None:
    """At the end of the notebook, but above its summary."""
    if not _CELL_ID.fullmatch(name):
        raise Refused(f"{name!r} cannot name a question. Use one word of letters, digits and _.")
    if any(name in (cell.get("id"), flags(cell).get("grade_id")) for cell in notebook.cells):
        raise Refused(f"The notebook has a cell called {name} already.")
    summaries = (i for i, cell in enumerate(notebook.cells) if cell.source.startswith("## Summary"))
    place = next(summaries, len(notebook.cells))
    notebook.cells[place:place] = notebooks.question_cells(name, text, points)


def drop(notebook: NotebookNode, name: str, tests: list[str], say: Say) -> None:
    """Remove an exercise or a question with its statement, tests and hints, and the demos that use it."""
    cells = notebook.cells
    own = [i for i, cell in enumerate(cells) if flags(cell).get("grade_id") in (name, *tests)]
    users = [
        i
        for i, c in enumerate(cells)
        if c.cell_type == "code" and _mentions(c, name) and i not in own
    ]
    if needed_by := [flags(cells[i]).grade_id for i in users if flags(cells[i])]:
        raise Refused(f"{name} is used by {', '.join(needed_by)}. Give its tests 0 points instead.")
    hints = [i for i, cell in enumerate(cells) if hints_in(cell.source, name)]
    heading = re.compile(rf"^#+ (Exercise|Question)\b.*`{re.escape(name)}`", re.MULTILINE)
    statement = []
    for i, cell in enumerate(cells[: own[0]]):
        if cell.cell_type == "markdown" and (match := heading.search(cell.source)):
            cell.source = cell.source[: match.start()].rstrip()
            statement = [] if cell.source else [i]
    if users:
        say(
            f"{len(users)} of the demos used {name}, and went with it. Read the text where they stood."
        )
    gone = {*own, *users, *hints, *statement}
    notebook.cells = [cell for i, cell in enumerate(cells) if i not in gone]

"""Turn a lesson's short cell markers into an nbgrader notebook with stable cell ids."""

import copy
import re
from pathlib import Path
from typing import Any

import jupytext
import nbformat
from nbformat import NotebookNode

from autograder.publish import prose
from autograder.publish.prose import BuildError
from flashcourse.core import paths
from flashcourse.notebook import assignment, stamps
from flashcourse.notebook.reading import Cell, parse_cells

SOLUTIONS = paths.shipped(Path(__file__).resolve().parents[1], "solutions")

_MARKERS = {"given", "answer", "test", "points", "seconds", "hints", "quiz", "within"}
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def lessons(folder: Path = SOLUTIONS) -> list[Path]:
    return sorted(folder.glob("[0-9]*.py"))


def source_notebook(lesson: Path) -> NotebookNode:
    """The instructor's notebook, with answers and hidden tests."""
    cells: list[NotebookNode] = []
    exercise, anchor, since_anchor = "", "top", 0
    for_tests: dict[str, Any] = {}
    for raw in jupytext.read(lesson, fmt="py:percent").cells:
        markers = {k: v for k, v in raw.metadata.items() if not k.startswith("lines_to_")}
        exercise = markers.get("answer", exercise)
        if "example" in markers:
            if not cells or cells[-1].id != exercise:
                raise BuildError(f"{lesson.name}: an example must come right after its answer cell")
            cells[-1].metadata.flashcourse = {"example": raw.source.strip()}
            continue
        if "given" in markers and "seconds" in markers:
            for_tests = {"seconds": markers["seconds"]}
        if "test" in markers:
            markers = for_tests | markers
        try:
            cell = _cell(raw.cell_type, raw.source.strip("\n"), markers, exercise)
        except BuildError as error:
            raise BuildError(f"{lesson.name}: {error}") from None
        if "nbgrader" in cell.metadata:
            anchor, since_anchor = cell.metadata.nbgrader.grade_id, 0
        cell.id = f"{anchor}-{since_anchor}" if since_anchor else anchor
        since_anchor += 1
        cells.append(cell)
    ids = [cell.id for cell in cells]
    if repeated := sorted({name for name in ids if ids.count(name) > 1}):
        raise BuildError(f"{lesson.name}: more than one cell is called {', '.join(repeated)}")
    notebook = nbformat.v4.new_notebook(cells=cells, metadata=copy.deepcopy(_METADATA))
    stamps.write(notebook, {cell.id: _digest_when_released(cell) for cell in cells})
    return notebook


def _digest_when_released(cell: NotebookNode) -> str:
    """The source notebook holds the stamp, so that every way of releasing it passes the stamp on."""
    text = assignment.without_solutions(assignment.without_secrets(cell.source))
    return stamps.digest(cell.cell_type, text)


def _cell(kind: str, source: str, markers: dict[str, Any], exercise: str) -> NotebookNode:
    if unknown := markers.keys() - _MARKERS:
        raise BuildError(f"unknown cell marker {', '.join(sorted(unknown))}")
    if kind == "markdown":
        if "hints" in markers:
            source = prose.hints(source, exercise)
        elif "quiz" in markers:
            source = prose.quiz(source, markers.get("within"))
        cell = nbformat.v4.new_markdown_cell(prose.tooltips(source))
        if "within" in markers:
            cell.metadata.flashcourse = {"within": markers["within"]}
        return cell
    if "answer" in markers:
        if "BEGIN SOLUTION" not in source or not re.search(rf"^def {exercise}\(", source, re.M):
            raise BuildError(f"the answer cell {exercise} must define it, with a solution region")
        return _code(source, nbgrader=_nbgrader(exercise, solution=True), deletable=False)
    locked = {"deletable": False, "editable": False}
    if "given" in markers:
        header = f"{assignment.GIVEN_PREFIX} run this cell as it is."
        return _code(f"{header}\n{source}", nbgrader=_nbgrader(markers["given"]), **locked)
    if "test" in markers:
        name, points = markers["test"], markers.get("points")
        if not exercise or not isinstance(points, int | float):
            raise BuildError(f"the test {name} needs points, and an answer cell above it")
        header = f"{assignment.TEST_PREFIX} {name} ({in_points(points)})"
        flags = _nbgrader(name, grade=True) | {"points": points}
        cell = _code(f"{header}\n{source}", nbgrader=flags, tags=["raises-exception"], **locked)
        if "seconds" in markers:
            cell.metadata.flashcourse = {"seconds": markers["seconds"]}
        return cell
    return _code(f"{assignment.DEMO_LINE}\n{source}", tags=["raises-exception"])


def in_points(points: float) -> str:
    return "1 point" if points == 1 else f"{points:g} points"


def question_cells(name: str, text: str, points: float) -> list[NotebookNode]:
    """A written question, and the cell for its answer.

    A marking scheme goes in the answer cell, whose text nbgrader replaces when it releases it.
    """
    answer = "YOUR ANSWER HERE"
    if scheme := assignment.mark_scheme(text):
        text = assignment.without_secrets(text)
        answer += f"\n\n=== BEGIN MARK SCHEME ===\n{scheme}\n=== END MARK SCHEME ==="
    flags = _nbgrader(name, solution=True, grade=True) | {"points": points}
    return [
        nbformat.v4.new_markdown_cell(
            f"### Question: `{name}` ({in_points(points)})\n\n{text}", id=f"{name}-question"
        ),
        nbformat.v4.new_markdown_cell(
            answer, id=name, metadata={"nbgrader": flags, "deletable": False}
        ),
    ]


def _code(source: str, **metadata: Any) -> NotebookNode:
    return nbformat.v4.new_code_cell(source, metadata=nbformat.from_dict(metadata))


def _nbgrader(name: str, solution: bool = False, grade: bool = False) -> dict[str, Any]:
    return {
        "grade_id": name,
        "solution": solution,
        "grade": grade,
        "locked": not solution,
        "task": False,
        "schema_version": 3,
    }


def student_notebook(source: NotebookNode, keep_hidden_tests: bool = False) -> NotebookNode:
    """What nbgrader would release: no answers, no hidden tests."""
    from nbgrader import preprocessors as steps
    from nbgrader.nbgraderformat.common import SchemaMismatchError

    notebook, resources = copy.deepcopy(source), {}  # type: ignore[var-annotated]
    for step in (
        steps.ClearSolutions(code_stub={"python": assignment.STUB}),
        steps.ClearOutput(),
        *([] if keep_hidden_tests else [steps.ClearHiddenTests()]),
        steps.ClearMarkScheme(),
        steps.ComputeChecksums(),
        steps.CheckCellMetadata(),
    ):
        try:
            notebook, resources = step.preprocess(notebook, resources)
        except (RuntimeError, KeyError, SchemaMismatchError, nbformat.ValidationError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise BuildError(f"nbgrader cannot release it: {reason}") from None
    return notebook


def to_text(notebook: NotebookNode) -> str:
    return f"{nbformat.writes(notebook)}\n"


def cells_of(notebook: NotebookNode) -> list[Cell]:
    return parse_cells(to_text(notebook).encode())


def full_assignment(lesson: Path) -> assignment.Assignment:
    """A lesson's reference answers and all its tests, hidden parts included."""
    return assignment.from_cells(lesson.stem, cells_of(source_notebook(lesson)))

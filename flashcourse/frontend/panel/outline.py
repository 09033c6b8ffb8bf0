"""Find in a notebook's cells all that the panel draws. Cells are named by position, from 0."""

import ast
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from flashcourse import gpus
from flashcourse.notebook import folds, syntax
from flashcourse.notebook.assignment import (
    DEMO_LINE,
    GIVEN_PREFIX,
    TEST_PREFIX,
    Assignment,
    Exercise,
)
from flashcourse.notebook.dependence import needed
from flashcourse.notebook.picking import Work
from flashcourse.notebook.reading import Cell

_PICTURES = {
    "plots.tiles.slider": "tiles",
    "plots.pictures.online_softmax": "softmax",
    "plots.pictures.roofline": "roofline",
}
_NEEDS_MORE = re.compile(r"\b(torch|triton|tl|workbench|lab|ring)\.")


def runs_in_a_browser(assignment: Assignment, exercise: Exercise) -> bool:
    """Whether NumPy is enough for the set-up, and for the reference with the given code that it names."""
    text = " ".join([exercise.source, *(test.source for test in exercise.tests)])
    for source in assignment.given.values():
        for node in ast.parse(source).body:
            code = ast.unparse(node)
            if isinstance(node, ast.Import | ast.ImportFrom):
                if re.search(r"\b(triton|workbench|lab|ring)\b|\btorch\b.", code):
                    return False
            elif any(re.search(rf"\b{name}\b", text) for name in syntax.bound_by(node)):
                text += f" {code}"
    return not _NEEDS_MORE.search(text)


def _exercise(
    cells: Sequence[Cell], assignment: Assignment, exercise: Exercise, work: Work
) -> dict[str, Any]:
    name, ids = exercise.name, {test.id for test in exercise.tests}
    headers = tuple(f"{TEST_PREFIX} {test_id} " for test_id in ids)
    own = [i for i, cell in enumerate(cells) if cell.name == name]
    graded = [piece.number - 1 for piece in work.pieces if name in piece.graded]
    return {
        "name": name,
        "starter": exercise.starter,
        "tests": [{"id": test.id, "points": test.points} for test in exercise.tests],
        "cell": next(iter([i for i in graded if i in own] or own or graded), None),
        "needs": [piece.number - 1 for piece in needed(exercise, work, assignment.given.values())],
        "graded": next(iter(graded), None),
        "testCells": [
            i for i, c in enumerate(cells) if c.name in ids or c.source.startswith(headers)
        ],
        "hintCells": [i for i, cell in enumerate(cells) if folds.hints_in(cell.source, name)],
        # The notebook's own hints, which may be translated.
        "hints": next(
            filter(None, (folds.hints_in(c.source, name) for c in cells)), exercise.hints
        ),
    }


def _picture(cell: Cell) -> dict[str, Any] | None:
    """The picture's options, if the demo is one call of a picture with literal keywords."""
    tree = syntax.is_demo(cell.source) and syntax.parse(cell.source.replace(DEMO_LINE, "", 1))
    match tree and tree.body:
        case [ast.Expr(ast.Call(function, [], keywords))] if ast.unparse(function) in _PICTURES:
            try:
                options = {str(each.arg): ast.literal_eval(each.value) for each in keywords}
            except (ValueError, TypeError):
                return None
            kind = _PICTURES[ast.unparse(function)]
            if kind == "roofline":
                options["cards"] = [asdict(gpu) for gpu in gpus.all_gpus()]
            return options | {"kind": kind}
    return None


def _prediction(cells: Sequence[Cell], at: int) -> dict[str, Any] | None:
    """The cells that a prediction hides until a guess is made: its demo, and the prose below that."""
    if not folds.is_prediction(cells[at]):
        return None
    has_demo = any(syntax.is_demo(cell.source) for cell in cells[at + 1 : at + 2])
    after = at + 1 + has_demo
    reveals = any(
        cell.kind == "markdown" and not cell.source.startswith(("#", "<!--", "**"))
        for cell in cells[after : after + 1]
    )
    return {"cell": at, "demo": at + 1 if has_demo else None, "prose": after if reveals else None}


def outline(cells: Sequence[Cell], assignment: Assignment, work: Work) -> dict[str, Any]:
    places = range(len(cells))
    return {
        "lesson": assignment.name,
        "given": [
            i
            for i, cell in enumerate(cells)
            if cell.name in assignment.given or cell.source.startswith(GIVEN_PREFIX)
        ],
        "exercises": [
            _exercise(cells, assignment, each, work) for each in assignment.exercises.values()
        ],
        "quizzes": [{"cell": i, **asdict(q)} for i in places if (q := folds.quiz_in(cells[i]))],
        "predictions": [found for i in places if (found := _prediction(cells, i))],
        "pictures": [{**found, "cell": i} for i in places if (found := _picture(cells[i]))],
    }

"""Check and Run. Each loads the student's cells as the grader does, and yields events for the panel."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from flashcourse.core import calls
from flashcourse.core.checking import CheckFailed
from flashcourse.core.verdict import Verdict
from flashcourse.frontend.panel.cell_output import CellOutput
from flashcourse.frontend.panel.example import evaluate
from flashcourse.notebook import explanations
from flashcourse.notebook.assignment import Assignment, Exercise, released
from flashcourse.notebook.dependence import needed
from flashcourse.notebook.picking import Work, pick, recognise
from flashcourse.notebook.reading import Cell, Unreadable, parse_cells
from flashcourse.running.limits import Limits
from flashcourse.running.marking import Mark, mark_each
from flashcourse.running.student import Start, Student

EXAMPLE_SECONDS = 60.0

Event = dict[str, Any]


def cells_in(request: dict[str, Any]) -> list[Cell]:
    return parse_cells(json.dumps({"cells": request.get("cells")}).encode())


def subject(cells: Sequence[Cell], name: str) -> tuple[Assignment, Exercise, Work]:
    assignment = recognise(cells, released())
    if name not in assignment.exercises:
        raise Unreadable(f"is {assignment.name}, which has no exercise {name}")
    return assignment, assignment.exercises[name], pick(cells, assignment)


def _drawable(verdict: Verdict) -> dict[str, Any]:
    return verdict.json() | {"details": verdict.details}


def told(mark: Mark) -> dict[str, Any]:
    return {"id": mark.id, "points": mark.max_score, "verdict": _drawable(mark.verdict)}


def _sound(assignment: Assignment, exercise: Exercise, work: Work, student: Student) -> list[int]:
    pieces = needed(exercise, work, assignment.given.values())
    return [piece.number - 1 for piece in pieces if student.ran_whole(piece)]


def check(assignment: Assignment, exercise: Exercise, work: Work, start: Start) -> Iterator[Event]:
    """A `mark` for each test as it ends, then the `notes` on how the notebook was read."""
    with contextlib.closing(Student(assignment, work, Limits(), start)) as student:
        for mark in mark_each(replace(assignment, tests=exercise.tests), student):
            yield {"mark": told(mark)}
    sound = _sound(assignment, exercise, work, student)
    yield {"notes": [*work.notes, *student.notes], "sound": sound}


def run(
    assignment: Assignment, exercise: Exercise, work: Work, start: Start, source: str = ""
) -> Iterator[Event]:
    """One `ran`: for `source`, or else for the answer's own cell and the exercise's example."""
    ran: dict[str, Any] = {"source": source or exercise.example}
    own = next((piece for piece in work.pieces if exercise.name in piece.graded), None)
    output = CellOutput(own)
    with contextlib.closing(Student(assignment, work, Limits(), output.watching(start))) as student:
        student.begin_test(EXAMPLE_SECONDS)
        answer = calls.Proxy(exercise.name, student.ask)
        if not source:
            output.add_last_value(answer)
            student.begin_test(EXAMPLE_SECONDS)
        try:
            ran["value"] = calls.run(answer, evaluate, ran["source"])
            ran["printed"] = answer.latest.printed if answer.latest else ""
        except CheckFailed as failure:
            ran["verdict"] = _drawable(explanations.explained(failure, exercise.name).verdict)
    cell: dict[str, Any] = {"printed": output.printed} if output.printed else {}
    # If the cell stopped before it defined the answer, the example's verdict has said so.
    if (stop := output.failure) and not ran.get("verdict", {}).get("rule", "").endswith(
        f": {stop.headline}"
    ):
        cell["verdict"] = _drawable(explanations.explained(stop, exercise.name).verdict)
    if cell and not source:
        ran["cell"] = cell
    yield {"ran": ran, "sound": _sound(assignment, exercise, work, student)}

"""Start the record of a course that has none, from its results files and its gradebook.

Version 1 kept no hand-ins, but each results file holds the code that was graded. Every step here
can be repeated, and the record counts as begun only when its decisions have been written.
"""

import html
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

from autograder.course import listed, results, roster
from autograder.course.decisions import (
    IN_TIME,
    Assign,
    Decision,
    Decisions,
    Due,
    HandedIn,
    HandMark,
)
from autograder.course.folder import Course
from autograder.course.gradebook import typed
from autograder.course.gradebook.book import Book, GradeRow, Rows, student_row
from autograder.course.received import Download, Handin, Kind, Received, Upload
from autograder.course.results import Result
from flashcourse.notebook.reading import Cell, Unreadable, read_cells


class Intake(Protocol):
    """What the layers above know about files that come in."""

    def take_submitted(self) -> None: ...
    def described(self, handin: Handin) -> Handin:
        """With what the name of its file says about the LMS that it came from."""

    def source_of(self, handin: Handin) -> str: ...


def begin_record(course: Course, book: Book, received: Received, intake: Intake) -> Decisions:
    stored = {(result.student, result.notebook): result for result in results.load_all(course.root)}
    only_in_gradebook = book.works.keys() - stored.keys()
    for student, notebook in only_in_gradebook:
        if (
            notebook in course.sources
            and not course.folder("submitted", student, notebook).is_dir()
        ):
            stored[student, notebook] = _without_result(
                student, notebook, book.works[student, notebook]
            )
    ordered = [stored[key] for key in sorted(stored, key=repr)]
    handins = [_recovered(course, received, result, intake) for result in ordered]
    # A file in submitted/ may be newer than what was graded from it, but was beaten by anything else.
    for in_submitted in (True, False):
        by_notebook = defaultdict(list)  # so that an LMS's weeks do not look like one download
        for result, handin in zip(ordered, handins, strict=True):
            if (course.submitted / handin.file).is_file() == in_submitted:
                by_notebook[result.notebook or ""].append(Upload.of([handin], Kind.RECOVERED))
        for _, uploads in sorted(by_notebook.items()):
            received.add(Download(Kind.RECOVERED, "results", tuple(uploads)))
        intake.take_submitted()
    found: list[Decision] = []
    dates = {}
    with book.transaction() as db:
        for row_id in list(book.seen):
            book.note(db, row_id, None)
        for result, handin in zip(ordered, handins, strict=True):
            if result.student not in (handin.sender, f"participant-{handin.sender}"):
                found.append(Assign(intake.source_of(handin), result.student))
            if work := book.works.get((result.student, result.notebook or "")):
                seen = typed.unseen(handin.id)
                if not (handin.digest or result.problem):
                    seen["marks"] = typed.as_seen(work, handin.id)["marks"]
                    found += _as_hand_marks(handin, work, book.sheets[handin.notebook].points)
                if (result.student, result.notebook) in only_in_gradebook and not work.timestamp:
                    found.append(HandedIn(handin.id, IN_TIME))  # late work always had a time there
                book.note(db, work.id, seen)
        for student in {r.student for r in ordered} | {p.id for p in roster.load(course.root)}:
            if parts := book.students.get(student):
                book.note(
                    db,
                    student_row(student),
                    {"parts": list(parts), "name": typed.full_name(*parts)},
                )
        for name, (row_id, due) in book.assignments.items():
            if due:  # the grades that were given rest on it, so it is not called into question
                found.append(Due(name, due.isoformat()))
                dates[row_id] = due.isoformat()
    scores = {key: listed.Listed(_score(work)) for key, work in book.works.items()}
    listed.save(course.root, scores, [])
    decisions = Decisions(course.root, may_be_new=True)
    decisions.add(dict.fromkeys(found))
    with book.transaction() as db:
        for row_id, time in dates.items():
            book.note(db, row_id, time)
    return decisions


def _without_result(student: str, notebook: str, work: Rows) -> Result:
    timestamp = work.timestamp.isoformat() if work.timestamp else None
    return Result(student, notebook, file=f"{student}/{notebook}.ipynb", timestamp=timestamp)


def _base(grade: GradeRow) -> float | None:
    return grade.auto_score if grade.manual_score is None else grade.manual_score


def _score(work: Rows) -> float | None:
    total = -(work.penalty or 0)
    for grade in work.grades.values():
        if (base := _base(grade)) is None:
            return None
        total += base + (grade.extra_credit or 0)
    return max(0, total)


def _as_hand_marks(handin: Handin, work: Rows, points: dict[str, float]) -> Iterator[HandMark]:
    """Where no code is left to test, the gradebook's scores are all there is."""
    for cell, grade in work.grades.items():
        if (score := _base(grade)) is not None:
            yield HandMark(handin.id, cell, score, grade.extra_credit, points[cell])


def _recovered(course: Course, received: Received, result: Result, intake: Intake) -> Handin:
    handin = Handin(
        result.file,
        sender=result.lms_id or result.student,
        name=result.name,
        time=f"{result.timestamp} UTC" if result.timestamp else "",
        late=result.flagged_late,
        secret=result.secret,
    )
    if result.lms_id:
        handin = intake.described(handin)
    if cells := _cells(course, result):
        notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
        return replace(handin, digest=received.keep(json.dumps(notebook).encode())).named()
    reason = result.problem.removeprefix(f"The file {result.file} ").removesuffix(".")
    if reason == result.problem.removesuffix("."):
        reason = f"was not kept by an earlier version; pass its download again. {reason}".rstrip(
            ". "
        )
    return replace(handin, unreadable=reason, notebook=result.notebook or "").named()


def _cells(course: Course, result: Result) -> list[dict[str, Any]]:
    """A notebook from which the same code is picked, at the same positions."""
    if result.problem or result.notebook is None:
        return []
    try:
        shown = read_cells(
            course.folder("autograded", result.student, result.notebook)
            / f"{result.notebook}.ipynb"
        )
    except Unreadable:
        shown = []
    answers = [cell for cell in shown if cell.nbgrader.get("solution")]
    if not result.tests:
        # Tests are kept only for their place, which tells an answer from an experiment below it.
        cells = [
            _answer(cell)
            if cell in answers
            else _cell("code", "" if cell.nbgrader else cell.source, cell.name, solution=False)
            for cell in shown
            if cell in answers or cell.kind == "code"
        ]
        return cells if any(cell.source for cell in answers) else []
    placed = {piece.number: _cell("code", piece.text, piece.answer_cell) for piece in result.code}
    for test_id, exercise in {
        mark.exercise: (mark.id, mark.exercise) for mark in result.tests
    }.values():
        position = next((piece.number for piece in result.code if exercise in piece.graded), 1)
        while position in placed:
            position += 1
        placed[position] = _cell("code", "", test_id, solution=False)
    cells = [placed.get(n + 1) or _cell("markdown", "") for n in range(max(placed))]
    return cells + [_answer(cell) for cell in answers if cell.kind != "code"]


def _answer(cell: Cell) -> dict[str, Any]:
    return _cell(
        cell.kind, cell.source if cell.kind == "code" else html.unescape(cell.source), cell.name
    )


def _cell(kind: str, source: str, name: str = "", solution: bool = True) -> dict[str, Any]:
    flags = {
        "grade_id": name,
        "solution": solution,
        "grade": False,
        "locked": not solution,
        "task": False,
    }
    metadata = {"nbgrader": flags | {"schema_version": 3}} if name else {}
    cell = {"cell_type": kind, "source": source, "metadata": metadata}
    return cell | {"outputs": [], "execution_count": None} if kind == "code" else cell

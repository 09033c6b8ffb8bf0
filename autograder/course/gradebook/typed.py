"""Turn what people typed in Formgrader, or with `nbgrader db`, into decisions on record."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from autograder.course.decisions import (
    Comment,
    Conflict,
    Decision,
    Decisions,
    Due,
    Enrol,
    Extension,
    HandMark,
)
from autograder.course.folder import Course
from autograder.course.gradebook.book import Book, Rows, Sheet, student_row
from autograder.formats import times
from autograder.formats.tables import written
from autograder.formats.words import Say

Typed = tuple[str, HandMark | Comment]
"""Where it was typed, in words, and what."""


def full_name(first: str | None, last: str | None) -> str:
    return " ".join(filter(None, (first, last)))


def as_seen(work: Rows, handin: str) -> dict[str, Any]:
    """All that a person can change in a submission's rows, and the hand-in that they were shown."""
    return {
        "handin": handin,
        "extension": work.extension.total_seconds() if work.extension else None,
        "marks": {
            cell: [grade.manual_score, grade.extra_credit]
            for cell, grade in work.grades.items()
            if grade.manual_score is not None or grade.extra_credit
        },
        "comments": {cell: text for cell, (_, text) in work.comments.items() if text},
        "flagged": sorted(cell for cell, grade in work.grades.items() if grade.needs_manual_grade),
    }


def unseen(handin: str) -> dict[str, Any]:
    return as_seen(Rows("", ""), handin)


def _keep(book: Book, decisions: Decisions, found: list[Decision], seen: Mapping[str, Any]) -> None:
    """The record comes first, so that a kill between the two loses nothing."""
    decisions.add(found)
    if seen:
        with book.transaction() as db:
            for row_id, values in seen.items():
                book.note(db, row_id, values)


def take_class(course: Course, book: Book, decisions: Decisions, say: Say) -> None:
    """Due dates and students."""
    found: list[Decision] = []
    seen: dict[str, Any] = {}
    for name, (row_id, due) in book.assignments.items():
        if (time := due and due.isoformat()) != book.seen.get(row_id):
            found.append(Due(name, time, from_gradebook=True))
            seen[row_id] = time
            if due:
                say(f"By the gradebook, {name} is due {times.shown(due, course.zone)}.")
    with_work = {student for student, _ in book.works}
    for student, (first, last) in book.students.items():
        before, name = book.seen.get(student_row(student)), full_name(first, last)
        if before is None or before["parts"] != [first, last]:
            was = before["name"] if before else "" if student in with_work else None
            found += [Enrol(student, name, was)] if name or was is None else []
            seen[student_row(student)] = {"parts": [first, last], "name": name}
    _keep(book, decisions, found, seen)


def take_marks(book: Book, decisions: Decisions, latest: Callable[[str, str], str | None]) -> None:
    """`latest` gives the hand-in behind rows that stock nbgrader made, from the student and notebook."""
    found: list[Decision] = []
    typed: list[Typed] = []
    changed = {}
    on_record = {(m.handin, m.cell): (number, m) for number, m in decisions.numbered(HandMark)}
    for (student, notebook), work in book.works.items():
        before = book.seen.get(work.id)
        if before is None and (handin := latest(student, notebook)):
            before = unseen(handin)
        if before is None or (now := before | as_seen(work, before["handin"])) == before:
            continue
        if now["extension"] != before["extension"]:
            found.append(Extension(student, notebook, seconds=now["extension"]))
        for edit in _edits(work, book.sheets[notebook], before, now):
            number, unshown = on_record.get((edit.handin, edit.cell), (0, None))
            if unshown and isinstance(edit, HandMark) and number > before.get("decided", math.inf):
                typed.append((f"in decision {number}", unshown))
            typed.append((f"for {student} in Formgrader", edit))
        changed[work.id] = now
    retired = dict(_in_retired_rows(book))
    found += [edit for edit, _ in retired.values()]
    found += _merged(typed)
    decided = {"decided": len(decisions.entries) + len(found)}
    seen = {row: now | decided for row, now in changed.items()}
    _keep(book, decisions, found, seen | {row: now for row, (_, now) in retired.items()})


def _edits(
    work: Rows, sheet: Sheet, before: dict[str, Any], now: dict[str, Any]
) -> Iterator[HandMark | Comment]:
    for cell, grade in work.grades.items():
        resolved = cell in before["flagged"] and not grade.needs_manual_grade
        if now["marks"].get(cell) != before["marks"].get(cell) or resolved:
            given = (grade.manual_score, grade.extra_credit, sheet.points[cell])
            yield HandMark(now["handin"], cell, *given, automatic=grade.auto_score)
    for cell, (_, text) in work.comments.items():
        if now["comments"].get(cell) != before["comments"].get(cell):
            yield Comment(now["handin"], cell, text or "")


def _in_retired_rows(book: Book) -> Iterator[tuple[str, tuple[Decision, dict[str, Any]]]]:
    """What came from a page that was opened before the work changed. It belongs to the old work."""
    for grade in book.retired_grades:
        seen, given = book.seen.get(grade.id), [grade.manual_score, grade.extra_credit]
        if seen and given not in (seen.get("given"), [None, None]):
            mark = HandMark(
                *(seen["handin"], seen["cell"], grade.manual_score, grade.extra_credit),
                out_of=seen["out_of"],
                automatic=seen["automatic"],
            )
            yield grade.id, (mark, seen | {"given": given})
    for row_id, text in book.retired_comments.items():
        if (seen := book.seen.get(row_id)) and text != seen.get("given"):
            yield row_id, (Comment(seen["handin"], seen["cell"], text), seen | {"given": text})


def _merged(typed: Sequence[Typed]) -> Iterator[Decision]:
    """The members of a group have rows of their own, so one piece of work can be marked twice."""
    marks: dict[tuple[str, str], list[tuple[str, HandMark]]] = defaultdict(list)
    comments: dict[tuple[str, str], list[str]] = defaultdict(list)
    for place, edit in typed:
        if isinstance(edit, HandMark):
            marks[edit.handin, edit.cell].append((place, edit))
        else:
            comments[edit.handin, edit.cell].append(edit.text)
    for (handin, cell), given in marks.items():
        if len({(mark.score, mark.extra or 0) for _, mark in given}) == 1:
            yield given[-1][1]
        else:
            claims = dict.fromkeys(f"{_points(mark)} {place}" for place, mark in given)
            yield Conflict(handin, cell, f"markers disagree: {', '.join(claims)}")
    for (handin, cell), texts in comments.items():
        yield Comment(handin, cell, "\n\n".join(dict.fromkeys(filter(None, texts))))


def _points(mark: HandMark) -> str:
    score = written(mark.score) or "the test's score"
    return f"{score} and {mark.extra:g} extra" if mark.extra else score

"""Marking sheets, which assistants fill in elsewhere: their keys, and merging those that come back.

Each row's key holds the hand-in, the cell, and what the mark and the comment were when the sheet was
made. So an import can tell a marker's edit from a stale copy, and sees when two people disagree.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autograder.course import roster
from autograder.course.decisions import Comment, Conflict, Decision, HandMark, OnCell
from autograder.formats import storage, tables
from autograder.formats.errors import Refused
from autograder.formats.tables import written
from autograder.grading.enclosures import notebook_id, work_marked
from autograder.grading.grades import Grade
from autograder.grading.marks import marked_ids
from autograder.grading.term import Term
from autograder.reports import anonymous

_KEY = re.compile(r"k-(?P<handin>\w{12,24})-(?P<mark>\w{8})-(?P<comment>\w{8})", re.ASCII)


class _BadRows(Refused):
    """The file is a marking sheet, but not all of its rows can be used."""


def _print(value: float | str | None) -> str:
    text = " ".join(value.split()) if isinstance(value, str) else written(value)
    return storage.digest(text)[:8]


def present(grade: Grade, cell: str) -> tuple[float | None, str]:
    """The mark and the comment."""
    mark = grade.marked.marks.get(cell)
    return mark.score if mark else None, grade.marked.comments.get(
        grade.assignment.exercise_of(cell), ""
    )


def review_of(grade: Grade, cell: str) -> str:
    return grade.review[cell].why if cell in grade.review else ""


def _state(grade: Grade, cell: str) -> str:
    """Changes when the mark does, and when it is put up for review."""
    return _print(review_of(grade, cell) or present(grade, cell)[0])


def key_of(grade: Grade, cell: str) -> str:
    comment = _print(present(grade, cell)[1])
    return f"k-{grade.attempt.shown.body.id}-{_state(grade, cell)}-{comment}"


@dataclass(frozen=True)
class _Edit:
    place: str
    grade: Grade
    handin: str
    cell: str
    value: float | str
    """A mark or a comment."""
    base: str
    out_of: float

    @property
    def origin(self) -> str:
        return storage.digest((self.handin, self.cell, self.value, self.base))[:12]


def read(
    paths: Sequence[Path],
    grades: Sequence[Grade],
    encoding: str | None,
    say: Callable[[str], None],
) -> list[_Edit]:
    """The cells that markers changed. One bad row refuses all the sheets."""
    holders = defaultdict(list)
    for grade in grades:
        for handin in marked_ids(grade.submission):
            holders[handin].append(grade)
    needed = ("student", "cell", "out_of", "mark", "comment", "key")
    edits: list[_Edit] = []
    faults = []
    for path in paths:
        table = tables.read(
            path,
            lambda header, _: all(
                tables.find_column(header, [name]) is not None for name in needed
            ),
            f"a marking sheet's columns ({', '.join(needed)})",
            encoding,
            say,
        )
        columns = {name: table.column([name]) or 0 for name in needed}
        for cells in table.rows:
            row = {name: cells[column].strip() for name, column in columns.items()}
            if row["key"] or (row["cell"] and (row["mark"] or row["comment"])):
                try:
                    edits += _edits(path, row, holders)
                except Refused as fault:
                    faults.append(str(fault))
    if faults:
        raise _BadRows("\n  ".join(["Nothing was imported.", *faults]))
    return edits


def holds_new_marks(path: Path, term: Term, grades: Sequence[Grade]) -> bool:
    """Whether this is a marking sheet with a marker's work in it that the record lacks."""
    if not path.is_file():
        return False
    try:
        edits = read([path], grades, None, lambda _: None)
    except Refused as refusal:
        return isinstance(refusal, _BadRows)
    return bool(merge(term, edits)[0])


def _edits(path: Path, row: dict[str, str], holders: dict[str, list[Grade]]) -> Iterator[_Edit]:
    cell, place = row["cell"], f"{path}, {row['student']}, {row['cell']}"
    key = _KEY.fullmatch(row["key"].lower())
    holding = holders.get(notebook_id(key["handin"]), []) if key else []
    found = [grade for grade in holding if cell in grade.assignment.points]
    comment = re.sub(r"^'(?=\s*[-=+@])", "", row["comment"]).replace("\r\n", "\n")
    mark, out_of = tables.number(row["mark"]), tables.number(row["out_of"]) or 0
    new_mark = row["mark"] and not (key and mark is not None and _print(mark) == key["mark"])
    new_comment = comment and not (key and _print(comment) == key["comment"])
    if not (new_mark or new_comment):
        return
    if not (key and found):
        raise Refused(f"{place}: its key fits no work in this course.")
    spellings = [anonymous.alias(key["handin"]), *(word for s in found for word in _spellings(s))]
    if roster.key(row["student"]) not in map(roster.key, spellings):
        raise Refused(f"{place}: its key is {found[0].student}'s. Were only some columns sorted?")
    if row["mark"] and (mark is None or not 0 <= mark <= out_of):
        raise Refused(f"{place}: the mark {row['mark']!r} is not a number from 0 to {out_of:g}.")
    if new_mark and mark is not None:
        yield _Edit(path.name, found[0], key["handin"], cell, mark, key["mark"], out_of)
    if new_comment:
        yield _Edit(path.name, found[0], key["handin"], cell, comment, key["comment"], out_of)


def _spellings(grade: Grade) -> list[str]:
    """A student's id may have changed since the sheet was made."""
    return [grade.student, *(s.handin.sender for s in grade.submission.files)]


def merge(term: Term, edits: Sequence[_Edit]) -> tuple[list[Decision], list[str]]:
    """The decisions to record, and the conflicts among them in words."""
    imported = {getattr(made, "origin", "") for made in term.record.decisions.of(OnCell)}
    by_cell = defaultdict(list)
    for edit in edits:
        work = work_marked(term.submissions.findings, edit.handin, edit.cell)
        by_cell[edit.grade.key, edit.cell, work, isinstance(edit.value, str)].append(edit)
    decisions: list[Decision] = []
    conflicts = []
    for (_, cell, work, is_comment), rivals in by_cell.items():
        new = list({edit.origin: edit for edit in rivals if edit.origin not in imported}.values())
        if not new:
            continue
        first, grade = new[0], new[0].grade
        now = present(grade, cell)[is_comment]
        current = work == grade.attempt.finding.part(cell)
        claims = {_print(edit.value): (edit.value, f"in {edit.place}") for edit in new}
        state = _print(now) if is_comment else _state(grade, cell)
        overtaken = current and any(edit.base != state for edit in new)
        if overtaken and now not in (None, ""):
            claims.setdefault(_print(now), (now or 0, "in the course"))
        still_open = review_of(grade, cell) if overtaken else ""
        who = f"{grade.student}, {grade.notebook}, {cell}"
        if is_comment:
            text = "\n\n".join(str(value) for value, _ in claims.values())
            decisions += [
                Comment(first.handin, grade.assignment.exercise_of(cell), text, edit.origin)
                for edit in new
            ]
            if len(claims) > 1:
                conflicts.append(
                    f"{who}: there are {len(claims)} different comments, and all are kept."
                )
        elif len(claims) > 1 or still_open:
            text = "markers disagree: " + ", ".join(
                f"{float(v):g} {where}" for v, where in claims.values()
            )
            if still_open:
                text += f"; and before that, {still_open}"
            decisions += [Conflict(first.handin, cell, text, edit.origin) for edit in new]
            conflicts.append(f"{who}: {text}.")
        else:
            mark = grade.marked.marks.get(cell)
            extra = mark.extra if mark and current else None
            given = (float(first.value), extra, first.out_of, first.origin)
            automatic = grade.automatic[cell] if current else None
            decisions.append(HandMark(first.handin, cell, *given, automatic))
            if not current:
                conflicts.append(f"{who}: the work has changed since {first.place} was made.")
            elif first.out_of != grade.assignment.points[cell]:
                conflicts.append(f"{who}: the points have changed since {first.place} was made.")
    return decisions, conflicts

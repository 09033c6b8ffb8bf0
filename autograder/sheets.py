"""Marking sheets: a CSV that an assistant fills in elsewhere, and the merging of those that come back.

Each row's key holds the hand-in, the cell, and what the mark and the comment were when the sheet was
made. So an import can tell a marker's edit from a stale copy, and sees when two people disagree.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autograder import roster, storage, tables
from autograder.errors import Refused
from autograder.record.decisions import Comment, Conflict, Decision, HandMark, OnCell
from autograder.reports import marking_view
from autograder.reports.feedback import without_heading
from autograder.reports.html import TEMPLATES
from autograder.tables import Table, as_text, written
from autograder.term.opening import Term
from autograder.term.standings import Standing

HEADER = [
    "student",
    "name",
    "notebook",
    "cell",
    "question",
    "answer",
    "out_of",
    "mark",
    "comment",
    "key",
]
MAX_CELL_CHARS = 30_000  # a spreadsheet's cell holds 32,767
_KEY = re.compile(r"k-(?P<handin>\w{12})-(?P<mark>\w{8})-(?P<comment>\w{8})", re.ASCII)


class _BadRows(Refused):
    """The file is a marking sheet, but not all of its rows can be used."""


def _print(value: float | str | None) -> str:
    text = " ".join(value.split()) if isinstance(value, str) else written(value)
    return storage.digest(text)[:8]


def _now(standing: Standing, cell: str) -> tuple[float | None, str]:
    mark = standing.marked.marks.get(cell)
    return mark.score if mark else None, standing.marked.comments.get(
        standing.assignment.exercise_of(cell), ""
    )


def _state(standing: Standing, cell: str) -> str:
    """Changes when the mark does, and when it is put up for review."""
    return _print(standing.marked.review.get(cell) or _now(standing, cell)[0])


def make(term: Term, standings: Sequence[Standing], name: str) -> tuple[Table, str]:
    """The sheet, and a page with the work. It has each written answer, and each mark up for review."""
    rows, submissions = [], []
    for standing in standings:
        prompts = {
            q.id: q.prompt
            for q in standing.assignment.questions
            if standing.automatic[q.id] is None
        }
        cells = [] if standing.problem else list(dict.fromkeys([*prompts, *standing.marked.review]))
        if not cells:
            continue
        blocks, person = marking_view.blocks(term, standing), term.people.name(standing.student)
        submissions.append((f"{standing.student} {person}, {standing.notebook}", blocks))
        texts = {block.flags.get("grade_id"): block.text for block in blocks}
        for cell in cells:
            mark, comment = _now(standing, cell)
            review = standing.marked.review.get(cell)
            asked = without_heading(prompts.get(cell, "")) + f"\nReview: {review}." * bool(review)
            answer = texts.get(standing.assignment.exercise_of(cell), "")[:MAX_CELL_CHARS]
            key = f"k-{standing.attempt.shown.body.id}-{_state(standing, cell)}-{_print(comment)}"
            out_of = written(standing.assignment.points[cell])
            row = [
                standing.student,
                person,
                standing.notebook,
                cell,
                asked.strip(),
                answer,
                out_of,
                "" if review else written(mark),
                comment,
                key,
            ]
            rows.append([as_text(text) for text in row])
    if not rows:
        raise Refused("There is nothing to mark: no written answer, and no mark up for review.")
    page = TEMPLATES.get_template("marking.html").render(sheet=name, submissions=submissions)
    return Table(HEADER, rows), page


@dataclass(frozen=True)
class _Edit:
    place: str
    standing: Standing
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
    standings: Sequence[Standing],
    encoding: str | None,
    say: Callable[[str], None],
) -> list[_Edit]:
    """The cells that markers changed. One bad row refuses all the sheets."""
    holders = defaultdict(list)
    for standing in standings:
        for handin in {
            h.id for s in standing.contest.submission.sendings for h in (s.handin, s.body)
        }:
            holders[handin].append(standing)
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


def holds_new_marks(path: Path, term: Term, standings: Sequence[Standing]) -> bool:
    """Whether this is a marking sheet with a marker's work in it that the record lacks."""
    if not path.is_file():
        return False
    try:
        edits = read([path], standings, None, lambda _: None)
    except Refused as refusal:
        return isinstance(refusal, _BadRows)
    return bool(merge(term, edits)[0])


def _edits(path: Path, row: dict[str, str], holders: dict[str, list[Standing]]) -> Iterator[_Edit]:
    cell, place = row["cell"], f"{path}, {row['student']}, {row['cell']}"
    key = _KEY.fullmatch(row["key"].lower())
    found = (
        [s for s in holders.get(key["handin"], ()) if cell in s.assignment.points] if key else []
    )
    comment = re.sub(r"^'(?=\s*[-=+@])", "", row["comment"]).replace("\r\n", "\n")
    mark, out_of = tables.number(row["mark"]), tables.number(row["out_of"]) or 0
    new_mark = row["mark"] and not (key and mark is not None and _print(mark) == key["mark"])
    new_comment = comment and not (key and _print(comment) == key["comment"])
    if not (new_mark or new_comment):
        return
    if not (key and found):
        raise Refused(f"{place}: its key fits no work in this course.")
    if not any(roster.key(row["student"]) in map(roster.key, _spellings(s)) for s in found):
        raise Refused(f"{place}: its key is {found[0].student}'s. Were only some columns sorted?")
    if row["mark"] and (mark is None or not 0 <= mark <= out_of):
        raise Refused(f"{place}: the mark {row['mark']!r} is not a number from 0 to {out_of:g}.")
    if new_mark and mark is not None:
        yield _Edit(path.name, found[0], key["handin"], cell, mark, key["mark"], out_of)
    if new_comment:
        yield _Edit(path.name, found[0], key["handin"], cell, comment, key["comment"], out_of)


def _spellings(standing: Standing) -> list[str]:
    """A student's id may have changed since the sheet was made."""
    return [standing.student, *(s.handin.sender for s in standing.contest.submission.sendings)]


def merge(term: Term, edits: Sequence[_Edit]) -> tuple[list[Decision], list[str]]:
    """The decisions to record, and the conflicts among them in words."""
    imported = {getattr(made, "origin", "") for made in term.record.decisions.of(OnCell)}
    by_cell = defaultdict(list)
    for edit in edits:
        work = term.sorted.findings[edit.handin].part(edit.cell)
        by_cell[edit.standing.key, edit.cell, work, isinstance(edit.value, str)].append(edit)
    decisions: list[Decision] = []
    conflicts = []
    for (_, cell, work, is_comment), rivals in by_cell.items():
        new = list({edit.origin: edit for edit in rivals if edit.origin not in imported}.values())
        if not new:
            continue
        first, standing = new[0], new[0].standing
        now = _now(standing, cell)[is_comment]
        current = work == standing.attempt.finding.part(cell)
        claims = {_print(edit.value): (edit.value, f"in {edit.place}") for edit in new}
        state = _print(now) if is_comment else _state(standing, cell)
        overtaken = current and any(edit.base != state for edit in new)
        if overtaken and now not in (None, ""):
            claims.setdefault(_print(now), (now or 0, "in the course"))
        still_open = standing.marked.review.get(cell) if overtaken else None
        who = f"{standing.student}, {standing.notebook}, {cell}"
        if is_comment:
            text = "\n\n".join(str(value) for value, _ in claims.values())
            decisions += [
                Comment(first.handin, standing.assignment.exercise_of(cell), text, edit.origin)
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
            text += f"; and before that, {still_open}" * bool(still_open)
            decisions += [Conflict(first.handin, cell, text, edit.origin) for edit in new]
            conflicts.append(f"{who}: {text}.")
        else:
            mark = standing.marked.marks.get(cell)
            extra = mark.extra if mark and current else None
            decisions.append(
                HandMark(first.handin, cell, float(first.value), extra, first.out_of, first.origin)
            )
            if not current:
                conflicts.append(f"{who}: the work has changed since {first.place} was made.")
            elif first.out_of != standing.assignment.points[cell]:
                conflicts.append(f"{who}: the points have changed since {first.place} was made.")
    return decisions, conflicts

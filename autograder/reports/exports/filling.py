"""An export knows what it changes. This is the one place where a grade goes into an LMS's cell.

A score is written and put on record. Where a question is open, the cell is left as it is. Where no
work counts, a number of ours is withdrawn, and anyone else's stays. The same goes for an excuse.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from autograder.course.exported import EXCUSED, Value
from autograder.formats import tables
from autograder.formats.errors import Refused
from autograder.formats.tables import Table, written
from autograder.formats.words import listed
from autograder.grading.grades import Grade
from autograder.grading.lateness import said_by_the_lms
from autograder.lms import systems
from autograder.lms.system import System
from autograder.reports.exports.scores import Learner, Scores

_NO_GRADE = ("", "-", "needs grading", "in progress")


@dataclass
class Filled:
    table: Table
    system: System = systems.PLAIN
    owners: Sequence[Learner | None] = ()
    labels: Sequence[str] = ()
    """Both are for each row. A row with no label is the LMS's own."""
    notes: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    """What the upload will not do, and the instructor must."""


def named_column(table: Table, title: str) -> int:
    for header in (table.header, [systems.title_of(heading) for heading in table.header]):
        found = [
            i for i, heading in enumerate(header) if tables.plain(heading) == tables.plain(title)
        ]
        if len(found) > 1:
            raise Refused(f"Several columns are called {title!r}. Give the whole heading of one.")
        if found:
            return found[0]
    raise Refused(f"The template has no column {title!r}. It has: {', '.join(table.header)}.")


def write_column(filled: Filled, scores: Scores, column: int, notebooks: Sequence[str]) -> None:
    """Scores are scaled to the points that the LMS gives the column."""
    table, full = filled.table, sum(scores.points[name] for name in notebooks)
    possible = filled.system.possible(table, column)
    scale = possible / full if possible and full else 1.0
    scaled = f"scaled from {full:g} to {possible:g} points" if scale != 1 else f"out of {full:g}"
    filled.notes.append(f"{table.header[column]!r} holds {' + '.join(notebooks)}, {scaled}.")
    comma = table.decimal_comma
    waiting, empty, excused, no_longer = [], [], [], []
    for row, owner, label in zip(table.rows, filled.owners, filled.labels, strict=True):
        old, who = row[column].strip(), owner.id if owner else label
        holds_a_grade = old.lower() not in _NO_GRADE
        if not label:
            continue
        ours = [scores.exported.values([name], label) for name in notebooks]
        counted = owner.counted(notebooks) if owner else notebooks
        sources = notebooks if holds_a_grade else counted
        if counted and all(values[-1:] == [EXCUSED] for values in ours):
            no_longer.append(who)
        if not counted:
            row[column] = _excused_cell(filled, who, old, scores.exported.values(notebooks, label))
            scores.exported.note(notebooks, label, EXCUSED)
            excused.append(who)
        elif old.upper() == EXCUSED and not all(EXCUSED in values for values in ours):
            filled.notes.append(f"  {who} is excused, and stays so.")
        elif owner and (total := owner.total(notebooks)) is not None:
            if (own_full := sum(scores.points[name] for name in counted)) not in (0, full):
                filled.notes.append(
                    f"  {who} is excused from a part, so their {total:g} of {own_full:g} is scaled up."
                )
                total *= full / own_full
            row[column] = written(total * scale, comma)
            scores.exported.note(counted, label, tables.number(row[column]))
            _remark_on(filled, who, old, row[column], is_above_maximum=total > full)
        elif owner and owner.has_work(counted):
            waiting.append(f"{who} (keeps {old})" if holds_a_grade else who)
        elif stale := _stale(scores.exported.values(sources, label), old, holds_a_grade):
            row[column] = ""
            scores.exported.note(counted, label, None)
            _withdraw(filled, who, stale)
        elif holds_a_grade:
            filled.notes.append(
                f"  {who} has no work here. The {old} there is not ours, and stays."
            )
        else:
            empty.append(who)
    if waiting:
        filled.notes.append(
            f"  Left as they are, until their scores are settled: {', '.join(waiting)}."
        )
    if empty:
        filled.notes.append(f"  Left empty, since no work counts: {', '.join(empty)}.")
    _note_excuses(filled, table.header[column], excused, no_longer)
    _note_own_penalty(filled, scores, notebooks)
    _note_rowless(filled, scores, notebooks)


def _excused_cell(filled: Filled, who: str, old: str, ours: Sequence[Value]) -> str:
    """Where an upload cannot excuse, it can at least take back a number of ours."""
    holds_a_grade = old.lower() not in _NO_GRADE
    if not filled.system.excuse_by_hand:
        if holds_a_grade and old.upper() != EXCUSED:
            filled.notes.append(f"  {who} had {old} there, which is replaced by {EXCUSED}.")
        return EXCUSED
    return "" if holds_a_grade and _stale(ours, old, holds_a_grade) else old


def _note_excuses(
    filled: Filled, heading: str, excused: Sequence[str], no_longer: Sequence[str]
) -> None:
    system = filled.system
    if excused and system.excuse_by_hand:
        filled.unfinished.append(
            f"An upload to {system.title} cannot excuse anyone. Unless you have done so, "
            f"{system.excuse_by_hand} in {heading!r} for: {', '.join(excused)}."
        )
    elif excused:
        filled.notes.append(f"  Excused: {', '.join(excused)}.")
    if no_longer and system.excuse_by_hand:
        filled.unfinished.append(
            f"These are no longer excused from {heading!r}. Take that back in {system.title} too: "
            f"{', '.join(no_longer)}."
        )


def _note_own_penalty(filled: Filled, scores: Scores, notebooks: Sequence[str]) -> None:
    """Also for work that slip days, the grace period or an extension of ours have let off."""
    late = [
        grade.student
        for owner in filter(None, filled.owners)
        for name, grade in owner.grades.items()
        if name in notebooks and grade.score is not None
        if grade.penalty or (name in scores.by_the_day and _may_be_late_there(grade))
    ]
    if late and filled.system.own_penalty:
        filled.notes.append(
            f"  These scores already allow for lateness: {listed(list(dict.fromkeys(late)))}. "
            f"{filled.system.own_penalty}"
        )


def _may_be_late_there(grade: Grade) -> bool:
    said = filter(None, map(said_by_the_lms, grade.submission.set_here))
    return bool(grade.attempt.seconds_late) or any(late.least for late in said)


def _stale(ours: Sequence[Value], old: str, holds_a_grade: bool) -> str:
    """The number of ours that the LMS may hold. A template may be older than our last upload."""
    if holds_a_grade:
        value = EXCUSED if old.upper() == EXCUSED else tables.number(old)
        return old if value is not None and value in ours else ""
    last = ours[-1] if ours else None
    return last if isinstance(last, str) else written(last)


def _withdraw(filled: Filled, who: str, value: str) -> None:
    filled.notes.append(
        f"  {who} has no work that counts, so the {value} that we exported is withdrawn."
    )
    if filled.system.skips_some_grades and value != EXCUSED:
        filled.unfinished.append(
            f"{filled.system.title} skips an empty cell. If {who} has {value} there, remove it by hand."
        )


def _remark_on(filled: Filled, who: str, old: str, new: str, is_above_maximum: bool) -> None:
    if old.lower() not in _NO_GRADE and tables.number(old) != tables.number(new):
        filled.notes.append(f"  {who} had {old} there, which is replaced by {new}.")
    if is_above_maximum and filled.system.skips_some_grades:
        filled.unfinished.append(
            f"{filled.system.title} skips a grade above the maximum. Enter the {new} of {who} by hand."
        )
    elif is_above_maximum:
        filled.notes.append(f"  {who} gets {new}, above the maximum. The LMS may refuse or cap it.")


def _note_rowless(filled: Filled, scores: Scores, notebooks: Sequence[str]) -> None:
    placed = {owner.id for owner in filled.owners if owner}
    rowless = [s for s in scores.learners if s.grades.keys() & notebooks and s.id not in placed]
    if gone := [learner.id for learner in rowless if not learner.is_listed]:
        filled.notes.append(f"  These have left the roster, and have no row: {listed(gone)}.")
    if lacking := [learner.id for learner in rowless if learner.is_listed]:
        filled.unfinished.append(
            f"These have work but no row in the template: {', '.join(lacking)}"
        )
    absent = (s for s in scores.learners if s.absences.keys() & notebooks and s not in rowless)
    if lacking := [learner.id for learner in absent if learner.id not in placed]:
        filled.unfinished.append(
            f"These have a zero or an excuse but no row in the file: {', '.join(lacking)}"
        )

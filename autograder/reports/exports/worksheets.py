"""Fill in a grading worksheet, which is one assignment: its grades and feedback comments."""

import re
from collections import Counter
from collections.abc import Sequence

from autograder.course import roster
from autograder.course.received import Row
from autograder.formats.errors import Refused
from autograder.formats.tables import Table
from autograder.grading.term import Term
from autograder.lms.system import System
from autograder.reports.exports.filling import Filled, named_column, write_column
from autograder.reports.exports.scores import Learner, Scores
from autograder.reports.feedback import summary, summary_of_absence

_OURS = "<p>FlashCourse feedback</p>"
_OUR_PART = re.compile(r"(<p>)?FlashCourse feedback.*", re.DOTALL)


def labels(rows: Sequence[Row | None]) -> list[str]:
    return [f"participant {row.participant}" if row else "" for row in rows]


def fill(
    term: Term, scores: Scores, table: Table, system: System, title: str | None, named: bool
) -> Filled:
    """Unless the notebooks were `named`, they are those that came through this assignment."""
    rows = system.participants(table)
    filled = Filled(
        table, system, _owners(term, scores, rows), labels(rows), system.upload_notes(table)
    )
    notebooks = scores.wanted if named else _notebooks(term, scores, filled, rows)
    if named:
        _require_set_here(term, rows, notebooks)
    has_work = any(owner and owner.has_work(notebooks) for owner in filled.owners)
    if not (has_work or _exported_before(scores, filled, notebooks)):
        raise Refused(
            "No participant in the worksheet has graded work. Is it for another assignment?"
        )
    columns = [named_column(table, title)] if title else system.grade_columns(table)
    if not columns:
        raise Refused("The worksheet's column of grades cannot be told. Name it with --column.")
    write_column(filled, scores, columns[0], notebooks)
    if (place := system.feedback_column(table)) is None:
        filled.notes.append(
            "The worksheet has no column for feedback comments. Enable them in the assignment."
        )
    else:
        write_feedback(filled, place, notebooks)
    return filled


def _require_set_here(term: Term, rows: Sequence[Row | None], notebooks: Sequence[str]) -> None:
    """Refuses notebooks that came through another assignment, if this one has notebooks of its own."""
    listed = {(row.participant, row.name) for row in rows if row}
    here: set[str] = set()
    elsewhere: set[str] = set()
    for (_, notebook), submission in term.submissions.by_key.items():
        for file in submission.set_here:
            if own := term.submissions.participants.rows(file.handin):
                is_here = any((row.participant, row.name) in listed for _, row in own)
                (here if is_here else elsewhere).add(notebook)
    if here and here.isdisjoint(notebooks) and elsewhere.issuperset(notebooks):
        raise Refused(
            f"This worksheet is for {', '.join(sorted(here))}, and {', '.join(notebooks)} came "
            "through another assignment. Check -n and --template."
        )


def _exported_before(scores: Scores, filled: Filled, notebooks: Sequence[str]) -> list[str]:
    return [
        n for n in notebooks if any(scores.exported.values([n], label) for label in filled.labels)
    ]


def write_feedback(filled: Filled, column: int, notebooks: Sequence[str]) -> None:
    """What the teacher wrote there stays, ahead of our part."""
    for row, owner in zip(filled.table.rows, filled.owners, strict=True):
        grades = (
            [grade for name, grade in owner.grades.items() if name in notebooks] if owner else []
        )
        absences = [a for name, a in owner.absences.items() if name in notebooks] if owner else []
        if not any(grade.is_held for grade in grades):
            parts = [*map(summary, grades), *map(summary_of_absence, absences)]
            ours = [_OURS, *parts] if parts else []
            row[column] = "".join([_OUR_PART.sub("", row[column]), *ours])


def _owners(term: Term, scores: Scores, rows: Sequence[Row | None]) -> list[Learner | None]:
    learners = {learner.id: learner for learner in scores.learners}
    # A folder may be named after the participant's number.
    numbered = {roster.key(s.id): s for s in scores.learners if not s.name}

    def owner(row: Row) -> Learner | None:
        student = term.participant_owners.get(row) or term.people.of_row(row)
        return learners.get(student or "") or numbered.get(row.participant)

    return [owner(row) if row else None for row in rows]


def _notebooks(term: Term, scores: Scores, filled: Filled, rows: Sequence[Row | None]) -> list[str]:
    """Those that most of these students first sent here. A whole folder also holds other weeks'."""
    participants = term.submissions.participants
    listed = {(row.participant, row.name) for row in rows if row}
    here: Counter[str] = Counter()
    anywhere: Counter[str] = Counter()
    by_hand: Counter[str] = Counter()
    scopes = set()
    for owner in {owner.id: owner for owner in filled.owners if owner}.values():
        for name, grade in owner.grades.items():
            first = next(
                (f for f in grade.submission.files if f.handin.lms and not f.out_of_scope), None
            )
            (anywhere if first else by_hand)[name] += 1
            if first:
                its_rows = [row for _, row in participants.rows(first.handin)]
                its_rows = its_rows or participants.team(first.download, first.upload)
                if any((row.participant, row.name) in listed for row in its_rows):
                    here[name] += 1
                    scopes.add(first.download.notebooks)
    here = here or by_hand
    notebooks = sorted(name for name in here if 2 * here[name] > anywhere[name])
    rare = [name for name in notebooks if 2 * here[name] < max(here.values())]
    # The download was passed for a notebook that nobody handed in here, which may count in the maximum.
    unsent = sorted({name for scope in scopes for name in scope} - {*notebooks, *anywhere})
    if rare or unsent:
        raise Refused(
            f"Few participants handed in {', '.join(rare + unsent)} here. Name this assignment's "
            f"notebooks with -n, from: {', '.join(notebooks + unsent)}."
        )
    return notebooks or _exported_before(scores, filled, scores.wanted)

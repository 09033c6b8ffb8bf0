"""Fill in a Moodle grading worksheet, which is one assignment: its grades and feedback comments."""

import re
from collections import Counter
from collections.abc import Sequence

from autograder import roster, tables
from autograder.errors import Refused
from autograder.export.feedback import addressed_to
from autograder.export.filling import Filled, named_column, write_column
from autograder.export.grades import Grades, Learner
from autograder.intake.worksheets import Worksheet
from autograder.record.received import Row
from autograder.reports.feedback import summary
from autograder.tables import Table, as_text
from autograder.term.opening import Term

# Moodle's importer (mod/assign/feedback/offline/importgradeslib.php) refuses a file without these.
_REQUIRED = ["Identifier", "Grade", "Last modified (grade)"]
_OURS = "<p>FlashCourse feedback</p>"
_OUR_PART = re.compile(r"(<p>)?FlashCourse feedback.*", re.DOTALL)


def fill(term: Term, grades: Grades, sheet: Worksheet, title: str | None, chosen: bool) -> Filled:
    """Unless the notebooks were `chosen`, they are those that came through this assignment."""
    owners = _owners(term, grades, sheet.rows)
    notebooks = list(grades.max_scores) if chosen else _notebooks(term, owners, sheet.rows)
    if not any(owner and owner.standings.keys() & notebooks for owner in owners):
        raise Refused(
            "No participant in the worksheet has graded work. Is it for another assignment?"
        )
    table = sheet.table
    column, maximum = sheet.grade_columns(named_column(table, title) if title else None)
    limits = [] if maximum is None else [tables.number(row[maximum]) for row in table.rows]
    filled = Filled(table)
    if "Identifier" in table.header and (
        lacking := [h for h in _REQUIRED if h not in table.header]
    ):
        filled.notes.append(
            f"Moodle will refuse this file: the template has no column {lacking[0]!r}."
        )
    write_column(filled, grades, owners, column, notebooks, next(filter(None, limits), None))
    if sheet.feedback_column is None:
        filled.notes.append(
            "The worksheet has no column for feedback comments. Enable them in the assignment."
        )
    else:
        _write_feedback(table, owners, sheet.feedback_column, notebooks)
    return filled


def _write_feedback(
    table: Table, owners: Sequence[Learner | None], column: int, notebooks: Sequence[str]
) -> None:
    """What the teacher wrote there stays, ahead of our part."""
    for row, owner in zip(table.rows, owners, strict=True):
        if owner and (pages := [summary(s) for n, s in owner.standings.items() if n in notebooks]):
            row[column] = "".join([_OUR_PART.sub("", row[column]), _OURS, *pages])


def _owners(term: Term, grades: Grades, rows: Sequence[Row | None]) -> list[Learner | None]:
    learners = {learner.id: learner for learner in grades.learners}
    of_row = {
        row: term.people.student(source)
        for source, sender in term.sorted.senders.items()
        for _, row in term.sorted.participants.rows(sender)
    }
    # A folder may be named after the participant's number.
    numbered = {roster.key(s.id): s for s in grades.learners if not s.name}

    def owner(row: Row) -> Learner | None:
        student = of_row.get(row) or term.people.of_row(row)
        return learners.get(student or "") or numbered.get(row.participant)

    return [owner(row) if row else None for row in rows]


def _notebooks(
    term: Term, owners: Sequence[Learner | None], rows: Sequence[Row | None]
) -> list[str]:
    """Those that most of these students first sent here. A whole folder also holds other weeks'."""
    participants, listed = term.sorted.participants, {(r.participant, r.name) for r in rows if r}
    here: Counter[str] = Counter()
    anywhere: Counter[str] = Counter()
    by_hand: Counter[str] = Counter()
    for owner in {owner.id: owner for owner in owners if owner}.values():
        for name, standing in owner.standings.items():
            sendings = standing.contest.submission.sendings
            first = next((s for s in sendings if s.handin.lms and not s.out_of_scope), None)
            (anywhere if first else by_hand)[name] += 1
            if first:
                its_rows = [row for _, row in participants.rows(first.handin)]
                its_rows = its_rows or participants.team(first.delivery, first.parcel)
                here[name] += any((row.participant, row.name) in listed for row in its_rows)
    here = +here or by_hand
    notebooks = sorted(name for name in here if 2 * here[name] > anywhere[name])
    if rare := [name for name in notebooks if 2 * here[name] < max(here.values())]:
        raise Refused(
            f"Few participants handed in {', '.join(rare)} here. Name this assignment's notebooks "
            f"with -n, from: {', '.join(notebooks)}."
        )
    return notebooks


def without_template(grades: Grades) -> Filled:
    rows, owners = [], []
    for learner in grades.learners:
        sent = [addressed_to(standing).handin for standing in learner.standings.values()]
        numbers = {
            h.sender for h in sent if h.lms == "moodle" or (not h.lms and h.sender.isdecimal())
        }
        if len(numbers) > 1:
            raise Refused(
                "These notebooks came through several Moodle assignments, each with its own "
                "participant numbers. Pass one's worksheet as --template, or its notebooks with -n."
            )
        if numbers and not any(s.contest.submission.partners for s in learner.standings.values()):
            rows.append([f"Participant {numbers.pop()}", as_text(learner.name), "", "-", ""])
            owners.append(learner)
    header = ["Identifier", "Full name", *_REQUIRED[1:], "Feedback comments"]
    filled = Filled(Table(header, rows))
    write_column(filled, grades, owners, 2, list(grades.max_scores), None)
    _write_feedback(filled.table, owners, 4, list(grades.max_scores))
    filled.notes.append(
        "With no --template the grades are not scaled, the headings suit Moodle in English, and "
        "the upload replaces any feedback comments."
    )
    return filled

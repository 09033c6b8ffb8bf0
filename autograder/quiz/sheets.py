"""The quiz's marking sheet: one row for each paper, and the marks that come back on it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from autograder.course import roster
from autograder.course.decisions import QuizMark
from autograder.formats import storage, tables
from autograder.formats.errors import Refused
from autograder.formats.tables import Table, as_text
from autograder.formats.words import Say
from autograder.grading.term import Term
from autograder.quiz.paper import Paper

HEADER = ["student", "name", "notebook", "paper", "out_of", "mark", "comment", "key"]
_NEEDED = ("student", "notebook", "paper", "out_of", "mark", "key")


def _key(student: str, notebook: str, paper: str, out_of: float) -> str:
    """Ties a row's cells together, so that sorting only some columns is noticed."""
    return "q" + storage.digest((student, notebook, paper, float(out_of)))[:11]


def blank(notebook: str, papers: Sequence[Paper]) -> bytes:
    rows = []
    for paper in papers:
        out_of = len(paper.questions)
        key = _key(paper.student, notebook, paper.id, out_of)
        row = [paper.student, paper.name, notebook, paper.id, str(out_of), "", "", key]
        rows.append(list(map(as_text, row)))
    return tables.to_bytes(Table(HEADER, rows))


def table_of(path: Path, encoding: str | None, say: Say) -> Table | None:
    """None for a file that is no quiz's sheet."""

    def is_header(header: list[str], _: object) -> bool:
        return all(tables.find_column(header, [name]) is not None for name in _NEEDED)

    try:
        return tables.read(path, is_header, "a quiz's columns", encoding, say)
    except Refused:
        return None


def _filled(table: Table) -> list[dict[str, str]]:
    columns = {name: table.column([name]) for name in HEADER}
    rows = (
        {name: "" if at is None else cells[at].strip() for name, at in columns.items()}
        for cells in table.rows
    )
    return [row for row in rows if row["mark"] or row["comment"]]


def is_untouched(path: Path) -> bool:
    table = table_of(path, None, lambda _: None)
    return table is not None and not _filled(table)


def _unquoted(cell: str) -> str:
    return re.sub(r"^'(?=\s*[-=+@])", "", cell)


def _mark(term: Term, row: dict[str, str]) -> QuizMark:
    notebook, paper, typed = row["notebook"], row["paper"].lower(), _unquoted(row["student"])
    out_of, mark = tables.number(row["out_of"]) or 0, tables.number(row["mark"])
    # A spreadsheet may have respelt the id, as by dropping its zeros.
    spellings = (typed, *term.people.by_id)
    owner = next(
        (s for s in spellings if _key(s, notebook, paper, out_of) == row["key"].lower()), ""
    )
    if not owner or notebook not in term.course.assignments:
        raise Refused("its key does not fit its notebook, paper and out_of. Were they changed?")
    if (student := term.people.student(owner)) is None:
        raise Refused("no student has that id now.")
    if roster.key(typed) != roster.key(owner) and term.people.student(typed) != student:
        raise Refused(f"its key is {student}'s. Were only some columns sorted?")
    if mark is None or not 0 <= mark <= out_of:
        raise Refused(f"the mark {row['mark']!r} is not a number from 0 to {out_of:g}.")
    comment = " ".join(_unquoted(row["comment"]).split())
    return QuizMark(student, notebook, paper, mark, out_of, comment)


def merge(term: Term, sheets: dict[Path, Table]) -> tuple[list[QuizMark], list[str], list[str]]:
    """The marks to record, a line for each that replaces another, and the conflicts in words.

    One bad row refuses all the sheets.
    """
    claims: dict[tuple[str, str], dict[QuizMark, str]] = defaultdict(dict)
    faults = []
    for path, table in sheets.items():
        for row in _filled(table):
            if not (row["key"] or row["paper"] or term.people.student(row["student"])):
                continue  # a marker's own row, such as a total
            try:
                made = _mark(term, row)
                claims[made.student, made.notebook][made] = path.name
            except Refused as fault:
                faults.append(f"{path}, {row['student']}: {fault}")
    if faults:
        raise Refused("\n  ".join(["Nothing was imported.", *faults]))
    numbers = {made: number for number, made in term.record.decisions.numbered(QuizMark)}
    taken, replaced, conflicts = [], [], []
    for key, rivals in claims.items():
        who, now = f"{', '.join(key)}, the quiz", term.policies.quizzes.marks.get(key)
        new = [made for made in rivals if made not in numbers]
        if len({(made.paper, made.mark) for made in new}) > 1:
            said = ", ".join(f"{made.mark:g} in {rivals[made]}" for made in new)
            conflicts.append(f"{who}: markers disagree: {said}. None of these was taken.")
        elif new:
            taken.append(max(new, key=lambda made: len(made.comment)))
            if now and now.mark != new[0].mark:
                replaced.append(f"{who}: {new[0].mark:g} replaces {now.mark:g}.")
        elif now and all(made.mark != now.mark for made in rivals):
            conflicts.append(
                f"{who}: {next(iter(rivals)).mark:g} was imported before, and {now.mark:g} has "
                f"replaced it. To go back, undo decision {numbers[now]}."
            )
    return taken, replaced, conflicts

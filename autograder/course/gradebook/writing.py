"""Make the gradebook say what the record says, in one transaction for each submission."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from nbgrader.api import new_uuid
from sqlalchemy import Connection, Insert, delete, insert, select, update

from autograder.course.gradebook.book import TABLES, Book, GradeRow, Rows, Sheet, student_row
from autograder.course.gradebook.typed import as_seen
from autograder.course.listed import Key
from autograder.formats.words import from_inert, inert


class Score(NamedTuple):
    automatic: float | None
    by_hand: float | None
    extra: float | None
    needs_a_person: bool


@dataclass(frozen=True)
class Entry:
    """What the gradebook should say of one submission."""

    key: Key
    handin: str
    """The one that markers are shown."""
    time: datetime | None
    extension: timedelta | None
    penalty: float
    scores: Mapping[str, Score]
    comments: Mapping[str, str]
    decided: int
    """The number of the last decision that this shows. Whoever types has not seen a later one."""


def write_due_dates(book: Book, due: Mapping[str, datetime]) -> None:
    with book.transaction() as db:
        for name, (row_id, was) in book.assignments.items():
            if (time := due.get(name)) != was:
                _set(db, "assignment", row_id, {"duedate": was}, {"duedate": time})
                book.note(db, row_id, time and time.isoformat())
                book.assignments[name] = (row_id, time)


def write_students(book: Book, names: Mapping[str, str]) -> None:
    with book.transaction() as db:
        for student, name in names.items():
            was, seen = book.students.get(student), book.seen.get(student_row(student))
            is_safe = was and all(part is not None and part == inert(part) for part in was)
            if is_safe and seen and seen["name"] == name:
                continue
            first, last = _split(inert(name or student))
            values = {"first_name": first, "last_name": last}
            if was:
                _set(db, "student", inert(student), dict(zip(values, was, strict=True)), values)
            else:
                db.execute(_insert("student"), {"id": inert(student), **values})
            book.note(db, student_row(student), {"parts": [first, last], "name": name})
            book.students[student] = (first, last)


def _split(name: str) -> tuple[str, str]:
    """Formgrader shows "last, first". Only there is the name used in parts."""
    last, comma, first = name.partition(",")
    if not comma:
        first, _, last = name.rpartition(" ")
    return first.strip(), last.strip()


def write_entry(book: Book, entry: Entry) -> None:
    sheet, old = book.sheets[entry.key[1]], book.works.get(entry.key)
    rows = old or Rows(new_uuid(), "")
    shown_before = (book.seen.get(rows.id) or {}).get("handin", entry.handin)
    if shown_before != entry.handin:
        rows = replace(rows, grades={}, comments={})
    grades = {
        cell: GradeRow(
            rows.grades[cell].id if cell in rows.grades else new_uuid(), *entry.scores[cell]
        )
        for cell in sheet.graded
    }
    comments = {
        cell: (
            rows.comments[cell][0] if cell in rows.comments else new_uuid(),
            entry.comments.get(cell),
        )
        for cell in sheet.commented
    }
    new = Rows(
        *(rows.id, rows.handin_id, entry.time, entry.extension, entry.penalty or None),
        *(grades, comments),
    )
    seen = as_seen(new, entry.handin) | {"decided": entry.decided}
    if new == old and book.seen.get(new.id) == seen:
        return
    with book.transaction() as db:
        if old and shown_before != entry.handin:
            retire(book, db, old, sheet)
        if old is None:
            rows = _start(db, rows, inert(entry.key[0]), sheet.assignment_id, sheet.id)
            new = replace(new, handin_id=rows.handin_id)
        _set(db, "submitted_assignment", rows.handin_id, *(_times(work) for work in (rows, new)))
        _set(
            db,
            "submitted_notebook",
            rows.id,
            *({"late_submission_penalty": w.penalty} for w in (rows, new)),
        )
        for table, cells, columns in (
            ("grade", sheet.graded, _grades),
            ("comment", sheet.commented, _comments),
        ):
            before, after = columns(rows), columns(new)
            for cell in before.keys() & after.keys():
                _set(db, table, before[cell]["id"], before[cell], after[cell])
            if added := [
                after[c] | {"cell_id": cells[c], "notebook_id": new.id}
                for c in after
                if c not in before
            ]:
                db.execute(_insert(table), added)
        book.note(db, new.id, seen)
    book.works[entry.key] = new


def retire(book: Book, db: Connection, work: Rows, sheet: Sheet) -> None:
    """Empty a submission's marks and comments, and keep their rows apart from every submission.

    A Formgrader page that is still open saves by a row's id. So what is typed there stays with the
    work that the page shows, and cannot land on work that the marker has not seen.
    """
    handin = book.seen[work.id]["handin"]
    for table, rows in (("grade", _grades(work)), ("comment", _comments(work))):
        for cell, row in rows.items():
            empty = {name: False if name == "needs_manual_grade" else None for name in row}
            _set(db, table, row["id"], row, empty | {"id": row["id"]})
            facts = {"out_of": sheet.points.get(cell), "automatic": row.get("auto_score")}
            book.note(db, row["id"], {"handin": handin, "cell": cell, **facts})
        db.execute(update(TABLES[table]).filter_by(notebook_id=work.id).values(notebook_id=None))


def _times(work: Rows) -> dict[str, Any]:
    return {"timestamp": work.timestamp, "extension": work.extension}


def _grades(work: Rows) -> dict[str, dict[str, Any]]:
    return {cell: grade._asdict() for cell, grade in work.grades.items()}


def _comments(work: Rows) -> dict[str, dict[str, Any]]:
    return {
        cell: {"id": row_id, "manual_comment": text}
        for cell, (row_id, text) in work.comments.items()
    }


def _start(db: Connection, work: Rows, student: str, assignment_id: str, notebook_id: str) -> Rows:
    handins, key = (
        TABLES["submitted_assignment"],
        {"assignment_id": assignment_id, "student_id": student},
    )
    handin_id = db.scalar(select(handins.c.id).filter_by(**key))
    if handin_id is None:
        db.execute(_insert("submitted_assignment"), {"id": (handin_id := new_uuid()), **key})
    db.execute(
        _insert("submitted_notebook"),
        {"id": work.id, "assignment_id": handin_id, "notebook_id": notebook_id},
    )
    return replace(work, handin_id=handin_id)


def remove_others(
    book: Book, keys: Collection[Key], students: Collection[str], notebooks: Collection[str]
) -> None:
    """Delete the rows that we made for work and people that are no longer there."""
    with book.transaction() as db:
        for key, work in list(book.works.items()):
            if key not in keys and key[1] in notebooks and book.seen.get(work.id):
                retire(book, db, work, book.sheets[key[1]])
                db.execute(delete(TABLES["submitted_notebook"]).filter_by(id=work.id))
                db.execute(delete(TABLES["submitted_assignment"]).filter_by(id=work.handin_id))
                book.note(db, work.id, None)
                del book.works[key]
        if gone := book.students.keys() - students:
            with_work = db.scalars(select(TABLES["submitted_assignment"].c.student_id))
            for student in gone - set(map(from_inert, with_work)):
                db.execute(delete(TABLES["student"]).filter_by(id=inert(student)))
                book.note(db, student_row(student), None)
                del book.students[student]


@functools.cache
def _insert(table: str) -> Insert:
    """Building a statement costs more than running it."""
    return insert(TABLES[table])


def _set(
    db: Connection, table: str, row_id: str, old: Mapping[str, Any], new: Mapping[str, Any]
) -> None:
    """A value that someone has typed since we read it is left for the next command to take."""
    for column, value in new.items():
        if old[column] != value:
            unchanged = {"id": row_id, column: old[column]}
            db.execute(update(TABLES[table]).filter_by(**unchanged).values({column: value}))

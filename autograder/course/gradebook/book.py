"""Open the gradebook, and read all of it at once.

nbgrader's tables are used directly. Its ORM commits once a cell and recomputes class totals on
every load, which is neither atomic nor linear in class size.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from nbgrader import api, dbutil
from sqlalchemy import (
    Column,
    Connection,
    MetaData,
    String,
    Table,
    Text,
    delete,
    insert,
    make_url,
    select,
    update,
)
from sqlalchemy.exc import DatabaseError

from autograder.course.folder import Course, shelve
from autograder.formats.errors import Refused
from autograder.formats.words import from_inert, inert

TABLES: Mapping[str, Table] = api.Base.metadata.tables

# What each row held when we last read or wrote it. Whatever differs from this, a person typed.
# It lies in the gradebook itself, so an old backup or a new gradebook does not look like edits.
SEEN = Table(
    "flashgrade_seen",
    MetaData(),
    Column("id", String(256), primary_key=True),
    Column("seen", Text(), nullable=False),
)


class GradeRow(NamedTuple):
    id: str
    auto_score: float | None
    manual_score: float | None
    extra_credit: float | None
    needs_manual_grade: bool


@dataclass
class Rows:
    """One student's rows for one notebook."""

    id: str
    handin_id: str
    timestamp: datetime | None = None
    extension: timedelta | None = None
    penalty: float | None = None
    grades: dict[str, GradeRow] = field(default_factory=dict)
    comments: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    """The row's id and its text, by cell."""


@dataclass
class Sheet:
    """One notebook's rows."""

    id: str
    assignment_id: str
    graded: dict[str, str] = field(default_factory=dict)
    """Cell ids by name."""
    commented: dict[str, str] = field(default_factory=dict)
    points: dict[str, float] = field(default_factory=dict)


class Book:
    def __init__(self, gradebook: api.Gradebook) -> None:
        self.gradebook = gradebook
        SEEN.create(gradebook.engine, checkfirst=True)
        self._make_ids_inert()
        self.read()

    def transaction(self) -> contextlib.AbstractContextManager[Connection]:
        return self.gradebook.engine.begin()

    def _make_ids_inert(self) -> None:
        """Other tools, and earlier releases, write a student's id as it is."""
        students, handins = TABLES["student"], TABLES["submitted_assignment"]
        with self.transaction() as db:
            ids = set(db.scalars(select(students.c.id)))
            for old in (student for student in ids if inert(student) not in ids):
                db.execute(update(students).filter_by(id=old).values(id=inert(old)))
                db.execute(update(handins).filter_by(student_id=old).values(student_id=inert(old)))

    def read(self) -> None:
        with self.transaction() as db:

            def rows(table: str, *columns: str) -> list[Any]:
                return list(db.execute(select(*(TABLES[table].c[c] for c in columns))).all())

            self.seen: dict[str, Any] = {k: json.loads(v) for k, v in db.execute(select(SEEN))}
            self.students = {
                from_inert(student): (first, last)
                for student, first, last in rows("student", "id", "first_name", "last_name")
            }
            self.assignments = {
                r[1]: (r[0], r[2]) for r in rows("assignment", "id", "name", "duedate")
            }
            """The row's id and the due date, by name."""
            self.sheets = {
                name: Sheet(row_id, assignment)
                for row_id, name, assignment in rows("notebook", "id", "name", "assignment_id")
                if self.assignments.get(name, [None])[0] == assignment
            }
            names = {sheet.id: name for name, sheet in self.sheets.items()}
            points = dict(
                rows("grade_cells", "id", "max_score") + rows("task_cells", "id", "max_score")
            )
            cells = {}
            for cell_id, name, notebook, kind in rows(
                "base_cell", "id", "name", "notebook_id", "type"
            ):
                if notebook in names:
                    cells[cell_id], sheet = name, self.sheets[names[notebook]]
                    if kind != "SolutionCell":
                        sheet.graded[name], sheet.points[name] = cell_id, points.get(cell_id, 0)
                    if kind != "GradeCell":
                        sheet.commented[name] = cell_id
            handins = {
                row[0]: row[1:]
                for row in rows(
                    "submitted_assignment", "id", "student_id", "timestamp", "extension"
                )
            }
            self.works: dict[tuple[str, str], Rows] = {}
            for row_id, handin, notebook, penalty in rows(
                "submitted_notebook",
                "id",
                "assignment_id",
                "notebook_id",
                "late_submission_penalty",
            ):
                if notebook in names and handin in handins:
                    student, timestamp, extension = handins[handin]
                    self.works[from_inert(student), names[notebook]] = Rows(
                        row_id, handin, timestamp, extension, penalty
                    )
            by_id = {work.id: work for work in self.works.values()}
            self.retired_grades: list[GradeRow] = []
            self.retired_comments: dict[str, str] = {}
            """What was typed into rows that belong to no submission any more: see `writing.retire`."""
            for work_id, cell_id, *grade in rows(
                "grade", "notebook_id", "cell_id", *GradeRow._fields
            ):
                if work_id in by_id and cell_id in cells:
                    by_id[work_id].grades[cells[cell_id]] = GradeRow(*grade)
                elif work_id is None:
                    self.retired_grades.append(GradeRow(*grade))
            for work_id, cell_id, row_id, text in rows(
                "comment", "notebook_id", "cell_id", "id", "manual_comment"
            ):
                if work_id in by_id and cell_id in cells:
                    by_id[work_id].comments[cells[cell_id]] = (row_id, text)
                elif work_id is None and text:
                    self.retired_comments[row_id] = text

    def note(self, db: Connection, row_id: str, seen: Any) -> None:
        """None forgets the row."""
        if self.seen.get(row_id) != seen:
            db.execute(delete(SEEN).filter_by(id=row_id))
            if seen is not None:
                db.execute(insert(SEEN), {"id": row_id, "seen": json.dumps(seen)})
            self.seen[row_id] = seen


def student_row(student: str) -> str:
    return f"student {student}"


@contextlib.contextmanager
def open_book(course: Course, on_record: bool, say: Callable[[str], None]) -> Iterator[Book]:
    """`on_record` says that the record can rebuild a gradebook that is lost or damaged."""
    url = make_url(course.layout.db_url)
    file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
    rebuilt = (
        "It is rebuilt from the record, without anything typed into it since the last command."
    )
    if file and on_record and not (file.exists() and file.stat().st_size):
        say(f"{file} is missing. {rebuilt}")
    elif file and not file.exists() and (course.root / "results").is_dir():
        say(
            f"{file} is missing. Work is graded again, but hand marks and due dates were only there."
        )
    try:
        with contextlib.ExitStack() as opened:
            try:
                book = _open(course, opened)
            except DatabaseError as error:
                damaged = getattr(error.orig, "sqlite_errorname", "") in (
                    "SQLITE_CORRUPT",
                    "SQLITE_NOTADB",
                )
                if not (file and on_record and damaged):
                    raise
                opened.close()
                kept = shelve(course.root, file)
                say(f"{file} is damaged ({error.orig}), and is kept as {kept}. {rebuilt}")
                file.unlink()
                book = _open(course, opened)
            yield book
    except DatabaseError as error:
        raise Refused(
            f"The gradebook {file or url} cannot be used: {error.orig}. Close other programs that "
            "have it open. If it is damaged, restore a backup, or move it away and grade again."
        ) from None


def _schema_version() -> str:
    from alembic.script import ScriptDirectory

    return ScriptDirectory(dbutil.ALEMBIC_DIR).get_heads()[0]


# nbgrader stamps a new gradebook by running `alembic`, which takes seconds and needs the PATH.
api.get_alembic_version = _schema_version


def _open(course: Course, opened: contextlib.ExitStack) -> Book:
    return Book(opened.enter_context(api.Gradebook(course.layout.db_url, course.layout.course_id)))

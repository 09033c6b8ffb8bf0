"""Read a class list, an LMS's gradebook file or a worksheet."""

import re
import unicodedata
from pathlib import Path

from autograder.course.received import Row
from autograder.course.roster import Person
from autograder.formats import tables
from autograder.formats.errors import Refused
from autograder.formats.tables import Table, plain
from autograder.formats.words import Say
from autograder.lms import columns, systems
from autograder.lms.downloads import usable
from autograder.lms.system import System

_ID_HEADINGS = (
    *columns.FIRST_IDS,
    *(heading for system in reversed(systems.ALL) for heading in system.id_columns),
    *columns.OTHER_IDS,
    *(f"{system.name} id" for system in systems.ALL),
    *columns.LAST_IDS,
)
_WANTED = "an id column (id, student id, username, login, NetID or email)"


def _has_ids(header: list[str], rows: list[list[str]]) -> bool:
    """A title such as "Student" may stand alone above the header, so a header is as wide as its rows."""
    filled = [sum(map(bool, row)) for row in (header, *rows[:1])]
    if tables.find_column(header, _ID_HEADINGS) is not None:
        return filled[0] > 1 or max(filled) == 1
    # With no known word to go by, the row below must be a student's, or this may be a title.
    emails = columns.of_emails(header, rows)
    return any(header[i].strip() and "@" in rows[0][i] for i in emails)


def worksheets_system(header: list[str], rows: list[list[str]]) -> System | None:
    return next((s for s in systems.ALL if s.is_worksheet(header, rows, surely=True)), None)


def read(path: Path, encoding: str | None, say: Say, system: System = systems.PLAIN) -> Table:
    """A file with ids in it. For a `system` that has worksheets, only one of those will do."""
    if system.has_worksheets:
        return tables.read(path, system.is_worksheet, "a column of participants", encoding, say)
    return tables.read(
        path, lambda *top: _has_ids(*top) or bool(worksheets_system(*top)), _WANTED, encoding, say
    )


def id_columns(table: Table) -> list[int]:
    return columns.of_ids(table, _ID_HEADINGS)


def participants_in(table: Table, path: Path, system: System) -> list[Row | None]:
    try:
        return system.participants(table)
    except ValueError as error:
        raise Refused(
            f"{path}, {error}. Download the worksheet again, and do not save it from a spreadsheet."
        ) from None


def people_in(table: Table, path: Path, say: Say) -> list[Person]:
    ids, names = id_columns(table), columns.of_names(table)
    github = table.column(["github username"])
    people: dict[str, Person] = {}
    for row in table.rows:
        spellings = [unicodedata.normalize("NFC", row[c]).strip().lstrip("#") for c in ids]
        name = columns.joined(row[c] for c in names)
        if not (spellings := [spelling for spelling in spellings if plain(spelling)]):
            if plain(name) and plain(name) != "pointspossible":  # a row of a gradebook's own
                say(f"{path}: the row for {name} has no id, and is left out.")
            continue
        student, *aliases = spellings
        if not usable(student) or re.fullmatch(r"\d[.,]\d+E\+\d+", student):
            raise Refused(f"{path}: {student!r} cannot be an id. Has a spreadsheet reformatted it?")
        account = "" if github is None else row[github].strip()
        if people.setdefault(student, Person(student, name, tuple(aliases), account)).name != name:
            raise Refused(
                f"{path}: the id {student} is given to both {people[student].name} and {name}."
            )
    if not people:
        raise Refused(f"{path} has a header, but no students.")
    return list(people.values())

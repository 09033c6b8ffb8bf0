"""Which columns of a class list or a gradebook hold ids, and which hold names."""

import unicodedata
from collections.abc import Iterable, Sequence

from autograder.course.roster import EMAIL
from autograder.formats.tables import Table, plain

# In order of preference. The first that a file has gives the id; the others are other spellings.
FIRST_IDS = ("id", "student id", "user id", "username", "login")
OTHER_IDS = (
    *("identifier", "id number", "student number", "matrikelnummer", "net id", "uid"),
    *("логин", "идентификатор", "学号"),
)
LAST_IDS = ("email", "email address", "github username", "student")
_NAMES = (
    *("name", "full name", "student name", "student", "vollständiger name", "nom complet"),
    *("nombre completo", "фио", "полное имя", "姓名", "全名"),
)
_FIRST_NAMES = ("first name", "first", "given name", "vorname", "prénom", "nombre", "имя", "名")
_LAST_NAMES = (
    *("last name", "last", "surname", "family name", "nachname", "nom", "nom de famille"),
    *("apellidos", "apellido(s)", "фамилия", "姓"),
)


def of_emails(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    """Known by what they hold, so in any language."""
    return [
        column
        for column, heading in enumerate(header)
        if not EMAIL.fullmatch(heading)
        and 2 * sum(bool(EMAIL.fullmatch(row[column])) for row in rows) > len(rows)
    ]


def of_ids(
    table: Table, headings: Sequence[str] = (*FIRST_IDS, *OTHER_IDS, *LAST_IDS)
) -> list[int]:
    found = [column for name in headings if (column := table.column([name])) is not None]
    student = [column for column in found if plain(table.header[column]) == "student"]
    ids = [c for c in (*found, *of_emails(table.header, table.rows)) if c not in student]
    return list(dict.fromkeys(ids or student))  # beside another id, "Student" holds names


def of_names(table: Table) -> list[int]:
    first, last = table.column(_FIRST_NAMES), table.column(_LAST_NAMES)
    whole = table.column(_NAMES)
    if first is not None and last is None:  # "Vorname;Name"
        last, whole = whole, None
    return [c for c in ([whole] if last is None else [first, last]) if c is not None]


def joined(parts: Iterable[str]) -> str:
    return unicodedata.normalize("NFC", " ".join(" ".join(parts).split()))

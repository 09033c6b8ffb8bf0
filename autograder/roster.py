"""Who is in the class, read from a roster or from an LMS's gradebook file."""

import functools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from autograder import storage, tables
from autograder.errors import Refused
from autograder.record.documents import with_tuples
from autograder.tables import Table, plain

FORMAT = 1

# In order of preference. The first that a file has gives the id; the others are other spellings.
ID_COLUMNS = (
    *("id", "student id", "user id", "username", "login", "sis login id", "sis user id"),
    *("org defined id", "identifier", "id number", "student number", "matrikelnummer"),
    *("net id", "uid", "canvas id", "логин", "идентификатор", "学号", "email", "email address"),
    *("github username", "student"),
)
_NAME_COLUMNS = (
    "name",
    "full name",
    "student name",
    "student",
    "фио",
    "полное имя",
    "姓名",
    "全名",
)
_FIRST_NAMES = ("first name", "first", "given name", "vorname", "prénom", "nombre", "имя", "名")
_LAST_NAMES = (
    "last name",
    "last",
    "surname",
    "family name",
    "nachname",
    "nom",
    "apellidos",
    "фамилия",
    "姓",
)
EMAIL = re.compile(r"\s*[^@\s]+@[^@\s]+\s*")
WANTED = "an id column (id, student id, username, login, NetID or email)"


@dataclass(frozen=True)
class Person:
    id: str
    name: str
    aliases: tuple[str, ...] = ()
    github: str = ""
    listed: bool = True
    """False once a later roster leaves them out. Their work stays theirs."""
    former_names: tuple[str, ...] = ()


@functools.cache
def key(student: str) -> str:
    """Equal for two spellings of an id. Spreadsheets drop leading zeros, and may add ".0"."""
    text = unicodedata.normalize("NFKC", student).strip().lstrip("#'").casefold()
    digits = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", text)
    return digits[1] if digits else text


@functools.cache
def name_key(name: str) -> tuple[str, ...]:
    """Equal for "Lee, Ann" and "Ann Lee"."""
    return tuple(sorted(filter(None, map(plain, re.split(r"[\s,_]+", name)))))


def names_agree(a: str, b: str) -> bool:
    """Unless both are known, and have no word in common."""
    return not (name_key(a) and name_key(b)) or not set(name_key(a)).isdisjoint(name_key(b))


def joined(parts: Iterable[str]) -> str:
    return unicodedata.normalize("NFC", " ".join(" ".join(parts).split()))


def has_ids(header: list[str], rows: list[list[str]]) -> bool:
    """A title such as "Student" may stand alone above the header, so a header is as wide as its rows."""
    filled = [sum(map(bool, row)) for row in (header, *rows[:1])]
    return tables.find_column(header, ID_COLUMNS) is not None and (
        filled[0] > 1 or max(filled) == 1
    )


def id_columns(table: Table) -> list[int]:
    found = (table.column([name]) for name in ID_COLUMNS)
    columns = list(dict.fromkeys(column for column in found if column is not None))
    if len(columns) > 1 and plain(table.header[columns[-1]]) == "student":  # then it holds names
        columns.pop()
    return columns


def name_columns(table: Table) -> list[int]:
    first, last = table.column(_FIRST_NAMES), table.column(_LAST_NAMES)
    whole = table.column(_NAME_COLUMNS)
    if first is not None and last is None:  # "Vorname;Name"
        last, whole = whole, None
    return [c for c in ([whole] if last is None else [first, last]) if c is not None]


def read(path: Path, encoding: str | None = None) -> list[Person]:
    return people_in(tables.read(path, has_ids, WANTED, encoding), path, print)


def people_in(table: Table, path: Path, say: Callable[[str], None]) -> list[Person]:
    ids, names, github = id_columns(table), name_columns(table), table.column(["github username"])
    people: dict[str, Person] = {}
    for row in table.rows:
        spellings = [unicodedata.normalize("NFC", row[c]).strip().lstrip("#") for c in ids]
        name = joined(row[c] for c in names)
        if not (spellings := [spelling for spelling in spellings if plain(spelling)]):
            if plain(name) and plain(name) != "pointspossible":  # a row of Canvas's own
                say(f"{path}: the row for {name} has no id, and is left out.")
            continue
        student, *aliases = spellings
        if re.search(r"[/\\\0]|^\d[.,]\d+E\+\d+$", student):
            raise Refused(f"{path}: {student!r} cannot be an id. Has a spreadsheet reformatted it?")
        person = Person(
            student, name, tuple(aliases), "" if github is None else row[github].strip()
        )
        if people.setdefault(student, person).name != name:
            raise Refused(
                f"{path}: the id {student} is given to both {people[student].name} and {name}."
            )
    if not people:
        raise Refused(f"{path} has a header, but no students.")
    return list(people.values())


def merged(old: Sequence[Person], new: Sequence[Person]) -> list[Person]:
    """The new class list, which still knows the ids that people had, and the people who left."""
    people = {person.id: person for person in new}
    holders = {key(a): person.id for person in new for a in (*person.aliases, person.id)}
    for person in old:
        spellings = (person.id, *person.aliases)
        same = (
            holder
            for spelling in spellings
            if (holder := holders.get(key(spelling)))
            and (
                EMAIL.fullmatch(spelling) or name_key(people[holder].name) == name_key(person.name)
            )
        )
        free = tuple(spelling for spelling in spellings if key(spelling) not in holders)
        if now := people.get(person.id) or people.get(next(same, "")):
            names = sorted({*person.former_names, person.name} - {now.name, ""})
            people[now.id] = replace(now, aliases=(*now.aliases, *free), former_names=tuple(names))
        else:
            aliases = tuple(spelling for spelling in free if spelling != person.id)
            people[person.id] = replace(person, aliases=aliases, listed=False)
    return list(people.values())


def save(root: Path, people: Iterable[Person]) -> None:
    document = {"format": FORMAT, "people": [asdict(person) for person in people]}
    storage.write(root / "roster.json", json.dumps(document, indent=1, ensure_ascii=False))


def load(root: Path) -> list[Person]:
    path = root / "roster.json"
    try:
        people = json.loads(path.read_bytes())["people"] if path.exists() else []
        return [Person(**with_tuples(fields)) for fields in people]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Refused(f"{path} is damaged. Delete it, and pass --roster again.") from None

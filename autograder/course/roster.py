"""Who is in the class, as COURSE/roster.json keeps it, and how ids and names are compared."""

import functools
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from autograder.course.documents import with_tuples
from autograder.formats import storage
from autograder.formats.errors import Refused
from autograder.formats.tables import plain

FILE = "roster.json"
FORMAT = 1

EMAIL = re.compile(r"\s*[^@\s]+@[^@\s]+\s*")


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


def is_garbled(name: str) -> bool:
    """A spreadsheet saves a letter that its encoding lacks as a question mark."""
    return "?" in name or "\ufffd" in name


def better_name(old: str, new: str) -> str:
    return old if old and (not new or (is_garbled(new) and not is_garbled(old))) else new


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
            name = better_name(person.name, now.name)
            names = tuple(sorted({*person.former_names, person.name, now.name} - {name, ""}))
            aliases = (*now.aliases, *free)
            people[now.id] = replace(now, name=name, aliases=aliases, former_names=names)
        else:
            aliases = tuple(spelling for spelling in free if spelling != person.id)
            people[person.id] = replace(person, aliases=aliases, listed=False)
    return list(people.values())


def save(root: Path, people: Iterable[Person]) -> None:
    document = {"format": FORMAT, "people": [asdict(person) for person in people]}
    storage.write(root / FILE, json.dumps(document, indent=1, ensure_ascii=False))


def load(root: Path) -> list[Person]:
    path = root / FILE
    try:
        people = json.loads(path.read_bytes())["people"] if path.exists() else []
        return [Person(**with_tuples(fields)) for fields in people]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Refused(f"{path} is damaged. Delete it, and pass --roster again.") from None


def lost(root: Path) -> Refused:
    return Refused(
        f"{root / FILE} is lost. Restore it, or pass --roster to `flashgrade grade` again."
    )

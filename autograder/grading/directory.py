"""The people who are known before any sender is looked at: from the roster, the gradebook and worksheets."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from autograder.course.received import Row
from autograder.course.roster import EMAIL, Person, better_name, key, name_key
from autograder.formats import storage

K = TypeVar("K", bound=Hashable)


def index(pairs: Iterable[tuple[K, str]]) -> dict[K, set[str]]:
    found = defaultdict(set)
    for label, value in pairs:
        if label:
            found[label].add(value)
    return dict(found)


def only(values: Iterable[str | None] | None) -> str | None:
    """The one answer, if there is exactly one."""
    distinct = set(filter(None, values or ()))
    return distinct.pop() if len(distinct) == 1 else None


def letters(name: str) -> str:
    """An LMS may run the parts of a name together, in an order of its own."""
    return "".join(sorted("".join(name_key(name))))


class Directory:
    """`shared` are names that are known to belong to several people."""

    def __init__(
        self,
        roster: Sequence[Person],
        enrolled: Iterable[Person],
        rows: Iterable[Row],
        shared: Collection[tuple[str, ...]],
    ) -> None:
        self.by_id = {person.id: person for person in roster}
        self.has_roster, self._shared = bool(roster), shared
        self.aliases = index((alias, p.id) for p in roster for alias in p.aliases)
        self.lettered = {letters(p.name) for p in roster if p.name}
        self._loose = index((key(a), p.id) for p in roster for a in (p.id, *p.aliases))
        self._names = index((name_key(n), p.id) for p in roster for n in (p.name, *p.former_names))
        self._of_ids: dict[tuple[str, ...], str] = {}
        self.numbered: set[str] = set()
        """Those who are known from worksheets alone, and whose id is a participant number."""
        for person in enrolled:
            if self.find(person.id) is None:
                self._add(person)
        self._add_participants(sorted(rows, key=lambda row: int(row.participant)))

    def find(self, word: str, loosely: bool = True) -> str | None:
        if word in self.by_id:
            return word
        return only(self.aliases.get(word)) or only(self._loose.get(key(word)) if loosely else ())

    def by_name(self, name: str) -> str | None:
        """On the roster, and only if nobody shares it."""
        words = name_key(name)
        return None if words in self._shared else only(self._names.get(words))

    def of_row(self, row: Row) -> str | None:
        return self._of_ids.get(row.ids) or only(map(self.find, row.ids)) or self.by_name(row.name)

    def _add(self, person: Person) -> None:
        self.by_id[person.id] = person
        for spelling in (person.id, *person.aliases):
            self._loose.setdefault(key(spelling), set()).add(person.id)

    def _add_participants(self, rows: Sequence[Row]) -> None:
        """A worksheet's emails join each week's numbers. A new person's id is their lowest number."""
        holders = index((row.participant, key("".join(row.ids[-1:]))) for row in rows)
        for row in (row for row in rows if row.ids):
            student = only(map(self.find, row.ids)) or self._namesake_without_email(row.name)
            if student is None:
                student = row.participant
                if len(holders[student]) > 1 or self.find(student):
                    student += f"-{storage.digest(row.ids)[:4]}"
                self._add(Person(student, row.name, row.ids, listed=not self.has_roster))
                self.numbered.add(student)
            elif student in self.numbered:  # the newest worksheet has today's name
                name = better_name(self.by_id[student].name, row.name)
                self.by_id[student] = replace(self.by_id[student], name=name)
            self._of_ids[row.ids] = student

    def _namesake_without_email(self, name: str) -> str | None:
        """Someone with another email is someone else."""
        student = self.by_name(name)
        spellings = (student, *self.by_id[student].aliases) if student else ()
        return None if any(map(EMAIL.fullmatch, spellings)) else student

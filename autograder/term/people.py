"""Who is who. A sender becomes a student on evidence or by a decision; otherwise we ask."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from autograder.record.decisions import Assign, Decisions, Enrol
from autograder.record.received import Delivery, Handin, Parcel, Row
from autograder.roster import EMAIL, Person, key, name_key, names_agree
from autograder.term.participants import Participants
from autograder.term.problems import Problem

K = TypeVar("K", bound=Hashable)


def _index(pairs: Iterable[tuple[K, str]]) -> dict[K, set[str]]:
    index = defaultdict(set)
    for label, value in pairs:
        if label:
            index[label].add(value)
    return dict(index)


def _only(values: Iterable[str] | None) -> str | None:
    distinct = set(values or ())
    return distinct.pop() if len(distinct) == 1 else None


def _letters(name: str) -> str:
    """Canvas runs the parts of a name together, in an order of its own."""
    return "".join(sorted("".join(name_key(name))))


class People:
    """`seen_in` has, for each sender, the downloads in which they appear."""

    def __init__(
        self,
        roster: Sequence[Person],
        senders: Mapping[str, Handin],
        seen_in: Mapping[str, set[int]],
        participants: Participants,
        decisions: Decisions,
    ) -> None:
        self._senders, self._seen_in, self._participants = senders, seen_in, participants
        self.by_id = {person.id: person for person in roster}
        self.has_roster = bool(roster)
        self._assigned = {d.sender: d.student for d in decisions.of(Assign)}
        self._spelt_alike = _index((key(s.sender), source) for source, s in senders.items())
        self._named_alike = _index((name_key(s.name), source) for source, s in senders.items())
        self._of_ids: dict[tuple[str, ...], str] = {}
        self._shared = self._shared_names()
        self._index_roster()
        for added in decisions.of(Enrol):
            if added.was is None and self._person(added.student) is None:
                self._add(Person(added.student, added.name))
        self._add_participants()
        self._of_source: dict[str, str] = {}
        self._unplaced: dict[str, Handin] = {}
        for sender in sorted(senders.values(), key=lambda s: (not s.lms, s.source)):
            self._place(sender)
        for edit in decisions.of(Enrol):
            person = self.by_id.get(self.student(edit.student) or "")
            if person and edit.name and person.name in (edit.was, ""):
                self.by_id[person.id] = replace(person, name=edit.name)

    def student(self, word: str) -> str | None:
        """The student meant by an id, an email or a sender, however it is spelt."""
        if word in self.by_id:
            return word
        alike = self._spelt_alike.get(key(word), ())
        return (
            self._of_source.get(word)
            or self._person(word)
            or _only(filter(None, map(self._of_source.get, alike)))
        )

    def owners(self, delivery: Delivery, parcel: Parcel, sender: Handin) -> list[str]:
        """Several for a team, and none if the file does not say whose it is."""
        team = [] if self._decided(sender) else self._participants.team(delivery, parcel)
        found = (self._of_source.get(sender.source), *map(self.of_row, team))
        return list(dict.fromkeys(filter(None, found)))

    def of_row(self, row: Row) -> str | None:
        return (
            self._of_ids.get(row.ids)
            or _only(filter(None, map(self._person, row.ids)))
            or self._by_name(row.name)
        )

    def name(self, student: str) -> str:
        return self.by_id[student].name if student in self.by_id else ""

    def handles(self) -> dict[str, list[str]]:
        """For each student, what an LMS's file may call them. Moodle's numbers are not among these."""
        found = {
            p.id: [*p.aliases] if p.id in self._numbered and p.aliases else [p.id, *p.aliases]
            for p in self.by_id.values()
        }
        for source, student in self._of_source.items():
            sender = self._senders[source]
            if (
                sender.lms != "moodle"
                and sender.sender
                and student != f"{sender.lms}-{sender.sender}"
            ):
                found[student].append(sender.sender)
        return found

    def _index_roster(self) -> None:
        people = self.by_id.values()
        self._exact = _index((alias, p.id) for p in people for alias in p.aliases)
        self._loose = _index((key(a), p.id) for p in people for a in (p.id, *p.aliases))
        self._names = _index((name_key(n), p.id) for p in people for n in (p.name, *p.former_names))
        self._lettered = {_letters(p.name) for p in people if p.name}

    def _add(self, person: Person) -> None:
        self.by_id[person.id] = person
        for spelling in (person.id, *person.aliases):
            self._loose.setdefault(key(spelling), set()).add(person.id)

    def _person(self, word: str, loosely: bool = True) -> str | None:
        if word in self.by_id:
            return word
        return _only(self._exact.get(word)) or _only(self._loose.get(key(word)) if loosely else ())

    def _shared_names(self) -> set[tuple[str, ...]]:
        """Those that two people have in one worksheet, or in one download."""
        rows = (
            ((sheet.number, name_key(r.name)), r.participant) for sheet, r in self._participants.all
        )
        senders = (
            ((n, name_key(s.name)), source)
            for source, s in self._senders.items()
            for n in self._seen_in[source]
        )
        return {
            name for (_, name), bearers in _index([*rows, *senders]).items() if len(bearers) > 1
        }

    def _by_name(self, name: str) -> str | None:
        """Only a name that nobody shares, on the roster, in a worksheet or in one download."""
        words = name_key(name)
        return None if words in self._shared else _only(self._names.get(words))

    def _beside(self, source: str, others: Iterable[str]) -> bool:
        """Two senders in one download are two people."""
        return any(o != source and self._seen_in[o] & self._seen_in[source] for o in others)

    def _add_participants(self) -> None:
        """A worksheet's emails join each week's numbers. A new person's id is their lowest number."""
        rows = sorted((row for _, row in self._participants.all), key=lambda r: int(r.participant))
        holders = _index((row.participant, key("".join(row.ids[-1:]))) for row in rows)
        self._numbered: set[str] = set()
        for row in (row for row in rows if row.ids):
            student = _only(filter(None, map(self._person, row.ids)))
            namesake = self._by_name(row.name)
            if (
                not student
                and namesake
                and not any(map(EMAIL.fullmatch, self.by_id[namesake].aliases))
            ):
                student = None if EMAIL.fullmatch(namesake) else namesake
            if not student:
                free = len(holders[row.participant]) == 1 and not self._person(row.participant)
                student = row.participant if free else f"{row.participant}-{len(self.by_id)}"
                self._add(Person(student, row.name, row.ids, listed=not self.has_roster))
                self._numbered.add(student)
            self._of_ids[row.ids] = student
        for row in rows:  # the newest worksheet has today's name
            if (found := self._of_ids.get(row.ids)) in self._numbered:
                self.by_id[found] = replace(self.by_id[found], name=row.name)

    def _decided(self, sender: Handin) -> str | None:
        return self._assigned.get(sender.source) or self._assigned.get(sender.sender)

    def _place(self, sender: Handin, trail: tuple[str, ...] = ()) -> str | None:
        if sender.source in self._of_source or sender.source in trail:
            return self._of_source.get(sender.source)
        trail = (*trail, sender.source)
        if target := self._decided(sender):
            student = self._person(target, loosely=False) or self._as_sender(target, trail)
            student = student or (target != sender.sender and self._person(target)) or target
        elif not sender.sender or self._is_team(sender):
            return None
        else:
            student = self._recognised(sender, trail) or self._own_id(sender)
            if student not in self.by_id or (self.has_roster and student in self._numbered):
                self._unplaced[sender.source] = sender
        if student not in self.by_id:
            self.by_id[student] = Person(student, sender.name)
        elif not self.by_id[student].name:
            self.by_id[student] = replace(self.by_id[student], name=sender.name)
        self._of_source[sender.source] = student
        return student

    def _is_team(self, sender: Handin) -> bool:
        members = (self.of_row(row) for _, row in self._participants.team_rows(sender))
        return not self._participants.rows(sender) and any(members)

    def _as_sender(self, word: str, trail: tuple[str, ...], lms_only: bool = False) -> str | None:
        """The student behind the one sender who is called `word`."""
        alike = (self._senders[source] for source in self._spelt_alike.get(key(word), ()))
        exact = [s for s in alike if s.sender == word and (s.lms or not lms_only)]
        exact = exact or [s for s in [self._senders.get(word)] if s and not lms_only]
        return _only(filter(None, (self._place(sender, trail) for sender in exact)))

    def _recognised(self, sender: Handin, trail: tuple[str, ...]) -> str | None:
        if sender.lms == "moodle":
            ids = [row.ids for _, row in self._participants.rows(sender) if row.ids]
            if ids:
                return _only(map(self._of_ids.__getitem__, ids))
            holder = self._person(sender.sender)
            agrees = holder and name_key(self.name(holder)) in ((), name_key(sender.name))
            return (
                holder if agrees and holder not in self._numbered else self._free_namesake(sender)
            )
        alone = not self._beside(sender.source, self._spelt_alike[key(sender.sender)])
        student = self._person(sender.sender, loosely=alone)
        if sender.lms:
            fits = student and student not in self._numbered and not self._belied(sender, student)
            return student if fits else self._free_namesake(sender)
        return (
            student
            or self._as_sender(sender.sender, trail, lms_only=True)
            or self._repository(sender)
        )

    def _belied(self, sender: Handin, student: str) -> bool:
        """An LMS's id may equal an unrelated one on the roster. The name then tells."""
        if _letters(sender.name) and _letters(sender.name) == _letters(self.name(student)):
            return False
        if sender.lms == "brightspace":
            return not names_agree(sender.name, self.name(student))
        also_anothers = sender.lms == "blackboard" and self._exact.get(sender.sender, set()) - {
            student
        }
        return bool(also_anothers) or _letters(sender.name) in self._lettered

    def _free_namesake(self, sender: Handin) -> str | None:
        """A match by name, unless that person's own id is on another sender from the same place."""
        student = self._by_name(sender.name)
        if student is None:
            return None
        spellings = (student, *self.by_id[student].aliases)
        rivals = [self._senders[s] for a in spellings for s in self._spelt_alike.get(key(a), ())]
        if sender.lms == "moodle":
            return student
        rivals += map(self._senders.__getitem__, self._named_alike[name_key(sender.name)])
        return None if any(r.lms == sender.lms and r is not sender for r in rivals) else student

    def _repository(self, sender: Handin) -> str | None:
        """GitHub Classroom names a repository "<assignment>-<user name>"."""
        words = sender.sender.split("-")
        for ending in ("-".join(words[start:]) for start in range(1, len(words))):
            if (student := self._person(ending)) and key(self.by_id[student].github) == key(ending):
                return student
        return None

    def _own_id(self, sender: Handin) -> str:
        """Moodle's number belongs to one assignment, so it may equal someone else's id."""
        alike = [self._senders[source] for source in self._spelt_alike[key(sender.sender)]]
        if sender.lms == "moodle" and sum(other.lms == "moodle" for other in alike) > 1:
            return sender.source
        prefix = "participant" if sender.lms == "moodle" else sender.lms
        return (
            f"{prefix}-{sender.sender}" if prefix and sender.sender in self.by_id else sender.sender
        )

    def questions(self) -> list[Problem]:
        """Senders who are graded under their own id, but may be someone we know."""
        twins = {source: self._twins(sender) for source, sender in self._unplaced.items()}
        renumbered = {n for s, found in twins.items() if found for n in self._seen_in[s]}
        problems = []
        for source, sender in self._unplaced.items():
            student, from_moodle = self._of_source[source], sender.lms == "moodle"
            if twins[source]:
                doubt = f"may be the same person as {' or '.join(twins[source])}"
            elif self.has_roster:
                doubt = "matches no single person on the roster"
            elif from_moodle and (self._numbered or self._seen_in[source] & renumbered):
                doubt = "is in no worksheet, and Moodle numbers people anew for each assignment"
            else:
                continue
            cures = [("assign", source, other) for other in twins[source] or ["STUDENT"]]
            cures.append(("assign", source, student))
            if from_moodle and not self._participants.rows(sender):
                cures.insert(0, ("grade", "--roster", "WORKSHEET.csv"))
            text = f"The sender {source} {doubt}. Until that is settled, their work counts as {student}'s."
            problems.append(Problem(student, None, text, tuple(cures)))
        return problems

    def _twins(self, sender: Handin) -> list[str]:
        """Earlier senders with the same name, or the same id spelt otherwise."""
        alike = {*self._spelt_alike[key(sender.sender)]}
        for source in self._named_alike.get(name_key(sender.name), ()):
            if sender.lms == "moodle" or self._senders[source].lms != sender.lms:
                alike.add(source)
        first = min(self._seen_in[sender.source])
        earlier = {
            self._of_source.get(source)
            for source in alike
            if min(self._seen_in[source]) < first and not self._beside(sender.source, [source])
        }
        return sorted(filter(None, earlier - {self._of_source[sender.source]}))

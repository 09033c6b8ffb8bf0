"""Who is who. A sender becomes a student on evidence or by a decision; otherwise we ask."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rapidfuzz import fuzz

from autograder.course.decisions import Assign, Decisions, Enrol, Group
from autograder.course.received import Download, Handin, Upload
from autograder.course.roster import Person, better_name, key, name_key, names_agree
from autograder.grading.directory import Directory, index, letters, only
from autograder.grading.participants import Participants
from autograder.grading.questions import Question
from autograder.lms import systems
from autograder.lms.systems import source_of

# Percent. One slip of the finger in an id of three characters or more.
_ALIKE_IDS = 66


class Stranger(NamedTuple):
    question: Question
    may_be: list[str]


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
        self._assigned = {d.sender: d.student for d in decisions.of(Assign)}
        self._spelt_alike = index((key(s.sender), source) for source, s in senders.items())
        self._named_alike = index((name_key(s.name), source) for source, s in senders.items())
        enrolled = [Person(d.student, d.name) for d in decisions.of(Enrol) if d.was is None]
        self._known = Directory(
            roster, enrolled, (row for _, row in participants.all), self._shared_names()
        )
        self.by_id, self.has_roster, self.of_row = (
            self._known.by_id,
            bool(roster),
            self._known.of_row,
        )
        self._of_source: dict[str, str] = {}
        self._unplaced: dict[str, Handin] = {}
        for sender in sorted(senders.values(), key=lambda s: (not s.lms, source_of(s))):
            self._place(sender)
        partners = (word for group in decisions.of(Group) for word in group.students)
        self.only_in_groups = {word for word in partners if self.student(word) is None}
        """Those of whom nothing else is known: a partner who never uploads, or a slip of the finger."""
        self.by_id.update({word: Person(word, "") for word in self.only_in_groups})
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
            or self._known.find(word)
            or only(map(self._of_source.get, alike))
        )

    def owners(self, download: Download, upload: Upload, sender: Handin) -> list[str]:
        """Several for a team, and none if the file does not say whose it is."""
        team = [] if self._decided(sender) else self._participants.team(download, upload)
        found = (self._of_source.get(source_of(sender)), *map(self.of_row, team))
        return list(dict.fromkeys(filter(None, found)))

    def of_sender(self, sender: Handin) -> str:
        """Empty for a team, and for a file that does not say whose it is."""
        return self._of_source.get(source_of(sender), "")

    def name(self, student: str) -> str:
        return self.by_id[student].name if student in self.by_id else ""

    def label(self, student: str) -> str:
        return f"{student} ({name})" if (name := self.name(student)) else student

    def handles(self) -> dict[str, list[str]]:
        """For each student, what an LMS's file may call them. A worksheet's numbers are not among these."""
        found = {
            p.id: [*p.aliases] if p.id in self._known.numbered and p.aliases else [p.id, *p.aliases]
            for p in self.by_id.values()
        }
        for source, student in self._of_source.items():
            sender = self._senders[source]
            if (
                not systems.of(sender).has_worksheets
                and sender.sender
                and student != f"{sender.lms}-{sender.sender}"
            ):
                found[student].append(sender.sender)
        return found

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
        return {name for (_, name), bearers in index([*rows, *senders]).items() if len(bearers) > 1}

    def _beside(self, source: str, others: Iterable[str]) -> bool:
        """Two senders in one download are two people."""
        return any(o != source and self._seen_in[o] & self._seen_in[source] for o in others)

    def _decided(self, sender: Handin) -> str | None:
        return self._assigned.get(source_of(sender)) or self._assigned.get(sender.sender)

    def _place(self, sender: Handin, trail: tuple[str, ...] = ()) -> str | None:
        if source_of(sender) in self._of_source or source_of(sender) in trail:
            return self._of_source.get(source_of(sender))
        trail = (*trail, source_of(sender))
        if target := self._decided(sender):
            student = self._known.find(target, loosely=False) or self._as_sender(target, trail)
            student = student or (target != sender.sender and self._known.find(target)) or target
        elif not sender.sender or self._is_team(sender):
            return None
        else:
            student = self._recognised(sender, trail) or self._own_id(sender)
            if student not in self.by_id or (self.has_roster and student in self._known.numbered):
                self._unplaced[source_of(sender)] = sender
        called = self._participants.name_of(sender)
        if student not in self.by_id:
            self.by_id[student] = Person(student, called)
        elif (name := better_name(called, self.name(student))) != self.name(student):
            self.by_id[student] = replace(self.by_id[student], name=name)
        self._of_source[source_of(sender)] = student
        return student

    def _is_team(self, sender: Handin) -> bool:
        members = (self.of_row(row) for _, row in self._participants.team_rows(sender))
        return not self._participants.rows(sender) and any(members)

    def _as_sender(self, word: str, trail: tuple[str, ...], lms_only: bool = False) -> str | None:
        """The student behind the one sender who is called `word`."""
        alike = (self._senders[source] for source in self._spelt_alike.get(key(word), ()))
        exact = [s for s in alike if s.sender == word and (s.lms or not lms_only)]
        exact = exact or [s for s in [self._senders.get(word)] if s and not lms_only]
        return only(self._place(sender, trail) for sender in exact)

    def _recognised(self, sender: Handin, trail: tuple[str, ...]) -> str | None:
        if systems.of(sender).has_worksheets:
            if rows := [row for _, row in self._participants.rows(sender) if row.ids]:
                return only(map(self.of_row, rows))
            holder = self._known.find(sender.sender)
            agrees = holder and name_key(self.name(holder)) in ((), name_key(sender.name))
            return (
                holder
                if agrees and holder not in self._known.numbered
                else self._free_namesake(sender)
            )
        alone = not self._beside(source_of(sender), self._spelt_alike[key(sender.sender)])
        student = self._known.find(sender.sender, loosely=alone)
        if sender.lms:
            fits = (
                student
                and student not in self._known.numbered
                and not self._belied(sender, student)
            )
            return student if fits else self._free_namesake(sender)
        return (
            student
            or self._as_sender(sender.sender, trail, lms_only=True)
            or self._repository(sender)
        )

    def _belied(self, sender: Handin, student: str) -> bool:
        """An LMS's id may equal an unrelated one on the roster. The name then tells."""
        if letters(sender.name) and letters(sender.name) == letters(self.name(student)):
            return False
        if not systems.of(sender).exports_its_ids:
            return not names_agree(sender.name, self.name(student))
        also_anothers = self._known.aliases.get(sender.sender, set()) - {student}
        return (
            bool(also_anothers and systems.of(sender).sender_column)
            or letters(sender.name) in self._known.lettered
        )

    def _free_namesake(self, sender: Handin) -> str | None:
        """A match by name, unless that person's own id is on another sender from the same place."""
        student = self._known.by_name(sender.name)
        if student is None or systems.of(sender).has_worksheets:
            return student
        spellings = (student, *self.by_id[student].aliases)
        rivals = [self._senders[s] for a in spellings for s in self._spelt_alike.get(key(a), ())]
        rivals += map(self._senders.__getitem__, self._named_alike[name_key(sender.name)])
        return None if any(r.lms == sender.lms and r is not sender for r in rivals) else student

    def _repository(self, sender: Handin) -> str | None:
        """GitHub Classroom names a repository "<assignment>-<user name>"."""
        words = sender.sender.split("-")
        for ending in ("-".join(words[start:]) for start in range(1, len(words))):
            if (student := self._known.find(ending)) and key(self.by_id[student].github) == key(
                ending
            ):
                return student
        return None

    def _own_id(self, sender: Handin) -> str:
        """A participant's number belongs to one assignment, so it may equal someone else's id."""
        alike = [self._senders[source] for source in self._spelt_alike[key(sender.sender)]]
        is_numbered = systems.of(sender).has_worksheets
        if is_numbered and sum(other.lms == sender.lms for other in alike) > 1:
            return source_of(sender)
        prefix = "participant" if is_numbered else sender.lms
        return (
            f"{prefix}-{sender.sender}" if prefix and sender.sender in self.by_id else sender.sender
        )

    def strangers(self) -> Iterator[Stranger]:
        """Senders who are graded under their own id, but may be someone we know."""
        twins = {source: self._twins(sender) for source, sender in self._unplaced.items()}
        renumbered = {n for s, found in twins.items() if found for n in self._seen_in[s]}
        for source, sender in self._unplaced.items():
            student, system = self._of_source[source], systems.of(sender)
            if twins[source]:
                doubt = f"may be the same person as {' or '.join(twins[source])}"
            elif self.has_roster:
                doubt = "matches no single person on the roster"
            elif system.has_worksheets and (
                self._known.numbered or self._seen_in[source] & renumbered
            ):
                doubt = f"is in no worksheet, and {system.title} numbers people anew for each assignment"
            else:
                continue
            commands = [("assign", source, other) for other in twins[source] or ["STUDENT"]]
            commands.append(("assign", source, student))
            if system.has_worksheets and not self._participants.rows(sender):
                commands.insert(0, ("grade", "--roster", "WORKSHEET.csv"))
            text = f"The sender {source} {doubt}. Until that is settled, their work counts as {student}'s."
            question = Question(text, tuple(commands), student)
            yield Stranger(question, twins[source] or self._lookalikes(sender))

    def _lookalikes(self, sender: Handin) -> list[str]:
        """Those with such a name or id, who are not in the sender's download already."""
        source = source_of(sender)
        present = {
            self._of_source[s] for s in self._of_source if self._seen_in[s] & self._seen_in[source]
        }

        def is_alike(person: Person) -> bool:
            if not (sender.name and person.name):
                return fuzz.ratio(key(sender.sender), key(person.id)) >= _ALIKE_IDS
            return names_agree(sender.name, person.name) or letters(sender.name) == letters(
                person.name
            )

        return [p.id for p in self.by_id.values() if p.id not in present and is_alike(p)]

    def _twins(self, sender: Handin) -> list[str]:
        """Earlier senders with the same name, or the same id spelt otherwise."""
        alike = {*self._spelt_alike[key(sender.sender)]}
        for source in self._named_alike.get(name_key(sender.name), ()):
            if systems.of(sender).has_worksheets or self._senders[source].lms != sender.lms:
                alike.add(source)
        first = min(self._seen_in[source_of(sender)])
        earlier = {
            self._of_source.get(source)
            for source in alike
            if min(self._seen_in[source]) < first and not self._beside(source_of(sender), [source])
        }
        return sorted(filter(None, earlier - {self._of_source[source_of(sender)]}))

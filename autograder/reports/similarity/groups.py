"""Join pairs into groups, so that many copies of one answer take one place in the report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from autograder.course.listed import Key
from autograder.grading.grades import Grade
from autograder.reports.similarity.nearness import REFERENCE, Linked
from autograder.reports.similarity.pairs import Pair, answer_of


class Group(NamedTuple):
    notebook: str
    exercises: list[str]
    students: list[str]
    """Each is like at least one of the others, or like the reference."""
    has_reference: bool
    least: float
    most: float

    @property
    def subject(self) -> str:
        if len(self.exercises) == 1:
            return self.exercises[0]
        return f"the {len(self.exercises)} short answers of {self.notebook}"

    @property
    def percentages(self) -> str:
        least, most = f"{self.least:.0%}", f"{self.most:.0%}"
        return most if least == most else f"{least} to {most}"

    def versions(self, grades: Mapping[Key, Grade]) -> dict[str, list[str]]:
        """Each text in the group, with the students who handed it in."""
        holders = defaultdict(list)
        for student in self.students:
            grade = grades[student, self.notebook]
            holders["\n\n".join(answer_of(grade, name) for name in self.exercises)].append(student)
        return holders

    def reference(self, grades: Mapping[Key, Grade]) -> str:
        exercises = grades[self.students[0], self.notebook].assignment.exercises
        return "\n\n".join(exercises[name].source for name in self.exercises)


def _group(pairs: Sequence[Pair]) -> Group:
    members = {who for pair in pairs for who in (pair.a, pair.b)}
    scores = [pair.similarity for pair in pairs]
    return Group(
        pairs[0].notebook,
        list(dict.fromkeys(name for pair in pairs for name in pair.similarities)),
        sorted(members - {REFERENCE}),
        REFERENCE in members,
        min(scores),
        max(scores),
    )


def _subject(pair: Pair) -> tuple[str, str]:
    first, *others = pair.similarities
    return pair.notebook, "" if others else first


def of(pairs: Sequence[Pair]) -> list[Group]:
    """In the order of their closest pairs."""
    linked: dict[tuple[str, str], Linked] = defaultdict(Linked)
    for pair in pairs:
        linked[_subject(pair)].add(pair.a, pair.b)
    by_group = defaultdict(list)
    for pair in pairs:
        by_group[id(linked[_subject(pair)].with_(pair.a))].append(pair)
    return [_group(own) for own in by_group.values()]

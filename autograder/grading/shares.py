"""Which assistant marks whose work. A share does not change when more work comes in."""

from collections.abc import Sequence
from typing import NamedTuple

from autograder.course.decisions import Markers
from autograder.formats import storage
from autograder.grading.grades import Grade
from autograder.grading.term import Term


class Share(NamedTuple):
    marker: str = ""
    """Empty where the work is not split."""
    hide_names: bool = False


def _team(grade: Grade) -> list[str]:
    return sorted([grade.student, *grade.submission.partners])


def dealing_order(term: Term, grades: Sequence[Grade]) -> tuple[str, ...]:
    """Those with an answer to mark come first, so that their work is split evenly."""
    waiting = {_team(grade)[0] for grade in grades if grade.unmarked and not grade.excuse}
    return tuple(sorted(term.people.by_id, key=lambda s: (s not in waiting, storage.digest(s))))


class Shares:
    def __init__(self, term: Term) -> None:
        self._split: dict[str, tuple[Markers, dict[str, int]]] = {}
        for made in term.record.decisions.of(Markers):
            places = {term.people.student(s) or s: n for n, s in enumerate(made.dealt)}
            self._split |= dict.fromkeys(made.notebooks, (made, places))

    def of(self, grade: Grade) -> Share:
        """Partners have one marker."""
        if grade.notebook not in self._split:
            return Share()
        (made, places), team = self._split[grade.notebook], _team(grade)
        by_chance = int(storage.digest(team[0]), 16)
        place = min((places[member] for member in team if member in places), default=by_chance)
        return Share(made.names[place % len(made.names)] if made.names else "", made.hide_names)

"""The policies in words: for the command that sets one, for `explain`, and for the class report."""

from collections.abc import Iterator
from datetime import datetime

from autograder.course.decisions import (
    POINTS,
    Adjustment,
    Decision,
    Excuse,
    Markers,
    MarkScheme,
    Penalty,
    QuizMark,
    QuizPoints,
    Zeros,
)
from autograder.course.listed import Key
from autograder.formats import times
from autograder.formats.words import counted
from autograder.grading.grades import Grade
from autograder.grading.shares import Shares
from autograder.grading.term import Term


def in_words(term: Term, decision: Decision) -> str:
    """Empty for a decision that sets no policy."""

    def who(student: str) -> str:
        return term.people.label(term.people.student(student) or student)

    match decision:
        case Penalty():
            return _penalty(decision)
        case Excuse(student, notebooks, reason):
            text = f"{who(student)} is excused from {', '.join(notebooks)}."
            return f"{text} The reason: {reason}" if reason else text
        case Zeros(notebooks, time):
            shown = times.shown(datetime.fromisoformat(time), term.course.zone)
            return (
                f"missing work for {', '.join(notebooks)} earns 0, if its deadline had passed by "
                f"{shown}."
            )
        case Adjustment(student, notebook, points, reason):
            return f"{who(student)} gets {points:+g} for {notebook}. The reason: {reason}"
        case MarkScheme(notebook, cell, text):
            return f"the mark scheme for {cell}, in {notebook}, is: {' '.join(text.split())}"
        case Markers(notebooks, names, hide_names):
            split = f"are split among {', '.join(names)}" if names else "are not split"
            hidden = "hide" if hide_names else "show"
            return (
                f"the sheets for {', '.join(notebooks)} {split}, and {hidden} the students' names."
            )
        case QuizPoints(notebook, points):
            return f"the quiz on {notebook} is worth {counted(points, 'point')}."
        case QuizMark(_, _, paper, mark, out_of, comment):
            counts = term.policies.quizzes.points(decision.notebook)
            text = f"the quiz, paper {paper}, got {mark:g} of {out_of:g}"
            text += "." if counts else ", and changes no score."
            return f"{text} The comment: {comment}" if comment else text
    return ""


def _penalty(rule: Penalty) -> str:
    cost = (
        counted(rule.per_day, "point") if rule.unit == POINTS else f"{rule.per_day:g} {rule.unit}"
    )
    text = f"late work for {', '.join(rule.notebooks)}" if rule.notebooks else "late work"
    text += f" loses {cost} for each day begun"
    if rule.grace_seconds:
        text += f", after a grace period of {times.length_in_words(rule.grace_seconds)}"
    if rule.slip_days:
        text += f". Each student has {counted(rule.slip_days, 'slip day')}"
    return f"{text}."


class InForce:
    """The policy decisions that no later one has replaced."""

    def __init__(self, term: Term) -> None:
        self._term, self._shares, decisions = term, Shares(term), term.record.decisions
        # By identity, since a decision that is made twice is equal to the one that it replaces.
        self._numbers = {id(entry.decision): entry.number for entry in decisions.in_force()}
        self._zeros = {name: made for made in decisions.of(Zeros) for name in made.notebooks}
        self._markers = {name: made for made in decisions.of(Markers) for name in made.notebooks}

    def _told(self, decision: Decision) -> str:
        return f"Decision {self._numbers[id(decision)]}: {in_words(self._term, decision)}"

    def all(self) -> list[str]:
        policies = self._term.policies
        decisions = [
            *(*policies.rules.values(), *policies.excuses.values(), *self._zeros.values()),
            *(made for own in policies.adjustments.values() for made in own),
            *(*policies.schemes.values(), *self._markers.values()),
            *policies.quizzes.worth.values(),
        ]
        by_number = {self._numbers[id(decision)]: decision for decision in decisions}
        return [self._told(by_number[number]) for number in sorted(by_number)]

    def for_notebook(self, key: Key, grade: Grade | None) -> Iterator[str]:
        """Those that bear on one student's notebook."""
        policies, notebook = self._term.policies, key[1]
        decisions = [
            policies.rules.get(notebook) if grade else self._zeros.get(notebook),
            policies.excuses.get(key),
            *policies.adjustments.get(key, ()),
            *(made for (name, _), made in policies.schemes.items() if grade and name == notebook),
            *(policies.quizzes.worth.get(notebook), policies.quizzes.marks.get(key)),
        ]
        yield from map(self._told, filter(None, decisions))
        if grade and notebook in self._markers:
            marker = self._shares.of(grade).marker
            whose = f" This work goes to {marker}." if marker and not grade.excuse else ""
            yield self._told(self._markers[notebook]) + whose

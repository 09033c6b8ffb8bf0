"""The course's policies as they hold for one notebook or one student: penalties, excuses, adjustments."""

import math
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from autograder.course.decisions import (
    EARNED,
    POINTS,
    Adjustment,
    Decisions,
    Excuse,
    MarkScheme,
    Penalty,
)
from autograder.course.folder import Course
from autograder.course.listed import Key
from autograder.grading.people import People
from autograder.grading.quizzes import Quizzes
from flashcourse.notebook.assignment import mark_scheme

DAY = 86400


class Policies:
    def __init__(
        self,
        course: Course,
        decisions: Decisions,
        people: People,
        due_dates: Mapping[str, datetime],
    ) -> None:
        self._course, self._in_order = course, _by_due_date(list(course.assignments), due_dates)
        self.rules = {
            notebook: rule
            for rule in decisions.of(Penalty)
            for notebook in rule.notebooks or course.assignments
        }
        """For a notebook with none, the penalty in the course's settings holds."""
        self.excuses = {
            (people.student(excuse.student) or excuse.student, notebook): excuse
            for excuse in decisions.of(Excuse)
            for notebook in excuse.notebooks
            if notebook in course.assignments
        }
        by_reason: dict[Key, dict[str, Adjustment]] = defaultdict(dict)
        for made in decisions.of(Adjustment):
            student = people.student(made.student) or made.student
            by_reason[student, made.notebook][made.reason] = made
        self.adjustments = {key: tuple(own.values()) for key, own in by_reason.items()}
        """A later one replaces one with the same reason, so a command can be run twice."""
        self.schemes = {(made.notebook, made.cell): made for made in decisions.of(MarkScheme)}
        self.quizzes = Quizzes(decisions, people)

    def max_score(self, notebook: str) -> float:
        return self._course.assignments[notebook].total_points + self.quizzes.points(notebook)

    def days_late(self, notebook: str, seconds_late: float) -> int:
        """The days begun since the grace period ended. 0 where no rule counts days."""
        rule = self.rules.get(notebook)
        return math.ceil(max(0, seconds_late - rule.grace_seconds) / DAY) if rule else 0

    def penalty(self, key: Key, earned: float, seconds_late: float, slip_days: int = 0) -> float:
        """The points to take off, where the student has these `slip_days` to spend."""
        student, notebook = key
        if (rule := self.rules.get(notebook)) is None:
            return self._course.penalty(student, earned, seconds_late)
        days = max(0, self.days_late(notebook, seconds_late) - slip_days)
        whole = earned if rule.unit == EARNED else self._course.assignments[notebook].total_points
        per_day = rule.per_day if rule.unit == POINTS else whole * rule.per_day / 100
        return max(0, min(round(days * per_day, 6), earned))

    def slip_days(self, notebook: str) -> int:
        return self.rules[notebook].slip_days if notebook in self.rules else 0

    def ends_of_slip_days(self, notebook: str, after: float) -> list[float]:
        """Of those that begin `after` that lateness. Both are in seconds past the deadline."""
        days = range(self.days_late(notebook, after) + 1, self.slip_days(notebook) + 1)
        return [self.rules[notebook].grace_seconds + day * DAY for day in days]

    def spending_before(self, notebook: str) -> list[str]:
        """The notebooks that draw on the same slip days before this one does."""
        earlier = self._in_order[: self._in_order.index(notebook)]
        return [name for name in earlier if self.rules.get(name) is self.rules[notebook]]

    def scheme(self, notebook: str, cell: str) -> str:
        """Of a written question. A decision replaces what the source notebook has."""
        if made := self.schemes.get((notebook, cell)):
            return made.text
        prompts = (q.prompt for q in self._course.assignments[notebook].questions if q.id == cell)
        own = (other.source for other in self._course.sources[notebook] if other.name == cell)
        return mark_scheme("\n".join(dict.fromkeys([*prompts, *own])))


def _by_due_date(notebooks: list[str], due_dates: Mapping[str, datetime]) -> list[str]:
    """A notebook with no due date follows the one that is numbered before it."""
    dates, last = {}, datetime.min
    for name in notebooks:
        dates[name] = last = due_dates.get(name, last)
    return sorted(notebooks, key=lambda name: dates[name])

"""What the instructor will do in a term. Slips change the plan, and what really happened."""

import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum, auto
from typing import Any

from benchmarks.oracle.desk import Desk
from benchmarks.oracle.platforms import Column, Download, Platform
from benchmarks.oracle.world import LESSONS, Student, Term, Upload, Week, Work

Step = Callable[[Desk], object]


class Phase(Enum):
    BEFORE_THE_DUE_DATE_IS_SET = auto()
    BETWEEN_DOWNLOADS = auto()
    AFTER_DOWNLOADS = auto()
    AFTER_MARKING = auto()


@dataclass
class Plan:
    platform: Platform
    chance: random.Random
    columns: list[Column]
    """The weeks' own come first."""
    question: str = "Why is attention slow?"
    sets_the_zone: bool = True
    steps: dict[tuple[int, Phase], list[Step]] = field(default_factory=lambda: defaultdict(list))
    due_date_steps: dict[int, Step] = field(default_factory=dict)
    """By week, in place of `flashgrade due`."""
    grading_steps: dict[int, Callable[[Desk, Download, Download], object]] = field(
        default_factory=dict
    )
    """By week, in place of grading its two downloads in turn."""
    involved: list[Student] = field(default_factory=list)

    @property
    def term(self) -> Term:
        return self.platform.term

    def then(self, week: Week, phase: Phase, step: Step) -> None:
        self.steps[week.number, phase].append(step)

    def someone(self, week: Week) -> Student:
        """A student whom no other slip involves, with nothing on record for this week."""
        student = self.chance.choice([s for s in self.term.students if s not in self.involved])
        self.involved.append(student)
        self.forget(week, student)
        return student

    def forget(self, week: Week, student: Student) -> None:
        week.uploads = [upload for upload in week.uploads if upload.student != student]
        week.groups = [group for group in week.groups if student not in group]
        for extensions in (week.extensions_in_lms, week.extensions_in_course):
            extensions.pop(student, None)

    def hands_in(
        self,
        week: Week,
        after_due: timedelta,
        student: Student | None = None,
        unsolved: int = 0,
        **facts: Any,
    ) -> Upload:
        """All is right but the first `unsolved` exercises."""
        work = Work(week.notebook, frozenset(list(LESSONS[week.notebook])[unsolved:]))
        upload = Upload(student or self.someone(week), after_due, work, **facts)
        week.uploads.append(upload)
        return upload

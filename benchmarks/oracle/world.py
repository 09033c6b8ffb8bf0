"""What really happened in a term, and the grades that follow from it by the manual's rules."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
ONE, TWO = "01_memory_bound", "02_online_softmax"
# For each exercise, its tests and their points.
LESSONS: dict[str, dict[str, dict[str, float]]] = {
    ONE: {
        "attention_flops": {"flop_count": 2},
        "naive_hbm_bytes": {"naive_traffic": 3},
        "roofline_time": {"roofline": 3},
        "saved_probability_bytes": {"saved_bytes": 2},
    },
    TWO: {
        "online_normalizer": {"normalizer_values": 1.5, "one_pass": 2.5},
        "online_weighted_sum": {"weighted_values": 1, "weighted_one_pass": 2},
        "merge_states": {"merge_values": 2, "merge_empty": 1},
    },
}
QUESTION, QUESTION_POINTS = "why", 2
"""The written question that the instructor adds to notebook 01."""
ZONES = ("Europe/Berlin", "America/Chicago", "Asia/Kolkata", "Australia/Sydney", "UTC")
_FIRST_NAMES = ("Zoë", "Jean-Luc", "Ana María", "Łukasz", "Иван", "Mei", "Omar", "Søren")
_SYLLABLES = ("ba", "de", "ki", "lö", "mu", "né", "ra", "to")


@dataclass(frozen=True)
class Student:
    id: str
    first: str
    last: str
    number: int
    """The LMS's own id."""

    @property
    def name(self) -> str:
        return f"{self.first} {self.last}"

    @property
    def email(self) -> str:
        return f"{self.id}@example.org"


@dataclass(frozen=True)
class Work:
    notebook: str
    solved: frozenset[str]
    prose: int | None = None
    """What the written answer deserves. None if it is blank."""


Files = dict[str, bytes]


@dataclass(eq=False)
class Upload:
    student: Student
    after_due: timedelta
    work: Work
    is_meant: bool = True
    """False for a draft, or for a partner's private copy."""
    is_draft: bool = False
    has_time_stamp: bool = True
    account: Student | None = None
    """If it came from another account than their own."""
    mishap: Callable[[Files], Files] | None = None
    """From the files that they meant to send to those that they sent."""

    @property
    def sender(self) -> Student:
        return self.account or self.student


@dataclass
class Week:
    number: int
    notebook: str
    due: datetime
    downloads: tuple[timedelta, timedelta]
    """When the instructor downloads the work, from the due date."""
    uploads: list[Upload] = field(default_factory=list)
    extensions_in_lms: dict[Student, timedelta] = field(default_factory=dict)
    extensions_in_course: dict[Student, timedelta] = field(default_factory=dict)
    groups: list[tuple[Student, ...]] = field(default_factory=list)
    hand_marks: dict[tuple[Student, str], float] = field(default_factory=dict)
    """Those that the markers would stand by, if they were asked."""
    changed_points: dict[str, float] = field(default_factory=dict)
    excused: set[Student] = field(default_factory=set)
    adjustments: dict[Student, float] = field(default_factory=dict)
    has_zeros: bool = False
    """For work that was overdue at the last download."""

    def points(self, exercise: str) -> dict[str, float]:
        tests = LESSONS[self.notebook][exercise]
        return {test: self.changed_points.get(test, points) for test, points in tests.items()}

    @property
    def maximum(self) -> float:
        tests = sum(sum(self.points(exercise).values()) for exercise in LESSONS[self.notebook])
        return tests + (QUESTION_POINTS if self.notebook == ONE else 0)

    def group_of(self, student: Student) -> tuple[Student, ...]:
        return next((group for group in self.groups if student in group), (student,))

    def extension(self, student: Student) -> timedelta:
        granted = (self.extensions_in_lms, self.extensions_in_course)
        return max(extensions.get(student, timedelta()) for extensions in granted)

    def cell_scores(self, upload: Upload) -> dict[str, float]:
        scores: dict[str, float] = {QUESTION: upload.work.prose or 0}
        for exercise in LESSONS[self.notebook]:
            for test, points in self.points(exercise).items():
                automatic = points if exercise in upload.work.solved else 0
                scores[test] = self.hand_marks.get((upload.student, test), automatic)
        return scores


@dataclass(frozen=True)
class Rule:
    """A penalty for each day begun after the grace period."""

    amount: float
    unit: str
    """"points", or a percentage of the "maximum" or of what is "earned"."""
    grace: timedelta
    slip_days: int


class Worth(NamedTuple):
    score: float
    is_penalised: bool
    """Or would be, without slip days."""
    slip_days: int = 0


@dataclass
class Term:
    zone: ZoneInfo
    penalty: str
    """"none", "zero", or "per day": a point for each day begun."""
    students: list[Student]
    weeks: list[Week]
    rule: Rule | None = None
    """In place of the `penalty`."""

    def _worth(self, week: Week, upload: Upload, student: Student) -> Worth:
        earned = sum(week.cell_scores(upload).values())
        late = upload.after_due - week.extension(upload.student)
        if self.rule:
            return self._by_the_day(self.rule, week, student, earned, late)
        if late <= timedelta() or self.penalty == "none":
            return Worth(earned, False)
        return Worth(0 if self.penalty == "zero" else max(0, earned - math.ceil(late / DAY)), True)

    def _by_the_day(
        self, rule: Rule, week: Week, student: Student, earned: float, late: timedelta
    ) -> Worth:
        """Day by day: each takes a slip day while there is one, and points after that."""
        in_hand = rule.slip_days
        for earlier in (w for w in self.weeks if w.due < week.due and student not in w.excused):
            if upload := self.counting(earlier, student):
                in_hand -= self._worth(earlier, upload, student).slip_days
        whole = {"points": 100, "maximum": week.maximum, "earned": earned}[rule.unit]
        score, used, remaining = earned, 0, late - rule.grace
        while remaining > timedelta():
            if used < in_hand:
                used += 1
            else:
                score -= rule.amount * whole / 100
            remaining -= DAY
        return Worth(max(0, round(score, 6)), late > rule.grace, used)

    def counting(self, week: Week, student: Student) -> Upload | None:
        """The latest, unless it is late, and is worth less or takes slip days for nothing."""
        best, to_beat = None, (-math.inf, 0)
        for upload in sorted(week.uploads, key=lambda upload: upload.after_due):
            if upload.is_meant and upload.student in week.group_of(student):
                worth = self._worth(week, upload, student)
                if not worth.is_penalised or (worth.score, -worth.slip_days) >= to_beat:
                    best, to_beat = upload, (worth.score, -worth.slip_days)
        return best

    def score(self, week: Week, student: Student) -> float | None:
        upload = self.counting(week, student)
        is_overdue = week.has_zeros and week.extension(student) < week.downloads[-1]
        if student in week.excused or not (upload or is_overdue):
            return None
        score = self._worth(week, upload, student).score if upload else 0
        return max(0, score + week.adjustments.get(student, 0))


def ordinary_term(chance: random.Random, size: int, penalties: tuple[str, ...]) -> Term:
    """With late work, second attempts, extensions, pairs and absences, but nobody slips."""
    zone, students = ZoneInfo(chance.choice(ZONES)), [_student(chance, n) for n in range(size)]
    first_due = datetime(
        2027, 2, 1, chance.choice((9, 12, 23)), chance.choice((0, 59)), tzinfo=zone
    )
    first_due += chance.randrange(70) * DAY  # some terms cross a change of the clocks
    weeks = []
    for number, notebook in enumerate(LESSONS, start=1):
        due = (first_due + 14 * (number - 1) * DAY).astimezone(UTC)
        weeks.append(Week(number, notebook, due, (chance.choice((-12, 1)) * HOUR, 6 * DAY)))
        _fill(chance, weeks[-1], students)
    return Term(zone, chance.choice(penalties), students, weeks)


def _student(chance: random.Random, n: int) -> Student:
    last = "".join(_SYLLABLES[n // 8**place % 8] for place in range(3)).capitalize()
    return Student(
        f"u{chance.randrange(10, 99)}{n:03}", chance.choice(_FIRST_NAMES), last, 7000 + n
    )


def _fill(chance: random.Random, week: Week, students: list[Student]) -> None:
    def between(start: timedelta, end: timedelta) -> timedelta:
        minute = timedelta(minutes=1)
        return chance.randrange(start // minute + 1, end // minute) * minute

    exercises, waiting = list(LESSONS[week.notebook]), chance.sample(students, len(students))
    possible = [
        Work(week.notebook, frozenset(exercises[:n]), prose)
        for n in range(1, len(exercises) + 1)
        for prose in ((None, 1, 2) if week.notebook == ONE else (None,))
    ]
    first_download = week.downloads[0]
    while waiting:
        student, kind = waiting.pop(), chance.random()
        times = [between(-3 * DAY, min(first_download, timedelta()))]
        if kind < 0.05:
            continue
        if kind < 0.15:
            times = [between(timedelta(), 3 * DAY)]
        elif kind < 0.35:
            times.append(between(first_download, DAY))
        elif kind < 0.45:
            week.extensions_in_lms[student] = week.extensions_in_course[student] = 2 * DAY
            times = [between(timedelta(), 2 * DAY + 4 * HOUR)]
        elif kind < 0.55 and waiting:
            week.groups.append((student, waiting.pop()))
        elif kind < 0.65:
            times = [chance.choice((-1, 0, 1)) * timedelta(minutes=1)]
        for time, work in zip(times, chance.sample(possible, len(times)), strict=True):
            week.uploads.append(Upload(student, time, work))

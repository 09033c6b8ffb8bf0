"""The score of one submission. Every page, export and gradebook row is made from a Grade."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from autograder.course.decisions import Adjustment, Excuse
from autograder.course.listed import Key
from autograder.course.results import Result
from autograder.formats import times
from autograder.grading import readings, slip_days
from autograder.grading.attempts import Attempt, Attempts
from autograder.grading.marks import Marked, Review
from autograder.grading.participants import Bound
from autograder.grading.questions import Command, Question
from autograder.grading.quizzes import Quiz
from autograder.grading.readings import Doubt, Reading
from autograder.grading.submissions import Submission
from autograder.grading.term import Term
from flashcourse.notebook.assignment import Assignment
from flashcourse.running.marking import Mark

TO_BE_MARKED = "to be marked"

ResultOf = Callable[[Attempt], Result]


class LateDays(NamedTuple):
    begun: int
    """Since the grace period ended."""
    covered: int
    """By slip days."""
    left: int
    """The slip days that remain for later notebooks."""


@dataclass(frozen=True)
class Grade:
    """All but `score` is as the likeliest reading of the record has it."""

    attempts: Attempts
    assignment: Assignment
    attempt: Attempt
    result: Result
    automatic: dict[str, float | None]
    """By test or question. A blank answer has 0, and any other written one has None."""
    marked: Marked
    scores: dict[str, float | None]
    """With the hand marks."""
    penalty: float
    doubts: tuple[Doubt, ...] = ()
    """On which the score depends."""
    held_by: tuple[Question, ...] = ()
    """About files that are not among the attempts, and might have been."""
    late_days: LateDays | None = None
    """None unless a rule counts the days, and the work is surely so many days late."""
    saves_slip_days: bool = False
    """A later attempt is worth the same, and does not count because it would use slip days."""
    adjustments: tuple[Adjustment, ...] = ()
    excuse: Excuse | None = None
    """With one, the work gets its feedback but has no score, and nothing is asked about it."""
    quiz: Quiz = field(default_factory=Quiz)

    @property
    def submission(self) -> Submission:
        return self.attempts.submission

    @property
    def key(self) -> Key:
        return self.submission.key

    @property
    def student(self) -> str:
        return self.submission.student

    @property
    def notebook(self) -> str:
        return self.assignment.name

    @property
    def max_score(self) -> float:
        return self.assignment.total_points + self.quiz.points

    @property
    def earned(self) -> float:
        return sum(points or 0 for points in self.scores.values())

    @property
    def after_penalty(self) -> float:
        return max(0.0, self.earned - self.penalty)

    @property
    def adjustment(self) -> float:
        return sum(made.points for made in self.adjustments)

    @property
    def so_far(self) -> float:
        return max(0.0, self.after_penalty + self.quiz.earned + self.adjustment)

    @property
    def is_held(self) -> bool:
        return bool(self.doubts or self.held_by)

    @property
    def score(self) -> float | None:
        is_unmarked = None in self.scores.values() or self.quiz.is_unmarked
        return None if self.excuse or self.is_held or is_unmarked else self.so_far

    @property
    def problem(self) -> str:
        """Why the tests gave no marks, unless a person has made up for that."""
        if not self.result.problem:
            return ""
        untested = any(self.scores[test.id] is None for test in self.assignment.tests)
        return self.result.problem if untested else ""

    @property
    def review(self) -> dict[str, Review]:
        """The hand marks that need another look, where the outcome matters."""
        doubted = {doubt.id for doubt in self.doubts}
        return {
            cell: review
            for cell, review in self.marked.review.items()
            if _review_id(self.attempt, cell) in doubted or self.scores[cell] is None
        }

    @property
    def unmarked(self) -> list[str]:
        questions = () if self.problem or self.excuse else self.assignment.questions
        return [question.id for question in questions if self.scores[question.id] is None]

    @property
    def unchecked(self) -> list[Mark]:
        """The tests whose probes could not see on this machine, and that nobody has marked."""
        return [mark for mark in self.result.tests if self.scores[mark.id] is None]

    @property
    def status(self) -> str:
        if self.excuse:
            return "excused"
        if self.score is None:
            return "needs_attention"
        return "repaired" if self.result.repairs or self.result.problem else "graded"

    def mark_command(self, cell: str, points: str = "POINTS") -> Command:
        return "mark", self.student, cell, points, "-n", self.notebook


def decide(term: Term, submission: Submission, result_of: ResultOf) -> Grade:
    """The one place where the readings of a record become a grade or a question."""

    def summary(grade: Grade | None) -> tuple[bool, float] | None:
        return (grade.score is None, round(grade.so_far, 6)) if grade else None

    late_days = set()

    def work_out(reading: Reading) -> Grade | None:
        grade = _under(reading, term, submission, result_of)
        late_days.add(grade.late_days if grade else None)
        return grade

    explored = readings.explore(
        work_out, term.answers, summary, worth=lambda grade: grade.so_far if grade else 0
    )
    assert explored.first is not None  # at first, drafts count
    grade = explored.first if len(late_days) == 1 else replace(explored.first, late_days=None)
    if excuse := term.policies.excuses.get(submission.key):
        return replace(grade, excuse=excuse, penalty=0, late_days=None, adjustments=())
    held_by = term.holding.get(submission.key, ())
    if explored.doubts or held_by:
        return replace(grade, doubts=explored.doubts, held_by=held_by)
    return grade


def _under(
    reading: Reading, term: Term, submission: Submission, result_of: ResultOf
) -> Grade | None:
    attempts = term.selector.attempts(submission, reading)
    if attempts is None:
        return None

    def may_count(earlier: Attempts, left: int) -> list[Attempt]:
        ranked = _ranked(reading, term, earlier, result_of, lambda: left)
        if not ranked:
            return []
        (_, best), *others = ranked
        if None not in best.scores.values():
            return [best.attempt]
        return [best.attempt, *(g.attempt for most, g in others if most >= best.after_penalty)]

    left = functools.cache(lambda: slip_days.left_for(submission.key, term, reading, may_count))
    ranked = _ranked(reading, term, attempts, result_of, left)
    return ranked[0][1] if ranked else None


def _ranked(
    reading: Reading,
    term: Term,
    attempts: Attempts,
    result_of: ResultOf,
    slip_days_left: Callable[[], int],
) -> list[tuple[float, Grade]]:
    """The contenders, of which the first counts. Empty if work that no download holds counts.

    The slip days are looked up only for late work, so that no other score depends on them.
    """

    def rank(assessed: tuple[float, Grade]) -> tuple[float, int]:
        at_best, grade = assessed
        return -at_best, grade.late_days.covered if grade.late_days else 0

    ranked = [
        _assess(reading, term, attempts, attempt, result_of(attempt), slip_days_left)
        for attempt in reversed(attempts.contenders)
    ]
    _, latest_best = max(ranked, key=lambda assessed: assessed[0])
    ranked.sort(key=rank)
    at_best, grade = ranked[0]
    if grade is not latest_best:
        ranked[0] = at_best, replace(grade, saves_slip_days=True)
    may_be_newer = attempts.submission.newer and not attempts.chosen_by
    if may_be_newer and _newer_counts(reading, term, grade, at_best, slip_days_left):
        return []
    return ranked


def _assess(
    reading: Reading,
    term: Term,
    attempts: Attempts,
    attempt: Attempt,
    result: Result,
    slip_days_left: Callable[[], int],
) -> tuple[float, Grade]:
    """With the most that it can come to, so that no attempt loses before it is marked."""
    submission = attempts.submission
    assignment = term.course.assignments[submission.notebook]
    points = assignment.points
    automatic: dict[str, float | None] = dict.fromkeys(points)
    automatic |= {mark.id: mark.score for mark in result.tests}
    automatic |= {q.id: 0 for q in assignment.questions if not attempt.finding.part(q.id)}
    later = attempts.contenders[attempts.contenders.index(attempt) + 1 :]
    marked = term.hand_marks.on(attempt, submission, points, automatic, later)
    scores = dict(automatic)
    for cell, mark in marked.marks.items():
        base = automatic[cell] if mark.score is None else mark.score
        scores[cell] = None if base is None else base + (mark.extra or 0)
    for cell, review in marked.review.items():
        scores[cell] = _reviewed(reading, attempts, attempt, cell, review, points, automatic)
    lacking = [test for test in result.tests if test.lacks and test.id not in marked.marks]
    if lacking and _would_have_passed(reading, attempts, attempt, lacking):
        scores |= {test.id: test.max_score for test in lacking}
    earned = sum(score or 0 for score in scores.values())
    at_best = sum(points[cell] if score is None else score for cell, score in scores.items())
    policies, key, seconds = term.policies, submission.key, attempt.seconds_late
    days = policies.days_late(submission.notebook, seconds)
    left = slip_days_left() if days else 0
    grade = Grade(
        *(attempts, assignment, attempt, result, automatic, marked, scores),
        penalty=policies.penalty(key, earned, seconds, left),
        late_days=LateDays(days, min(days, left), max(0, left - days)) if days else None,
        adjustments=policies.adjustments.get(key, ()),
        quiz=policies.quizzes.of(key),
    )
    return round(at_best - policies.penalty(key, at_best, seconds, left), 6), grade


def _mark_command(attempts: Attempts, attempt: Attempt, cell: str, points: str) -> Command:
    """Where attempts compete, the one in doubt may not be the one that leads."""
    student, notebook = attempts.submission.key
    which = ("--file", attempt.id) if len(attempts.contenders) > 1 else ()
    return "mark", student, cell, points, "-n", notebook, *which


def _review_id(attempt: Attempt, cell: str) -> str:
    return f"review {attempt.id} {cell}"


def _reviewed(
    reading: Reading,
    attempts: Attempts,
    attempt: Attempt,
    cell: str,
    review: Review,
    points: dict[str, float],
    automatic: dict[str, float | None],
) -> float | None:
    own = automatic[cell]
    options = [own, 0, points[cell]]
    if mark := review.mark:
        base = own if mark.score is None else mark.score
        options = [own, (base or 0) + (mark.extra or 0)]
        if mark.out_of != points[cell] and mark.out_of and mark.score:
            options.append(mark.score * points[cell] / mark.out_of)
    words = ("POINTS",) if own is None else ("POINTS", "auto")
    commands = tuple(_mark_command(attempts, attempt, cell, word) for word in words)
    doubt = Doubt(_review_id(attempt, cell), f"Review {cell}: {review.why}.", commands)
    return reading.choose(doubt, list(dict.fromkeys(options)))


def _would_have_passed(
    reading: Reading, attempts: Attempts, attempt: Attempt, lacking: list[Mark]
) -> bool:
    """What ran in the student's notebook may fail here through no fault of theirs."""
    name = f"missing-{attempt.id}"
    text = (
        f"{', '.join(dict.fromkeys(test.exercise for test in lacking))} needs {lacking[0].lacks}, "
        "which the grader does not have. It may be right where the student ran it. Install a missing "
        "package and grade again, put a missing file in fixes/<student>/ and grade that folder, mend "
        "the notebook, mark it by hand, or let the tests fail."
    )
    commands = (
        ("fix", attempt.id, "FILE.ipynb"),
        *(_mark_command(attempts, attempt, test.id, "POINTS") for test in lacking),
        ("answer", name, "fail"),
    )
    return name not in reading.answers and reading.choose(
        Doubt(name, text, commands), (False, True)
    )


def _newer_counts(
    reading: Reading, term: Term, grade: Grade, at_best: float, slip_days_left: Callable[[], int]
) -> bool:
    """A worksheet tells of an upload that no download holds. It cannot matter if it was too late."""
    submission = grade.submission
    assert submission.newer is not None
    sheet, row, known = submission.newer
    unseen = replace(known, row=row, bound=Bound.EXACT, arrival=-1)
    unseen.handin = replace(known.handin, id="")
    supposed = replace(submission, set_here=(*submission.set_here, unseen))
    seconds = term.judge.lateness(unseen, supposed, reading.aside()).seconds
    left = slip_days_left() if term.policies.days_late(grade.notebook, seconds) else 0
    most = grade.assignment.total_points
    penalty = term.policies.penalty(submission.key, most, seconds, left)
    if penalty and most - penalty <= at_best:
        return False
    shown = times.shown(times.parse(row.time, term.course.zone), term.course.zone)
    text = f"By {sheet.source}, {row.name} handed in again at {shown}. No download holds that work."
    commands = (("grade", "DOWNLOAD.zip", "--roster", sheet.source), ("count", grade.attempt.id))
    return reading.choose(Doubt(f"newer {grade.notebook}", text, commands), (False, True))

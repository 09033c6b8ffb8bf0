"""Run an assignment's test cells here, against a student's code there."""

import contextlib
import io
import re
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from flashcourse.core import checking
from flashcourse.core.answer import Answer
from flashcourse.core.calls import Proxy
from flashcourse.core.checking import CannotRun, CheckFailed
from flashcourse.core.lazy import importing
from flashcourse.core.verdict import State, Verdict
from flashcourse.notebook import explanations
from flashcourse.notebook.assignment import Assignment, Test
from flashcourse.notebook.namespace import readable
from flashcourse.notebook.picking import Work
from flashcourse.running import hidden, withheld
from flashcourse.running.limits import Limits
from flashcourse.running.student import Student

if TYPE_CHECKING:
    from flashcourse.running.spawning import Launch

DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class Mark:
    """One test's result."""

    id: str
    max_score: float
    verdict: Verdict
    for_student: Verdict | None = None
    """Where `verdict` may show a hidden input or its expected value: one that does not."""
    lacks: str = ""
    """What the answer needed and this machine does not have, if that is why it failed."""

    @property
    def public(self) -> Verdict:
        return self.for_student or self.verdict

    @property
    def exercise(self) -> str:
        return self.verdict.exercise

    @property
    def passed(self) -> bool:
        return self.verdict.passed

    @property
    def score(self) -> float | None:
        """None, and not 0, for a test that could not be checked."""
        if self.verdict.state is State.NOT_CHECKED:
            return None
        return self.max_score if self.passed else 0

    @property
    def message(self) -> str:
        return str(self.verdict)


@dataclass(frozen=True)
class Marks:
    tests: tuple[Mark, ...]
    notes: tuple[str, ...]

    @property
    def score(self) -> float:
        return sum(mark.score or 0 for mark in self.tests)


def mark_work(
    assignment: Assignment,
    work: Work,
    limits: Limits = DEFAULT_LIMITS,
    launch: "Launch | None" = None,
) -> Marks:
    """Run every test. Raises CannotRun when the fault is not the student's."""
    # A browser runs the rest of this file, and has no processes.
    from flashcourse.running.process import StudentProcess
    from flashcourse.running.spawning import Spawned

    student = Student(assignment, work, limits, partial(StudentProcess, launch=launch or Spawned))
    with contextlib.closing(student):
        marks = tuple(mark_each(assignment, student, limits.test_seconds))
    return Marks(marks, (*work.notes, *student.notes))


def mark_each(
    assignment: Assignment, student: Student, seconds: float | None = None
) -> Iterator[Mark]:
    namespace = given_namespace(_without_idle_torch(assignment))
    namespace |= {name: Proxy(name, student.ask) for name in assignment.exercises}
    parts = [hidden.split(test) for test in assignment.tests]

    def visible_parts() -> Iterator[tuple[Mark, dict[str, Any]]]:
        for test, _ in parts:
            student.begin_test(seconds or test.seconds)
            yield run_test(test, namespace), dict(namespace)

    # Students read the visible verdicts in full, so all are given before the answer sees a hidden input.
    outcomes = list(visible_parts()) if any(rest for _, rest in parts) else visible_parts()
    for (_, rest), (mark, names) in zip(parts, outcomes, strict=True):
        if rest and mark.passed:
            student.begin_test(seconds or rest.seconds)
            namespace |= names
            mark = _with_hidden_part(mark, rest, namespace)
        yield mark


def _with_hidden_part(visible: Mark, rest: Test, namespace: dict[str, Any]) -> Mark:
    if failure := _failure_of(rest, namespace):
        return replace(_failed(rest, failure), for_student=hidden.for_student(failure, rest))
    both = checking.passed(rest.exercise, _answers(namespace), after=visible.verdict)
    public = replace(both, evidence=visible.verdict.evidence)
    return replace(visible, verdict=both, for_student=None if public == both else public)


def _without_idle_torch(assignment: Assignment) -> Assignment:
    """Importing torch takes seconds, which are wasted here if only the answers use it."""
    given = {
        name: re.sub("(?m)^import torch$", "", text) for name, text in assignment.given.items()
    }
    sources = [*given.values(), *(test.source for test in assignment.tests)]
    return (
        assignment if any("torch" in text for text in sources) else replace(assignment, given=given)
    )


def given_namespace(assignment: Assignment) -> dict[str, Any]:
    """The names that the set-up and given cells define."""
    namespace: dict[str, Any] = {"__name__": "course"}
    for name, source in assignment.given.items():
        try:
            with contextlib.redirect_stdout(io.StringIO()), importing():
                exec(compile(source, readable(f"<given {name}>", source), "exec"), namespace)
        except Exception as error:
            raise CannotRun(f"The course's cell {name!r} failed: {error!r}") from error
    return namespace


def run_test(test: Test, namespace: dict[str, Any]) -> Mark:
    """A test earns its points by running to its end."""
    if failure := _failure_of(test, namespace):
        return _failed(test, failure)
    return Mark(test.id, test.points, checking.passed(test.exercise, _answers(namespace)))


def _failed(test: Test, failure: CheckFailed) -> Mark:
    verdict = replace(failure.verdict, exercise=test.exercise)
    if withheld.is_cause(failure.lacks):
        cause = "" if withheld.REASON in verdict.rule else withheld.REASON
        return Mark(test.id, test.points, replace(verdict, cause=cause))
    return Mark(test.id, test.points, verdict, lacks=failure.lacks)


def _answers(namespace: dict[str, Any]) -> list[Answer]:
    return [value for value in namespace.values() if isinstance(value, Answer)]


def _failure_of(test: Test, namespace: dict[str, Any]) -> CheckFailed | None:
    for answer in _answers(namespace):
        answer.begin_test()
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            exec(compile(test.source, f"<test {test.id}>", "exec"), namespace)
    except CannotRun:
        raise
    except checking.BROKEN_TEST as error:
        raise CannotRun(f"The test {test.id!r} could not run: {error!r}") from error
    except Exception as error:
        failure = explanations.explained(checking.failed(test.exercise, error), test.exercise)
        for answer in _answers(namespace):
            failure.on(answer.latest)
        line = traceback.extract_tb(error.__traceback__, limit=2)[-1].lineno or 0
        return explanations.without_hidden_prints(failure, test.source, line)
    return None

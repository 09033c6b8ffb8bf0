"""Judge a closed-form exercise by worked values.

Students get this package, so no formula is written in it. A known mistake starts from the right
value, and says what it leaves out or adds.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flashcourse.core.answer import Answer
from flashcourse.core.calls import call
from flashcourse.core.checking import CheckFailed, check
from flashcourse.core.results import as_number
from flashcourse.judging.diagnosis import Mistakes, Rung, Wrong, known, no_advice
from flashcourse.judging.runner import Scope
from flashcourse.judging.spec import Spec

Worked = Iterable[tuple[Mapping[str, Any], Any]]
"""Pairs of keyword arguments and the right result."""

_LAST_RESORT = (
    "Check that every argument is used, and that the default values are those of the starter code."
)


@dataclass(frozen=True)
class Point:
    """A small worked example, whose arguments are chosen so that its mistakes do not collide."""

    arguments: Mapping[str, Any]
    right: float
    advice: str
    mistakes: Callable[..., Mistakes] | Mapping[float, str] = field(default_factory=dict)
    """`mistakes(right, **arguments)`, or a table of what that would yield."""

    def wrong_values(self) -> Iterable[tuple[float, str]]:
        if isinstance(self.mistakes, Mapping):
            return self.mistakes.items()
        return self.mistakes(self.right, **self.arguments)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())


def _same(got: float, expected: float) -> bool:
    return math.isclose(got, expected, rel_tol=1e-12)


def _in_64_bits(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.int64(x) if type(x) is int else x for name, x in arguments.items()}


def require_values(
    answer: Answer,
    worked: Worked,
    points: Sequence[Point],
    read: Callable[[Any], float] = lambda result: as_number(result, "the result"),
    what: str = "",
) -> None:
    """Pass if all `worked` values are met; if not, explain with the first of `points` that fails."""

    def examine(answer: Answer, point: Point, scope: Scope) -> None:
        answer.expect({what or "value": point.right})
        got = read(call(answer, **point.arguments))
        if not _same(got, point.right) and np.dtype(int).itemsize < 8:
            # In a browser NumPy makes 32 bits of a Python int, so `np.prod([T, T, d])` wraps round.
            with contextlib.suppress(CheckFailed):
                if _same(read(call(answer, **_in_64_bits(point.arguments))), point.right):
                    return
        if not _same(got, point.right):
            cause = known(got, point.wrong_values(), _same) or point.advice
            raise Wrong(
                f"{what or 'it'} gives {got:,.12g}, but should give {point.right:,.12g}", cause
            )

    tested = Rung("", "", *(Point(*pair, _LAST_RESORT) for pair in worked))
    spec = Spec(what, examine, [Rung("", "", *points)], on_crash=no_advice)
    spec.require_rungs(answer, [tested])


def formula(exercise: str, claim: str, *points: Point) -> Callable[[Answer, Worked], None]:
    """The check of an exercise that returns one number."""

    @check(exercise, claim)
    def values(answer: Answer, worked: Worked) -> None:
        require_values(answer, worked, points)

    return values

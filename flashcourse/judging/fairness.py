"""What keeps marks fair: right values need the algorithm, and a mistake costs points once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed, NotChecked, NotStarted, Stopped
from flashcourse.core.results import close
from flashcourse.judging.diagnosis import Mistakes

CHANGED_INPUT = "changed input"
ELSEWHERE = "A mistake that another test reports costs nothing here."
METHOD_ONLY = f"{ELSEWHERE} Only your method was judged."
SMALL = 2e-3
SMALL_ERROR = "The error is small. Is something kept in float16 or float32, or is an epsilon added?"


class Skipped(CheckFailed):
    """The answer does not use the algorithm."""

    def __init__(self, headline: str, evidence: str, cause: str, **fields: Any) -> None:
        unearned = (
            "This exercise is about the method, so results computed in another way earn no points."
        )
        super().__init__(headline, evidence, f"{cause}\n{unearned}", **fields)


def require_algorithm(answer: Answer, rule: Callable[..., object], *args: Any) -> bool:
    """`rule(answer, *args)` raises Skipped. Returns whether it could tell.

    A crash is left to the test of values, and a probe that cannot measure to the test of method.
    """

    def tell() -> bool:
        try:
            rule(answer, *args)
        except (Crashed, NotChecked):
            return False
        return True

    return answer.once((rule, args), tell)


def failure_of(answer: Answer, test: Callable[[], object]) -> CheckFailed | None:
    """A failure that is about what the answer computes. The other kinds are raised."""
    try:
        test()
    except (NotStarted, NotChecked, Stopped):
        raise
    except CheckFailed as failure:
        return failure.on(answer.latest)
    return None


def acceptable(
    got: np.ndarray,
    right: np.ndarray,
    tolerance: Any,
    mistakes: Callable[[], Mistakes],
    excused: frozenset[str],
) -> bool:
    """Whether `got` is right, or is what an excused mistake gives, wherever that is a number."""
    if close(got, right, tolerance + SMALL if SMALL_ERROR in excused else tolerance):
        return True
    for values, cause in mistakes() if excused else ():
        if cause in excused and values.shape == got.shape and values.any():
            mistaken, found = (np.where(np.isfinite(values), x, 0) for x in (values, got))
            if close(mistaken, found, 8 * (tolerance + np.max(tolerance) * np.abs(mistaken))):
                return True
    return False

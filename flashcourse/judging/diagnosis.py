"""Rungs and known mistakes: how a wrong answer gets its smallest case and its cause.

Each rung of a ladder adds one difficulty to those below it. So the first that an answer fails
points at the cause, and holds the smallest case to debug with. A known mistake is surer still: a
function that says what an answer with that mistake would give.
"""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from flashcourse.core.checking import CheckFailed, Crashed

C = TypeVar("C")
Mistakes = Iterator[tuple[Any, str]]
"""What each known mistake gives, with its cause."""


# Only these follow from the size or the values of a case, so only they can have a rung's cause.
_FROM_THE_CASE = (
    "ValueError",
    "IndexError",
    "OverflowError",
    "ZeroDivisionError",
    "FloatingPointError",
)
BROADCAST = (
    "Check the shapes on that line. A vector with one number for each row, of shape (rows,), needs "
    "`[:, None]` to broadcast against a matrix."
)


@dataclass(frozen=True)
class Ease(Generic[C]):
    """A way to take a difficulty out of any case. `words` completes "Your code was judged ..."."""

    words: str
    apply: Callable[[C], C]


class Rung(Generic[C]):
    """`when` completes "O is wrong ...", and may be empty. A case is shown by its `str`.

    The keywords make a mistake cost once: they name the test that owns the rung, the outputs that
    count on it, and how the other tests can do without its difficulty. A failure for which
    `is_free` holds costs no points: the owner shows it as a note.
    """

    def __init__(
        self,
        when: str,
        cause: str,
        *cases: C,
        owner: str = "",
        outputs: Sequence[str] = (),
        eases: Sequence[Ease[C]] = (),
        is_free: Callable[[CheckFailed], bool] = lambda _: False,
    ) -> None:
        self.when, self.cause, self.is_free = when, cause, is_free
        self.cases: tuple[C, ...] = cases
        self.owner, self.outputs, self.eases = owner, tuple(outputs), tuple(eases)

    def on(self, *cases: C, owner: str = "", outputs: Sequence[str] = ()) -> "Rung[C]":
        """The same difficulty, shown by these cases."""
        kept: Any = {"eases": self.eases, "is_free": self.is_free}
        return Rung(self.when, self.cause, *cases, owner=owner, outputs=outputs, **kept)

    def free_if(self, is_free: Callable[[CheckFailed], bool]) -> "Rung[C]":
        """The same rung, on which such a failure is only a note."""
        rung = copy.copy(self)
        rung.is_free = is_free
        return rung


class Wrong(CheckFailed):
    """Wrong on the case in hand. The case is added later, and the rung's cause if there is none."""

    mistakes: frozenset[str] = frozenset()
    """Names under which another test can excuse it."""
    output = ""
    """If one output alone is wrong, and other tests could do without it: its name."""
    anywhere = False
    """Whether the rung has nothing to do with it."""
    non_finite = False

    def named(self, *mistakes: str, output: str = "", anywhere: bool = False) -> "Wrong":
        self.mistakes = frozenset(filter(None, mistakes))
        self.output, self.anywhere = output, anywhere
        return self


OnCrash = Callable[[Crashed, Any, Rung[Any]], str]


def shape_advice(crash: Crashed, *_: object) -> str:
    """For `on_crash`: what the exception itself shows."""
    if re.search(r"shapes (\((\d+),\) \(\2,\d+\)|\((\d+),\d+\) \(\3,\))", crash.text):
        return BROADCAST
    product = "Write down the shape after each product. Is a transpose missing or extra?"
    return product if "mismatch in its core dimension" in crash.text else ""


def rung_advice(crash: Crashed, case: object, rung: Rung[Any]) -> str:
    """For `on_crash`, on a rung above others that passed."""
    return rung.cause if crash.kind in _FROM_THE_CASE else ""


def failure_on(
    examine: Callable[[C], None], case: C, rung: Rung[C], on_crash: OnCrash = rung_advice
) -> CheckFailed | None:
    """A failure other than Wrong or Crashed does not depend on the case, and is raised as it is."""
    try:
        examine(case)
    except Crashed as crash:
        cause = crash.verdict.cause or on_crash(crash, case, rung)
        failure: CheckFailed = crash.amend(when=rung.when, cause=cause)
    except Wrong as wrong:
        when, cause = ("", "") if wrong.anywhere else (rung.when, rung.cause)
        rule = f"{wrong.headline} {when}".strip()
        failure = wrong.amend(rule=rule, cause=wrong.verdict.cause or cause)
    else:
        return None
    return failure.amend(case=str(case), smallest=True)


def climber(
    examine: Callable[[Any], None],
    first_crash: OnCrash = shape_advice,
    on_crash: OnCrash | None = None,
    smallest: bool = True,
) -> Callable[..., None]:
    """`climb(when, cause, *cases)`, for a test that is itself a ladder: call it for each rung."""
    advice = on_crash or first_crash  # nothing has passed yet, so a crash says nothing of the rung

    def climb(when: str, cause: str, *cases: Any) -> None:
        nonlocal advice
        for case in cases:
            if failure := failure_on(examine, case, Rung(when, cause), advice):
                raise failure.amend(smallest=smallest)
        advice = on_crash or rung_advice

    return climb


def no_advice(*_: object) -> str:
    """For `on_crash`, where the rungs' causes speak only of wrong values."""
    return ""


def _equal(got: Any, values: Any) -> bool:
    return np.shape(values) == np.shape(got) and np.allclose(got, values, 1e-7, 1e-9, True)


def known(
    got: Any, mistakes: Iterable[tuple[Any, str]], same: Callable[[Any, Any], Any] = _equal
) -> str:
    """The cause of the first mistake that gives what the answer gave, or ""."""
    return next((cause for values, cause in mistakes if same(got, values)), "")

"""The one loop that takes an answer up a spec's rungs, for a lesson's test and for `verify`.

Each rung is owned by one test, which always tries it. Another test that meets a failure on that rung
makes an allowance. It accepts what the known mistake gives, or else takes the difficulty out of its
own cases. The lowest rung that fails has nothing below it to be excused by, so its owner fails: a
wrong answer never keeps every point.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed
from flashcourse.judging.diagnosis import C, Ease, Rung, Wrong, failure_on

if TYPE_CHECKING:
    from flashcourse.judging.spec import Spec

MOST_ALLOWANCES = 4


class Scope(NamedTuple):
    """What is judged on a case."""

    outputs: tuple[str, ...] = ()
    """Those that count. If none is named, the spec decides."""
    excused: frozenset[str] = frozenset()
    """The mistakes and outputs that another test reports."""


@dataclass(frozen=True)
class Allowances:
    """Those that a test has made so far."""

    mistakes: frozenset[str] = frozenset()
    eases: tuple[Ease[Any], ...] = ()
    without: tuple[str, ...] = ()
    """Outputs that are not judged."""
    count: int = 0

    def eased(self, case: C) -> C:
        return functools.reduce(lambda so_far, ease: ease.apply(so_far), self.eases, case)

    def in_words(self) -> str:
        """Completes "Your code was judged ..."."""
        ways = ["against the result that this mistake would give"] if self.mistakes else []
        ways += [ease.words for ease in self.eases] + [f"without {name}" for name in self.without]
        return ", and ".join(ways)


class Failure(NamedTuple):
    rung: Rung[Any]
    case: Any
    """As the rung has it, before any ease."""
    error: CheckFailed


class Runner(Generic[C]):
    """With `owner`, rungs that other tests own are allowed for. With None, every failure is reported."""

    def __init__(
        self, spec: "Spec[C]", answer: Answer, owner: str | None = None, by_mistakes: bool = True
    ) -> None:
        self._spec, self._answer, self._owner, self._by_mistakes = spec, answer, owner, by_mistakes
        self._given_up: set[Rung[C]] = set()
        self.allowances = Allowances()

    def failures(self, rungs: Sequence[Rung[C]]) -> Iterator[Failure]:
        """Each on its smallest case. For a caller that asks for more, the run goes on past it."""
        while found := self._first(rungs):
            lowest = self._first(self._spec.simpler(found.rung, found.case)) or found
            elsewhere = self._owner is not None and lowest.rung.owner not in (self._owner, "")
            if elsewhere and (allowances := self._allowing_for(lowest)):
                self.allowances = allowances
                continue
            yield lowest
            self._go_past(lowest)

    def ease(self, rung: Rung[C]) -> None:
        """Take a rung's difficulty out of the cases that follow."""
        eases = (*self.allowances.eases, *rung.eases[-1:])
        self.allowances = replace(self.allowances, eases=eases)

    def leave_out_wrong_outputs(self, failure: Failure, most: int) -> bool:
        """For the cases that follow, if that case then passes. Returns whether it does."""
        fewer, error = self._without_outputs(failure, self.allowances, most)
        if not error:
            self.allowances = fewer
        return not error

    def _first(self, rungs: Iterable[Rung[C]]) -> Failure | None:
        for rung in rungs:
            for case in () if rung in self._given_up else rung.cases:
                if error := self._try(rung, case, self.allowances):
                    return Failure(rung, case, error)
        return None

    def _try(self, rung: Rung[C], case: C, allowances: Allowances) -> CheckFailed | None:
        spec, answer = self._spec, self._answer
        scope = Scope(rung.outputs, allowances.mistakes | {*allowances.without})

        def examine(eased: C) -> None:
            key = spec, rung, id(case), allowances.eases, scope  # a case need not be hashable
            try:
                answer.once(key, lambda: spec.examine(answer, eased, scope))
            except Crashed as crash:
                if not spec.may_refuse(eased, crash):
                    raise

        error = failure_on(examine, allowances.eased(case), rung, spec.on_crash)
        if error and rung.is_free(error):
            if rung.owner == self._owner:
                answer.note(
                    "\n".join([f"This costs no points, but {error.headline}", *error.details])
                )
            return None
        return error and error.on(answer.latest)

    def _allowing_for(self, failure: Failure) -> Allowances | None:
        """The first allowance under which the answer passes that case."""
        if self.allowances.count == MOST_ALLOWANCES:
            return None
        before = replace(self.allowances, count=self.allowances.count + 1)
        mistakes = _mistakes(failure) if self._by_mistakes else frozenset()
        excusing = replace(before, mistakes=before.mistakes | mistakes)
        options = [excusing] if mistakes else []
        options += [replace(before, eases=(*before.eases, ease)) for ease in failure.rung.eases]
        for option in options:
            if not self._try(failure.rung, failure.case, option):
                return option
        for option in (before, excusing):
            fewer, error = self._without_outputs(failure, option, self._spec.spare)
            if not error:
                return fewer
        return None

    def _without_outputs(
        self, failure: Failure, allowances: Allowances, most: int
    ) -> tuple[Allowances, CheckFailed | None]:
        """Leave out each output that is wrong on that case. Also returns what then still fails."""
        error: CheckFailed | None = failure.error
        while isinstance(error, Wrong) and error.output and len(allowances.without) < most:
            allowances = replace(allowances, without=(*allowances.without, error.output))
            error = self._try(failure.rung, failure.case, allowances)
        return allowances, error

    def _go_past(self, failure: Failure) -> None:
        """A fault that has nothing to do with the case is excused, since the case may show another."""
        error, new = failure.error, _mistakes(failure) - self.allowances.mistakes
        if new and isinstance(error, Wrong) and error.anywhere:
            self.allowances = replace(self.allowances, mistakes=self.allowances.mistakes | new)
        else:
            self._given_up.add(failure.rung)


def _mistakes(failure: Failure) -> frozenset[str]:
    return failure.error.mistakes if isinstance(failure.error, Wrong) else frozenset()

"""What an exercise asks for, and the two kinds of test that hold an answer to it.

A test of values tries cases. A test of method tries rules on how the answer works, and can pass
although a test of values reports a slip. Neither gives a point to an answer without the algorithm.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Generic

from flashcourse.core import checking
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed
from flashcourse.judging import fairness
from flashcourse.judging.diagnosis import C, OnCrash, Rung, Wrong, rung_advice
from flashcourse.judging.runner import Allowances, Runner, Scope

Rule = Callable[[Answer], object]
"""Raises CheckFailed if the answer breaks it."""

_FIX_FIRST = (
    "Another test reports a mistake, which may also cause this failure. Fix that mistake first."
)


@dataclass(eq=False)
class Spec(Generic[C]):
    exercise: str
    examine: Callable[[Answer, C, Scope], None]
    """Runs the answer on one case, and raises Wrong or Crashed."""
    difficulties: Sequence[Rung[C]] = ()
    """From easy to hard. A rung is tried by its owner, and by any test that looks for a cause."""
    _: KW_ONLY
    algorithm: Sequence[Rule] = ()
    """Rules that raise `fairness.Skipped`."""
    attempted: Callable[[Answer], bool] = lambda answer: False
    """Whether an answer with wrong values is near enough for its method to be judged."""
    explains: Callable[[Rung[C], Rung[C], C], bool] = lambda *_: True
    """Whether the first rung may explain a failure on the second, on that case."""
    on_crash: OnCrash = rung_advice
    may_refuse: Callable[[C, Crashed], bool] = lambda *_: False
    spare: int = 1
    """How many wrong outputs a test can leave to other tests."""
    larger: Rung[C] = Rung(
        "on this input", "Simpler cases pass. Call your function on this case yourself."
    )
    """What is said of a test's own case, if it fails and no rung does."""

    def check(
        self,
        answer: Callable[..., object],
        cases: Iterable[C],
        claim: str = "it is right",
        owner: str = "",
    ) -> None:
        """A test of values, for a test cell."""
        checking.check(self.exercise, claim)(self.require)(answer, cases, owner)

    def require(
        self, answer: Answer, cases: Iterable[C], owner: str = "", outputs: Sequence[str] = ()
    ) -> Allowances:
        """Pass the cases, smallest first, and the rungs of `owner`."""
        ordered = sorted(cases, key=lambda case: getattr(case, "size", 0))
        return self.require_rungs(answer, [self.larger.on(*ordered, outputs=outputs)], owner)

    def require_rungs(
        self, answer: Answer, tested: Iterable[Rung[C]], owner: str = ""
    ) -> Allowances:
        self.require_algorithm(answer)
        rungs = [*(rung for rung in self.difficulties if owner and rung.owner == owner), *tested]
        runner = Runner(self, answer, owner)
        failure = next(runner.failures(rungs), None)
        if failure and runner.allowances.mistakes:
            # On a hard case, what a mistake gives can be beyond computing.
            eased = Runner(self, answer, owner, by_mistakes=False)
            if not next(eased.failures(rungs), None):
                runner, failure = eased, None
        if failure is None:
            if ways := runner.allowances.in_words():
                answer.note(f"{fairness.ELSEWHERE} Your code was judged {ways}.")
            return runner.allowances
        error = failure.error
        if runner.allowances.count and isinstance(error, Wrong) and not error.anywhere:
            seen = "" if error.verdict.cause == failure.rung.cause else error.verdict.cause
            error.amend(cause=f"{seen}\n{_FIX_FIRST}".strip())
        raise error

    def require_algorithm(self, answer: Answer) -> list[Rule]:
        """Returns the rules that could not tell."""
        return [rule for rule in self.algorithm if not fairness.require_algorithm(answer, rule)]

    def require_method(self, answer: Answer, cases: Iterable[C], *rules: Rule) -> None:
        """A test of method. The cases show that there is an answer to judge."""
        self.has_slip(answer, cases)
        self.require_rules(answer, *rules)

    def has_slip(self, answer: Answer, cases: Iterable[C]) -> bool:
        """Whether the cases meet a mistake that another test reports. Any other failure is raised."""
        try:
            return self.require(answer, cases).count > 0
        except (Wrong, Crashed):
            if self.holds(answer) or not self.attempted(answer):
                raise
        answer.note(fairness.METHOD_ONLY)
        return True

    def require_rules(self, answer: Answer, *rules: Rule) -> None:
        """If the answer has a slip, a rule on which it crashes is passed over."""
        for rule in (*self.require_algorithm(answer), *rules):
            try:
                rule(answer)
            except Crashed as crash:
                if self.holds(answer):
                    raise self.explained(crash) from None

    def holds(self, answer: Answer) -> bool:
        """Whether the answer passes every rung, so that no other test need have failed."""
        return next(Runner(self, answer).failures(self.difficulties), None) is None

    def simpler(self, failed: Rung[C], case: C) -> Iterable[Rung[C]]:
        """The rungs on which to look for the cause of a failure."""
        return (rung for rung in self.difficulties if self.explains(rung, failed, case))

    def explained(self, crash: Crashed) -> CheckFailed:
        """The failure to show for an exception in the answer."""
        return crash

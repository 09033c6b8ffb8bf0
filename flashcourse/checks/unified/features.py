"""What the checks of every feature share: the rungs of the kernel itself, and the test of method."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from flashcourse.checks.unified import kernel
from flashcourse.checks.unified.cases import Step
from flashcourse.checks.unified.spec import StepSpec, require_compiles
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed, check
from flashcourse.judging import fairness, kernel_rules
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.judging.spec import Rule

_WITHOUT = "without this feature, so the mistake is in the cell of unified_attention"


def _kernel_rungs() -> Iterator[Rung[Any]]:
    for rung in kernel.rungs():
        cases = (replace(case, label=_WITHOUT) for case in rung.cases)
        yield rung.on(*cases, owner="unified_attention")


class FeatureSpec(StepSpec):
    """`own` are the feature's rungs. The first case of the first is the simplest that uses it."""

    def __init__(
        self,
        exercise: str,
        own: Sequence[Rung[Any]],
        algorithm: Rule,
        mistakes: Callable[[Step], Iterable[tuple[Any, str]]] = lambda _: (),
        non_finite: Callable[[Step], str] = lambda _: "",
    ) -> None:
        def all_mistakes(case: Step) -> Mistakes:
            yield from mistakes(case)
            yield from kernel.mistakes(case)

        super().__init__(exercise, [*_kernel_rungs(), *own], [algorithm], all_mistakes, non_finite)
        self.simplest: Step = own[0].cases[0]
        self.attempted = self._runs

    def _runs(self, answer: Answer) -> bool:
        with contextlib.suppress(Crashed):
            seen = self.observe(answer, self.simplest)
            return seen.flops > 0 and any(seen.from_inputs)
        return False

    def require_effect(self, answer: Answer, case: Step, option: str, cause: str) -> None:
        """An answer whose output does not depend on the option has not added the feature."""
        without: Any = {option: getattr(Step, option)}
        seen, plain = (self.observe(answer, each) for each in (case, replace(case, **without)))
        kernel_rules.require_kernels(seen)
        results = seen.result, plain.result
        if all(map(torch.is_tensor, results)) and torch.allclose(*results, atol=1e-4):
            raise CheckFailed(f"`{option}` has no effect on the output", "", cause, case=str(case))

    def last_check(
        self, claim: str, compiled: Step, *rules: Callable[[Answer, Step], object]
    ) -> Any:
        """`check(answer, case)`: the rules hold on that case, and the feature compiles."""

        @check(self.exercise, claim)
        def method(answer: Answer, case: Step) -> None:
            self.has_slip(answer, [case])
            for rule in rules:
                rule(answer, case)
            self._require_compiles(answer, compiled)

        return method

    def _require_compiles(self, answer: Answer, case: Step) -> None:
        if failure := fairness.failure_of(answer, lambda: require_compiles(answer, case)):
            if not fairness.failure_of(answer, lambda: require_compiles(answer, kernel.COMPILED)):
                raise failure
            answer.note(f"{fairness.ELSEWHERE} The kernel does not compile without this feature.")

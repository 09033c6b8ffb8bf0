"""The two checks of a case file: that an input exposes its bug, and that a kernel fixes it.

The kernel with the bug is in the notebook, and a test cell passes it in. It runs in the test's own
process, so an answer has no part in deciding whether its input exposed the bug.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from flashcourse import gpus, workbench
from flashcourse.checks.bugs import returned
from flashcourse.core import checking
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Rung, Wrong
from flashcourse.judging.kernel_rules import Observation
from flashcourse.judging.kernel_spec import KernelSpec, Operands, TraceRule
from flashcourse.probes import inputs

Launcher = Callable[..., Any]

CLEARLY_WRONG = 0.01
"""An error above this share of the result's size cannot come from rounding."""
_COMPILED_FOR = "RTX 4080"
_STILL_THERE = (
    "The original kernel fails on this case too, so the bug is not fixed yet, or only in part."
)
_NEW_BUG = "The original kernel is right on this case, so compare your copy with it line by line."


class Input(NamedTuple):
    tensors: Sequence[Tensor]
    options: Mapping[str, Any] = {}
    choice: Mapping[str, Any] = {}
    """For an autotuned kernel, the keywords of `workbench.choosing.chosen`."""


class Outcome(NamedTuple):
    fails: bool
    evidence: str


def _require_one_launch(seen: Observation, case: Operands) -> None:
    if seen.launches > 1:
        raise CheckFailed(
            f"it makes {seen.launches} launches",
            "The original needs one launch, and so should the fix. Each launch costs time.",
        )


def _require_no_copy(seen: Observation, case: Operands) -> None:
    if isinstance(seen.result, Tensor) and seen.allocated_bytes > seen.result.nbytes:
        raise CheckFailed(
            "it allocates more than its result",
            f"It allocates {seen.allocated_bytes:,} bytes, and the result has {seen.result.nbytes:,}.",
            "A copy avoids the bug, but every call pays for it. Read the inputs in place.",
        )


def _require_barriers(seen: Observation, case: Operands) -> None:
    for kind, text, line in seen.hazards:
        if kind == "barrier":
            cause = "The threads of one program can race too. Do not load what you have stored."
            raise CheckFailed(text, cause, lines=[line])


HAZARD_RULES: list[TraceRule] = [kernel_rules.require_no_hazard, _require_barriers]
COST_RULES: list[TraceRule] = [_require_one_launch, _require_no_copy]
FIX_RULES = [*HAZARD_RULES, *COST_RULES]
NO_ADVICE: Rung[Operands] = Rung("", "")


@dataclass(frozen=True)
class CaseFile:
    name: str
    """The exercises are expose_NAME and fixed_NAME."""
    arguments: Sequence[str]
    """What the first of them returns."""
    read: Callable[..., Input]
    """`read(d, *arguments)` holds them to the kernel's contract and to the limits on size."""
    spec: KernelSpec[Operands]
    cases: Sequence[Operands]
    """Every fix is tried on these."""
    large: Operands
    """The case on which a fix is compiled."""
    choice: Callable[[Operands], Mapping[str, Any]] = lambda case: {}

    def exposes(self, answer: Launcher, buggy: Launcher, head_dimensions: Iterable[int]) -> None:
        check = checking.check(f"expose_{self.name}", "its input is valid, and exposes the bug")
        check(self._require_exposed)(answer, buggy, head_dimensions)

    def fixes(self, answer: Launcher, buggy: Launcher) -> None:
        check = checking.check(self.spec.exercise, "the bug is gone, and the kernel compiles")
        check(self._require_fixed_and_compiled)(answer, buggy)

    def fixes_on(self, answer: Launcher, buggy: Launcher, *cases: Operands) -> None:
        check = checking.check(self.spec.exercise, "it is right on other inputs too")
        check(self._require_fixed)(answer, buggy, cases)

    def _require_exposed(self, answer: Answer, buggy: Launcher, ds: Iterable[int]) -> None:
        for number, d in enumerate(ds):
            try:
                values = returned.items(run(answer, inputs.made, d), self.arguments)
                outcome = self._outcome(buggy, self.read(d, *values), CLEARLY_WRONG)
                if not outcome.fails:
                    raise CheckFailed(
                        "the input does not expose the bug",
                        outcome.evidence,
                        "Which inputs does the contract allow that the author never tried? "
                        "The report says where to look. If a round number shows nothing, try its neighbours.",
                    )
            except (checking.NotStarted, checking.NotChecked):
                raise
            except CheckFailed as failure:
                raise failure.amend(case=f"d={d}") from None
            if number == 0:
                answer.note(f"With d={d}: {outcome.evidence}")

    def _outcome(self, buggy: Launcher, given: Input, margin: float = 0) -> Outcome:
        (expected,) = self.spec.reference(*given.tensors, **given.options).values()
        try:
            with workbench.choosing.chosen(**given.choice):
                trace = workbench.tracer.trace(buggy, *given.tensors, **given.options)
        except workbench.watching.OutOfBounds as access:
            return Outcome(True, f"Its {access}.")
        for race in (hazard for hazard in trace.hazards if hazard.kind == "race"):
            return Outcome(True, f"There is a {race.text}.")
        error = float((trace.result.double() - expected.exact).abs().max())
        limit = max(expected.allowed, margin * max(1, float(expected.exact.abs().max())))
        evidence = f"The largest error is {error:.2g}. Above {limit:.2g} counts as clearly wrong."
        if error <= limit:
            return Outcome(
                False, f"{evidence} The trace shows no race and no access out of bounds."
            )
        return Outcome(
            True, evidence if trace.result.isfinite().all() else "The result is not finite."
        )

    def _require_fixed_and_compiled(self, answer: Answer, buggy: Launcher) -> None:
        self._require_fixed(answer, buggy, self.cases)
        gpu, arguments = gpus.gpu(_COMPILED_FOR), self.spec.arguments(self.large)
        kernel_rules.require_compiles_for(gpu, answer, *arguments, **self.large.options)

    def _require_fixed(self, answer: Answer, buggy: Launcher, cases: Iterable[Operands]) -> None:
        for case in cases:
            try:
                self.spec.require(answer, [case])
            except Wrong as wrong:
                wrong.amend(smallest=False)
                if not wrong.anywhere:
                    given = Input(self.spec.arguments(case), case.options, self.choice(case))
                    verdict = _STILL_THERE if self._outcome(buggy, given).fails else _NEW_BUG
                    wrong.amend(cause=verdict)
                raise

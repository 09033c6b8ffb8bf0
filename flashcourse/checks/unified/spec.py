"""The spec that the exercises of notebook 14 share, and a way to describe a known mistake."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from flashcourse.checks.attention_kernels.tuning import GPU
from flashcourse.checks.attention_kernels.variants import VariantSpec, in_float64
from flashcourse.checks.unified.cases import Step
from flashcourse.core.answer import Answer
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Ease, Mistakes, Rung
from flashcourse.judging.kernel_spec import Expected, Trial
from flashcourse.judging.spec import Rule
from flashcourse.models import paged_attention
from flashcourse.workbench import reference


def ease(words: str, change: Callable[[Step], Step]) -> Ease[Any]:
    return Ease(words, change)


def computed(
    case: Step,
    mask: Callable[[int, int], Tensor] | None = None,
    cap: Callable[[Tensor], Tensor] | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """The output in float64, with one part replaced. `mask` takes the numbers of queries and keys."""
    mask = mask or functools.partial(reference.allowed, window=case.window)
    cap = cap or functools.partial(paged_attention.capped, softcap=case.softcap)
    sinks = case.options.get("sinks") if sinks is None else sinks
    outputs = []
    for q, k, v in map(in_float64, case.new_queries()):
        s = cap(paged_attention.scores(q, k, case.scale))
        outputs.append(paged_attention.average(s, v, mask(*s.shape[1:]), sinks).transpose(0, 1))
    return torch.cat(outputs)


class StepSpec(VariantSpec):
    """A VariantSpec whose cases are Steps."""

    def __init__(
        self,
        exercise: str,
        difficulties: Iterable[Rung[Any]],
        algorithm: Sequence[Rule],
        mistakes: Callable[[Any], Mistakes],
        non_finite: Callable[[Any], str],
    ) -> None:
        inputs: Callable[[Any], Sequence[Any]] = Step.arguments
        plain, axes = paged_attention.attention, ("token", "head")
        super().__init__(
            exercise, plain, difficulties, inputs, axes, algorithm, mistakes, non_finite
        )

    def expected(self, case: Any) -> Mapping[str, Expected]:
        """The rounding of a score grows with the score, and a formula for tanh adds the cap's."""
        given, options = case.arguments(), replace(case, tiles=None).options
        exact, rounded = ({"o": self.reference(*x, **options)} for x in (in_float64(given), given))
        each = (
            paged_attention.scores(q.float(), k.float(), case.scale)
            for q, k, _ in case.new_queries()
        )
        largest = case.softcap or max(float(s.abs().max()) for s in each if s.numel())
        allowed = reference.allowed_errors(exact, rounded, given[0], given[1], largest)
        return {"o": Expected(exact["o"], allowed["o"], case.dtype)}

    def trial(self, answer: Answer, case: Any) -> Trial:
        """A TODO is named by the function that holds it, which may not be the kernel."""
        seen, expected = super().trial(answer, case)
        waiting = {stub[0][1] if stub else name: stub for name, stub in seen.unfinished.items()}
        return Trial(replace(seen, unfinished=waiting), expected)

    def require_no_race(self, answer: Answer, case: Step) -> None:
        kernel_rules.require_no_hazard(self.observe(answer, case), case)

    def require_needed_tiles(self, answer: Answer, case: Step, advice: str) -> None:
        """For one sequence. With pages of one slot, in order, a key's page is its position."""
        case = replace(case, page=1, shuffled=False)
        mask = reference.allowed(case.new_tokens[0], case.T, case.window)
        self.require_no_masked_tile(answer, case, mask, advice)


def require_compiles(answer: Answer, case: Step) -> None:
    case = replace(case, dtype=torch.float16)

    def compile_it() -> None:
        kernel_rules.require_compiles_for(GPU, answer, *case.arguments(), **case.options)

    answer.once((require_compiles, case), compile_it)

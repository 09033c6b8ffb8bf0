"""The spec of a variant of attention, and its two kinds of check. docs/authors.md adds one."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flashcourse.checks.attention_kernels import causes, counts, method
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.attention_kernels.counts import Counts
from flashcourse.checks.attention_kernels.tuning import GPU
from flashcourse.checks.owners import VALUES
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, check
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.judging.kernel_rules import Cause, Observation
from flashcourse.judging.kernel_spec import Expected, KernelSpec
from flashcourse.judging.spec import Rule
from flashcourse.workbench import reference

FAR_OFFSET = 2**16
"""It stands for 2³¹, in inputs whose offsets reach it along one axis only."""


def in_float64(arguments: Sequence[Any]) -> list[Any]:
    return [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in arguments]


def _largest_lse(case: Batch) -> float:
    sequences = ([x[None].double() for x in qkv] for qkv in case.sequences() if qkv[1].numel())
    each = (reference.attention(q, k, v, causal=True)[1] for q, k, v in sequences)
    return max((float(lse.abs().max()) for lse in each), default=0.0)


class VariantSpec(KernelSpec[Batch]):
    """For an answer that returns `o` alone. It is held to the tolerance of notebook 05.

    plain       The variant in plain PyTorch. It is called as the answer is, in any dtype.
    inputs      From a case to the answer's positional arguments, which start with q, k and v.
    algorithm   Rules that raise Skipped, beside the one that it stores no scores.
    mistakes    From a case to what each known mistake would return, with its cause.
    non_finite  From a case to the likely cause of a NaN or an infinity on it.
    """

    def __init__(
        self,
        exercise: str,
        plain: Callable[..., Tensor],
        difficulties: Iterable[Rung[Batch]],
        inputs: Callable[[Batch], Sequence[Any]] = Batch.batched,
        axes: Sequence[str] = ("batch", "head", "row"),
        algorithm: Sequence[Rule] = (),
        mistakes: Callable[[Batch], Mistakes] = lambda _: iter(()),
        non_finite: Callable[[Batch], str] = lambda _: "",
    ) -> None:
        def mistake(
            case: Batch, name: str, got: np.ndarray, right: np.ndarray, seen: Observation
        ) -> Cause | None:
            if not np.isfinite(got).all():
                return (cause, None) if (cause := non_finite(case)) else None
            return causes.rounded(case, name, got, right, seen)

        def variants(case: Batch, name: str) -> Mistakes:
            return ((np.asarray(values), cause) for values, cause in mistakes(case))

        super().__init__(
            exercise,
            inputs,
            plain,
            difficulties,
            mistake=mistake,
            axes=axes,
            variants=variants,
            algorithm=[lambda answer: method.require_no_stored_scores(self, answer), *algorithm],
            may_refuse=method.refuses_tiles,
        )

    def expected(self, case: Batch) -> Mapping[str, Expected]:
        given, options = self.inputs(case), replace(case, tiles=None).options
        exact, rounded = ({"o": self.reference(*x, **options)} for x in (in_float64(given), given))
        allowed = reference.allowed_errors(exact, rounded, given[0], given[1], _largest_lse(case))
        return {"o": Expected(exact["o"], allowed["o"], case.dtype)}

    def values_check(self, claim: str, owner: str = VALUES, **defaults: int) -> Callable[..., None]:
        """`check(answer, *cases, seed=0)`, which tries them in float32 and float16 by turns.

        `defaults` fill the fields that a case leaves at 0.
        """

        @check(self.exercise, claim)
        def values(answer: Answer, *cases: Batch, seed: int = 0) -> None:
            tested = []
            for case, dtype in zip(cases, itertools.cycle((torch.float32, torch.float16))):
                filled: Any = {name: getattr(case, name) or x for name, x in defaults.items()}
                tested.append(replace(case, dtype=dtype, seed=seed, **filled))
            self.require(answer, tested, owner)

        return values

    def method_check(self, claim: str, case: Batch, *rules: Rule) -> Callable[..., None]:
        """`check(answer)`: on this case no race and tiles of a legal size; the rules; it compiles."""

        def require_sound(answer: Answer) -> None:
            seen = self.observe(answer, case)
            kernel_rules.require_no_hazard(seen, case)
            kernel_rules.require_tile_sizes(seen)

        @check(self.exercise, claim)
        def method(answer: Answer) -> None:
            self.require_method(answer, [case], require_sound, *rules)
            wide = replace(case, d=64, dtype=torch.float16)
            self.require_compiles(answer, [GPU.name], *self.inputs(wide), **wide.options)

        return method

    def skips_masked_tiles(self, case: Batch, advice: str) -> Rule:
        """A rule for `method_check`, under the causal mask and the case's window."""

        def rule(answer: Answer) -> None:
            mask = reference.allowed(case.queries or case.lengths[0], case.lengths[0], case.window)
            self.require_no_masked_tile(answer, case, mask, advice)

        return rule

    def require_no_masked_tile(
        self, answer: Answer, case: Batch, mask: Tensor, advice: str
    ) -> None:
        try:
            counts.require_no_waste(self.counted(answer, case), counts.needed_under(mask), advice)
        except CheckFailed as failure:
            raise failure.amend(case=str(case)) from None

    def counted(self, answer: Answer, case: Batch) -> Counts:
        """The tiles that the answer visits on this case, and the keys that each program loads."""
        return answer.run_once(
            (self.counted, case), lambda: counts.count(answer, *self.inputs(case), **case.options)
        )


def require_wide_offset(answer: Answer, whose: str, *arguments: Any) -> None:
    if line := kernel_rules.wrapping(answer, FAR_OFFSET, *arguments):
        rule = f"{whose} offset is computed in 32 bits"
        raise CheckFailed(rule, kernel_rules.WRAP_HINT, lines=[line])

"""The forward and the backward pass of notebooks 05 and 06: their ladder and their spec."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from flashcourse.checks.attention_kernels import causes, difficulties, method
from flashcourse.checks.attention_kernels.cases import EXTREME_SCORES, Batch
from flashcourse.checks.attention_kernels.difficulties import (
    HIGHEST_FIRST,
    IN_FLOAT16,
    ONE_MAXIMUM,
    ZERO_QUERIES,
    with_fields,
)
from flashcourse.checks.owners import CAUSAL, EXTREMES, RAGGED, SECOND, STRIDES, VALUES
from flashcourse.judging.diagnosis import Rung
from flashcourse.judging.kernel_spec import Expected, KernelSpec
from flashcourse.judging.spec import Rule
from flashcourse.workbench import reference
from flashcourse.workbench.layouts import BROADCAST


@dataclass(frozen=True)
class Pass:
    outputs: tuple[str, ...]
    products: int
    """The fewest matrix products that a tile can take."""
    backward: bool
    first: tuple[str, ...]
    second: tuple[str, ...]
    """The outputs, in the two groups that the lessons take in turn."""

    def arguments(self, *values: Tensor, causal: bool) -> tuple[Tensor, ...]:
        """What the answer is given, from q, k, v and do."""
        q, k, v, do = values
        return reference.backward_arguments(q, k, v, do, causal) if self.backward else (q, k, v)


FORWARD = Pass(("o", "lse"), products=2, backward=False, first=("o",), second=("lse",))
BACKWARD = Pass(("dq", "dk", "dv"), products=5, backward=True, first=("dv", "dk"), second=("dq",))


def _formulas(backward: bool) -> Iterator[Rung[Batch]]:
    """What an answer with no masks must pass."""
    when = "even for one head with no partial block"
    cause = "No mask is needed here. Check each address, then compare each line with the formulas."
    axis = "On a square tile, a missing `[:, None]` raises no error."
    eases = [IN_FLOAT16, with_fields("at d=64", d=64), ZERO_QUERIES]
    if backward:
        yield Rung(when, f"{cause} {axis}", Batch((128,)), eases=eases)
        cause = (
            "Each gradient is a sum over tiles. In each iteration, load the next blocks and add "
            "to it."
        )
    else:
        yield Rung(when, cause, Batch((128,), first_key="level"), eases=eases)
        cause = (
            "It is right when all rows have the same maximum. Is m broadcast so that each row "
            f"gets its own? {axis}"
        )
        case = Batch((128,), first_key="ahead")
        yield Rung("when the rows' maxima differ", cause, case, eases=[IN_FLOAT16, ONE_MAXIMUM])
        cause = (
            "It is right while the running maximum does not change. When the maximum grows, both "
            "l and acc must be rescaled, and m must be carried to the next tile."
        )
    eases = [HIGHEST_FIRST, ONE_MAXIMUM, ZERO_QUERIES]
    yield Rung("once there are several tiles", cause, Batch((256,)), eases=eases)
    yield difficulties.SEVERAL_HEADS.on(Batch((128, 128), H=2))
    yield difficulties.HEAD_DIMENSION.on(Batch((128,), d=64))
    yield difficulties.FLOAT16.on(Batch((128,), dtype=torch.float16))
    # An earlier contract asked for bfloat16 on a GPU alone, so a launcher may refuse it here.
    yield difficulties.BFLOAT16.on(Batch((128,), dtype=torch.bfloat16)).free_if(method.is_refusal)


def _unequal_tiles(causal: bool) -> Rung[Batch]:
    cause = (
        "It is right with its default block sizes. Is BLOCK_K used where BLOCK_Q belongs, or the "
        "reverse?"
    )
    return Rung(
        "with causal=True and unequal block sizes" if causal else "with unequal block sizes",
        f"{cause} Look at the loop's bounds." if causal else cause,
        *(Batch((50,), causal=causal, tiles=tiles) for tiles in ((32, 16), (16, 32))),
        owner=CAUSAL if causal else RAGGED,
        eases=[with_fields("with its default block sizes", tiles=None)],
    )


def ladder(which: Pass) -> Iterator[Rung[Batch]]:
    for owner, outputs in ((VALUES, which.first), (SECOND, which.second)):
        for rung in _formulas(which.backward):
            yield rung.on(*rung.cases, owner=owner, outputs=outputs)
    yield difficulties.TAIL.on(Batch((5,)), Batch((130,)), owner=RAGGED)
    strided = (Batch((9, 9), H=2, layout=layout) for layout in (1, 2, 3, 4))
    yield difficulties.STRIDED.on(*strided, owner=STRIDES)
    yield difficulties.ZERO_STRIDES.on(Batch((9, 9), H=2, layout=BROADCAST), owner=STRIDES)
    masked = (Batch((T,), causal=True) for T in (5, 256, 130))
    yield difficulties.CAUSAL_MASK.on(*masked, owner=CAUSAL)
    yield _unequal_tiles(causal=False)
    yield _unequal_tiles(causal=True)
    far = difficulties.FAR_SCORES_BACKWARD if which.backward else difficulties.FAR_SCORES
    for causal in (False, True):
        cases = (Batch((20,), causal=causal, scores=s) for s in (*EXTREME_SCORES, "rising"))
        yield far.on(*cases, owner=EXTREMES)
    large = Batch((256,), dtype=torch.float16, scores="large do" if which.backward else "large v")
    yield difficulties.LARGE_VALUES.on(large, owner=EXTREMES)


def spec(
    exercise: str, which: Pass, rungs: Iterable[Rung[Batch]] | None = None, *algorithm: Rule
) -> KernelSpec[Batch]:
    def expected(*given: Tensor, causal: bool = False, **tiles: int) -> dict[str, Expected]:
        q, k, v = given[:3]
        exact, allowed = reference.expected(q, k, v, given[-1] if which.backward else None, causal)
        return {
            name: Expected(exact[name], allowed[name], torch.float32 if name == "lse" else q.dtype)
            for name in which.outputs
        }

    advice = (
        "Simpler cases pass. Call your function on this case, and compare the result with "
        "plain_attention."
    )
    made: KernelSpec[Batch] = KernelSpec(
        exercise,
        inputs=lambda case: which.arguments(*case.values(), causal=case.causal),
        reference=expected,
        difficulties=ladder(which) if rungs is None else rungs,
        mistake=causes.rounded,
        axes=("batch", "head", "row"),
        variants=causes.variants,
        spare=len(which.outputs) - 1,
        algorithm=[lambda answer: method.require_fused(made, answer), *algorithm],
        may_refuse=method.refuses_tiles,
        larger=Rung("on this input", advice),
    )
    return made

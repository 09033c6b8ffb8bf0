"""The cases on which `flashcourse verify` tries an attention function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from flashcourse.checks.attention_kernels import difficulties
from flashcourse.checks.attention_kernels.cases import EXTREME_SCORES, Batch
from flashcourse.judging.diagnosis import Rung
from flashcourse.workbench.layouts import BROADCAST


@dataclass(frozen=True)
class Coverage:
    widths: Sequence[int]
    dtypes: Sequence[torch.dtype]
    """The first of each is used for most cases."""
    grouped_heads: bool
    unequal_lengths: bool

    def case(self, T: int, B: int = 1, H: int = 1, d: int = 0, **fields: Any) -> Batch:
        return replace(Batch.of((B, H, T, d or self.widths[0]), self.dtypes[0]), **fields)


def ladder(coverage: Coverage, gradients: bool) -> Iterator[Rung[Batch]]:
    case = coverage.case
    yield Rung("even for one head of 128 rows", "", case(128))
    yield Rung("with 256 rows", "Look at what passes from one tile to the next.", case(256))
    yield difficulties.SEVERAL_HEADS.on(case(128, 2, 3))
    for d in coverage.widths[1:]:
        yield Rung(f"at d={d}", "", case(128, d=d))
    for dtype in coverage.dtypes[1:]:
        yield Rung(f"in {str(dtype).removeprefix('torch.')}", "", case(128, dtype=dtype))
    yield difficulties.CAUSAL_MASK.on(*(case(T, causal=True) for T in (128, 384)))
    tails = [case(T, causal=causal) for T in (1, 5, 65, 191) for causal in (False, True)]
    tails += [case(33, 2, 2), *(case(33, d=d, causal=True) for d in coverage.widths[1:])]
    yield difficulties.TAIL.on(*tails)
    yield difficulties.STRIDED.on(*(case(128, 2, 2, layout=layout) for layout in (1, 2, 3, 4)))
    yield difficulties.ZERO_STRIDES.on(case(128, 2, 2, layout=BROADCAST))
    if coverage.grouped_heads:
        cause = "Query head h uses KV head h // (H / KV heads), and dk and dv add up over a group."
        shared = (case(128, 2, H, kv_heads=kv, causal=kv > 1) for H, kv in ((2, 1), (6, 2)))
        yield Rung("with grouped heads", cause, *shared)
    if coverage.unequal_lengths:
        lengths = [(256, 128), (128, 1), (130, 35)]
        for causal, cause in (
            (False, "Bound the keys by their own length, and the queries by theirs."),
            (True, "The last query sees the last key. For another alignment, give a reference."),
        ):
            fewer = (case(T, 1, 2, queries=n, causal=causal) for T, n in lengths)
            yield Rung("with fewer queries than keys", cause, *fewer)
    kinds = [
        (T, c, s) for T in (20, 128) for c in (False, True) for s in (*EXTREME_SCORES, "rising")
    ]
    extreme = [case(T, causal=c, scores=s) for T, c, s in kinds]
    yield (difficulties.FAR_SCORES_BACKWARD if gradients else difficulties.FAR_SCORES).on(*extreme)
    if not gradients:
        cause = (
            "A finite number that is added to mask a score can be outweighed. Replace it with -inf."
        )
        yield Rung(
            "when a future key scores highly", cause, case(128, causal=True, scores="future")
        )
    yield difficulties.LARGE_VALUES.on(case(256, scores="large do" if gradients else "large v"))

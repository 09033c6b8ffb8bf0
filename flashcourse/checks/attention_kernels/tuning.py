"""One step of tuning a forward kernel: notebook 05's values, by a named technique, with no waste."""

from collections.abc import Callable, Collection, Iterator

import torch
from torch import Tensor

from flashcourse import gpus
from flashcourse.checks.attention_kernels import counts, passes
from flashcourse.checks.attention_kernels.cases import Batch, Shapes, of_shapes
from flashcourse.checks.attention_kernels.counts import Counts
from flashcourse.checks.owners import STRIDES, VALUES
from flashcourse.core.answer import Answer
from flashcourse.core.checking import check
from flashcourse.gpus import Gpu
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Rung
from flashcourse.judging.kernel_spec import KernelSpec
from flashcourse.judging.spec import Rule
from flashcourse.workbench.compiler import Build

GPU = gpus.gpu("RTX 4080")
CAUSAL_HEAD = Batch((384,), dtype=torch.float16, causal=True)
"""Every tile divides it, and the largest still leaves some below the diagonal."""


def counted(answer: Answer, case: Batch) -> Counts:
    def run() -> Counts:
        return counts.count(answer, *case.values()[:3], **case.options)

    return answer.run_once((counted, case), run)


def _large(d: int) -> list[Tensor]:
    return [torch.zeros(1, 2, 1024, d, dtype=torch.float16) for _ in range(3)]


def built(answer: Answer, gpu: Gpu, d: int) -> Build:
    def run() -> Build:
        return counts.build(gpu, answer, *_large(d), causal=True)

    return answer.once((built, gpu, d), run)


def require_no_waste(answer: Answer, case: Batch = CAUSAL_HEAD) -> None:
    counts.require_no_waste(
        counted(answer, case),
        lambda tile: tile.keys[0] < tile.rows[1],
        "With causal=True, stop the loop after the key of the block's last query, as in notebook 5.",
    )


def require_pipeline(answer: Answer) -> None:
    demands = kernel_rules.require_compiles_for(GPU, answer, *_large(64), causal=True)
    main = max(demands, key=lambda demand: demand.shared_bytes)
    counts.require_pipeline(main.copies_asynchronously, main.stages, GPU)


def _rungs(owners: Collection[str], own_loop: bool) -> Iterator[Rung[Batch]]:
    """Inputs are contiguous here, and the test of values owns what no other test does."""
    for rung in passes.ladder(passes.FORWARD):
        first = rung.cases[0]
        if rung.owner == STRIDES or first.tiles and first.causal and not own_loop:
            continue
        if rung.owner not in owners:
            rung.owner = VALUES
        if first.tiles:
            rung.cause += " If there are two loops, the first must stop on a multiple of BLOCK_K."
        yield rung


def spec(exercise: str, technique: Rule, *owners: str, own_loop: bool = True) -> KernelSpec[Batch]:
    """`technique` raises Skipped. `owners` are the difficulties with a test of their own.

    A step that only reuses an earlier loop is not charged again for that loop's causal bounds.
    """
    return passes.spec(exercise, passes.FORWARD, _rungs(owners, own_loop), technique)


def values_check(
    spec: KernelSpec[Batch],
    claim: str,
    owner: str = VALUES,
    causal: Collection[bool] = (False, True),
) -> Callable[..., None]:
    @check(spec.exercise, claim)
    def values(answer: Answer, shapes: Shapes, seed: int = 0) -> None:
        spec.require(answer, of_shapes(shapes, seed, causal), owner)

    return values


def require_method(spec: KernelSpec[Batch], answer: Answer, *rules: Rule) -> None:
    """Tiles of a legal size, no race, and then the given rules."""

    def require_sound(answer: Answer) -> None:
        several = Batch((128, 128), H=2)
        kernel_rules.require_tile_sizes(spec.observe(answer, CAUSAL_HEAD))
        kernel_rules.require_no_hazard(spec.observe(answer, several), several)

    spec.require_method(answer, [CAUSAL_HEAD], require_sound, *rules)

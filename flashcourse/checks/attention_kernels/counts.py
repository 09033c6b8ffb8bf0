"""What a forward kernel's trace and its compiled loops count, and the rules against waste.

Some waste makes a count look better: useless products lower the share of other instructions, a
dropped pipeline frees shared memory, and without the causal skip all programs are equally long.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed
from flashcourse.core.verdict import Line
from flashcourse.core.words import counted
from flashcourse.gpus import Gpu
from flashcourse.judging import kernel_rules
from flashcourse.probes import kernels
from flashcourse.workbench.assembly import Loop
from flashcourse.workbench.compiler import Build
from flashcourse.workbench.tiles import Visit


@dataclass(frozen=True)
class Counts:
    """What `probes.kernels.counted` saw of one call."""

    tiles: list[Visit]
    idle_products: int
    """Of the programs that loaded no query."""
    operations: list[tuple[str, tuple[int, ...], Line, int]]
    """The name, shape and line of each `records.Operation`, and how often it was done."""
    products: list[tuple[int, int, int]]
    keys_read: list[int]
    """For each program, how many elements of k it loaded."""

    @property
    def tile_shape(self) -> tuple[int, int]:
        """Of the first product's result."""
        return self.products[0][::2]


def count(answer: Answer, *args: Any, **kwargs: Any) -> Counts:
    seen = run(answer, kernels.counted, *args, **kwargs)
    return Counts(**seen | {"tiles": [Visit(*tile) for tile in seen["tiles"]]})


def in_words(tile: Visit) -> str:
    (top, bottom), (left, right) = tile.rows, tile.keys
    return f"rows {top} to {bottom - 1} with keys {left} to {right - 1}"


def require_tiles(counts: Counts) -> None:
    if not counts.tiles or not counts.products:
        raise CheckFailed(
            "no program loads a block of q and a block of k, and multiplies them with tl.dot",
            "The kernel must read q, k and v in place. Pass it those tensors, and not copies.",
        )


def needed_under(mask: Tensor) -> Callable[[Visit], bool]:
    """Whether some query of a tile may see one of its keys."""
    return lambda tile: bool(mask[slice(*tile.rows), slice(*tile.keys)].any())


def require_no_waste(counts: Counts, is_needed: Callable[[Visit], bool], advice: str) -> None:
    require_tiles(counts)
    if idle := [tile for tile in counts.tiles if not is_needed(tile)]:
        raise CheckFailed(
            "it computes tiles in which no query may see any key",
            f"Fully masked tiles: {len(idle)} of {len(counts.tiles)}. The first is "
            f"{in_words(idle[0])}.",
            advice,
        )
    distinct = {(tile.head, tile.rows, tile.keys) for tile in counts.tiles}
    if (done := len(counts.products) - counts.idle_products) > 2 * len(distinct):
        raise CheckFailed(
            "it does matrix products that the result does not need",
            f"A tile needs two matrix products, but it does {done} for "
            f"{counted(len(distinct), 'tile')}.",
            "Is a tile visited twice, or a product computed twice?",
        )


def require_no_idle_work(counts: Counts) -> None:
    if counts.idle_products:
        raise CheckFailed(
            "a program that has no rows still runs its loop",
            f"These idle programs do {counted(counts.idle_products, 'matrix product')}, and store "
            "nothing.",
            "Make them return before the loop, or leave them out of the grid.",
        )


def require_pipeline(copies_asynchronously: bool, stages: int, gpu: Gpu) -> None:
    if not copies_asynchronously or stages < 2:
        raise CheckFailed(
            f"on the {gpu.name}, its loop waits for every load",
            f"With num_stages={stages}, the loop has no software pipelining: the next blocks are "
            "not prefetched while the current ones are in use.",
            "Set num_stages to 2 or more. Triton does not prefetch a load that is under an `if` "
            "or in a `while` loop.",
        )


def build(gpu: Gpu, answer: Answer, *args: Any, **kwargs: Any) -> Build:
    """The kernel that has the loops. It must compile, and fit."""
    report = run(answer, kernels.built, gpu.arch, *args, **kwargs)
    builds = [
        Build(**facts | {"loops": tuple(map(Loop, facts["loops"]))})
        for facts in kernel_rules.accepted(report)
    ]
    for built in builds:
        kernel_rules.require_fits(gpu, built)
    return max(builds, key=lambda built: len(built.loops))

"""How a Triton attention kernel must work, whatever its values: fused, in tiles, skipping the future."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed
from flashcourse.core.words import counted
from flashcourse.judging import kernel_rules
from flashcourse.judging.fairness import Skipped
from flashcourse.judging.kernel_rules import Observation
from flashcourse.judging.kernel_spec import KernelSpec

Arguments = Callable[..., tuple[Tensor, ...]]
"""From q, k, v, do and `causal` to the answer's tensors."""

_ONE_TILE = "Compute each tile of scores inside the kernel, use it there, and never store it."
_T = 256


def is_refusal(failure: CheckFailed) -> bool:
    """Whether the launcher raised, or an assertion failed."""
    asserts = any("assert" in line.source for line in failure.verdict.lines[-1:])
    return isinstance(failure, Crashed) and (asserts or not failure.in_kernel)


def refuses_tiles(case: Batch, crash: Crashed) -> bool:
    """A launcher need not take other tiles, but those that it takes must work."""
    return bool(case.tiles) and is_refusal(crash)


def _observe_long(spec: KernelSpec[Batch], answer: Answer, T: int) -> Observation:
    return spec.observe(answer, replace(spec.difficulties[0].cases[0], lengths=(T,), first_key=""))


def require_fused(spec: KernelSpec[Batch], answer: Answer) -> None:
    """Neither the scores, nor all of a head's keys at once, are held anywhere."""
    seen, d = _observe_long(spec, answer, _T), spec.difficulties[0].cases[0].d
    kernel_rules.require_kernels(seen, partial=True)
    if min(seen.largest_written, seen.largest_source) >= _T * _T // 2:
        evidence = f"At T={_T}, one launch fills {seen.largest_written:,} elements of one tensor."
        raise Skipped("it stores a T×T matrix, and loads it again", evidence, _ONE_TILE)
    # If only the first holds, its tiles are too large, which is just a slip.
    if (
        seen.largest_load >= _T * d
        and _observe_long(spec, answer, 2 * _T).largest_load >= 2 * _T * d
    ):
        evidence = f"At T={2 * _T}, a single load reads every row of a head."
        raise Skipped("it works on a whole head at once", evidence, "Loop over blocks of rows.")


def require_no_stored_scores(spec: KernelSpec[Batch], answer: Answer) -> None:
    seen = _observe_long(spec, answer, _T)
    kernel_rules.require_kernels(seen, partial=True)
    if seen.largest_written >= _T * _T // 2:
        evidence = f"At T={_T}, one launch fills {seen.largest_written:,} elements of one tensor."
        raise Skipped("it stores the scores", evidence, _ONE_TILE)


def _positions_call(
    answer: Answer, arguments: Arguments, T: int, d: int, causal: bool
) -> Observation:
    """A call in which query i scores key j in proportion to j - i - ½: above 0 only in the future.

    V and dO are zero, so the only products with no entry at or below 0 are wholly future tiles.
    """
    q, k, v, do = torch.zeros(4, 1, 1, T, d, dtype=torch.float16).unbind()
    q[..., 0], q[..., 1] = 1, -(torch.arange(T) + 0.5) / T
    k[..., 0], k[..., 1] = torch.arange(T) / T, 1
    given = arguments(q.clone(), k.clone(), v.clone(), do.clone(), causal=causal)
    return answer.run_once(
        (T, d, causal), lambda: kernel_rules.observe(answer, *given, causal=causal)
    )


def require_blocked(answer: Answer, arguments: Arguments, products: int, T: int, d: int) -> None:
    square = {}
    for causal in (False, True):
        short, long = (_positions_call(answer, arguments, n, d, causal) for n in (T // 2, T))
        kernel_rules.require_tile_sizes(long)
        if not causal:
            kernel_rules.require_products(long, products * 2 * T * T * d)
        _require_linear_memory(short, long, T)
        # Work that is done once for each block of rows drops out.
        square[causal] = long.flops - 2 * short.flops
    advice = (
        "Set the loop's bounds from the position of the program's block, so that the loop skips "
        "these tiles."
    )
    if wasted := long.positive_products:
        raise CheckFailed(
            "with causal=True it computes tiles that are fully masked",
            f"At T={T}, it computes {counted(len(wasted), 'tile')} in which every key comes after "
            "every query.",
            advice,
            lines=wasted[:1],
        )
    if square[True] > 0.55 * square[False]:
        raise CheckFailed(
            "with causal=True it still does matrix products for tiles above the diagonal",
            "Of the arithmetic that grows with T², it still does "
            f"{square[True] / square[False]:.0%}. Only half is needed.",
            advice,
        )


def _require_linear_memory(short: Observation, long: Observation, T: int) -> None:
    # The second measure finds a buffer that was allocated before the call.
    for words, before, after in (
        ("allocates {:,} bytes", short.allocated_bytes, long.allocated_bytes),
        ("fills {:,} elements of one tensor", short.largest_written, long.largest_written),
    ):
        if after > 2 * before:
            raise CheckFailed(
                "its memory grows faster than T",
                f"It {words.format(before)} at T={T // 2}, and {after:,} at T={T}.",
                f"Do not use a T×T buffer. {_ONE_TILE}",
            )

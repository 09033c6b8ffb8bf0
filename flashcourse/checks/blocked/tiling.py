"""Rules 4 to 6 of the contract, shared by the blocked forward and backward passes."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from flashcourse.checks.blocked.cases import Case, random_case
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, Crashed
from flashcourse.judging.fairness import Skipped
from flashcourse.judging.libraries import require_no_library
from flashcourse.probes import frames, memory, products
from flashcourse.probes.products import TINY

Arguments = Callable[[Case], tuple[Any, ...]]
"""Makes the positional arguments of the function under test."""

_FAR = 130


def _marked(arguments: Arguments, causal: bool, keys: list[int], tiny: bool, low: bool) -> Any:
    """One row's score with each of `keys` underflows if `tiny`, and the next key's exp if `low`."""
    case = random_case(160, 16, 16, causal, d=16, dv=16)
    Q, K = np.zeros((2, *case.Q.shape))
    Q[_FAR + 2, :2] = TINY * tiny, low
    K[keys, 0], K[[key + 1 for key in keys], 1] = TINY, -1e6
    return arguments(replace(case, Q=Q, K=K))


def require_tiles(answer: Answer, arguments: Arguments, causal: bool) -> None:
    """No one operation may score, or exponentiate, two keys that lie eight blocks apart.

    If none does, marking both keys makes as many operations underflow as marking each in turn.
    """

    def shared(marks: bool) -> tuple[int, int]:
        calls = [_marked(arguments, causal, k, marks, marks) for k in ([], [1], [_FAR], [1, _FAR])]
        key = require_tiles, arguments, causal, marks  # each test asks, and a failure is not kept
        none, first, second, both = answer.run_once(
            key, lambda: run(answer, products.counts, calls)
        )
        return first + second - both - none, both - none

    together, seen = shared(True)
    if together > 0 and together > shared(False)[0]:
        raise Skipped(
            "it computes scores in pieces larger than a tile",
            f"A single operation used both key 1 and key {_FAR}.",
            "Your code, or a function that it calls, computes the full matrix or whole rows of it. "
            "Multiply one block of Q by one block of K, and accumulate that tile before the next.",
            case=f"T=160, block_q=16, block_k=16{', causal' if causal else ''}",
        )
    if not seen:  # not NumPy's arithmetic, or none at all
        require_no_library(answer, *arguments(random_case(4, 2, 2, causal)))
        calls = [arguments(random_case(T, 8, 8, causal, d=2, dv=2)) for T in (40, 80, 120)]
        short, middle, long = run(answer, memory.peaks, calls)
        if (bytes_a_pair := (short - 2 * middle + long) / (2 * 40**2)) > 3:
            raise Skipped(
                "it holds a T×T array",
                f"Its memory grows by {bytes_a_pair:.0f} bytes for each pair of a query and a key.",
                "Use each tile of scores immediately, and then discard it.",
            )


def makes_tiles(answer: Answer, arguments: Arguments) -> bool:
    """Whether it is seen to score keys and to exponentiate the scores, whatever it then returns."""
    kinds = (False, False), (True, False), (False, True)
    calls = [_marked(arguments, False, [1, _FAR], *kind) for kind in kinds]
    try:
        none, scored, exponentiated = run(answer, products.counts, calls)
    except Crashed:
        return False
    return bool(min(scored, exponentiated) > none)


def require_small_pieces(
    answer: Answer,
    arguments: Arguments,
    T: int,
    block_q: int,
    block_k: int,
    causal: bool,
    slipped: bool,
) -> None:
    """Scores in pieces of at most a tile take (pairs / tile) operations, unless a slip drops some."""
    case = random_case(T, block_q, block_k, causal, d=2, dv=2)
    first, second = np.tile([TINY, 0], (T, 1)), np.tile([0, TINY], (T, 1))
    # Causal row 0 has L = its one score, which would underflow when cast down from a wider dtype.
    queries = first * (np.arange(T) > 0)[:, None]
    marked, control = (arguments(replace(case, Q=queries, K=K)) for K in (first, second))
    pieces = run(answer, products.marked_products, marked, control)
    pairs = T * (T + 1) // 2 if causal else T * T
    if 0 < pieces * block_q * block_k * (1 + slipped) < pairs:
        raise CheckFailed(
            "it computes scores in pieces larger than a tile",
            f"{pairs} scores were computed in {pieces} {'operations' if pieces > 1 else 'operation'}, "
            f"but a tile holds {block_q * block_k}.",
            "It computes the full matrix, or whole rows or columns of it. Multiply one block of "
            "Q by one block of K at a time, with the block sizes that were passed in.",
            case=str(case),
        )


def require_small_masks(answer: Answer, arguments: Arguments) -> None:
    # With four blocks a side, a table with one entry for each block is narrower than a tile.
    block = 6
    case = random_case(4 * block, block, block, causal=True, d=2, dv=2)
    for name, shape in run(answer, frames.masks, *arguments(case)):
        if min(shape) >= block and max(shape) > block:
            raise CheckFailed(
                "it holds a mask or scores larger than a tile",
                f"`{name}` is an array of shape {shape}, or a view of one.",
                "Build each tile's mask when you reach it, from its row and column positions.",
                case=str(case),
            )


def require_flat_memory(answer: Answer, arguments: Arguments, causal: bool) -> None:
    """Memory added for each extra row must not depend on T or on the block size.

    A run with small T and small blocks bounds what this answer's legal copies cost a row, whether
    they are arrays or lists. A strip of the large run would add `8 * block` bytes a row to that.
    """
    block, short, long = 64, 192, 576
    sizes = [(block, 8, 8), (short, block, block), (long, block, block)]
    calls = [arguments(random_case(*size, causal, d=2, dv=2)) for size in sizes]
    small_peak, short_peak, long_peak = run(answer, memory.peaks, calls)
    bytes_per_row = (long_peak - short_peak) / (long - short)
    if bytes_per_row > 1.2 * small_peak / block + 2 * block:
        kind = (
            "a T×T array"
            if bytes_per_row > 8 * long
            else "a strip of whole rows or columns, or a T×T mask"
        )
        raise CheckFailed(
            "it uses memory for more than a tile",
            f"With {block}×{block} tiles and d=2{', causal' if causal else ''}, the peak is "
            f"{short_peak / 1024:.0f} KiB at T={short} and {long_peak / 1024:.0f} KiB at T={long}. "
            f"A tile is {block * block * 8 // 1024} KiB.",
            f"That is the size of {kind}. Use each tile immediately, and then discard it. Do not collect "
            "tiles in a list or write them into a larger array.",
        )


def require_skipping(
    answer: Answer, arguments: Arguments, T: int, block_q: int, block_k: int
) -> None:
    """Mark the pairs so far ahead that no tile holds both one of them and an allowed pair.

    Every full tile that lies in the future has such a pair in its top right corner.
    """
    gap = block_q + block_k - 1
    case = random_case(T, block_q, block_k, causal=True, d=2 * T, dv=2 * T)
    rows, far = TINY * np.eye(T, 2 * T), TINY * np.tri(T, 2 * T, k=-gap)
    apart = np.roll(far, T, axis=1)
    marked = replace(case, Q=rows, K=far, dO=rows, V=far)
    control = replace(marked, K=apart, V=apart)
    if run(answer, products.marked_products, arguments(marked), arguments(control)) > 0:
        raise _not_skipped(case, "were computed and then masked or dropped")
    # Plain Python arithmetic sets no flag, but it does carry a NaN: 0 × NaN is NaN.
    case = random_case(T, block_q, block_k, causal=True)
    inputs = arguments(case)
    clean = np.asarray(run(answer, operator.call, *inputs)[0], float)
    case.V[-1] = np.nan  # afterwards, so that an O among the inputs is clean
    try:
        by_query_row = run(answer, operator.call, *inputs)[0]
    except Crashed as crash:
        planted = "This check puts a NaN in V to see which tiles are read."
        raise crash.amend(cause=f"{planted} Inputs must not be validated.") from None
    spoilt = np.isnan(np.asarray(by_query_row, float)) & ~np.isnan(clean)
    if np.atleast_1d(spoilt)[: T - gap].any():
        raise _not_skipped(case, "were multiplied by their values")


def _not_skipped(case: Case, how: str) -> CheckFailed:
    return CheckFailed(
        "it does arithmetic on fully masked tiles",
        f"Such tiles {how}.",
        "Decide from the positions, before any matmul. A tile is fully masked when its first "
        "key comes after its last query row.",
        case=f"T={case.T}, block_q={case.block_q}, block_k={case.block_k}, causal",
    )

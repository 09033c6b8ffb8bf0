"""Checks of `quantize_int8` and `int8_scores`, in notebook 11."""

from collections.abc import Iterable

import numpy as np

from flashcourse import dense
from flashcourse.activations import gpt2_heads
from flashcourse.checks.blocked.wrong_scores import wrong_scales
from flashcourse.core.answer import Answer
from flashcourse.core.calls import call
from flashcourse.core.checking import CheckFailed, check
from flashcourse.core.results import as_array, unpack
from flashcourse.judging import arrays, diagnosis
from flashcourse.judging.arrays import LARGER, Example, normal
from flashcourse.judging.diagnosis import Mistakes, Wrong, known

Array = np.ndarray
Size = tuple[int, int, int, int]
"""(queries, keys, d, block)."""


def _wrong_scales(X: Array, whole: Array) -> Mistakes:
    """The scale of a block X, as each mistake would have it."""
    largest = np.abs(X).max()
    yield np.abs(whole).max() / 127, "That is a per-tensor scale. Each block needs its own."
    yield largest / 128, "Divide by 127. In int8, a code of 128 overflows to -128."
    yield X.max() / 127, "The largest magnitude may be that of a negative entry. Use np.abs."
    yield 127 / largest, "That is the reciprocal of the scale. It should give X ≈ codes × scale."
    yield largest, "The scale is the largest magnitude itself, not the size of one step."


def _require_block(X: Array, codes: Array, scale: float, whole: Array, where: str) -> None:
    """A block is judged by what its codes stand for."""
    if not 0 < scale < np.inf:
        raise Wrong(
            f"a scale is {scale:g}",
            where,
            "A scale comes from the block's largest absolute value. For a block of zeros that "
            "value is 0, so give that block any positive scale instead.",
        )
    steps = X / scale
    reach = np.abs(steps).max()
    if X.any() and not np.isclose(reach, 127, rtol=1e-6):
        raise Wrong(
            f"a block's largest magnitude divided by its scale is {reach:.6g}, not 127",
            where,
            known(scale, _wrong_scales(X, whole), lambda a, b: np.isclose(a, b, 1e-6, 0))
            or "The block's largest magnitude must get the code ±127. Add no epsilon, and set no "
            "minimum scale. Only a block of exact zeros is a special case.",
        )
    if np.abs(codes - steps).max() <= 0.5 + 1e-4:
        return
    cause = "A code is the entry divided by its own block's scale, rounded to the nearest integer."
    if np.abs(codes - np.trunc(steps))[np.abs(steps) < 126].max(initial=0) == 0:
        cause = "Converting a float to int8 truncates it towards zero. Round to the nearest integer first."
    elif np.array_equal(codes, np.trunc(steps + 0.5)):
        cause = "Adding 0.5 and truncating rounds only positive numbers correctly. Use np.rint."
    raise Wrong(f"a code differs from X / scale by {np.abs(codes - steps).max():.2g}", where, cause)


def _examine(answer: Answer, case: Example) -> None:
    X, block = case.arguments
    raw, scales = unpack(call(answer, X, block), ("codes", "scales"))
    owner = np.arange(len(X)) // block
    codes = as_array(raw, "codes", X.shape)
    try:
        scales = as_array(scales, "scales", (int(owner[-1]) + 1,))
    except CheckFailed as failure:
        cause = "Return one scale for each block of rows, including a shorter last block."
        raise failure.amend(case=case.text, smallest=True, cause=cause) from None
    if (dtype := getattr(raw, "dtype", type(raw).__name__)) != np.int8:
        raise CheckFailed(
            f"codes is {dtype}, not a NumPy array of int8", "Each code must take only one byte."
        )
    for n, scale in enumerate(scales):
        _require_block(X[owner == n], codes[owner == n], scale, X, f"It is in block {n}.")


@check("quantize_int8", "each block uses the full int8 range, and is rounded to the nearest code")
def codes(answer: Answer, sizes: Iterable[tuple[int, int, int]], seed: int = 0) -> None:
    """Each size is (T, d, block)."""

    def case(X: Array, block: int) -> Example:
        return Example(f"T={len(X)}, d={X.shape[1]}, block={block}", (X, block))

    def sized(T: int, d: int, block: int) -> list[Example]:
        X = normal(seed, (T, d))[0] * np.arange(1, T + 1)[:, None]
        return [case(X, block), case(-X, block)]

    def scaled(*factors: float) -> Example:
        return case(normal(seed, (6, 5))[0] * np.repeat(factors, 2)[:, None], 2)

    special = "Only a block of zeros needs a special case."
    climb = diagnosis.climber(lambda case: _examine(answer, case))
    climb("with one block", "X ≈ codes × scale, with one scale for the block.", *sized(4, 5, 4))
    climb("with several blocks", "Each scale applies only to its own block.", *sized(6, 5, 2))
    climb("with a shorter last block", "That block needs its own scale too.", *sized(7, 5, 3))
    climb(LARGER.when, LARGER.cause, *(case for size in sizes for case in sized(*size)))
    climb("when a block is all zeros", special, scaled(1, 0, 1))
    climb("when blocks are very small or very large", special, scaled(1e-30, 1, 1e30))
    climb("on keys of GPT-2", LARGER.cause, case(gpt2_heads(100)[1].K, 32))


def _steps(T: int, block: int) -> Array:
    return 1 / (25.0 + 9 * ((np.arange(T) // block + T) % 4))


def stand_in(X: Array, block: int) -> tuple[Array, Array]:
    """A quantiser whose scales are fixed in advance, whatever the data."""
    steps = _steps(len(X), block)
    return np.rint(X / steps[:, None]).clip(-127, 127).astype(np.int8), steps[::block]


def _example(size: Size, smooth: bool, seed: int) -> Example:
    rows, T, d, block = size
    Q, K, offset = normal(seed, (rows, d), (T, d), (d,))
    K = K + offset
    centre = np.ones((T, T)) / T @ K

    def scores(Q: Array, K: Array) -> Array:
        rounded = (stand_in(X, block)[0] * _steps(len(X), block)[:, None] for X in (Q, K))
        return dense.scores(*rounded)

    keys = K - smooth * centre
    S = scores(Q, keys)

    def mistakes(name: str) -> Mistakes:
        for factor, cause in wrong_scales(d):
            yield S * factor, cause
        yield dense.scores(Q, keys), "These scores are exact. Build them from quantize's codes."
        narrow = stand_in(Q, block)[0] @ stand_in(keys, block)[0].T
        cause = "The product of two int8 arrays is int8, and overflows. Convert the codes to int32 first."
        yield narrow * np.outer(_steps(rows, block), _steps(T, block)) / d**0.5, cause
        yield scores(Q, K), "K is not smoothed."
        yield scores(Q, K - centre), "K is smoothed even though smooth is False."
        mean = "Subtract the mean key: one vector of d numbers, averaged over all the tokens."
        yield scores(Q, K - K.mean(axis=1)[:, None]), f"Each key's own mean is subtracted. {mean}"
        yield scores(Q, K - K.mean()), f"One number is subtracted from all of K. {mean}"
        cause = "Q is smoothed too. That shifts each column of scores differently, which changes the softmax."
        yield scores(Q - Q.mean(axis=0), keys), cause
        cause = "The mean key's scores are added back. They do not change the softmax, so leave them out."
        yield S + dense.scores(Q, centre), cause

    case = f"Tq={rows}, T={T}, d={d}, block={block}, smooth={smooth}"
    return Example(case, (stand_in, Q, K, block, smooth), {"S": S}, mistakes)


def _require_scores(answer: Answer, sizes: Iterable[Size], smooth: bool, seed: int) -> None:
    both = "A score is the dot product of two rows of codes, times the scales of both rows."
    one_mean = "Subtract one mean key, taken over all the tokens, before quantising."
    climb = arrays.climber(answer)
    climb("even with one block", one_mean if smooth else both, _example((3, 4, 5, 4), smooth, seed))
    cause = one_mean if smooth else "Rows take their scales from Q's blocks, and columns from K's."
    climb("with several blocks", cause, _example((6, 6, 5, 2), smooth, seed))
    cause = "You need one scale for each row, and the last block may have fewer than `block` rows."
    climb("with a shorter last block", cause, _example((5, 7, 5, 3), smooth, seed))
    cause = "A sum of many products of codes overflows 16 bits. Use a 32-bit accumulator."
    climb("with a large head dimension", cause, _example((4, 4, 256, 2), smooth, seed))
    climb(LARGER.when, LARGER.cause, *(_example(size, smooth, seed) for size in sizes))


@check("int8_scores", "the scores come from the codes and their scales")
def scores(answer: Answer, sizes: Iterable[Size], seed: int = 0) -> None:
    _require_scores(answer, sizes, False, seed)


@check("int8_scores", "the mean key is subtracted before quantising")
def smoothed_scores(answer: Answer, sizes: Iterable[Size], seed: int = 0) -> None:
    _require_scores(answer, sizes, True, seed)

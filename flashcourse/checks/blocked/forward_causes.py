"""From the symptoms of a wrong `flash_attention` to the likely mistake."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from flashcourse import dense
from flashcourse.checks.blocked.cases import Case, random_case, shifted
from flashcourse.checks.blocked.difficulties import (
    causal_rungs,
    extreme,
    high_future,
    huge_scores,
    low_scores,
    shape_rungs,
    tiny,
)
from flashcourse.checks.blocked.wrong_scores import wrong_scores
from flashcourse.checks.owners import LOGSUMEXP
from flashcourse.core.results import close
from flashcourse.judging.diagnosis import Mistakes, Rung, known
from flashcourse.judging.fairness import SMALL, SMALL_ERROR

# Every row scores the four keys 0, 0, 1, 1, and V marks the two key blocks. So a row of O is the
# weight that the answer gave each block, from which its update rule can be read.
_BLOCKS = np.repeat(np.eye(2, 4), 2, axis=0)
TWO_BLOCKS = Case(np.ones((4, 4)), 2 * _BLOCKS * [0, 1, 0, 0], _BLOCKS, _BLOCKS, 2, 2)

RESCALE = (
    "When the running maximum grows, every sum that used the old maximum must be rescaled "
    "once, before the new block is added."
)
MASKED_ROW = (
    "A row that is fully masked in a tile has maximum -inf there, and -inf - (-inf) is NaN. "
    "Subtract the running maximum, which is finite once the row has seen key 0, "
    "or handle that case separately."
)


def ladder() -> Iterator[Rung[Case]]:
    one_tile = "Compare one tile with the formulas. Check the scale, the row maximum and the final division."
    yield from shape_rungs(one_tile, RESCALE, first=[TWO_BLOCKS])
    yield from causal_rungs()
    for when, causal, *sizes in (
        ("even in one tile", False, (5, 5, 5)),
        ("with several tiles", False, (6, 2, 2), (7, 3, 2)),
        ("with causal=True", True, (7, 3, 2)),
    ):
        cause = "L is the logarithm of the row's whole sum of exp(score). Compute it from the final m and l."
        yield Rung(when, cause, *tiny(causal, *sizes), owner=LOGSUMEXP, outputs="L")
    yield from extreme_rungs(6, 2, 2, seed=0)


def extreme_rungs(T: int, block_q: int, block_k: int, seed: int) -> Iterator[Rung[Case]]:
    """In an order in which each rung fails only for its own reason."""
    plain = random_case(T, block_q, block_k, seed=seed)
    causal = replace(plain, causal=True)
    ramp, signs = 2000.0 * np.arange(T), (-1.0) ** np.arange(T)
    last_key = np.zeros_like(plain.V)
    last_key[-1] = 1
    yield extreme(
        "for scores near +1000",
        "exp overflows above about 709. Subtract the row's maximum before every exp, and "
        "compute L without exponentiating the maximum.",
        shifted(plain, 1e3),
    )
    yield extreme(
        "for scores near -1000",
        "Does the running maximum start at 0? Then every exp underflows. It must start at -inf, "
        "which is below every score.",
        shifted(plain, -1e3),
    )
    yield extreme(
        "when later keys have much lower scores",
        "The maximum must never go down. Using a block's own maximum in place of the running maximum "
        "makes the rescaling factor overflow.",
        shifted(plain, -ramp),
    )
    cause = "The running maximum must be updated with each block, before that block's exp."
    yield extreme("when later keys have much higher scores", cause, shifted(plain, ramp))
    cause = (
        "Each row needs its own maximum. With one for the whole tile, rows of low scores underflow."
    )
    yield extreme("when rows have very different scores", cause, shifted(plain, 1e3, signs))
    yield huge_scores(plain, 1e6 + 0.3, 1e10)
    cause = "The running maximum starts at a finite number, and scores can be lower. Use -inf."
    yield extreme("for scores near -1e10", cause, shifted(plain, -1e10))
    cause = "Every exponent must be a score minus a maximum that is at least as large."
    case = replace(plain, Q=plain.Q * 5e4, K=plain.K * 5e4)
    yield extreme("for scores spread over ±1e10", cause, case)
    yield low_scores(causal)
    yield extreme(
        "when masked keys have the highest scores",
        "Mask first, then take the maximum and the exp. If a masked score sets the maximum, "
        "all the unmasked weights underflow. Subtracting a finite mask value is not enough.",
        shifted(causal, ramp),
        shifted(causal, 1e10),
    )
    yield high_future(causal)
    cause = "An unmasked score can be 0. Mask by position, not by value."
    yield extreme(
        "with causal=True and scores of exactly zero", cause, replace(causal, Q=0 * plain.Q)
    )
    yield extreme(
        "in the weight of a masked key",
        "A masked key must have weight exactly zero. Is the exponent clipped, or is the mask value finite?",
        replace(causal, V=last_key, origin="V is zero except in its last row"),
    )


def cause(case: Case, name: str, got: np.ndarray, expected: np.ndarray) -> str:
    """Why `got`, the answer's O or L, differs from `expected`; "" if the values do not say."""
    if close(got, expected, 1e-9):  # only an entry that should be exactly zero is wrong
        return ""
    ordinary_scores = case.rounding < 1e-12 and case.Q.any()
    if ordinary_scores and (mistake := known(got, mistakes(case, name))):
        return mistake
    if close(got, expected, SMALL):
        return SMALL_ERROR
    if not ordinary_scores:
        return ""
    if np.isnan(got).any():
        return _nan_cause(case)
    first = slice(case.block_q)
    even = case.T % case.block_q == 0 and case.block_q == case.block_k
    if even and not case.causal and close(got[first], expected[first]):
        return (
            "The first query block is right and later ones are not. Each query block must start "
            "from a fresh m, l and acc, and read and write its own rows."
        )
    return ""


def _nan_cause(case: Case) -> str:
    one_tile = case.T == case.block_q == case.block_k
    if one_tile and case.causal:
        return (
            "Masking made a NaN. 0 × -inf is NaN, so choose with np.where rather than multiplying."
        )
    if one_tile:
        return (
            "m starts at -inf, so the first rescaling factor should be exp(-inf) = 0. If it is inverted "
            "it is inf, and inf × 0 is NaN. Or is l still 0 when you divide by it?"
        )
    return MASKED_ROW if case.causal and case.block_q != case.block_k else ""


def mistakes(case: Case, name: str) -> Mistakes:
    if case.block_k < case.T:
        yield from _unrescaled(case, name)
    if case is TWO_BLOCKS and name == "O":
        yield from _wrong_block_weights()
    yield from _wrong_outputs(case) if name == "O" else _wrong_logsumexps(case)
    if not case.causal and (padding := -case.T % case.block_k):
        P, L = dense.softmax(np.pad(dense.scores(case.Q, case.K), ((0, 0), (0, padding))))
        cause = "Padded keys have a score of 0, so they get some weight. Mask the tail's padding."
        yield P[:, : case.T] @ case.V if name == "O" else L, cause


def with_wrong_scores(case: Case, name: str) -> Mistakes:
    for wrong, why in wrong_scores(case):
        P, L = dense.softmax(wrong)
        yield P @ case.V if name == "O" else L, why


def _unrescaled(case: Case, name: str) -> Mistakes:
    """A sum that is never rescaled keeps each key's weight as it was when the key arrived."""
    S, keys = dense.scores(case.Q, case.K, case.causal), np.arange(case.T)
    ends = np.minimum((keys // case.block_k + 1) * case.block_k, case.T) - 1
    so_far = np.maximum.accumulate(S, axis=1)[:, ends]
    stale, fresh = np.exp(S - so_far), np.exp(S - so_far[:, -1:])
    acc_only = "l is rescaled when the maximum grows. What else was summed against the old one?"
    neither = f"Nothing is rescaled. Is m overwritten before the factor is computed? {RESCALE}"
    for in_acc, in_l, cause in (
        (stale, fresh, acc_only),
        (fresh, stale, "acc is rescaled when the maximum grows, but l is not."),
        (stale, stale, neither),
    ):
        l = in_l.sum(axis=1)
        yield in_acc @ case.V / l[:, None] if name == "O" else so_far[:, -1] + np.log(l), cause


def _wrong_outputs(case: Case) -> Mistakes:
    S = dense.scores(case.Q, case.K, case.causal)
    yield from with_wrong_scores(case, "O")
    top = S.max(axis=1, keepdims=True)
    yield np.exp(S - top) @ case.V, "acc is never divided by l, so the weights do not sum to 1."
    yield dense.softmax(S.T)[0].T @ case.V, "The softmax runs down the columns, not along each row."
    cause = "The row maxima are subtracted along the wrong axis: use `[:, None]` or `keepdims`."
    yield dense.softmax(S - top.T)[0] @ case.V, cause
    if case.causal:
        P = dense.softmax(dense.scores(case.Q, case.K))[0]
        cause = "Masked keys are still counted in l. Mask the scores, before the exp."
        yield np.tril(P) @ case.V, cause


def _wrong_block_weights() -> Mistakes:
    def weights(old: float, new: float, total: float) -> np.ndarray:
        return np.tile([old / total, new / total, 0, 0], (4, 1))

    e, l = np.e, 1 + 1 / np.e
    cause = "The rescaling factor is inverted: when the maximum grows, the old sums must shrink."
    yield weights(e, 1, 1 + e), cause
    cause = "The rescaling factor for acc is inverted: when the maximum grows, acc must shrink."
    yield weights(e, 1, l), cause
    cause = "Only the last key block counts: the state is overwritten, or m is not carried forward."
    yield weights(0, 1, 1), cause
    yield weights(0, 1, l), "acc is overwritten by each key block. It should accumulate."
    yield weights(1 / e, 1, 1), "l is overwritten by each key block. It should accumulate."
    yield weights(1, 0, 1), "Only the first key block counts: does the loop stop one block early?"
    cause = "Each block is normalised by its own sum. Divide once, after the last key block."
    yield weights(1, 1, 1), cause
    yield weights(0.5 / e, 1, l), "acc is divided by l inside the key loop. Divide once, after it."


def _wrong_logsumexps(case: Case) -> Mistakes:
    S = dense.scores(case.Q, case.K, case.causal)
    L, m = dense.softmax(S)[1], S.max(axis=1)
    l = np.exp(L - m)
    yield L / np.log(2), "L is in base 2. The contract asks for the natural logarithm."
    yield m + np.log2(l), "The logarithm of l is taken in base 2. Use the natural one."
    yield m + np.log10(l), "The logarithm of l is taken in base 10. Use the natural one."
    yield m / np.log(2) + np.log(l), "m is still in base 2 when it is added to a natural logarithm."
    yield np.log(l), "L leaves out the maximum: l was summed with m subtracted, so add m back."
    yield l, "This is l, the shifted sum. L is the logarithm of the unshifted sum."
    yield m, "This is only the maximum m. L also needs the sum l."
    yield m + l, "l is added without taking its logarithm."
    yield np.log(l) - m, "The maximum is added back with the wrong sign."
    yield m * np.sqrt(case.Q.shape[1]) + np.log(l), "m is a maximum of scores that were not scaled."
    yield np.zeros_like(L), "L is all zeros: it is never filled in."
    yield from with_wrong_scores(case, "L")

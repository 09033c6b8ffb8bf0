"""Inputs for the blocked forward and backward passes, and ways to make them easier."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from flashcourse.activations import gpt2_heads
from flashcourse.judging.diagnosis import Ease

Sizes = Iterable[tuple[int, int, int]]
"""Each is (T, block_q, block_k)."""


@dataclass(frozen=True, eq=False)
class Case:
    Q: np.ndarray
    K: np.ndarray
    V: np.ndarray
    dO: np.ndarray
    block_q: int
    block_k: int
    causal: bool = False
    origin: str = ""
    real: bool = False
    defaults: bool = False
    """Whether the call leaves its options out."""

    @property
    def T(self) -> int:
        return len(self.Q)

    @property
    def size(self) -> int:
        return self.T

    @property
    def has_several_tiles(self) -> bool:
        return min(self.block_q, self.block_k) < self.T

    @property
    def rounding(self) -> float:
        """How far rounding in the scores may move a probability, as a fraction of it."""
        largest = (np.abs(self.Q) @ np.abs(self.K).T).max() / np.sqrt(self.Q.shape[1])
        return float(32 * np.finfo(float).eps * (1 + largest))

    def __str__(self) -> str:
        sizes = f"T={self.T}, d={self.Q.shape[1]}, dv={self.V.shape[1]}"
        blocks = f"block_q={self.block_q}, block_k={self.block_k}"
        mask = "causal" if self.causal else ""
        return ", ".join(filter(None, [sizes, blocks, mask, self.origin]))


def random_case(
    T: int, block_q: int, block_k: int, causal: bool = False, d: int = 4, dv: int = 4, seed: int = 0
) -> Case:
    rng = np.random.default_rng([seed, T, d, dv])
    Q, K, V, dO = (rng.standard_normal((T, dim)) for dim in (d, d, dv, dv))
    return Case(Q, K, V, dO, block_q, block_k, causal)


def random_cases(sizes: Sizes, causal: bool, seed: int, vary_dv: bool = False) -> list[Case]:
    """The head dimensions vary from case to case, and include 1. With `vary_dv`, dv may differ from d."""
    dims = [(d, dv if vary_dv else d) for d, dv in ((4, 7), (8, 8), (5, 3), (1, 2), (16, 1))]
    return [random_case(*size, causal, *dims[i % len(dims)], seed) for i, size in enumerate(sizes)]


def real_cases(sizes: Sizes, causal: bool) -> list[Case]:
    """GPT-2's heads, taken in turn."""
    cases = []
    for i, (T, block_q, block_k) in enumerate(sizes):
        heads = gpt2_heads(T)
        head = heads[(i + 1) % len(heads)]
        dO = np.random.default_rng(T).standard_normal(head.V.shape)
        origin = f"GPT-2 {head.name}"
        cases.append(Case(head.Q, head.K, head.V, dO, block_q, block_k, causal, origin, real=True))
    return cases


def shifted(case: Case, by_key: float | np.ndarray, by_row: float | np.ndarray = 1.0) -> Case:
    """The case with by_row[i] * by_key[j] in place of one term of each score."""
    Q, K = case.Q.copy(), case.K.copy()
    Q[:, 0], K[:, 0] = by_row * np.sqrt(Q.shape[1]), by_key
    return replace(case, Q=Q, K=K)


def _rows(case: Case, T: int) -> Case:
    """The case with its rows cut, or repeated, to T."""
    Q, K, V, dO = (X[np.arange(T) % case.T] for X in (case.Q, case.K, case.V, case.dO))
    return replace(case, Q=Q, K=K, V=V, dO=dO)


def _dv_equal_to_d(case: Case) -> Case:
    columns = np.arange(case.Q.shape[1]) % case.V.shape[1]
    return replace(case, V=case.V[:, columns], dO=case.dO[:, columns])


def _one_column(case: Case) -> Case:
    Q, K, V, dO = (X[:, :1] for X in (case.Q / np.sqrt(case.Q.shape[1]), case.K, case.V, case.dO))
    return replace(case, Q=Q, K=K, V=V, dO=dO)


def _covering(T: int, block: int) -> int:
    """One block for all of T, which overhangs if these blocks did."""
    return T + (T % block > 0)


def _no_tail(case: Case) -> Case:
    block_q, block_k = min(case.block_q, case.T), min(case.block_k, case.T)
    if (step := math.lcm(block_q, block_k)) > 4 * case.T:
        step = block_q = block_k
    return replace(_rows(case, math.ceil(case.T / step) * step), block_q=block_q, block_k=block_k)


def _no_ones(case: Case) -> Case:
    block = max(2, case.block_q, case.block_k)
    return replace(_rows(case, math.ceil(case.T / block) * block), block_q=block, block_k=block)


def _small_scores(case: Case) -> Case:
    return replace(case, Q=case.Q / np.abs(case.Q @ case.K.T).max()) if case.real else case


CaseEase = Ease[Case]
ONE_ROW = CaseEase("with block_q=1", lambda c: replace(c, block_q=1))
ONE_PAIR = CaseEase(
    "with 1×1 tiles", lambda c: replace(_rows(c, min(c.T, 12)), block_q=1, block_k=1)
)
ONE_COLUMN = CaseEase("with d=1", _one_column)
DV_EQUAL_TO_D = CaseEase("with dv equal to d", _dv_equal_to_d)
ONE_KEY_BLOCK = CaseEase(
    "with one key block", lambda c: replace(c, block_k=_covering(c.T, c.block_k))
)
ONE_QUERY_BLOCK = CaseEase(
    "with one query block", lambda c: replace(c, block_q=_covering(c.T, c.block_q))
)
ONE_TILE = CaseEase("in one tile", lambda c: replace(c, block_q=c.T, block_k=c.T))
NO_TAIL = CaseEase("with blocks that divide T", _no_tail)
EQUAL_BLOCKS = CaseEase("with equal blocks", lambda c: replace(c, block_k=c.block_q))
NO_ONES = CaseEase("with no block of one row", _no_ones)
NO_MASK = CaseEase("with no mask", lambda c: replace(c, causal=False))
SMALL_SCORES = CaseEase("with small scores", _small_scores)

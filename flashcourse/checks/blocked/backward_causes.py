"""From the symptoms of a wrong `flash_attention_backward` to the likely mistake."""

import functools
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
)
from flashcourse.checks.blocked.wrong_scores import wrong_scores
from flashcourse.judging.diagnosis import Mistakes, Rung, known

NAMES = ("dQ", "dK", "dV")


def ladder() -> Iterator[Rung[Case]]:
    several = "Each tile adds to dQ, dK and dV, and takes L, D and dO from its own query rows."
    one_tile = "Compare one tile with the formulas. Check P, then D, then dS, then the scale."
    yield from shape_rungs(one_tile, several)
    yield from causal_rungs()
    yield from extreme_rungs(6, 2, 2, seed=0)


def extreme_rungs(T: int, block_q: int, block_k: int, seed: int) -> Iterator[Rung[Case]]:
    plain = random_case(T, block_q, block_k, seed=seed)
    causal = replace(plain, causal=True)
    cause = "exp(S) and exp(L) can each overflow or underflow. Subtract first: exp(S - L)."
    cases = shifted(plain, 1e3), shifted(plain, -1e3), shifted(plain, 1e3, (-1.0) ** np.arange(T))
    yield extreme("for scores near ±1000", cause, *cases)
    yield huge_scores(plain, 1e6 + 0.3, 1e10, -1e10)
    yield low_scores(causal)
    yield extreme(
        "when masked keys have the highest scores",
        "A masked score can be far above L, so its exp is inf, and inf × 0 is NaN. Mask the "
        "scores before the exp, or choose with np.where.",
        shifted(causal, 2000.0 * np.arange(T)),
    )
    yield high_future(causal)
    cause = "An unmasked score can be 0. Mask by position, not by value."
    yield extreme(
        "with causal=True and scores of exactly zero", cause, replace(causal, Q=0 * plain.Q)
    )
    first_row = plain.dO * (np.arange(T) == 0)[:, None]
    yield extreme(
        "in the weight of a masked key",
        "A masked key must have weight exactly zero. Is the exponent clipped, or is the mask value finite?",
        replace(causal, dO=first_row, origin="dO is zero except in its first row"),
    )


def cause(case: Case, name: str, got: np.ndarray) -> str:
    """Why `got`, the answer's gradient `name`, is wrong; "" if its values do not say."""
    small_and_ordinary = case.T <= 16 and case.rounding < 1e-12 and case.Q.any() and not case.origin
    return known(got, mistakes(case, name)) if small_and_ordinary else ""


def _gradient(case: Case, name: str, P: np.ndarray, D: np.ndarray | float) -> np.ndarray:
    dS = P * (case.dO @ case.V.T - D) / np.sqrt(case.Q.shape[1])
    return {"dQ": dS @ case.K, "dK": dS.T @ case.Q, "dV": P.T @ case.dO}[name]


def with_wrong_scores(case: Case, name: str) -> Mistakes:
    O, L = dense.attention(case.Q, case.K, case.V, case.causal)
    D = (case.dO * O).sum(axis=1, keepdims=True)
    for wrong, why in wrong_scores(case):
        cause = f"P is recomputed from scores that differ from those of the forward pass. {why}"
        yield _gradient(case, name, np.exp(wrong - L[:, None]), D), cause


def mistakes(case: Case, name: str) -> Mistakes:
    Q, K, V, dO = case.Q, case.K, case.V, case.dO
    root_d = np.sqrt(Q.shape[1])
    S = dense.scores(Q, K, case.causal)
    P, L = dense.softmax(S)
    dP = dO @ V.T
    D = (dO * (P @ V)).sum(axis=1, keepdims=True)
    gradient = functools.partial(_gradient, case, name)
    right = gradient(P, D)
    for other, values in zip(NAMES, dense.gradients(Q, K, V, dO, case.causal), strict=True):
        if other != name:
            yield values, f"It holds {other}. The order is (dQ, dK, dV)."
    yield np.zeros_like(right), f"{name} is all zeros: nothing is added to it."
    yield right * root_d, f"{name} lacks the factor 1/√d that the scores were scaled by."
    yield right / root_d, f"{name} has one factor 1/√d too many."
    yield (
        right * root_d / np.sqrt(V.shape[1]),
        "The scale uses dv, the head dimension of V. It should be 1/√d.",
    )
    yield -right, f"{name} has the wrong sign."
    yield from with_wrong_scores(case, name)
    yield gradient(np.exp(S - L), D), "L is subtracted along the wrong axis: use `[:, None]`."
    yield gradient(np.exp(S), D), "L is not subtracted, so P is not normalised."
    yield gradient(P, 0.0), "D is not subtracted: dS needs softmax's second term."
    yield gradient(P, -D), "D is added. It should be subtracted."
    yield gradient(P, D.T), "D is subtracted along the wrong axis: use `[:, None]`."
    yield gradient(P, dO.sum(axis=1, keepdims=True)), "D is the row sum of dO∘O, not of dO alone."
    dS = dense.through_softmax(P, dP) / root_d
    transposed = {"dQ": dS.T @ K, "dK": dS @ Q, "dV": P @ dO}[name]
    yield (
        transposed,
        f"A transpose is missing or extra in {name}. On a square tile, that raises no error.",
    )
    cause = f"The matmul for {name} uses the wrong input."
    yield {"dQ": dS @ Q, "dK": dS.T @ K, "dV": P.T @ V}[name], cause
    starts = range(0, case.T, case.block_k)
    tiles = [slice(start, start + case.block_k) for start in starts]
    by_tile = np.hstack([dense.softmax(S[:, keys])[0] for keys in tiles])
    yield gradient(by_tile, D), "Each tile is normalised by its own softmax. Use exp(S - L)."
    partial = np.hstack([0 * P[:, k] + (P * dP)[:, k].sum(axis=1, keepdims=True) for k in tiles])
    cause = "D is summed over one tile's keys. It needs the whole row: use dO∘O."
    yield gradient(P, partial), cause
    rows, keys = np.indices(P.shape)
    last_rows = rows >= (case.T - 1) // case.block_q * case.block_q
    last_seen = (rows // case.block_q + 1) * case.block_q if case.causal else case.T
    last_keys = keys >= (np.minimum(last_seen, case.T) - 1) // case.block_k * case.block_k
    last = last_keys if name == "dQ" else last_rows
    yield (
        gradient(P * last, D),
        f"{name} holds only the last tile's contribution: use += rather than =.",
    )

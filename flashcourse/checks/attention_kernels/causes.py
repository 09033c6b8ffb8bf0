"""Known mistakes in a Triton attention kernel, each as the output that it would give."""

import numpy as np
import torch

from flashcourse import dense
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.blocked.cases import Case
from flashcourse.checks.blocked.wrong_scores import wrong_scores
from flashcourse.judging.diagnosis import Mistakes
from flashcourse.judging.kernel_rules import Cause, Observation, precision_cause


def _forward_mistakes(case: Case, name: str) -> Mistakes:
    def result(S: np.ndarray, V: np.ndarray = case.V) -> np.ndarray:
        P, L = dense.softmax(S)
        return P @ V if name == "o" else L

    for S, cause in wrong_scores(case):
        yield result(S), cause
    S = dense.scores(case.Q, case.K, case.causal)
    for padding in {-case.T % tile for tile in (16, 32, 64, 128) if not case.causal} - {0}:
        padded = np.pad(S, ((0, 0), (0, padding))), np.pad(case.V, ((0, padding), (0, 0)))
        hint = "A key that is loaded as zeros scores 0, so set its score to -inf."
        yield result(*padded), f"Keys past T are getting weight. {hint}"
    top = S.max(axis=1)
    if name == "o":
        yield np.exp(S - top[:, None]) @ case.V, "acc is never divided by l."
        for tile in (tile for tile in (16, 32, 64, 128) if tile < case.T):
            keys = np.arange(case.T)
            last_keys = keys[:, None] if case.causal else case.T - 1
            yield (
                result(np.where(keys >= last_keys // tile * tile, S, -np.inf)),
                "Only the last tile counts. m, l and acc must be carried to the next tile: is m "
                "set to the new maximum at the end of each iteration?",
            )
    else:
        yield result(S) / np.log(2), "It is in base 2. The contract asks for the natural logarithm."
        mixed = result(S) - top + top / np.log(2)
        yield (
            mixed,
            "m is in base 2, but the logarithm of l is natural. Convert m before you add them.",
        )
        twice = top + (result(S) - top) * np.log(2)
        yield (
            twice,
            "tl.log(l) is multiplied by ln 2, but it is already natural. Only m needs that.",
        )
        yield top, "It is the maximum alone: the logarithm of l is missing."
        yield result(S) - top, "It is the logarithm of l alone: the maximum is missing."


def _backward_mistakes(case: Case, name: str) -> Mistakes:
    P, L = dense.softmax(dense.scores(case.Q, case.K, case.causal))
    dP, root_d = case.dO @ case.V.T, np.sqrt(case.Q.shape[1])
    centred = dP - np.average(dP, axis=1, weights=P, keepdims=True)

    def gradients(P: np.ndarray, factor: np.ndarray) -> dict[str, np.ndarray]:
        dS = P * factor / root_d
        return {"dq": dS @ case.K, "dk": dS.T @ case.Q, "dv": P.T @ case.dO}

    right = gradients(P, centred)
    for other in sorted(right.keys() - {name}):
        yield (
            right[other],
            f"The value returned in its place is {other}. The order is (dq, dk, dv).",
        )
    yield (
        right[name] * root_d,
        "It is √d times too large: the softmax scale, 1/√d, is missing from it.",
    )
    yield (
        right[name] / root_d,
        "It is √d times too small: the softmax scale, 1/√d, is applied once too often.",
    )
    yield gradients(P, dP)[name], "D is missing from dS, or is all zeros."
    yield gradients(P, 2 * dP - centred)[name], "D is added to dP. It should be subtracted."
    for tile in () if case.causal else (16, 32, 64):
        last = np.arange(case.T) >= (case.T - 1) // tile * tile
        alone = gradients(P * (last if name == "dq" else last[:, None]), centred)[name]
        yield (
            alone,
            "Only the last tile's term is kept. A gradient is a sum over tiles, so add to it in "
            "each iteration.",
        )
    for S, cause in wrong_scores(case):
        yield gradients(np.exp(S - L[:, None]), centred)[name], cause


def variants(case: Batch, name: str) -> Mistakes:
    if case.queries or case.kv_heads or case.dv:
        return
    mistakes = _forward_mistakes if name in ("o", "lse") else _backward_mistakes
    heads = zip(*(x.flatten(0, 1).double().numpy() for x in case.values()), strict=True)
    each = [mistakes(Case(q, k, v, do, case.T, case.T, case.causal), name) for q, k, v, do in heads]
    for alike in zip(*each, strict=True):
        values = np.stack([head for head, _ in alike])
        yield values.reshape(*case.shape[:2], *values.shape[1:]), alike[0][1]


def rounded(
    case: Batch, name: str, got: np.ndarray, right: np.ndarray, seen: Observation
) -> Cause | None:
    """An error is put down to precision only if it is small, and something is there to round."""
    rounds = case.dtype != torch.float32 or any(tf32 for _, tf32, _ in seen.products)
    nearly = np.abs(got - right).max() < 0.01 * np.abs(right).max()
    return precision_cause(seen, case.dtype) if rounds and nearly else None

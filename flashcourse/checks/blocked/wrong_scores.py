"""Known mistakes in attention, each as the dense result it would give, to match against an answer's."""

import numpy as np

from flashcourse import dense
from flashcourse.checks.blocked.cases import Case
from flashcourse.judging.diagnosis import Mistakes

OVERFLOW = "exp overflows above about 709. Subtract each head's own maximum, as `softmax` does."


def wrong_scales(d: int) -> Mistakes:
    """Factors by which the scores come out too large."""
    rule = "The scale is 1/√d, where d is the head dimension."
    yield d**0.5, f"The scores are not scaled. {rule}"
    yield d**-0.5, f"The scores are divided by d, or scaled twice. {rule}"


def wrong_scores(case: Case) -> Mistakes:
    """Score matrices that people compute in place of the right one."""
    d, dv = case.Q.shape[1], case.V.shape[1]
    S, raw = dense.scores(case.Q, case.K, case.causal), dense.scores(case.Q, case.K)
    scale = "The scale is 1/√d, where d is the head dimension of Q and K."
    yield S * np.sqrt(d), f"The scores are not scaled. {scale}"
    yield S / np.sqrt(d), f"The scores are divided by d, or scaled twice. {scale}"
    yield S * d, f"The scores are multiplied by √d. {scale}"
    yield S * np.sqrt(d / dv), f"The scale uses dv, the head dimension of V. {scale}"
    yield S * np.sqrt(d / case.T), f"The scale uses the sequence length. {scale}"
    yield S * np.log(2), "It takes 2 to the power of the scores without multiplying them by log₂e."
    past = np.tri(case.T, dtype=bool)
    if not case.causal:
        yield np.where(past, raw, -np.inf), "The mask is applied even though causal is False."
        yield raw.T, "The scores are transposed: rows are queries and columns are keys."
        return
    yield raw, "`causal` is ignored: this is the result with no mask."
    yield (
        np.where(past.T, raw, -np.inf),
        "The mask is the wrong way round: query i attends to the keys j ≤ i.",
    )
    yield (
        np.where(past, -np.inf, raw),
        "The mask is the wrong way round: it hides the earlier keys.",
    )
    yield np.where(past, raw, 0), "Masked scores are set to 0, whose weight is 1. Use -inf."
    for offset, cause in ((-1, "hides the diagonal"), (1, "allows the next key")):
        allowed = np.tri(case.T, k=offset, dtype=bool)
        why = f"The mask {cause}: query i attends to exactly the keys j ≤ i."
        yield np.where(allowed, raw, -np.inf), why

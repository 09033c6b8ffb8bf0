"""Checks of `latent_attention`, in notebook 09."""

from collections.abc import Iterable, Iterator

import numpy as np

from flashcourse.checks.blocked.wrong_scores import OVERFLOW, wrong_scales
from flashcourse.checks.decoding import copied_out
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, check
from flashcourse.judging import arrays, libraries
from flashcourse.judging.arrays import LARGER, Example, normal
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.judging.fairness import Skipped
from flashcourse.probes import memory, products
from flashcourse.probes.products import TINY

EXERCISE = "latent_attention"
Array = np.ndarray
Size = tuple[int, int, int, int, int]
"""(H, T, c, d, dv)."""


def _inputs(size: Size, seed: int = 0) -> tuple[Array, ...]:
    H, T, c, d, dv = size
    q, C, W_k, W_v = normal(seed, (H, d), (T, c), (H, c, d), (H, c, dv))
    return q, C, W_k / np.sqrt(c), W_v


def _example(q: Array, C: Array, W_k: Array, W_v: Array) -> Example:
    (H, c, d), K, V = W_k.shape, C @ W_k, C @ W_v

    def mistakes(name: str) -> Mistakes:
        for factor, cause in wrong_scales(d):
            yield copied_out(q * factor, K, V)[0], cause
        cause = "It scales by 1/√c. Weight absorption does not change the scores, so the scale is still 1/√d."
        yield copied_out(q * (d / c) ** 0.5, K, V)[0], cause
        yield copied_out(q, K[:1], V[:1])[0], "Every head uses head 0's matrices."

    case = f"H={H}, T={len(C)}, c={c}, d={d}, dv={V.shape[2]}"
    return Example(case, (q, C, W_k, W_v), {"o": copied_out(q, K, V)[0]}, mistakes)


def _ladder(seed: int) -> Iterator[Rung[Example]]:
    shapes = "W_k[h] is (c, d) and W_v[h] is (c, dv). Write down the shape after each product."
    q, *rest = _inputs((3, 6, 3, 4, 2), seed)
    yield Rung("with one head", shapes, _example(*_inputs((1, 5, 3, 4, 7), seed)))
    cause = "Each head has its own matrices and its own softmax."
    yield Rung("with several heads", cause, _example(*_inputs((2, 5, 3, 4, 7), seed)))
    cause = f"Is a matrix transposed by mistake? {shapes}"
    yield Rung("when c equals d", cause, _example(*_inputs((4, 4, 4, 4, 4), seed)))
    yield Rung("for scores in the thousands", OVERFLOW, _example(3000 * q, *rest))


def _require_latent(answer: Answer) -> None:
    libraries.require_no_library(answer, *_inputs((2, 3, 3, 4, 4)))
    # The two marked tokens cancel exactly when averaged, and the query cancels the marks in W_k. So
    # marks meet only where the cache itself is multiplied by a matrix. The cache is long, so that
    # an answer which lets einsum choose the order gets the one that it would in real use.
    mark = 2 ** np.floor(np.log2(TINY))  # a power of two: weighting it leaves no rounding to cancel
    q, C, W = np.full((2, 4), 1 / TINY), np.zeros((64, 3)), np.ones((2, 3, 4))
    C[0], C[1] = mark, -mark
    for what, marked, advice in (
        ("keys", (q, C, TINY * W, W), "Apply W_k to the query first. Multiply by the cache last."),
        ("values", (0 * q, C, W, TINY * W), "Average the latent vectors first. Apply W_v last."),
    ):
        if run(answer, products.marked_products, marked, (0 * q, C, W, W)) > 0:
            raise Skipped(
                f"it expands the cache into {what}",
                "Rows of C were multiplied by a head's matrix.",
                advice,
                case="H=2, T=64, c=3, d=4",
            )


def _require_narrow(answer: Answer, H: int, c: int, d: int) -> None:
    short, long = (_inputs((H, T, c, d, d)) for T in (128, 384))
    held = run(answer, memory.bytes_per_token, short, long, 256)
    if held > 4 * d:
        raise CheckFailed(
            "it holds an array as large as the expanded cache",
            f"Each token adds {held:,.0f} bytes of working memory, but its latent vector takes "
            f"only {8 * c} bytes.",
            "No array should have both a token axis and an axis of length d or dv.",
            case=f"H={H}, c={c}, d={d}",
        )


_SPEC = arrays.spec(EXERCISE, _ladder(0), _require_latent)


@check(EXERCISE, "it equals attention on the expanded cache")
def equals_expanded(answer: Answer, sizes: Iterable[Size], seed: int = 0) -> None:
    larger = (_example(*_inputs(size, seed)) for size in sizes)
    _SPEC.require_rungs(answer, [*_ladder(seed), LARGER.on(*larger)])


@check(EXERCISE, "the cache is never expanded")
def stays_latent(answer: Answer, H: int, c: int, d: int) -> None:
    """Needs d far above H and c, so that one head's keys stand out from the scores."""
    case = _example(*_inputs((H, 9, c, d, d)))
    _SPEC.require_method(answer, [case], lambda answer: _require_narrow(answer, H, c, d))

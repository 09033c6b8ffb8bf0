"""Checks of `kv_cache_bytes` and `decode_attention`, in notebook 09."""

from collections.abc import Iterable, Iterator

import numpy as np

from flashcourse import dense
from flashcourse.checks.blocked.wrong_scores import OVERFLOW, wrong_scales
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import check
from flashcourse.judging import arrays, libraries
from flashcourse.judging.arrays import LARGER, Example, normal
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.judging.fairness import Skipped
from flashcourse.judging.formulas import Point, formula
from flashcourse.probes import memory

Array = np.ndarray


def _wrong_sizes(right: float, T: int, n_layers: int, n_kv_heads: int, **sizes: int) -> Mistakes:
    yield right / 2, "Each token stores a key and a value, but only one of them is counted."
    yield right * 3 / 2, "Queries are not cached: each is used once, by its own token."
    yield right / n_layers, "Only one layer is counted. Every layer has its own cache."
    yield right / n_kv_heads, "Only one KV head is counted. Every KV head has its own cache."
    yield right / T, "That is one token's share of the cache, which holds T tokens."
    yield right * T, "The cache holds keys and values, not scores: it is linear in T."
    for fixed_size in (1, 2):
        yield (
            right / sizes["bytes_per_elem"] * fixed_size,
            "Each element takes bytes_per_elem bytes.",
        )


_MODEL = {"T": 5, "n_layers": 7, "n_kv_heads": 11, "d": 13, "bytes_per_elem": 3}
_EACH = "Each token stores one key and one value in each KV head of each layer."
cache_bytes = formula(
    "kv_cache_bytes", "the cache's size is right", Point(_MODEL, 30030, _EACH, _wrong_sizes)
)


def copied_out(q: Array, K: Array, V: Array, temperature: float = 1.0) -> tuple[Array, Array]:
    """The definition, at the cost that the exercise forbids: a cache for every query head."""
    K, V = (np.repeat(X, len(q) // len(K), axis=0) for X in (K, V))
    heads = [dense.attention(x[None] / temperature, k, v) for x, k, v in zip(q, K, V, strict=True)]
    return np.concatenate([o for o, _ in heads]), np.concatenate([lse for _, lse in heads])


def cache(H: int, G: int, T: int, d: int, dv: int, seed: int = 0) -> list[Array]:
    return normal(seed, (H, d), (G, T, d), (G, T, dv))


def _example(q: Array, K: Array, V: Array) -> Example:
    (H, d), (G, T, dv) = q.shape, V.shape
    o, lse = copied_out(q, K, V)

    def mistakes(name: str) -> Mistakes:
        if name == "lse":
            yield lse / np.log(2), "lse is in base 2. The contract asks for the natural logarithm."
            return
        for factor, cause in wrong_scales(d):
            yield copied_out(q * factor, K, V)[0], cause
        cause = "Only key 0 is used. The query is the newest token, so no causal mask is needed."
        yield copied_out(q, K[:, :1], V[:, :1])[0], cause
        cause = "The scale uses dv, the head dimension of V. It should be 1/√d."
        yield copied_out(q * (d / dv) ** 0.5, K, V)[0], cause
        cause = "The scale uses T, the number of tokens. It should be 1/√d."
        yield copied_out(q * (d / T) ** 0.5, K, V)[0], cause
        yield copied_out(q, K[:1], V[:1])[0], "Every query head reads KV head 0."
        alternating = np.arange(H) % G
        cause = "The query heads alternate between KV heads: 0, 1, 0, 1. The order should be 0, 0, 1, 1."
        yield copied_out(q, K[alternating], V[alternating])[0], cause

    case = f"H={H}, G={G}, T={T}, d={d}, dv={dv}"
    return Example(case, (q, K, V), {"o": o, "lse": lse}, mistakes)


def _ladder(seed: int) -> Iterator[Rung[Example]]:
    def sized(H: int, G: int, T: int, d: int, dv: int) -> Example:
        return _example(*cache(H, G, T, d, dv, seed))

    q, K, V = cache(4, 2, 6, 4, 3, seed)
    q[:, 0], K[:, :, 0] = [2, -2, -2, 2], 1000
    cause = "Compare your scores, their scale and the softmax with the formula."
    yield Rung("with one head", cause, sized(1, 1, 5, 4, 4))
    cause = "The last axis has length dv in V and o, and length d in q and K."
    yield Rung("when dv differs from d", cause, sized(1, 1, 5, 4, 7))
    cause = "Here G equals H, so query head h must read K[h] and V[h]."
    yield Rung("with a KV head for each query head", cause, sized(3, 3, 5, 4, 7))
    cause = "Each group of H/G consecutive query heads shares one KV head."
    yield Rung("when heads share a KV head", cause, sized(6, 2, 5, 4, 7))
    yield Rung("with one token", "Does `squeeze` drop an axis of length 1?", sized(6, 2, 1, 4, 1))
    yield Rung("for scores near ±1000", OVERFLOW, _example(q, K, V))


def _require_shared(answer: Answer, H: int = 32, G: int = 2, d: int = 64) -> None:
    libraries.require_no_library(answer, *cache(4, 2, 3, 4, 4))
    short, long = (tuple(cache(H, G, T, d, d)) for T in (128, 384))
    held = run(answer, memory.bytes_per_token, short, long, 256)
    stored = (short[1].nbytes + short[2].nbytes) / 128
    if held > 3.5 * stored:
        raise Skipped(
            "it copies the cache for each query head",
            f"Its working memory is {held / stored:.1f} times the size of the cache.",
            "np.repeat, indexing with a list of heads and a broadcast `*` can each make such a copy. "
            "Read each KV head in place, and use one matmul for its group's queries.",
            case=f"H={H}, G={G}, d={d}",
        )


_SPEC = arrays.spec("decode_attention", _ladder(0), _require_shared)


@check("decode_attention", "each query head attends to its group's cache")
def equals_dense(
    answer: Answer, sizes: Iterable[tuple[int, int, int, int, int]], seed: int = 0
) -> None:
    """Each size is (H, G, T, d, dv)."""
    larger = (_example(*cache(*size, seed)) for size in sizes)
    _SPEC.require_rungs(answer, [*_ladder(seed), LARGER.on(*larger)])


@check("decode_attention", "the cache is not copied for each query head")
def shares_cache(answer: Answer, H: int, G: int, d: int) -> None:
    """Needs groups of 16 or more, so that a copy for each head stands out from a plain copy."""
    case = _example(*cache(H, G, 9, d, d))
    _SPEC.require_method(answer, [case], lambda answer: _require_shared(answer, H, G, d))

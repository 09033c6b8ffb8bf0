"""Checks of `split_kv_attention`, in notebook 09."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from flashcourse import dense
from flashcourse.checks.decoding import cache, copied_out
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, check
from flashcourse.judging import arrays
from flashcourse.judging.arrays import LARGER, Example
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.judging.fairness import Skipped, failure_of
from flashcourse.probes import chunks

EXERCISE = "split_kv_attention"
Array = np.ndarray
Bounds = Sequence[int]
_NOT_ONCE = "it does not call attend once for each chunk"
_CUT = (
    "Each call stands for one program on the GPU. Split the cache at `bounds`, and keep both the o "
    "and the lse of each call."
)


def stand_in(q: Array, K: Array, V: Array, temperature: float = 1.0) -> tuple[Array, Array]:
    if K.ndim != 3 or V.ndim != 3 or K.shape[:2] != V.shape[:2] or 0 in K.shape:
        raise ValueError(
            f"attend got K of shape {K.shape} and V of shape {V.shape}. It needs every KV head, "
            "and at least one token. The tokens lie along axis 1"
        )
    return copied_out(q, K, V, temperature)


def _spans(bounds: Bounds) -> list[range]:
    return [range(*pair) for pair in itertools.pairwise(bounds) if pair[0] < pair[1]]


def _example(bounds: Bounds, seed: int, offset: float = 0, temperature: float = 1) -> Example:
    q, K, V = cache(4, 2, bounds[-1], 4, 3, seed)
    if offset:
        q[:, 0], K[:, :, 0] = [2, -2, 2, -2], offset
    attend = functools.partial(stand_in, temperature=temperature)
    o, lse = attend(q, K, V)

    def mistakes(name: str) -> Mistakes:
        parts = [attend(q, K[:, span], V[:, span]) for span in _spans(bounds)]
        os, Ls = (np.array(column) for column in zip(*parts, strict=True))
        halved = Ls.astype(np.float16).astype(float)
        shares, total = dense.softmax(halved.T)
        cause = "Each chunk's lse is rounded to float16. An error in lse makes the chunk's weight wrong."
        yield total if name == "lse" else np.einsum("hs,shd->hd", shares, os), cause
        if name == "lse":
            yield (
                Ls.sum(axis=0),
                "The lse values are added. Add their exponentials, then take the log.",
            )
            yield Ls.max(axis=0), "That is only the largest chunk's lse. Every chunk contributes."
            yield Ls[-1], "That is only the last chunk's lse."
            yield lse - Ls.max(axis=0), "The maximum that was subtracted is not added back."
            return
        share = (
            "A chunk's weight is its share of the softmax's denominator. Compute that from its lse."
        )
        yield os.mean(axis=0), f"The chunks are averaged with equal weights. {share}"
        yield os.sum(axis=0), f"The chunks' outputs are simply added. {share}"
        lengths = [len(span) for span in _spans(bounds)]
        yield np.average(os, 0, lengths), f"The chunks are weighted by their length. {share}"
        for weights, cause in (
            (Ls / Ls.sum(axis=0), "The weights are proportional to lse, which is a logarithm."),
            (np.exp(Ls - Ls.max(axis=0)), "The weights do not sum to 1."),
            (dense.softmax(Ls)[0], "The weights are normalised across heads, not across chunks."),
        ):
            yield (weights[..., None] * os).sum(axis=0), f"{cause} {share}"
        cause = (
            "The running lse starts at 0, which means a sum of 1. An empty sum has an lse of -inf."
        )
        yield o * np.exp(lse - np.logaddexp(0, lse))[:, None], cause
        if longer := [token for span in _spans(bounds) if len(span) > 1 for token in span]:
            cause = "A chunk of one token is left out. A chunk is empty only if its two bounds are equal."
            yield attend(q, K[:, longer], V[:, longer])[0], cause
        yield os[-1], "That is the output of the last chunk alone."
        yield (
            os[0],
            "That is the output of the first chunk alone. Does the loop stop one chunk early?",
        )

    shown = list(bounds) if len(bounds) < 20 else f"[{bounds[0]}, {bounds[1]}, …, {bounds[-1]}]"
    case = f"H=4, G=2, bounds={shown}"
    return Example(case, (attend, q, K, V, list(bounds)), {"o": o, "lse": lse}, mistakes)


def _ladder(seed: int) -> Iterator[Rung[Example]]:
    yield Rung(
        "with two chunks",
        "Chunk i is tokens bounds[i] to bounds[i + 1] - 1, along axis 1. Each head weights "
        "the chunks by its own lse values.",
        _example([0, 2, 7], seed),
    )
    cause = "A single chunk has weight 1, so the result is what attend returns."
    yield Rung("with one chunk", cause, _example([0, 5], seed))
    cause = "It is right for two chunks. If you merge in pairs, update lse as well as o each time."
    yield Rung("with three chunks", cause, _example([0, 1, 4, 9], seed))
    cause = "A chunk with no tokens has no softmax. Do not call attend for it."
    yield Rung("when a chunk is empty", cause, _example([0, 0, 3, 3, 5, 5], seed))
    cause = (
        "It is right for a few chunks. Does an array or a loop allow only a fixed number of chunks?"
    )
    yield Rung("with hundreds of chunks", cause, _example(range(301), seed))


def _require_chunks(answer: Answer) -> None:
    """A slip may lose a chunk. It still hands over more than none, and less than the whole cache."""
    case = _example([0, 2, 5, 9], 0)
    sizes = [len(chunk) for chunk in run(answer, chunks.passed_chunks, *case.arguments)]
    if not 0 < min(sizes, default=0) < 9:
        raise Skipped(
            _NOT_ONCE,
            f"attend should get chunks of lengths [2, 3, 4], but got lengths {sizes}.",
            _CUT,
            case=case.text,
        )


_SPEC = arrays.spec(EXERCISE, _ladder(0), _require_chunks)


@check(EXERCISE, "every split gives the same answer")
def any_split(answer: Answer, splits: Iterable[Bounds], seed: int = 0) -> None:
    larger = (_example(bounds, seed) for bounds in splits)
    _SPEC.require_rungs(answer, [*_ladder(seed), LARGER.on(*larger)])


@check(EXERCISE, "it is right for extreme scores")
def extreme_scores(answer: Answer, bounds: Bounds, seed: int = 0) -> None:
    climb = arrays.climber(answer)
    climb(LARGER.when, LARGER.cause, _example(bounds, seed))
    fix = "Exponentiate only differences, and give each head its own maximum."
    extreme = _example(bounds, seed, 1000)
    climb("for scores near ±1000", f"exp(lse) overflows or underflows. {fix}", extreme)


@check(EXERCISE, "attend is called once for each chunk")
def chunk_by_chunk(answer: Answer, bounds: Bounds, seed: int = 0) -> None:
    case = _example(bounds, seed)

    def require_each_once(answer: Answer) -> None:
        calls = run(answer, chunks.passed_chunks, *case.arguments)
        wanted = [list(span) for span in _spans(bounds)]
        if sorted(calls) != wanted:
            should, got = ([len(chunk) for chunk in listed] for listed in (wanted, calls))
            evidence = f"attend should get chunks of lengths {should}, but got lengths {got}."
            raise CheckFailed(_NOT_ONCE, evidence, _CUT, case=case.text)
        advice = "Build the result from what attend returns; do not compute scores of your own."
        arrays.climber(answer)(
            "when attend uses another scale", advice, _example(bounds, seed, 0, 3)
        )

    # Both rules see a slip in the values too, which is the other test's to report.
    is_wrong = failure_of(answer, lambda: arrays.examine(answer, case))
    _SPEC.require_method(answer, [case], *([] if is_wrong else [require_each_once]))

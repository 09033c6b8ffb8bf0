"""What makes an attention kernel go wrong: each difficulty once, with its cause and its eases.

A ladder takes those that apply, and gives each its cases and its owner with `.on(...)`. Tiles are the
author's choice, so T=128, which every tile divides, stands for "no partial block".
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.owners import VALUES
from flashcourse.judging.diagnosis import Ease, Rung


def with_fields(words: str, **fields: Any) -> Ease[Batch]:
    """An ease that sets these fields of a case. `words` completes "Your code was judged ..."."""
    return Ease(words, lambda case: replace(case, **fields))


def _with_first_key(words: str, first_key: str) -> Ease[Batch]:
    def lead(case: Batch) -> Batch:
        kept = case.scores in ("", "high", "low", "large v", "flat")
        return replace(case, first_key=first_key, scores=case.scores if kept else "high")

    return Ease(words, lead)


def _no_tail(case: Batch) -> Batch:
    lengths = tuple(T + -T % 128 for T in case.lengths)
    queries = case.queries if case.page else case.queries + -case.queries % 64
    return replace(case, lengths=lengths, queries=queries)


def _no_bfloat16(case: Batch) -> Batch:
    return replace(case, dtype=torch.float16) if case.dtype == torch.bfloat16 else case


def _in_float32(case: Batch) -> Batch:
    # Gradients that cancel are a test of float16. Even a right kernel fails it at float32's limit.
    scores = "" if case.scores == "large do" else case.scores
    return replace(case, dtype=torch.float32, scores=scores)


IN_FLOAT16 = with_fields("in float16 only", dtype=torch.float16)
ZERO_QUERIES = with_fields("with q all zeros", scores="flat", first_key="")
ONE_MAXIMUM = _with_first_key("with one maximum for all rows", "level")
HIGHEST_FIRST = _with_first_key("with each row's highest score first", "ahead")
ONE_SEQUENCE = Ease[Batch]("on one sequence", lambda case: replace(case, lengths=(case.T,)))
OWN_KV_HEADS = with_fields("with a KV head for each query head", kv_heads=0)
_ONE_HEAD = with_fields("on one head", H=1, kv_heads=0)
_ONE_OF_EACH = Ease[Batch](
    "on one head of one sequence", lambda case: _ONE_HEAD.apply(ONE_SEQUENCE.apply(case))
)
_NARROW = Ease[Batch](
    "at d=16", lambda case: replace(case, d=16, scores="" if case.scores == "real" else case.scores)
)
_NO_TAIL = Ease("with no partial last block", _no_tail)
_CONTIGUOUS = with_fields("on contiguous tensors", layout=0)
_ORDINARY = with_fields("on ordinary values", scores="")

SEVERAL_HEADS = Rung[Batch](
    "with several heads",
    "Every address must use both the batch index and the head index. That includes the addresses "
    "in tensors of shape (B, H, T).",
    eases=[ONE_SEQUENCE, _ONE_HEAD, _ONE_OF_EACH],
)
HEAD_DIMENSION = Rung[Batch](
    "at another head dimension",
    "It is right at d=16. Is the head dimension or the scale hard-coded? Is a block size used in "
    "place of d?",
    eases=[_NARROW],
)
FLOAT16 = Rung[Batch](
    "in float16",
    "Keep scores and running sums in float32, and cast only what goes into tl.dot.",
    eases=[Ease("in float32 only", _in_float32)],
)
BFLOAT16 = Rung[Batch](
    "in bfloat16",
    "It is right in float16. Does the kernel name a dtype, or test for one? Cast to the dtype of "
    "the other operand, as in `p.to(v.dtype)`, and keep scores and running sums in float32.",
    eases=[Ease("without bfloat16", _no_bfloat16)],
)
TAIL = Rung[Batch](
    "when T is not a multiple of the tile",
    "Every load and store needs a mask for the rows past T, and the loop must reach the partial "
    "last block. A key that was loaded as zeros still scores 0, so mask its score too.",
    eases=[_NO_TAIL],
)
STRIDED = Rung[Batch](
    "when the tensors are not contiguous",
    "Address each tensor by its own strides, on every axis. An output made with "
    "`torch.empty_like` may have the strides of the input. To reproduce this, pass "
    "`x.mT.contiguous().mT` or a slice.",
    eases=[_CONTIGUOUS],
)
ZERO_STRIDES = Rung[Batch](
    "for broadcast tensors",
    "A stride may be 0, as after `expand`, or in the gradient of a sum. Use each stride as it is "
    "given, and never use the strides of an input for an output.",
    eases=[_CONTIGUOUS],
)
CAUSAL_MASK = Rung[Batch](
    "with causal=True",
    "Row i sees keys j ≤ i, where i and j are positions in the whole sequence. Also check the "
    "loop's bounds: every tile that the diagonal touches must be visited.",
    eases=[_NO_TAIL, with_fields("without the causal mask", causal=False)],
)
FAR_SCORES = Rung[Batch](
    "when the scores are far from zero",
    "Each row has its own maximum. Start m at -inf, and subtract the updated m before the "
    "exponential. Masked scores must be -inf before the maximum is taken.",
    eases=[_ORDINARY],
)
FAR_SCORES_BACKWARD = Rung[Batch](
    FAR_SCORES.when,
    "exp(S - L) overflows for a key that is masked or past T, and 0 × inf is NaN. Replace "
    "those entries with tl.where; do not multiply by the mask.",
    eases=[_ORDINARY],
)
LARGE_VALUES = Rung[Batch](
    "for large values in float16",
    "Keep products and running sums in float32 until the store. In float16 they lose digits, and "
    "they overflow above its limit of 65,504.",
    eases=[_ORDINARY],
)


def basics(simplest: Batch, advice: str, *last_resorts: Ease[Batch]) -> Iterator[Rung[Batch]]:
    """A variant's first rungs, owned by its test of values. `simplest` is one head of 128 rows.

    `advice` is the cause for a failure on that case, and `last_resorts` are further eases for it.
    """

    def on(difficulty: Rung[Batch], *changes: Any) -> Rung[Batch]:
        return difficulty.on(*(replace(simplest, **change) for change in changes), owner=VALUES)

    eases = [IN_FLOAT16, ZERO_QUERIES, *last_resorts]
    yield Rung("even in the simplest case", advice, simplest, owner=VALUES, eases=eases)
    yield on(TAIL, {"lengths": (5,)}, {"lengths": (70,)})
    yield on(SEVERAL_HEADS, {"H": 2})
    yield on(HEAD_DIMENSION, {"d": 64})
    yield on(FLOAT16, {"dtype": torch.float16})
    # Answers were handed in under a contract that had no bfloat16, and must keep their marks.
    yield on(BFLOAT16, {"dtype": torch.bfloat16}).free_if(lambda _: True)
    yield on(FAR_SCORES, *({"scores": scores} for scores in ("high", "low", "apart")))

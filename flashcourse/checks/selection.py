"""Checks of `choose_blocks` and `selected_attention`, in notebook 10."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from flashcourse import dense
from flashcourse.checks.blocked.wrong_scores import OVERFLOW, wrong_scales
from flashcourse.core.answer import Answer
from flashcourse.core.calls import call, run
from flashcourse.core.checking import CheckFailed, check
from flashcourse.core.results import as_array, close, kind_of
from flashcourse.judging import arrays, diagnosis, libraries
from flashcourse.judging.arrays import LARGER, Example, normal
from flashcourse.judging.diagnosis import Mistakes, Rung, Wrong, known
from flashcourse.judging.fairness import Skipped
from flashcourse.probes import memory, products
from flashcourse.probes.products import TINY

Array = np.ndarray
Choice = tuple[int, int, Sequence[int]]
"""(T, block, chosen)."""


def _indices(result: Any) -> list[int]:
    listed = isinstance(result, list | tuple) or np.ndim(result) == 1
    if not listed or not all(isinstance(x, int | np.integer) for x in result):
        raise CheckFailed(
            f"it should return a list of block numbers, but returned {kind_of(result)}"
        )
    return [int(x) for x in result]


def _follows(chosen: list[int], merit: Array) -> bool:
    """Whether no block that was left out has more merit than one that was freely chosen."""
    least = merit[chosen[1:-1]].min(initial=np.inf)
    return bool(least >= np.delete(merit, chosen).max(initial=-np.inf) - 1e-12)


def _wrong_merits(S: Array, d: int) -> Mistakes:
    P = dense.softmax(S)[0]
    cause = "Those are the least important blocks. np.argsort puts the smallest first."
    yield -P.sum(axis=0), cause
    yield P[0], "Only the first head is used. Add the probabilities of all the heads."
    yield S.sum(axis=0), "The heads' raw scores are added. Take each head's softmax first."
    yield P.max(axis=0), "The heads' probabilities are combined by their maximum. Add them instead."
    for factor, cause in wrong_scales(d):
        yield dense.softmax(factor * S)[0].sum(axis=0), cause
    yield (
        np.abs(S).sum(axis=0),
        "It ranks by magnitude. A very negative score means an unimportant block.",
    )


def _examine(answer: Answer, case: Example) -> None:
    q, means, n = case.arguments
    chosen, total = _indices(call(answer, q, means, n)), len(means)
    S = dense.scores(q, means)
    if not all(0 <= number < total for number in chosen):
        broken, cause = "a block number is out of range", f"Use numbers from 0 to {total - 1}."
    elif len(set(chosen)) < len(chosen):
        broken = "a block is chosen twice"
        cause = "The first and the last block are always kept. Do not choose either of them again."
    elif len(chosen) != min(n, total):
        broken = f"the number of chosen blocks is {len(chosen)}, not {min(n, total)}"
        cause = "The first and the last block count towards n, and only once each."
        if n == 2 and len(chosen) == total:
            cause += " So no other block may be chosen here. Note that `x[-0:]` is the whole of x."
    elif not {0, total - 1} <= set(chosen):
        broken = "the first or last block is missing"
        cause = "Both are always kept. Note that another block's importance can be as high as H."
    elif chosen != sorted(chosen):
        broken, cause = "the blocks are out of order", "Return their numbers in increasing order."
    elif not _follows(chosen, dense.softmax(S)[0].sum(axis=0)):
        broken = "a more important block is left out"
        cause = known(chosen, _wrong_merits(S, q.shape[1]), _follows)
    else:
        return
    raise Wrong(broken, f"It gave {chosen}.", cause)


def _choice(q: Array, means: Array, n: int) -> Example:
    total = len(means)
    blocks = "1 block" if total == 1 else f"{total} blocks"
    return Example(f"H={len(q)}, {blocks}, n={n}", (q, means, n))


@check("choose_blocks", "the most important blocks are chosen")
def top_blocks(answer: Answer, sizes: Iterable[tuple[int, int, int]], seed: int = 0) -> None:
    """Each size is (H, blocks, n)."""

    def sized(H: int, total: int, n: int) -> Example:
        q, means = normal(seed, (H, 9), (total, 9))
        return _choice(2 * q, means, n)

    numbering = "If you rank only the middle blocks, convert their indices back to block numbers."
    summing = "Take each head's softmax over all the blocks, then add the heads' probabilities."
    climb = diagnosis.climber(lambda case: _examine(answer, case))
    climb("with one head", numbering, sized(1, 9, 5))
    climb("with several heads", summing, sized(4, 60, 20))
    cause = "Only the first and the last block are kept. Note that `x[-0:]` is the whole of x."
    climb("when n is 2", cause, sized(1, 6, 2))
    climb("when there are no more than n blocks", "In that case, keep every block.", sized(2, 3, 5))
    climb(
        "when there is one block",
        "That block is both first and last. List it once.",
        sized(2, 1, 3),
    )
    climb(LARGER.when, LARGER.cause, *(sized(*size) for size in sizes))
    q, means = normal(seed, (2, 9), (40, 9))
    means[0], means[-1] = 3 * q[0], q[1]
    climb("when the first and last blocks score highest", summing, _choice(q, means, 12))
    unit = np.eye(9)
    climb("when many heads agree", summing, _choice(30 * unit[[2] * 4 + [5] * 3], unit, 3))
    climb(
        "when every head gives one block all its probability",
        summing,
        _choice(3000 * unit[[4, 4]], unit, 2),
    )
    q, means = normal(seed, (2, 9), (20, 9))
    q[:, 0], means[:, 0] = [3, -3], 1000
    climb("for scores near ±1000", OVERFLOW, _choice(q, means, 7))


def _inputs(T: int, seed: int = 0, d: int = 4, dv: int = 7) -> list[Array]:
    return normal(seed, (2, d), (T, d), (T, dv))


def _kept(T: int, block: int, chosen: Sequence[int]) -> Array:
    return np.isin(np.arange(T) // block, chosen)


def _example(choice: Choice, seed: int = 0, gain: float = 1) -> Example:
    T, block, chosen = choice
    q, K, V = _inputs(T, seed)
    q = gain * q
    S, kept = dense.scores(q, K), _kept(*choice)

    def attend(tokens: Array, factor: float = 1) -> Array:
        return dense.softmax(np.where(tokens, factor * S, -np.inf))[0] @ V

    def mistakes(name: str) -> Mistakes:
        for factor, cause in wrong_scales(q.shape[1]):
            yield attend(kept, factor), cause
        yield attend(kept | True), "`chosen` is ignored: this is attention to every token."
        cause = "`chosen` holds block numbers, and they are used as token numbers."
        yield attend(np.isin(np.arange(T), chosen)), cause
        one_softmax = "The chosen tokens share one softmax, and no other token is in it."
        yield dense.softmax(S)[0] * kept @ V, f"Unchosen keys are in the denominator. {one_softmax}"
        apart = np.array([attend(_kept(T, block, [number])) for number in chosen])
        for values in (apart.sum(axis=0), apart.mean(axis=0)):
            yield values, f"Each block is normalised separately. {one_softmax}"

    case = f"H=2, T={T}, block={block}, chosen={list(chosen)}"
    return Example(case, (q, K, V, list(chosen), block), {"o": attend(kept)}, mistakes)


def _ladder(seed: int) -> Iterator[Rung[Example]]:
    yield Rung("with one block", "Block b starts at token b * block.", _example((9, 3, [1]), seed))
    yield Rung(
        "with two blocks", "The chosen tokens share one softmax.", _example((12, 3, [0, 2]), seed)
    )
    cause = "The last block ends at token T - 1."
    yield Rung("with a shorter last block", cause, _example((10, 4, [0, 2]), seed))
    cause = "Gather K and V in the same order."
    yield Rung("when chosen is out of order", cause, _example((11, 2, [5, 0, 3]), seed))
    yield Rung("for scores in the thousands", OVERFLOW, _example((12, 3, [0, 3]), seed, 3000))


_READS = "it reads blocks that were not chosen"
_GATHER = "Take the chosen rows out of K and V first. Only then scale, multiply or mask."


def _require_unscored(
    answer: Answer, case: Example, unchosen: Array, kind: type[CheckFailed]
) -> None:
    q, K, V, *rest = case.arguments
    marked = (np.full_like(q, TINY), np.where(unchosen[:, None], TINY, K), V, *rest)
    if run(answer, products.marked_products, marked, (marked[0], K, V, *rest)) > 0:
        evidence = "Their scores were computed, and then masked or dropped."
        raise kind(_READS, evidence, _GATHER, case=case.text)


def _require_selection(answer: Answer) -> None:
    """A slip may take a block too many. Only attention to everything takes the furthest."""
    case = _example((64, 4, [1, 2]))
    libraries.require_no_library(answer, *case.arguments)
    _require_unscored(answer, case, np.arange(64) >= 48, Skipped)


def _require_unread(answer: Answer, case: Example, kept: Array) -> None:
    q, K, V, *rest = case.arguments
    shape = case.expected["o"].shape
    clean = as_array(run(answer, operator.call, *case.arguments), "o", shape)
    if not close(
        clean, case.expected["o"]
    ):  # a slip has chosen other rows, so `kept` means nothing
        return
    _require_unscored(answer, case, ~kept, CheckFailed)
    poisoned = (q, *(np.where(kept[:, None], X, np.nan) for X in (K, V)), *rest)
    advice = "This check puts NaNs in the other blocks. Do not validate the inputs."
    o = arrays.result_on(answer, "with NaNs", advice, case, *poisoned)
    if not close(as_array(o, "o", shape), clean):
        raise CheckFailed(
            _READS,
            "The check put NaNs in those blocks, and the result changed.",
            _GATHER,
            case=case.text,
        )


def _require_uncopied(answer: Answer) -> None:
    # A mask or a list of positions is legal, and far smaller than a row of 128 floats.
    short, long = ((*_inputs(rows, d=128, dv=128), [0, 3], 8) for rows in (256, 1280))
    if (held := run(answer, memory.bytes_per_token, short, long, 1024)) > 100:
        evidence = (
            f"With d=128, each unchosen token adds {held:,.0f} bytes, so all of K or V is copied."
        )
        raise CheckFailed(_READS, evidence, _GATHER)


_SPEC = arrays.spec("selected_attention", _ladder(0), _require_selection)


@check("selected_attention", "it attends to exactly the chosen blocks")
def equals_dense(answer: Answer, choices: Iterable[Choice], seed: int = 0) -> None:
    larger = (_example(choice, seed) for choice in choices)
    _SPEC.require_rungs(answer, [*_ladder(seed), LARGER.on(*larger)])


@check("selected_attention", "blocks that were not chosen are never read")
def reads_only_chosen(answer: Answer, T: int, block: int, chosen: Sequence[int]) -> None:
    case, kept = _example((T, block, chosen)), _kept(T, block, chosen)
    _SPEC.require_method(
        answer, [case], lambda answer: _require_unread(answer, case, kept), _require_uncopied
    )

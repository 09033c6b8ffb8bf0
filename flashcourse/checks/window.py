"""Checks of `window_attention`, in notebook 10."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from flashcourse import dense
from flashcourse.activations import gpt2_heads
from flashcourse.checks.blocked.wrong_scores import wrong_scales
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, Crashed, check
from flashcourse.core.results import as_array
from flashcourse.judging import arrays, libraries
from flashcourse.judging.arrays import LARGER, Example, normal
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.judging.fairness import Skipped, failure_of
from flashcourse.judging.runner import Scope
from flashcourse.probes import memory, products
from flashcourse.probes.products import TINY

EXERCISE = "window_attention"
Array = np.ndarray
Sizes = Iterable[tuple[int, int, int]]
"""Each is (T, window, block)."""
_NEGATIVE_START = "NumPy counts a negative slice start from the end of the array."


def _inputs(T: int, seed: int = 0, d: int = 4, dv: int = 7) -> list[Array]:
    return normal(seed, (T, d), (T, d), (T, dv))


def _example(QKV: list[Array], window: int, block: int) -> Example:
    Q, K, V = QKV
    T, S = len(Q), dense.scores(Q, K)
    past = np.tri(T, dtype=bool)

    def band(width: int) -> Array:
        return past & ~np.tri(T, k=-width, dtype=bool)

    def attend(allowed: Array, factor: float = 1, fill: float = -np.inf) -> Array:
        return dense.softmax(np.where(allowed, factor * S, fill))[0] @ V

    def mistakes(name: str) -> Mistakes:
        for factor, cause in wrong_scales(Q.shape[1]):
            yield attend(band(window), factor), cause
        counted = "A query attends to `window` keys, including its own."
        cause = "Queries attend to future keys. The window must end at the query's own key."
        yield attend(band(window) | band(window).T), cause
        yield attend(past), "`window` is ignored: this is causal attention."
        yield attend(band(window + 1)), f"The window is one key too long. {counted}"
        yield attend(band(window - 1)), f"The window is one key too short. {counted}"
        yield attend(band(window), fill=0), "Masked scores are set to 0, but exp(0) is 1. Use -inf."
        own_block = np.equal.outer(*[np.arange(T) // block] * 2)
        cause = (
            "Queries attend only to their own block. A window can include keys of earlier blocks."
        )
        yield attend(band(window) & own_block), cause
        starts = np.arange(T) // block * block
        last_row = np.minimum(starts + block, T) - window, "at the window of the block's last row"
        for first, where in (last_row, (starts - window + 2, "one key too late")):
            cause = (
                f"The slice of keys starts {where}. It must hold the whole window of the first row."
            )
            yield attend(band(window) & (np.arange(T) >= first[:, None])), cause

    case = f"T={T}, window={window}, block={block}"
    return Example(case, (*QKV, window, block), {"O": attend(band(window))}, mistakes)


def _ladder(seed: int) -> Iterator[Rung[Example]]:
    def sized(T: int, window: int, block: int) -> Example:
        return _example(_inputs(T, seed), window, block)

    Q, K, V = _inputs(9, seed)
    Q[:, 0], K[:, 0] = 2, -2000 * np.arange(9)
    mask_first = "Mask with -inf first, and only then take each row's maximum, as `softmax` does."
    cause = f"Query i attends to the keys i - window < j ≤ i. {_NEGATIVE_START}"
    yield Rung("even with one block", cause, sized(7, 3, 7))
    yield Rung(
        "once there is more than one block",
        "The slice must start where the first row's window starts, but not below 0. The mask must "
        "compare positions in the whole sequence.",
        sized(12, 3, 4),
    )
    yield Rung(
        "with a shorter last block",
        "The last block may have fewer than `block` rows. Give its mask the same number of rows.",
        sized(10, 3, 4),
    )
    yield Rung(
        "when the window spans several blocks",
        "One earlier block is not enough. Where the slice starts depends on `window`.",
        sized(12, 7, 2),
    )
    yield Rung("with a window of 1", "Each query attends only to its own key.", sized(5, 1, 2))
    yield Rung(
        "when the window is longer than T",
        "The result should equal ordinary causal attention.",
        sized(5, 9, 2),
    )
    yield Rung("when old keys score far higher", mask_first, _example([Q, K, V], 3, 4))
    K = K.copy()
    K[:, 0] = np.where(np.arange(9) % 4, 9e4, -9e4)
    cause = f"A finite mask value is not low enough for such scores. {mask_first}"
    yield Rung("when masked keys score far higher", cause, _example([Q, K, V], 1, 4))


def _uses(answer: Answer, far: Array, key: int, window: int, block: int) -> bool:
    """Whether it scores a far pair, or lets the value of `key` reach a row that it is far from."""
    T = len(far)
    # Query i and key j both have a mark in column i if the pair is far, so only far pairs meet.
    Q, K, V = TINY * np.eye(T, 2 * T), TINY * np.pad(far.T, ((0, 0), (0, T))), np.ones((T, 2 * T))
    apart = np.roll(K, T, axis=1)
    if (
        run(
            answer, products.marked_products, (Q, K, V, window, block), (Q, apart, V, window, block)
        )
        > 0
    ):
        return True
    clean = as_array(run(answer, operator.call, Q, apart, V, window, block), "O", V.shape)
    V[key] = np.nan
    advice = "This check puts a NaN in V to see what is read. Do not validate the inputs."
    case = f"T={T}, window={window}, block={block}"
    O = arrays.result_on(answer, "with a NaN", advice, case, Q, apart, V, window, block)
    return bool((np.isnan(as_array(O, "O", V.shape)) & ~np.isnan(clean))[far[:, key]].any())


def _waste(where: str, kind: type[CheckFailed], T: int, window: int, block: int) -> CheckFailed:
    return kind(
        f"it does arithmetic on keys {where}",
        "Those keys, or their values, were used and then masked.",
        "Masking saves no work. Slice K and V to the keys that the block needs, then multiply.",
        case=f"T={T}, window={window}, block={block}",
    )


def _ages(T: int) -> Array:
    return np.subtract.outer(np.arange(T), np.arange(T))


def _require_window(answer: Answer) -> None:
    """A slip may reach a little too far back. Only attention to the whole past reaches this far."""
    libraries.require_no_library(answer, *_inputs(4, dv=4), 2, 2)
    if _uses(answer, _ages(32) >= 24, 0, 2, 4):
        raise _waste("far before the window", Skipped, 32, 2, 4)


def _require_near(answer: Answer, T: int, window: int, block: int) -> None:
    for where, far, key in (
        ("far before the window", _ages(T) >= window - 1 + 2 * block, 0),
        ("far in the future", _ages(T) <= -2 * block, T - 1),
    ):
        if _uses(answer, far, key, window, block):
            raise _waste(where, CheckFailed, T, window, block)


def _require_no_square(answer: Answer) -> None:
    short, long = ((*_inputs(rows, d=2, dv=2), 24, 32) for rows in (512, 1536))
    if (held := run(answer, memory.bytes_per_token, short, long, 1024)) > 1500:
        raise CheckFailed(
            "it holds a T×T array",
            f"With d=2 and window=24, each token adds {held:,.0f} bytes of working memory.",
            "Build each block's mask when you reach it, from its row and column positions.",
        )


def _examine(answer: Answer, case: Example, scope: Scope) -> None:
    try:
        arrays.examine(answer, case)
    except Crashed as crash:
        if crash.kind == "ValueError" and case is _SPEC.difficulties[0].cases[0]:
            narrow = _example(_inputs(7), 1, 7)  # only a window of 1 never reaches below key 0
            if not failure_of(answer, lambda: arrays.examine(answer, narrow)):
                crash.amend(cause=f"It works with a window of 1. {_NEGATIVE_START}")
        raise


_SPEC = replace(arrays.spec(EXERCISE, _ladder(0), _require_window), examine=_examine)


@check(EXERCISE, "each query attends to exactly its window")
def equals_dense(answer: Answer, sizes: Sizes, real: Sizes = (), seed: int = 0) -> None:
    larger = (_example(_inputs(T, seed), window, block) for T, window, block in sizes)
    heads = ((gpt2_heads(T)[2], window, block) for T, window, block in real)
    on_heads = (_example([head.Q, head.K, head.V], *rest) for head, *rest in heads)
    rungs = LARGER.on(*larger), Rung("on a head of GPT-2", LARGER.cause, *on_heads)
    _SPEC.require_rungs(answer, [*_ladder(seed), *rungs])


@check(EXERCISE, "keys far from the window are not read")
def skips(answer: Answer, T: int, window: int, block: int) -> None:
    _SPEC.require_method(
        answer,
        [_example(_inputs(T), window, block)],
        lambda answer: _require_near(answer, T, window, block),
        lambda answer: _require_near(answer, 8, 2, 1),
        _require_no_square,
    )

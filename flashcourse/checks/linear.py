"""Checks of `linear_attention`, in notebook 10."""

from collections.abc import Iterable, Iterator

import numpy as np

from flashcourse import dense
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, check
from flashcourse.judging import arrays, libraries
from flashcourse.judging.arrays import LARGER, Example, normal
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.judging.fairness import Skipped
from flashcourse.probes import memory, products
from flashcourse.probes.products import TINY

EXERCISE = "linear_attention"
Array = np.ndarray


def _inputs(T: int, d: int, dv: int, seed: int = 0) -> list[Array]:
    return normal(seed, (T, d), (T, d), (T, dv), (d, dv))


def _example(T: int, block: int, resumed: bool, seed: int = 0) -> Example:
    Q, K, V, state = _inputs(T, 4, 7, seed)
    state *= resumed
    S, past = Q @ K.T, np.tri(T, dtype=bool)
    blocks = np.arange(T) // block
    apart = np.subtract.outer(blocks, blocks)
    O, final = (S * past) @ V + Q @ state, state + K.T @ V

    def mistakes(name: str) -> Mistakes:
        if name == "state":
            yield state, "The state is returned unchanged. Add every token to it."
            yield final - state, "The state that was passed in is missing from the one returned."
            early = blocks < blocks[-1]
            yield state + K[early].T @ V[early], "The last block is never added to the state."
            yield K[~early].T @ V[~early], "Each block overwrites the state. Add to it instead."
            return
        yield O / 2, "The scores are divided by √d. Linear attention has no scale here."
        yield dense.attention(Q, K, V, True)[0], "That is softmax attention. There is no exp here."
        yield O - Q @ state, "The state that was passed in is ignored."
        for weights, cause in (
            (apart >= 0, "Queries attend to later keys of their own block. Mask the tile."),
            (past.T & (apart == 0) | (apart > 0), "The tile's mask is transposed."),
            (np.tri(T, k=-1), "The diagonal is masked. Each query must attend to its own key."),
            (past & (apart == 0), "Earlier blocks are left out. Get them from the state."),
            (past & (apart <= 1), "Each block overwrites the state. Add to it instead."),
            (
                1.0 * past + (apart == 0),
                "Each block is added to the state too early, so it is counted twice, once with no mask.",
            ),
        ):
            yield (S * weights) @ V + Q @ state, cause

    case = f"T={T}, d=4, dv=7, block={block}, {'a random' if resumed else 'a zero'} state"
    return Example(case, (Q, K, V, state, block), {"O": O, "state": final}, mistakes)


def _ladder(seed: int) -> Iterator[Rung[Example]]:
    cause = "There is no exp, so a masked score must be 0, not -inf. The state has shape (d, dv)."
    yield Rung("even with one block", cause, _example(5, 5, False, seed))
    cause = "Compute a block's output first, and then add the block to the state."
    yield Rung("once there is more than one block", cause, _example(9, 3, False, seed))
    cause = "The last block may have fewer than `block` rows. Give its mask the same size."
    yield Rung("with a shorter last block", cause, _example(8, 3, False, seed))
    cause = "The given state holds earlier tokens, so every row of O must use it."
    yield Rung("when it starts from a state", cause, _example(8, 3, True, seed))
    yield Rung(
        "for one token", "Does `squeeze` drop an axis of length 1?", _example(1, 4, True, seed)
    )


def _scores(answer: Answer, T: int, block: int, nearest: int) -> bool:
    """Whether it scores a pair that is `nearest` or more apart."""
    # Huge values cancel the keys' marks inside the state, so only a direct score makes marks meet.
    far = np.abs(np.subtract.outer(np.arange(T), np.arange(T))) >= nearest
    Q, K = TINY * np.eye(T, 2 * T), TINY * np.pad(far, ((0, 0), (0, T)))
    rest = np.full((T, 2), 1 / TINY), np.zeros((2 * T, 2)), block
    return bool(
        run(answer, products.marked_products, (Q, K, *rest), (Q, np.roll(K, T, axis=1), *rest)) > 0
    )


def _require_near(answer: Answer, T: int, block: int, reach: int, kind: type[CheckFailed]) -> None:
    if _scores(answer, T, block, reach):
        raise kind(
            "it scores queries against keys outside their own block",
            "That work is quadratic in T.",
            "A query must get the contribution of earlier blocks only from the state.",
            case=f"T={T}, block={block}",
        )


def _require_blocks(answer: Answer, T: int, block: int, kind: type[CheckFailed]) -> None:
    zeros, marks, state = np.zeros((T, 1)), np.full((T, 1), TINY), np.zeros((1, 1))
    marked, control = ((zeros, marks, V, state, block) for V in (marks, zeros))
    steps = run(answer, products.marked_products, marked, control)
    if steps > T / 2:
        raise kind(
            "it updates the state one token at a time",
            f"Keys were multiplied by values in {steps} separate operations.",
            "Such small steps cannot use the tensor cores. Add a whole block with one matmul.",
            case=f"T={T}, block={block}",
        )


def _require_small(
    answer: Answer, d: int, block: int, T: int, allowed: int, what: str, kind: type[CheckFailed]
) -> None:
    short, long = ((*_inputs(rows, d, d), block) for rows in (T, 3 * T))
    if (held := run(answer, memory.bytes_per_token, short, long, 2 * T)) > allowed:
        raise kind(
            f"it holds {what}",
            f"With d=dv={d} and block={block}, each token adds {held:,.0f} bytes of working "
            f"memory. Its row of O takes only {8 * d} bytes.",
            "Keep only the current state and the current tile.",
        )


def _require_method(answer: Answer) -> None:
    libraries.require_no_library(answer, *_inputs(8, 4, 4), 4)
    _require_near(answer, 32, 8, 24, Skipped)
    if not _scores(answer, 32, 8, 1):  # no tile either, so it is the plain recurrence
        _require_blocks(answer, 32, 8, Skipped)
    _require_small(answer, 96, 4, 32, 50_000, "a state for every token", Skipped)


_SPEC = arrays.spec(EXERCISE, _ladder(0), _require_method)


@check(EXERCISE, "it equals the quadratic form")
def equals_quadratic(answer: Answer, sizes: Iterable[tuple[int, int]], seed: int = 0) -> None:
    """Each size is (T, block)."""
    larger = (_example(*size, True, seed) for size in sizes)
    _SPEC.require_rungs(answer, [*_ladder(seed), LARGER.on(*larger)])


@check(EXERCISE, "earlier blocks are kept in one state of fixed size")
def fixed_state(answer: Answer, T: int, block: int) -> None:
    """Needs a block of 8 or more, so that a step for each token stands out from one for each block."""
    states = "a state for every token or block"
    _SPEC.require_method(
        answer,
        [_example(T, block, True)],
        lambda answer: _require_near(answer, T, block, block, CheckFailed),
        lambda answer: _require_blocks(answer, T, block, CheckFailed),
        lambda answer: _require_small(answer, 96, 4, 32, 9000, states, CheckFailed),
        lambda answer: _require_small(answer, 2, 32, 512, 1500, "a T×T array", CheckFailed),
    )

"""Checks of `lazy_softmax`, in notebook 11."""

import contextlib
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from flashcourse import dense
from flashcourse.activations import gpt2_heads
from flashcourse.core.answer import Answer
from flashcourse.core.calls import call, run
from flashcourse.core.checking import check
from flashcourse.core.results import as_array, as_number, close, unpack, worst_error
from flashcourse.judging import diagnosis, fairness
from flashcourse.judging.arrays import LARGER, Example, normal
from flashcourse.judging.diagnosis import Wrong, known
from flashcourse.judging.fairness import Skipped, failure_of

EXERCISE = "lazy_softmax"
Array = np.ndarray
Worked = tuple[Any, int, float, Sequence[float], int]
"""Scores, block and threshold, then the final m and the number of rescales."""


def _example(scores: Any, block: int = 2, threshold: float = 3.0, **expected: Any) -> Example:
    S = np.array(scores, float)
    shown = f"S={S.tolist()}" if S.size <= 12 else f"S of shape {S.shape}"
    arguments = S, *normal(0, (S.shape[1], 5)), block, threshold
    return Example(f"{shown}, block={block}, threshold={threshold:g}", arguments, expected)


def _state(answer: Answer, case: Example, compare_inputs: bool = False) -> tuple[Any, ...]:
    answer.expect(case.expected)
    probe = call if compare_inputs else lambda f, *args: run(f, operator.call, *args)
    m, *rest = unpack(probe(answer, *case.arguments), ("m", "l", "acc", "rescales"))
    return as_array(m, "m", case.arguments[0].shape[:1]), *rest


def _require_sums(case: Example, m: Array, l: Any, acc: Any) -> None:
    """Whatever m the answer ends on, l and acc must be the sums measured from it."""
    S, V, *_ = case.arguments
    l, acc = as_array(l, "l", (len(S),)), as_array(acc, "acc", (len(S), 5))
    P, L = dense.softmax(S)
    total = np.exp(L - m)
    for name, got, expected in (("l", l / total, 1 + 0 * l), ("acc", acc / total[:, None], P @ V)):
        if not close(got, expected):
            normalised = [
                (expected, "acc is already divided by l. Return it without that division.")
            ]
            cause = known(acc, normalised, close) if name == "acc" else ""
            raise Wrong(f"{name} does not match m", worst_error(got, expected), cause)


def _require_lag(case: Example, m: Array) -> None:
    lag = case.arguments[0].max(axis=1) - m
    if not np.all((lag >= -1e-9) & (lag <= case.arguments[3] + 1e-9)):
        side = "above" if np.any(lag < 0) else "too far below"
        raise Wrong(
            f"m is {side} the maximum",
            f"Each row's maximum minus its m is {np.round(lag[:4], 3).tolist()}.",
            "m starts at the first block's row maxima. Compare each later block with m itself, and "
            "rescale when any one row exceeds m by more than the threshold. m must never decrease.",
        )


def _require_lazy(answer: Answer) -> None:
    """An exact state at the true maximum, after a rise far within the threshold, is the eager one."""
    case = _example([[0, 1]], 1, 40)
    with contextlib.suppress(Wrong):
        m, l, acc, _ = _state(answer, case)
        _require_sums(case, m, l, acc)
        if close(m, 1):
            raise Skipped(
                "it updates m whenever the maximum increases",
                "It ends with m=[1.0], but should end with m=[0.0].",
                "An increase within the threshold must leave m unchanged.",
                case=case.text,
            )


@check(EXERCISE, "l and acc are exact, even when m is below the maximum")
def exact(answer: Answer, sizes: Iterable[tuple[int, int, int, float]], seed: int = 0) -> None:
    """Each size is (rows, T, block, threshold)."""
    heads = [dense.scores(head.Q, head.K, causal=True)[64:] for head in gpt2_heads(96)]

    def examine(case: Example) -> None:
        m, l, acc, _ = _state(answer, case, compare_inputs=True)
        try:
            _require_lag(case, m)
            _require_sums(case, m, l, acc)
        except Wrong:
            lag = case.arguments[0].max(axis=1) - m
            strays = failure_of(answer, lambda: _require_lag(case, m))
            if not (
                (strays or not lag.any()) and failure_of(answer, lambda: _follows_rule(answer))
            ):
                raise
            # A wrong m is the other test's. Sums can still match one that lags, within exp's range.
            answer.note(
                f"{fairness.ELSEWHERE} l and acc were checked only in the cases where m allowed it."
            )
            if strays and np.abs(lag).max() < 100:
                _require_sums(case, m, l, acc)

    fairness.require_algorithm(answer, _require_lazy)
    climb = diagnosis.climber(examine)
    climb(
        "with one block", "l and acc are sums of exp(S - m), as in notebook 3.", _example([[1, 2]])
    )
    cause = "If l and acc are not rescaled, m must not change. Compute the new weights with that m."
    climb("when a rescale is skipped", cause, _example([[0, 1, 2, 0]]))
    cause = "When m changes, rescale both l and acc to the new m before you add the block."
    climb("after a rescale", cause, _example([[0, 1, 9, 0]]))
    cause = "A vector with one number for each row needs `[:, None]` to broadcast against a matrix."
    climb("with several rows", cause, _example([[0, 1, 9, 0], [5, 3, 0, 1]]))
    cause = "The loop must include the shorter last block."
    climb("with a shorter last block", cause, _example([[0, 1, 2, 0, 3]]))
    cause = "A row may be all -inf in a later block. Subtract m, which is finite, not the block's maximum."
    climb(
        "with masked scores", cause, _example([[0, -np.inf, -np.inf, -np.inf], [1, 2, 9, -np.inf]])
    )
    climb(
        "with extreme scores",
        "Decide on the rescale before taking the block's exp.",
        _example([[-3000, -3001, 2000, 0], [-5000, -5001, -9000, -4999]]),
    )
    climb(
        LARGER.when,
        LARGER.cause,
        *(_example(4 * normal(seed, size[:2])[0], *size[2:]) for size in sizes),
    )
    climb("on a head of GPT-2", LARGER.cause, *(_example(S, 16, np.log(256)) for S in heads))


def _follows_rule(answer: Answer, worked: Iterable[Worked] = ()) -> None:
    def examine(case: Example) -> None:
        m, *_, count = _state(answer, case)
        count, right = as_number(count, "rescales"), case.expected
        if count != right["count"] or not close(m, right["m"]):
            raise Wrong(
                f"it ends with rescales={count:g} and m={np.round(m[:4], 3).tolist()}, but should "
                f"end with rescales={right['count']} and m={np.round(right['m'][:4], 3).tolist()}"
            )

    climb = diagnosis.climber(examine, on_crash=diagnosis.shape_advice)

    def ends(cause: str, scores: Any, m: Any, count: int, given: Any = (1, 2)) -> None:
        climb("", cause, _example(scores, *given, m=m, count=count))

    ends("The first block sets m, and does not count as a rescale.", [[4]], [4], 0)
    ends("An increase within the threshold must leave m unchanged.", [[0, 1]], [0], 0)
    ends("An increase of exactly the threshold does not cause a rescale.", [[0, 2]], [0], 0)
    ends(
        "An increase above the threshold sets m to the new maximum, and is one rescale.",
        [[0, 5]],
        [5],
        1,
    )
    ends("Only an increase can cause a rescale. A lower score never does.", [[5, 0]], [5], 0)
    cause = "Compare with m, not with the previous block, because small increases add up."
    ends(cause, [[0, 1.5, 3]], [3], 1)
    ends("Count the blocks that cause a rescale, not the rows.", [[0, 5], [0, 7]], [5, 7], 1)
    cause = "When any one row needs a rescale, update m in every row. m must never decrease."
    ends(cause, [[0, 5], [0, 1], [3, 0]], [5, 1, 3], 1)
    cause = "The new m is the larger of the old m and this block's maximum"
    ends(f"{cause}. Ignore the maxima of earlier blocks.", [[0, 0, 5], [0, 2, 1]], [5, 1], 1)
    for scores, block, threshold, m, count in worked:
        ends(LARGER.cause, scores, m, count, (block, threshold))


@check(EXERCISE, "it rescales exactly when the contract says")
def counts(answer: Answer, worked: Iterable[Worked]) -> None:
    fairness.require_algorithm(answer, _require_lazy)
    _follows_rule(answer, worked)

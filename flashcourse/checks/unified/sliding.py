"""Checks of `sliding_attention`: a sliding window over a cache whose old pages are freed."""

import functools
from dataclasses import replace

from torch import Tensor

from flashcourse.checks.attention_kernels.difficulties import with_fields
from flashcourse.checks.unified import kernel
from flashcourse.checks.unified.cases import Step
from flashcourse.checks.unified.features import FeatureSpec
from flashcourse.checks.unified.spec import computed, ease
from flashcourse.core.answer import Answer
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.workbench import reference


def _mistakes(case: Step) -> Mistakes:
    """A mask cannot show a key that the loop never reaches, so these hold within one block."""

    def with_window(window: int) -> Tensor:
        return computed(case, functools.partial(reference.allowed, window=window))

    def from_the_first_window_on(window: int, n: int, T: int) -> Tensor:
        mask = reference.allowed(n, T, window)
        mask[:, : max(0, T - n - case.window + 1)] = False
        return mask

    if 0 < case.window < case.T:
        cause = "A query sees one key too many. The window counts the query's own key."
        yield with_window(case.window + 1), cause
        yield computed(case, functools.partial(from_the_first_window_on, case.window + 1)), cause
        if case.window > 1:
            yield with_window(case.window - 1), "A query sees one key too few."
        cause = (
            "The loop starts at the right key, but each row also needs a mask of its own. Check "
            "`in_window`, and that `accumulate` applies `allowed`."
        )
        yield computed(case, functools.partial(from_the_first_window_on, 0)), cause


def _non_finite(case: Step) -> str:
    if not case.window:
        return kernel.non_finite(case)
    if case.special:
        return (
            "A row that has seen no key must keep m = -inf. In `accumulate`, use 0 only in the "
            "subtraction, and return the true m."
        )
    if case.new_tokens[0] <= 16:
        return "Some row sees no key, not even its own. Check the first key, and the mask."
    return (
        "A row can meet a tile in which it sees no key, while its m is still -inf. Then "
        "-inf - (-inf) is NaN. Fix this in `accumulate`, in the cell of unified_attention."
    )


def _require_a_window(answer: Answer) -> None:
    cause = "The loop must start at the window, and each row must ignore the keys before its own window."
    _SPEC.require_effect(answer, _SPEC.simplest, "window", cause)


def _after_a_whole_window(case: Step) -> Step:
    return replace(case, lengths=tuple(T + case.window for T in case.lengths), new=case.new_tokens)


_LONG_WINDOW = with_fields("with a window that holds every key", window=1000)
_SPEC = FeatureSpec(
    "sliding_attention",
    [
        Rung(
            "with a window",
            "The query at position p sees the keys j with p - window < j ≤ p. The loop must start "
            "no later than the first key that the block's first query sees.",
            Step((12,), new=(4,), window=5),
            Step((12,), new=(1,), window=5),
            Step((12,), window=1),
            owner="edge",
            eases=[_LONG_WINDOW],
        ),
        Rung(
            "when the window reaches back past the first key",
            "No key has a negative position, so the loop must not start below 0.",
            Step((12,), window=5),
            Step((12,), window=1000),
            owner="far",
            eases=[ease("on sequences longer than the window", _after_a_whole_window)],
        ),
        Rung(
            "when a row sees no key in a tile",
            "It is right within one tile. Over several tiles, a row may see no key in its first.",
            Step((70,), window=3, tiles=(64, 16)),
            Step((70,), window=3, tiles=(64, 16), scores="low"),
            owner="far",
            eases=[_LONG_WINDOW],
        ),
        Rung(
            "when the pages before the window have been freed",
            "The table holds -1 for those pages. Start the loop exactly at the first key that the "
            "block's first query sees.",
            Step((12,), new=(2,), window=5, page=1, freed=True),
            owner="freed",
            eases=[with_fields("with no page freed", freed=False)],
        ),
    ],
    _require_a_window,
    _mistakes,
    _non_finite,
)
edge = _SPEC.values_check("each query sees exactly its window", "edge")
far = _SPEC.values_check("it is right at the start of a sequence, and over many tiles", "far")


def _require_late_start(answer: Answer, case: Step) -> None:
    _SPEC.require(answer, [replace(case, freed=True)], "freed")


method = _SPEC.last_check(
    "it reads no page before the window, and compiles",
    replace(kernel.COMPILED, window=20),
    _require_late_start,
)

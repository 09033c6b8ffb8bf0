"""The spec of a blocked pass, forward or backward, and the tests that the two have in common."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from flashcourse.checks.blocked import tiling
from flashcourse.checks.blocked.cases import Case, random_case
from flashcourse.checks.owners import CAUSAL, EXTREMES, LOGSUMEXP, VALUES
from flashcourse.core import calls
from flashcourse.core.answer import Answer
from flashcourse.core.calls import ChangedInput
from flashcourse.core.checking import CheckFailed, Crashed
from flashcourse.core.results import as_array
from flashcourse.judging import diagnosis, fairness, libraries
from flashcourse.judging.diagnosis import Mistakes, Rung, Wrong
from flashcourse.judging.fairness import CHANGED_INPUT
from flashcourse.judging.runner import Scope
from flashcourse.judging.spec import Spec


def _explains(rung: Rung[Case], failed: Rung[Case], case: Case) -> bool:
    """A failure is not explained by a difficulty that its case did not have."""
    if rung.owner == EXTREMES:
        return case.real and (case.causal or not rung.cases[0].causal)
    if rung.owner == LOGSUMEXP and "L" not in failed.outputs:
        return False
    return case.causal or not rung.cases[0].causal


def _on_crash(crash: Crashed, case: Case, rung: Rung[Case]) -> str:
    even = case.T % case.block_q == 0 and case.block_q == case.block_k
    shapes = diagnosis.shape_advice(crash)
    if even and case.V.shape == case.Q.shape and not case.causal and case.rounding < 1e-12:
        return shapes  # what these rungs add is a matter of values
    advice = diagnosis.rung_advice(crash, case, rung)
    return f"{advice} {shapes}".strip() if even else advice


def spec(
    exercise: str,
    arguments: tiling.Arguments,
    expected: Callable[[Case], Mapping[str, np.ndarray]],
    compare: Callable[[Case, Any, Mapping[str, np.ndarray], Scope], None],
    difficulties: Iterable[Rung[Case]],
    oracle: str,
) -> Spec[Case]:
    """`arguments` end in block_q, block_k and causal. The student can compare with `oracle`."""

    def examine(answer: Answer, case: Case, scope: Scope) -> None:
        *args, block_q, block_k, causal = arguments(case)
        options = (
            {} if case.defaults else {"block_q": block_q, "block_k": block_k, "causal": causal}
        )
        answer.expect(right := expected(case))
        try:
            if CHANGED_INPUT in scope.excused:
                result = calls.run(answer, operator.call, *args, **options)
            else:
                result = calls.call(answer, *args, **options)
        except ChangedInput as changed:
            raise Wrong.of(changed.verdict).named(CHANGED_INPUT, anywhere=True) from None
        compare(case, result, right, scope)

    advice = f"Smaller cases pass. Call your function on this case, and compare with {oracle}."
    return Spec(
        exercise,
        examine,
        list(difficulties),
        algorithm=[lambda answer: tiling.require_tiles(answer, arguments, False)],
        attempted=lambda answer: tiling.makes_tiles(answer, arguments),
        explains=_explains,
        on_crash=_on_crash,
        larger=Rung("on a larger input", advice),
    )


def require_values(spec: Spec[Case], answer: Answer, cases: Iterable[Case]) -> None:
    cause = "Keep the starter's defaults: block_q=16, block_k=16, causal=False."
    case = replace(random_case(32, 16, 16), defaults=True)
    larger = spec.larger.on(*sorted(cases, key=lambda case: case.T))
    defaults = Rung("when it is called without its optional arguments", cause, case)
    spec.require_rungs(answer, [larger, defaults], VALUES)


def require_causal(
    spec: Spec[Case], arguments: tiling.Arguments, answer: Answer, cases: Iterable[Case]
) -> None:
    spec.require_algorithm(answer)
    fairness.require_algorithm(answer, tiling.require_tiles, arguments, True)
    spec.require(answer, cases, CAUSAL)


def require_tiles(
    spec: Spec[Case],
    arguments: tiling.Arguments,
    answer: Answer,
    T: int,
    block_q: int,
    block_k: int,
) -> None:
    """NumPy alone computes the scores, a tile at a time, also when a block is longer than T."""
    cases = [random_case(T, block_q, block_k, causal) for causal in (False, True)]
    slipped = spec.has_slip(answer, cases)
    blocks = [(block_q, block_k)]
    if not slipped:
        blocks += [(T + 1, block_k), (block_q, T + 1)]

    def numpy_only(causal: bool, answer: Answer) -> None:
        libraries.require_numpy_only(answer, *arguments(random_case(4, 2, 2, causal)))

    def small_pieces(causal: bool, sizes: tuple[int, int], answer: Answer) -> None:
        tiling.require_small_pieces(answer, arguments, T, *sizes, causal, slipped)

    for causal in (False, True):
        pieces = (functools.partial(small_pieces, causal, sizes) for sizes in blocks)
        spec.require_rules(answer, functools.partial(numpy_only, causal), *pieces)


def require_memory(spec: Spec[Case], arguments: tiling.Arguments, answer: Answer) -> None:
    spec.require_method(
        answer,
        [random_case(192, 64, 64, causal, 2, 2) for causal in (False, True)],
        lambda answer: tiling.require_flat_memory(answer, arguments, causal=False),
        lambda answer: tiling.require_flat_memory(answer, arguments, causal=True),
        lambda answer: tiling.require_small_masks(answer, arguments),
    )


def require_skipping(
    spec: Spec[Case],
    arguments: tiling.Arguments,
    answer: Answer,
    T: int,
    block_q: int,
    block_k: int,
) -> None:
    spec.require_method(
        answer,
        [random_case(T, block_q, block_k, causal=True)],
        lambda answer: tiling.require_skipping(answer, arguments, T, block_q, block_k),
    )


def shown_cause(case: Case, got: np.ndarray, cause: str, wrong_scores: Mistakes) -> str:
    """Wrong scores would have shown in one tile. With several, something else only looks like them."""
    misleads = case.has_several_tiles and cause == diagnosis.known(got, wrong_scores)
    return "" if misleads else cause


def output(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """As `as_array`, for an output whose form may be right on a simpler case."""
    try:
        return as_array(value, name, shape)
    except CheckFailed as failure:
        rule = f"{name} has the wrong type or shape"
        raise Wrong(rule, f"{failure.headline}.", failure.verdict.cause) from None

"""Checks of `flash_attention`, in notebook 03."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from flashcourse import dense
from flashcourse.checks.blocked import forward_causes, passes
from flashcourse.checks.blocked.cases import Case, Sizes, random_cases, real_cases
from flashcourse.checks.owners import EXTREMES, LOGSUMEXP, RAGGED
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, check
from flashcourse.core.results import as_array, close, unpack, worst_error
from flashcourse.judging import fairness
from flashcourse.judging.diagnosis import Wrong
from flashcourse.judging.runner import Scope

EXERCISE = "flash_attention"


_FORM = "the form of the result"


def _arguments(case: Case) -> tuple[Any, ...]:
    return case.Q, case.K, case.V, case.block_q, case.block_k, case.causal


def _expected(case: Case) -> dict[str, np.ndarray]:
    return dict(zip("OL", dense.attention(case.Q, case.K, case.V, case.causal), strict=True))


def _read(result: Any, shape: tuple[int, ...], judged: str) -> dict[str, Any]:
    """Only a test of L minds whether L is there, and in its place."""
    if judged == "O" and isinstance(result, np.ndarray) and result.ndim == 2:
        return {"O": result, "L": None}
    try:
        O, L = unpack(result, "OL")
    except CheckFailed as failure:
        raise Wrong(failure.headline).named(_FORM, anywhere=True) from None
    if getattr(L, "shape", None) == shape and getattr(O, "shape", None) == shape[:1]:
        if judged != "O":
            raise Wrong("it returns (L, O); the order should be (O, L)").named(_FORM, anywhere=True)
        O, L = L, O
    return {"O": O, "L": L}


def _compare(case: Case, result: Any, expected: Mapping[str, np.ndarray], scope: Scope) -> None:
    judged, excused = "".join(scope.outputs) or "O", scope.excused
    returned = _read(result, case.V.shape, "O" if _FORM in excused else judged)
    tolerance = 1e-6 + case.rounding * max(1.0, np.abs(case.V).max())
    # An entry of O that only masked keys could have fed must be exactly zero.
    visible = np.tri(case.T) if case.causal else np.ones((case.T, case.T))
    allowed = {"O": tolerance * (visible @ np.abs(case.V) > 0), "L": tolerance}
    for name in judged.replace("L", "") if {_FORM, "L"} & excused else judged:
        dispensable = name.replace("O", "")
        try:
            got = passes.output(returned[name], name, expected[name].shape)
        except Wrong as wrong:
            raise wrong.named(output=dispensable) from None
        mistakes = functools.partial(forward_causes.mistakes, case, name)
        if not fairness.acceptable(got, expected[name], allowed[name], mistakes, excused):
            other = "L" if name == "O" else "O"
            evidence = worst_error(got, expected[name])
            if _is_right(returned[other], expected[other], allowed[other]):
                evidence += f" {other} is right."
            cause = forward_causes.cause(case, name, got, expected[name])
            alike = forward_causes.with_wrong_scores(case, name)
            shown = passes.shown_cause(case, got, cause, alike)
            raise Wrong(f"{name} is wrong", evidence, shown).named(cause, output=dispensable)


def _is_right(value: Any, expected: np.ndarray, tolerance: Any) -> bool:
    try:
        return close(as_array(value, "", expected.shape), expected, tolerance)
    except CheckFailed:
        return False


_SPEC = passes.spec(
    EXERCISE, _arguments, _expected, _compare, forward_causes.ladder(), "naive_attention"
)
tiles = check(EXERCISE, "it computes one tile at a time")(
    functools.partial(passes.require_tiles, _SPEC, _arguments)
)
memory = check(EXERCISE, "it never holds more than a tile")(
    functools.partial(passes.require_memory, _SPEC, _arguments)
)
skipping = check(EXERCISE, "it skips fully masked tiles")(
    functools.partial(passes.require_skipping, _SPEC, _arguments)
)


@check(EXERCISE, "O equals naive attention")
def equals_naive(answer: Answer, sizes: Sizes, real: Sizes = (), seed: int = 0) -> None:
    cases = random_cases(sizes, False, seed, vary_dv=True) + real_cases(real, False)
    passes.require_values(_SPEC, answer, cases)


@check(EXERCISE, "partial last blocks and unequal block sizes work")
def any_blocks(answer: Answer, sizes: Sizes, seed: int = 0) -> None:
    _SPEC.require(answer, random_cases(sizes, False, seed), RAGGED)


@check(EXERCISE, "no query attends to a future key")
def causal(answer: Answer, sizes: Sizes, real: Sizes = (), seed: int = 0) -> None:
    cases = random_cases(sizes, True, seed) + real_cases(real, True)
    passes.require_causal(_SPEC, _arguments, answer, cases)


@check(EXERCISE, "L is each row's logsumexp")
def logsumexp(answer: Answer, sizes: Sizes, causal: bool = False, seed: int = 0) -> None:
    _SPEC.require(answer, random_cases(sizes, causal, seed), LOGSUMEXP, outputs="L")


@check(EXERCISE, "it is right for extreme scores")
def extreme_scores(answer: Answer, T: int, block_q: int, block_k: int, seed: int = 0) -> None:
    _SPEC.require_rungs(answer, forward_causes.extreme_rungs(T, block_q, block_k, seed), EXTREMES)

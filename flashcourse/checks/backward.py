"""Checks of `softmax_backward` and `flash_attention_backward`, in notebook 04."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from flashcourse import dense
from flashcourse.checks.blocked import backward_causes, passes
from flashcourse.checks.blocked.backward_causes import NAMES
from flashcourse.checks.blocked.cases import Case, Sizes, random_cases, real_cases
from flashcourse.checks.owners import EXTREMES, RAGGED
from flashcourse.core.answer import Answer
from flashcourse.core.calls import call, run
from flashcourse.core.checking import CheckFailed, check
from flashcourse.core.results import as_array, close, unpack, worst_error
from flashcourse.judging import diagnosis, fairness
from flashcourse.judging.arrays import Example
from flashcourse.judging.diagnosis import BROADCAST, Mistakes, Wrong, known
from flashcourse.judging.fairness import SMALL, SMALL_ERROR
from flashcourse.judging.runner import Scope
from flashcourse.probes import memory as memory_probe

EXERCISE = "flash_attention_backward"


def _softmax_inputs(shape: tuple[int, int], seed: int) -> tuple[np.ndarray, np.ndarray]:
    S, dP = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return dense.softmax(S)[0], dP


def _wrong_softmax(P: np.ndarray, dP: np.ndarray, right: np.ndarray) -> Mistakes:
    direct = P * dP
    cause = "The term with D is missing. Raising a score also lowers the row's other weights."
    yield direct, cause
    diagonal = "Only the Jacobian's diagonal is used. Each score affects every weight in its row."
    yield direct * (1 - P), diagonal
    yield 2 * direct - right, "The row's weighted mean of dP is added. It should be subtracted."
    yield -right, "The sign is reversed."
    yield right / P, "The final factor P is missing."
    by_column = dense.through_softmax(P.T, dP.T).T
    yield by_column, "The sum runs down the columns. Softmax is along each row."
    yield direct - P * dP.sum(1, keepdims=True), "The row sum of dP must be weighted by P."
    yield direct - P * dP.mean(1, keepdims=True), "The row mean of dP must be weighted by P."
    one_sum = direct - P * direct.sum()
    yield one_sum, "One sum is taken over the whole matrix. Each row needs its own."
    if len(P) == P.shape[1]:
        yield (
            direct - P * direct.sum(1),
            f"The row sums are broadcast along the wrong axis. {BROADCAST}",
        )


@check("softmax_backward", "dS is right, and no Jacobian is built")
def softmax(answer: Answer, shapes: Iterable[tuple[int, int]], seed: int = 0) -> None:
    def examine(case: Example) -> None:
        P, dP = case.arguments
        answer.expect({"dS": (right := dense.through_softmax(P, dP))})
        got = as_array(call(answer, P, dP), "dS", P.shape)
        if not close(got, right, 1e-9):
            cause = known(got, _wrong_softmax(P, dP, right))
            raise Wrong("dS is wrong", worst_error(got, right), cause)

    climb = diagnosis.climber(examine, on_crash=diagnosis.shape_advice)
    for shape in shapes:
        P, dP = _softmax_inputs(shape, seed)
        masked = np.tril(P) / np.tril(P).sum(axis=1, keepdims=True)
        plain, zeros = (Example(f"P of shape {shape}", (weights, dP)) for weights in (P, masked))
        climb("", "Each row of dS should sum to 0. Compare with the formula.", plain)
        climb("", "P contains zeros here. Do not divide by it or take its log.", zeros)
    squares = {(2, 512): "the Jacobian, keys × keys", (512, 2): "a rows × rows matrix"}
    for shape, what in squares.items():
        P, dP = _softmax_inputs(shape, seed)
        (peak,) = run(answer, memory_probe.peaks, [(P, dP)])
        if peak > 64 * P.nbytes:
            raise CheckFailed(
                f"it builds {what}",
                f"P has shape {shape} and takes {P.nbytes // 1024} KiB, "
                f"but the peak memory was {peak // 1024} KiB.",
                "Memory use must be proportional to P. One weighted sum for each row is enough.",
            )


def _arguments(case: Case) -> tuple[Any, ...]:
    O, L = dense.attention(case.Q, case.K, case.V, case.causal)
    return case.Q, case.K, case.V, O, L, case.dO, case.block_q, case.block_k, case.causal


def _tolerances(case: Case) -> tuple[np.ndarray, ...]:
    """Each gradient is a sum whose terms are off by the rounding of P, however they cancel."""
    Q, K, V, dO = (np.abs(x) for x in (case.Q, case.K, case.V, case.dO))
    P = dense.softmax(dense.scores(case.Q, case.K, case.causal))[0]
    dP = dO @ V.T
    dS = P * (dP + dP.max(axis=1, keepdims=True))
    for_Q, for_K, for_V = (1e-6 + case.rounding * terms for terms in (dS @ K, dS.T @ Q, P.T @ dO))
    # An entry of dV that only masked pairs could have fed must be exactly zero.
    visible = np.tri(case.T) if case.causal else np.ones((case.T, case.T))
    return for_Q, for_K, for_V * (visible.T @ dO > 0)


def _expected(case: Case) -> dict[str, np.ndarray]:
    right = dense.gradients(case.Q, case.K, case.V, case.dO, case.causal)
    return dict(zip(NAMES, right, strict=True))


def _compare(case: Case, result: Any, expected: Mapping[str, np.ndarray], scope: Scope) -> None:
    excused = scope.excused
    wrong = {}
    for name, value, tolerance in zip(NAMES, unpack(result, NAMES), _tolerances(case), strict=True):
        got = passes.output(value, name, expected[name].shape)
        mistakes = functools.partial(backward_causes.mistakes, case, name)
        if name not in excused and not fairness.acceptable(
            got, expected[name], tolerance, mistakes, excused
        ):
            wrong[name] = got
    if not wrong:
        return
    # dV depends on P alone, so if it is wrong it is nearest to the mistake.
    name = "dV" if "dV" in wrong else next(iter(wrong))
    right = [other for other in NAMES if other not in wrong and other not in excused]
    also = f" {right[0]} is right." if right else ""
    if len(right) == 2:
        also = f" {right[0]} and {right[1]} are right."
    causes = {other: backward_causes.cause(case, other, got) for other, got in wrong.items()}
    small = close(wrong[name], expected[name], SMALL)
    if not causes[name] and small and not close(wrong[name], expected[name], 1e-9):
        causes[name] = SMALL_ERROR
    alike = backward_causes.with_wrong_scores(case, name)
    shown = passes.shown_cause(case, wrong[name], causes[name], alike)
    if "dQ" in wrong and "dK" in wrong and np.any(result[0]) and np.array_equal(*result[:2]):
        shown = causes[name] = (
            "dQ and dK are equal. Are they the same array? `a = b = np.zeros(...)` makes only one."
        )
    alone = name if len(wrong) == 1 and wrong[name].any() else ""
    evidence = worst_error(wrong[name], expected[name]) + also
    raise Wrong(f"{name} is wrong", evidence, shown).named(*causes.values(), output=alone)


_SPEC = passes.spec(EXERCISE, _arguments, _expected, _compare, backward_causes.ladder(), "autograd")
tiles = check(EXERCISE, "it computes one tile at a time")(
    functools.partial(passes.require_tiles, _SPEC, _arguments)
)
memory = check(EXERCISE, "it never holds more than a tile")(
    functools.partial(passes.require_memory, _SPEC, _arguments)
)
skipping = check(EXERCISE, "it skips fully masked tiles")(
    functools.partial(passes.require_skipping, _SPEC, _arguments)
)


@check(EXERCISE, "dQ, dK and dV are right")
def gradients(answer: Answer, sizes: Sizes, real: Sizes = (), seed: int = 0) -> None:
    """Two tests call this. The one with tails or unequal blocks owns that difficulty."""
    sizes = list(sizes)
    even = all(T % block_q == 0 and block_q == block_k for T, block_q, block_k in sizes)
    cases = random_cases(sizes, False, seed, vary_dv=even) + real_cases(real, False)
    if even:
        passes.require_values(_SPEC, answer, cases)
    else:
        _SPEC.require(answer, cases, RAGGED)


@check(EXERCISE, "no gradient flows through a masked pair")
def causal(answer: Answer, sizes: Sizes, real: Sizes = (), seed: int = 0) -> None:
    cases = random_cases(sizes, True, seed) + real_cases(real, True)
    passes.require_causal(_SPEC, _arguments, answer, cases)


@check(EXERCISE, "it is right for extreme scores")
def extreme_scores(answer: Answer, T: int, block_q: int, block_k: int, seed: int = 0) -> None:
    _SPEC.require_rungs(answer, backward_causes.extreme_rungs(T, block_q, block_k, seed), EXTREMES)

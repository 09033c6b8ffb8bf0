"""Checks of the online softmax in notebook 02."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flashcourse.core.answer import Answer
from flashcourse.core.calls import call, run
from flashcourse.core.checking import CheckFailed, Crashed, check
from flashcourse.core.results import as_array, close, unpack
from flashcourse.judging import diagnosis
from flashcourse.judging.diagnosis import Mistakes, Rung, Wrong, known
from flashcourse.judging.fairness import Skipped, failure_of
from flashcourse.judging.runner import Scope
from flashcourse.judging.spec import Spec
from flashcourse.probes import streams

Scores = Sequence[float]
Running = tuple[Any, ...]

_NAMES, _EMPTY = ("m", "l", "acc"), (-math.inf, 0.0, 0.0)
_ORDINARY = ([2.0], [1.0, 3.0, 2.0], [2.0, 2.0], [-3.0, -5.0], [0.0, -1.0, 0.5])
_ONE_PASS = (
    "A generator has no len() and no indexing, and is empty the second time you loop over it. Read each item "
    "once, in a single `for` loop."
)


def _after_one(name: str, xs: Scores, vs: Any) -> Mistakes:
    m, l = _state(xs)
    if name == "m":
        yield l, "The order should be m first, then l."
    elif name == "l":
        yield l * math.exp(m), "l is the plain sum of exp(x). It should be the sum of exp(x - m)."
        yield l + math.exp(-m), "l starts at 1. Before any score, the sum is empty."
        yield 2 * l, "The first score is counted twice, or l holds m + log l."


def _after_a_fall(name: str, xs: Scores, vs: Any) -> Mistakes:
    if name == "m":
        yield (
            xs[-1],
            "m is the latest score. It should be the running maximum, which never goes down.",
        )
    elif name == "acc":
        _, l, acc = _state(xs, vs)
        yield sum(vs), "The values are added without their weights exp(x - m)."
        yield acc / l, "acc is divided by l. Return it unnormalised."


def _after_a_rise(name: str, xs: Scores, vs: Any) -> Mistakes:
    rise = math.exp(xs[1] - xs[0])
    if name == "l":
        yield len(xs), "l is not rescaled when the maximum grows. Is m overwritten too early?"
        yield 1 + rise, "The rescaling factor is inverted, or the new term uses the old maximum."
        yield 2 / rise, "The new term is rescaled too. Only the old sum should be."
        yield 1 / rise, "The new maximum's own term, exp(0), is not added."
    elif name == "acc":
        cause = "l is rescaled when the maximum grows. What else was summed against the old one?"
        yield sum(vs), cause
        yield (
            vs[0] * rise + vs[1],
            "The rescaling factor for acc is inverted: the old sum must shrink.",
        )


@dataclass(frozen=True, eq=False)
class Stream:
    xs: Scores
    vs: Any = None
    mistakes: Callable[[str, Scores, Any], Mistakes] = lambda name, xs, vs: iter(())

    def columns(self) -> list[list[Any]]:
        return [list(column) for column in (self.xs, self.vs) if column is not None]

    def __str__(self) -> str:
        text = f"xs={_show(np.array(self.xs))}"
        if np.ndim(self.vs) == 2:
            return f"{text}, with vectors as values"
        return text if self.vs is None else f"{text}, vs={_show(np.array(self.vs))}"


def _tens(xs: Scores) -> np.ndarray:
    return 10.0 * np.arange(1, len(xs) + 1)


def _ladder(weighted: bool) -> Iterator[Rung[Stream]]:
    def rung(cause: str, xs: Scores, *mistakes: Any) -> Rung[Stream]:
        return Rung("", cause, Stream(xs, _tens(xs) if weighted else None, *mistakes))

    cause = "After one score, that score is the maximum and has weight exp(0)."
    yield rung(cause, [2.0], _after_one)
    cause = "A lower score does not change m, and adds its own exp(x - m)."
    yield rung(cause, [3.0, 1.0], _after_a_fall)
    cause = "It is right until the maximum grows. Then the old sums must be rescaled to the new maximum."
    yield rung(cause, [1.0, 3.0], _after_a_rise)
    yield rung("A score equal to the maximum also adds to l: check `>` against `>=`.", [2.0, 2.0])
    yield rung("The maximum starts at 0, above every score here. Start it at -inf.", [-3.0, -5.0])
    cause = "Is a maximum of 0 treated as if there were no maximum yet? Or is the third score lost?"
    yield rung(cause, [0.0, -1.0, 0.5])
    cause = "exp overflows above about 709. Exponentiate only differences from m."
    yield rung(cause, [1e3, 999.0])
    yield rung("exp(-1000) underflows to 0. Exponentiate only differences from m.", [-1e3, -999.0])
    cause = "Update the maximum before the exp, so that no exponent is positive."
    yield rung(cause, [0.0, 1e4, 0.0])
    cause = "Does the maximum start at a finite number? Use -inf. Or is l recovered from m + log l"
    yield rung(f"{cause}, where rounding loses it?", [-1e308, -1e308])


def _state(xs: Scores, vs: Any = None) -> Running:
    """By the definition, in two passes."""
    weights = np.exp(np.subtract(xs, max(xs)))
    return (max(xs), weights.sum()) + (() if vs is None else (weights @ np.asarray(vs),))


def _show(value: Any) -> str:
    with np.printoptions(precision=6, threshold=6):
        return str(value) if np.ndim(value) else f"{value:.10g}"


def _compare(result: Any, case: Stream) -> None:
    expected = _state(case.xs, case.vs) if len(case.xs) else _EMPTY
    parts = unpack(result, _NAMES[: len(expected)])
    for name, value, wanted in zip(_NAMES, parts, expected, strict=False):
        # A scalar 0 is a fair way to write an empty sum of vectors, and the reverse.
        got = as_array(value, name, np.shape(wanted) if np.any(wanted) else np.shape(value))
        size = max(1, np.abs(wanted).max())
        if not close(got, wanted, 0 if name == "m" else 1e-9 * size):
            small = "The error is small. Is something rounded, or kept in float32?"
            cause = known(got, case.mistakes(name, case.xs, case.vs), close)
            cause = cause or small * close(got, wanted, 1e-4 * size)
            raise Wrong(f"{name} is {_show(got)}, but should be {_show(wanted)}", cause)


def _examine(answer: Answer, case: Stream, scope: Scope) -> None:
    answer.expect(dict(zip(_NAMES, _state(case.xs, case.vs), strict=False)))
    _compare(call(answer, *case.columns()), case)


def _on_crash(crash: Crashed, case: Stream, rung: Rung[Stream]) -> str:
    if np.ndim(case.vs) == 2:
        return rung.cause
    return diagnosis.rung_advice(crash, case, rung) if len(case.xs) > 1 else ""


def _require_streaming(answer: Answer, case: Stream) -> None:
    """A generator must give what a list gives, be that right or wrong."""
    columns = case.columns()
    on_a_list = run(answer, operator.call, *columns)

    def examine(_: object) -> None:
        if repr(run(answer, streams.once, *columns)) != repr(on_a_list):
            raise Wrong("its result for a generator differs from its result for a list")

    cause = f"It works when the input is a list. {_ONE_PASS}"
    climb = diagnosis.climber(examine, on_crash=lambda *_: cause)
    climb("", cause, f"a generator of {_show(np.array(case.xs))}")
    short, long = 10_000, 30_000
    peaks = run(answer, streams.peaks, len(columns), (short, long))
    if peaks[1] - peaks[0] > long - short:
        raise CheckFailed(
            "its memory grows with the length of the stream",
            f"Peak: {peaks[0] // 1024} KiB for {short:,} scores, {peaks[1] // 1024} KiB for {long:,}.",
            "It stores the scores, as list(xs), np.fromiter or tee does. Keep only the running state.",
        )


def _simple(xs: Scores, weighted: bool) -> Stream:
    return Stream(xs, _tens(xs) if weighted else None)


def _require_online(answer: Answer, weighted: bool) -> None:
    """To store the scores is only a slip if the sum is still kept as they arrive."""
    if run(answer, streams.is_online, 1 + weighted):
        return
    if failure := failure_of(
        answer, lambda: _require_streaming(answer, _simple([1.0, 3.0, 2.0], weighted))
    ):
        told = failure.verdict
        raise Skipped(told.rule, told.evidence, told.cause, case=told.case, lines=told.lines)


def _is_attempt(answer: Answer, weighted: bool) -> bool:
    """Whether it keeps a running sum of some sort: a lower score must change what it returns."""
    first, second = (_simple([3.0, x], weighted).columns() for x in (1.0, 2.0))
    differ = repr(run(answer, operator.call, *first)) != repr(run(answer, operator.call, *second))
    return differ or run(answer, streams.is_online, 1 + weighted)


def _spec(exercise: str, weighted: bool) -> Spec[Stream]:
    return Spec(
        exercise,
        _examine,
        list(_ladder(weighted)),
        algorithm=[lambda answer: _require_online(answer, weighted)],
        attempted=lambda answer: _is_attempt(answer, weighted),
        on_crash=_on_crash,
    )


_SPECS = {False: _spec("online_normalizer", False), True: _spec("online_weighted_sum", True)}
"""By whether the scores come with values."""


def _require_values(answer: Answer, cases: Iterable[Stream], weighted: bool) -> None:
    vectors = "The values are arrays here: use arithmetic that works on them, and no float()."
    tested = [
        Rung("", vectors if np.ndim(case.vs) == 2 else "Shorter inputs pass.", case)
        for case in (*cases, *(_simple(xs, weighted) for xs in _ORDINARY))
    ]
    _SPECS[weighted].require_rungs(answer, tested)


def _require_one_pass(answer: Answer, cases: Sequence[Stream], weighted: bool) -> None:
    if not _SPECS[weighted].has_slip(answer, [_simple(xs, weighted) for xs in _ORDINARY]):
        _require_values(answer, cases, weighted)
    _require_streaming(answer, cases[0])


@check("online_normalizer", "m and l are right")
def normalizer_values(answer: Answer, inputs: Iterable[Scores]) -> None:
    _require_values(answer, map(Stream, inputs), weighted=False)


@check("online_normalizer", "it makes one pass in constant memory, for any scores")
def normalizer_streams(answer: Answer, inputs: Sequence[Scores]) -> None:
    _require_one_pass(answer, [*map(Stream, inputs)], weighted=False)


def _values(length: int, seed: int) -> list[np.ndarray]:
    """Numbers, then vectors."""
    rng = np.random.default_rng([seed, length])
    return [rng.standard_normal(length), rng.standard_normal((length, 3))]


@check("online_weighted_sum", "m, l and acc are right")
def weighted_values(answer: Answer, inputs: Iterable[Scores], seed: int = 0) -> None:
    cases = (Stream(xs, vs) for xs in inputs for vs in _values(len(xs), seed))
    _require_values(answer, cases, weighted=True)


@check("online_weighted_sum", "it makes one pass in constant memory")
def weighted_streams(answer: Answer, xs: Scores, seed: int = 0) -> None:
    _require_one_pass(answer, [Stream(xs, _values(len(xs), seed)[0])], weighted=True)


@dataclass(frozen=True, eq=False)
class Cut(Stream):
    """A stream as the states of its first `at` scores and of the rest."""

    at: int = 1

    def states(self) -> list[Running]:
        parts = [(self.xs[part], self.vs[part]) for part in (slice(self.at), slice(self.at, None))]
        states = [_state(xs, vs) if len(vs) else _EMPTY for xs, vs in parts]
        return [tuple(x if np.ndim(x) else float(x) for x in state) for state in states]

    def __str__(self) -> str:
        return "a=({}), b=({})".format(*(", ".join(map(_show, state)) for state in self.states()))


def _equal_maxima(name: str, xs: Scores, vs: Any) -> Mistakes:
    if name == "m":
        yield sum(xs), "The maxima are added. The merged m is the larger of the two."
    elif name == "acc":
        yield np.mean(vs), "acc is divided by l, or averaged. In a state, acc is not normalised."


def _higher_second(name: str, xs: Scores, vs: Any) -> Mistakes:
    rise = math.exp(xs[1] - xs[0])
    if name == "l":
        yield len(xs), "l is not rescaled: the two sums are relative to different maxima."
        yield (
            1 + rise,
            "The rescaling factor is inverted: the sum with the lower maximum must shrink.",
        )
    elif name == "acc":
        yield (
            sum(vs),
            "l is rescaled, but acc is not. Both sums are relative to their state's maximum.",
        )
        yield vs[0] + vs[1] / rise, "The two rescaling factors are swapped for acc."


def _merger(answer: Answer) -> Callable[..., None]:
    def examine(cut: Cut) -> None:
        answer.expect(
            dict(zip(_NAMES, _state(cut.xs, cut.vs) if len(cut.xs) else _EMPTY, strict=True))
        )
        _compare(call(answer, *cut.states()), cut)

    return diagnosis.climber(examine)


@check("merge_states", "merging two blocks gives the state of the whole row")
def merge_values(answer: Answer, inputs: Iterable[Scores], seed: int = 0) -> None:
    def halved(cause: str, xs: Scores, *mistakes: Any) -> None:
        climb("", cause, replace(Cut(xs, _tens(xs), *mistakes), at=len(xs) // 2))

    climb = _merger(answer)
    cause = "When the maxima are equal, nothing needs rescaling: just add the sums."
    halved(cause, [2.0, 2.0], _equal_maxima)
    cause = "The state with the lower maximum must be rescaled to the higher one."
    halved(cause, [1.0, 3.0], _higher_second)
    halved("It is right when b has the higher maximum, but b may need rescaling too.", [3.0, 1.0])
    cause = "It is right when each l is 1. acc already includes its weights: only rescale it"
    halved(f"{cause}, and do not multiply or divide it by l.", [1.0, 0.0, 3.0, 2.0])
    halved("The merged maximum can be negative.", [-3.0, -5.0])
    halved("exp overflows above about 709. Exponentiate only differences.", [1e3, 999.0])
    halved("Rescale to the larger maximum, so that no exponent is positive.", [0.0, 2e3])
    cause = "acc can be 0 in a state that is not empty. Use m to recognise an empty state."
    climb("", cause, Cut([1.0, 2.0], [0.0, 5.0]), Cut([1.0, 2.0], [5.0, 0.0]))
    cause = "A maximum of 0 is an ordinary maximum. Only the empty state has m = -inf."
    climb("", cause, Cut([0.0, 0.0], [1.0, 2.0]))
    for xs in inputs:
        cuts = (Cut(xs, vs, at=at) for vs in _values(len(xs), seed) for at in range(1, len(xs)))
        climb("", "It must work for any maxima, and when acc is an array.", *cuts)


@check("merge_states", "merging with the empty state changes nothing")
def merge_empty(answer: Answer, xs: Scores, seed: int = 0) -> None:
    ends = [Cut(xs, vs, at=at) for vs in _values(len(xs), seed) for at in (0, len(xs))]
    _merger(answer)("", "Merging with the empty state must return the other state.", *ends)
    cause = (
        "With two empty states the exponent is -inf - (-inf), which is NaN. Handle that case first."
    )
    _merger(answer)("", cause, Cut([], [], at=0))

"""Checks of the exercises in notebook 08 that need no ranks."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from flashcourse import dense
from flashcourse.core.answer import Answer
from flashcourse.core.calls import call
from flashcourse.core.checking import CheckFailed, check
from flashcourse.core.results import as_array, close, kind_of, unpack
from flashcourse.core.words import counted
from flashcourse.judging import diagnosis
from flashcourse.judging.arrays import Example
from flashcourse.judging.diagnosis import Mistakes, Wrong, known, no_advice
from flashcourse.judging.formulas import Point, formula

Pair = tuple[np.ndarray, np.ndarray]
_KEYS = 3


def _attention(S: np.ndarray, V: np.ndarray) -> Pair:
    P, L = dense.softmax(S)
    blind = np.asarray(np.isneginf(S).all(axis=-1))
    return np.where(blind[..., None], 0, P @ V), np.where(blind, -np.inf, L)


def _examine(answer: Answer, case: Example) -> None:
    """Split the keys in two, and compare the merged halves with attention over them all."""
    S, V, dtype = case.arguments
    halves = [_attention(S[..., part], V[part]) for part in (slice(_KEYS), slice(_KEYS, None))]
    a, b = (tuple(torch.from_numpy(x.astype(dtype)) for x in half) for half in halves)
    answer.expect(expected := dict(zip("OL", _attention(S, V), strict=True)))
    returned = dict(zip("OL", unpack(call(answer, a, b), "OL"), strict=True))
    for name in "LO":
        got = as_array(returned[name], name, expected[name].shape)
        if not isinstance(returned[name], torch.Tensor) or returned[name].dtype != a[0].dtype:
            raise CheckFailed(
                f"{name} should be a torch tensor of the inputs' dtype, {dtype}",
                "The result is an input of the next merge, which may run on a GPU.",
            )
        if not close(got, expected[name], 1e-6 if dtype == "float64" else 1e-4):
            at = tuple(np.argwhere(~np.isclose(got, expected[name], rtol=0, atol=1e-6))[0])
            La, Lb = (half[1][at[: S.ndim - 1]] for half in halves)
            gives = f"it gives {got[at]:.4g}, not {expected[name][at]:.4g}"
            cause = _plain_mistake(name, got, halves) if S.shape[:-1] == (1,) else ""
            raise Wrong(
                f"{name} is wrong", f"With L_a = {La:.6g} and L_b = {Lb:.6g}, {gives}.", cause
            )


def _plain_mistake(name: str, got: np.ndarray, halves: list[Pair]) -> str:
    (Oa, La), (Ob, Lb) = halves
    if name == "L":
        added = [(La + Lb, "Add the two denominators. Adding their logarithms multiplies them.")]
        both = "exp(L) is a softmax denominator. After the merge, it must cover the keys of both parts."
        return known(got, added, close) or both
    equals = "The parts must not get equal weights. Weight each by its share of the denominator."
    shares = "Each row has two weights, which sum to 1. The part with the larger L has more weight."
    unweighted = [((Oa + Ob) / 2, equals), (Oa + Ob, equals)]
    return f"L is right. {known(got, unweighted, close) or shares}"


def _parts(rng: np.random.Generator, shape: tuple[int, ...], dtype: str = "float64") -> Example:
    S, V = 2 * rng.standard_normal((*shape, 2 * _KEYS)), rng.standard_normal((2 * _KEYS, 4))
    return Example(f"L of shape {shape}, {dtype}", (S, V, dtype))


@check("merge_outputs", "merging two parts gives attention over all their keys")
def merge_values(answer: Answer, shapes: Iterable[tuple[int, ...]], seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    climb = diagnosis.climber(lambda case: _examine(answer, case), on_crash=no_advice)
    climb("", "", _parts(rng, (1,)))
    cause = "A row's weight applies to all of its d entries: index the weights with [..., None]."
    for shape, dtype in itertools.product(shapes, ("float64", "float32")):
        climb(f"for L of shape {shape}", cause, _parts(rng, shape, dtype))


@check("merge_outputs", "it handles very large scores and empty parts")
def merge_extremes(answer: Answer, offsets: Iterable[tuple[float, float]], seed: int = 0) -> None:
    """Each pair of `offsets` is added to the two parts' scores, in some of the rows."""
    rng = np.random.default_rng(seed)
    climb = diagnosis.climber(lambda case: _examine(answer, case), on_crash=no_advice)
    stays_empty = "-inf - (-inf) is NaN. Such a row must stay empty: O = 0 and L = -inf."
    by_empty_parts = [
        ("when L is far from 0", "exp(L) overflows or underflows. Exponentiate only differences."),
        ("when one part has no keys", "A part with L = -inf must get weight exactly 0."),
        ("when neither part has any keys", stays_empty),
    ]
    for pair in offsets:
        case = _parts(rng, (2, 3))
        case.arguments[0][:, 1:] += np.repeat(pair, _KEYS)
        climb(*by_empty_parts[np.isneginf(pair).sum()], case)


def _read_layout(result: Any, ranks: int) -> list[list[int]]:
    is_sequence = isinstance(result, list | tuple) or getattr(result, "ndim", 0) == 2
    if not is_sequence or len(result) != ranks:
        raise CheckFailed(
            f"it should return {counted(ranks, 'list')}, but returned {kind_of(result)}"
        )
    layout = []
    for rank, part in enumerate(result):
        if not isinstance(part, list | tuple | np.ndarray | torch.Tensor):
            raise CheckFailed(f"rank {rank}'s positions should be a list, but are {kind_of(part)}")
        values = as_array(part, f"rank {rank}'s list of positions", (len(part),))
        layout.append([int(x) if x.is_integer() else x for x in values.tolist()])
    return layout


def _layout_faults(layout: list[list[int]], T: int) -> Iterator[tuple[str, str]]:
    if sorted(sum(layout, [])) != list(range(T)):
        cause = "Check the ends of your ranges."
        yield "each position from 0 to T - 1 must appear exactly once", cause
    if len({len(part) for part in layout}) > 1:
        yield (
            "the ranks have different numbers of rows",
            "Give every rank the same number, so that all need the same memory.",
        )
    if any(part != sorted(part) for part in layout):
        yield "a rank's positions are not in ascending order", "`attend` needs ascending positions."
    pairs = [sum(part) + len(part) for part in layout]
    if len(set(pairs)) > 1:
        cause = "Row i attends to i + 1 keys. A rank that gets rows with few keys also needs rows with many."
        shown = ", ".join(map(str, pairs))
        yield f"the work is uneven: the ranks have {shown} unmasked pairs", cause
    if any(np.count_nonzero(np.diff(part) != 1) > 1 for part in layout):
        yield (
            "a rank's positions form more than two runs",
            "Assign long runs of consecutive rows, not single rows.",
        )


@check("balanced_positions", "every rank has the same work with a causal mask")
def balanced(answer: Answer, sizes: Iterable[tuple[int, int]]) -> None:
    def examine(case: Example) -> None:
        T, ranks = case.arguments
        layout = _read_layout(call(answer, T, ranks), ranks)
        for rule, advice in _layout_faults(layout, T):
            raise Wrong(rule, f"It returned {layout}." if T <= 24 else "", advice)

    cases = (Example(f"T={T}, ranks={ranks}", (T, ranks)) for T, ranks in sorted(sizes))
    diagnosis.climber(examine, diagnosis.rung_advice)("", "", *cases)


def _wrong_bytes(right: float, ranks: int, heads: int, **_: int) -> Mistakes:
    step = right / (ranks - 1)
    yield right + step, "The last step sends nothing: every rank has seen every shard by then."
    yield (
        right / 2,
        "A factor of 2 is missing. A shard holds both K and V, and an entry takes bytes_per_elem bytes.",
    )
    yield step, "That is the count for one step. Count the whole forward pass."
    yield right / heads, "Every head has its own K and V."
    yield right * 3 / 2, "Q stays on its rank. Only K and V are sent."
    yield right * 2, "Count only what a rank sends, not what it receives."
    cause = "That is the count for the whole ring. One rank sends shards of T / ranks rows each."
    yield right * ranks, cause


_RING = {"T": 55, "ranks": 5, "heads": 3, "d": 7, "bytes_per_elem": 2}
_STEPS = "Count the steps that have a transfer, and the bytes of one shard of K and of V."
ring_bytes = formula(
    "ring_bytes",
    "the number of bytes is right",
    Point(_RING, 3696, _STEPS, _wrong_bytes),
    Point(_RING | {"bytes_per_elem": 4}, 7392, "Use bytes_per_elem."),
)

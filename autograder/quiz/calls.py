"""The small calls that questions are about. None comes from a test."""

import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

Arrays = Callable[[int], tuple[Any, ...]]


@dataclass(frozen=True)
class Call:
    text: str
    arrays: Arrays = lambda draw: ()
    """The positional arguments. Where the text gives only their shapes, each draw has new numbers."""
    keywords: Mapping[str, Any] = field(default_factory=dict)
    traits: Mapping[str, bool] = field(default_factory=dict)
    """What may explain why a changed line goes wrong on this call and not on another."""
    is_drawn: bool = False


def _named(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _combinations(rng: random.Random, n: int, /, **choices: Sequence[Any]) -> list[dict[str, Any]]:
    every = [dict(zip(choices, v, strict=True)) for v in itertools.product(*choices.values())]
    return rng.sample(every, min(n, len(every)))


def formula(rng: random.Random, **choices: Sequence[Any]) -> list[Call]:
    return [Call(_named(values), keywords=values) for values in _combinations(rng, 14, **choices)]


def _ln(n: int) -> str:
    return "0" if n == 1 else f"ln {n}"


def _listed(items: Sequence[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def _streams(*lists: Sequence[float]) -> Arrays:
    return lambda draw: tuple(iter([float(x) for x in items]) for items in lists)


def scores(rng: random.Random, with_values: bool) -> list[Call]:
    a, b, c = sorted(rng.sample(range(1, 6), 3))
    calls = []
    for xs in ([a, b, c], [c, b, a], [b, c, a], [b, b, b], [-a, -b], [-c, -a], [c], [0, -b]):
        vs = [rng.sample(range(2, 8), len(xs))] if with_values else []
        traits = {
            "the maximum grows after the first score": max(xs) > xs[0],
            "a score is below an earlier one": xs != sorted(xs),
            "the scores are not all equal": len(set(xs)) > 1,
            "there is more than one score": len(xs) > 1,
            "every score is negative": max(xs) < 0,
        }
        calls.append(Call(", ".join(map(_listed, [xs, *vs])), _streams(xs, *vs), traits=traits))
    return calls


def worked_scores(rng: random.Random, with_values: bool) -> Call:
    """Logarithms of powers of two, whose exponentials need no calculator."""
    weights = rng.sample([1, 2, 4, 8], 3)
    vs = [rng.sample([2, 4, 6, 8, 12], 3)] if with_values else []
    text = ", ".join([_listed([_ln(weight) for weight in weights]), *map(_listed, vs)])
    return Call(text, _streams([math.log(w) for w in weights], *vs))


def _pair(a: Sequence[float], b: Sequence[float]) -> Arrays:
    return lambda draw: (tuple(map(float, a)), tuple(map(float, b)))


def states(rng: random.Random) -> list[Call]:
    low, high = sorted(rng.sample(range(1, 5), 2))
    empty, calls = -math.inf, []
    for maxima in (
        *((low, high), (high, low), (low, low), (-low, -high)),
        *((empty, low), (high, empty), (empty, empty)),
    ):
        a, b = ((m, 0, 0) if m == empty else (m, *rng.sample(range(2, 8), 2)) for m in maxima)
        traits = {
            "the first state has the larger maximum": a[0] > b[0],
            "the second state has the larger maximum": a[0] < b[0],
            "the maxima differ": a[0] != b[0],
            "the first state is not empty": a[0] != empty,
            "the second state is not empty": b[0] != empty,
            "both states are empty": max(maxima) == empty,
        }
        calls.append(Call(f"{a}, {b}", _pair(a, b), traits=traits))
    return calls


def worked_states(rng: random.Random) -> Call:
    parts = [(w, rng.randint(2, 6), rng.choice([4, 8, 12])) for w in rng.sample([1, 2, 4, 8], 2)]
    text = ", ".join(f"({_ln(w)}, {l}, {acc})" for w, l, acc in parts)
    return Call(text, _pair(*((math.log(w), l, acc) for w, l, acc in parts)))


def _drawn(draw: int, *shapes: tuple[int, ...], dtype: type = np.float64) -> tuple[Any, ...]:
    """Numbers between -2 and 2. In every third draw, the second array's rows grow along it."""
    generator = np.random.default_rng(draw)
    arrays = [generator.uniform(-2, 2, shape) for shape in shapes]
    if draw % 3 == 1 and len(shapes) > 2:
        arrays[1] *= np.linspace(0.1, 1, shapes[1][-2])[:, None] ** 2
    return tuple(array.astype(dtype) for array in arrays)


def _with_forward(arrays: Sequence[np.ndarray], causal: bool) -> tuple[np.ndarray, ...]:
    """From Q, K, V and dO, the six arrays that a backward pass takes."""
    Q, K, V, dO = arrays
    weights = np.exp(Q @ K.swapaxes(-1, -2) / math.sqrt(Q.shape[-1]))
    weights = np.tril(weights) if causal else weights
    totals = weights.sum(-1)
    return Q, K, V, weights @ V / totals[..., None], np.log(totals), dO


def _tile_traits(T: int, block_q: int, block_k: int, causal: bool) -> dict[str, bool]:
    return {
        "the mask is on": causal,
        "the mask is off": not causal,
        "there is more than one key block": block_k < T,
        "there is more than one query block": block_q < T,
        "the last key block is not full": T % block_k > 0,
        "the last query block is not full": T % block_q > 0,
        "the two block sizes differ": block_q != block_k,
    }


def _attention_arrays(
    shapes: Sequence[tuple[int, ...]], dtype: type, causal: bool, draw: int
) -> tuple[Any, ...]:
    arrays = _drawn(draw, *shapes, dtype=dtype)
    return _with_forward(arrays, causal) if len(arrays) == 4 else arrays


def blocked(rng: random.Random, backward: bool) -> list[Call]:
    """The first call has every difficulty."""
    n, odd, calls = rng.choice([2, 3, 4]), rng.choice([5, 7]), []
    tilings: Sequence[tuple[Any, ...]] = (
        (odd, *rng.sample([2, 3, 4], 2), rng.random() < 0.5),
        *((n, n, n, False), (n, n, n, True), (2 * n, n, n, False), (2 * n, n, n, True)),
        *((2 * n, 2 * n, n, rng.random() < 0.5), (2 * n, n, 2 * n, rng.random() < 0.5)),
        *((odd, n, n, False), (odd, n, n, True)),
    )
    for T, block_q, block_k, causal in tilings:
        keywords = {"block_q": block_q, "block_k": block_k, "causal": causal}
        shapes = [(T, 8), (T, 8), (T, 6), (T, 6)][: 3 + backward]
        arrays = partial(_attention_arrays, shapes, np.float64, causal)
        traits = _tile_traits(T, block_q, block_k, causal)
        calls.append(Call(_named({"T": T, **keywords}), arrays, keywords, traits, is_drawn=True))
    return calls


def worked_blocked(rng: random.Random, backward: bool) -> Call:
    """With d = 1 there is no scale. The keys are logarithms, so every weight is a fraction."""
    weights = rng.choice([[1, 1, 2], [1, 3, 4], [1, 2, 5]] if backward else [[1, 2, 4], [1, 2, 8]])
    rng.shuffle(weights)
    if not backward and rng.random() < 0.7:  # the maximum grows in the second key block
        weights.append(weights.pop(weights.index(max(weights))))
    values, gradients = rng.sample([0, 4, 8, 16], 3), [rng.randint(1, 2) for _ in weights]
    columns: dict[str, Sequence[object]] = {
        "Q": [1, 1, 1],
        "K": list(map(_ln, weights)),
        "V": values,
    }
    Q, K, V, dO = (
        np.array(column, float)[:, None] for column in ([1] * 3, np.log(weights), values, gradients)
    )
    arrays: tuple[np.ndarray, ...] = (Q, K, V)
    if backward:
        arrays = _with_forward((Q, K, V, dO), causal=False)
        mean = Fraction(int(np.dot(weights, values)), sum(weights))
        columns |= {"O": [mean] * 3, "L": [_ln(sum(weights))] * 3, "dO": gradients}
    keywords = {"block_q": 1, "block_k": 2, "causal": False}
    text = ", ".join(
        f"{name}={_listed(column if name == 'L' else [f'[{x}]' for x in column])}"
        for name, column in columns.items()
    )
    return Call(f"{text}, {_named(keywords)}", lambda draw: arrays, keywords)


def _probabilities(rows: int, keys: int, draw: int) -> tuple[np.ndarray, ...]:
    S, dP = _drawn(draw, (rows, keys), (rows, keys))
    return np.exp(S) / np.exp(S).sum(1, keepdims=True), dP


def softmax_rows(rng: random.Random) -> list[Call]:
    a, b = rng.sample([2, 3, 4, 5], 2)
    return [
        Call(
            f"P and dP of shape {shape}",
            partial(_probabilities, *shape),
            traits={"there is more than one row": shape[0] > 1, "a row has two keys": shape[1] > 1},
            is_drawn=True,
        )
        for shape in ((a, b), (a, a), (1, a), (1, b), (b, 1), (1, 1))
    ]


def worked_softmax_row(rng: random.Random) -> Call:
    P, dP = rng.sample([Fraction(1, 2), Fraction(1, 4), Fraction(1, 4)], 3), [0, 4, 8, 12]
    dP = rng.sample(dP, 3)
    arrays = np.array([P], float), np.array([dP], float)
    return Call(f"P=[{_listed(P)}], dP=[{_listed(dP)}]", lambda draw: arrays)


def wrapped(rng: random.Random) -> list[Call]:
    def arrays(T: int, draw: int) -> tuple[Any, ...]:
        return _drawn(draw, *[(T, 2)] * 4)

    return [
        Call(
            f"T={T}, causal={causal}",
            partial(arrays, T),
            {"causal": causal},
            {"the mask is on": causal, "the mask is off": not causal, "T is above 1": T > 1},
            is_drawn=True,
        )
        for T in (rng.randint(4, 6), rng.randint(2, 3), 1)
        for causal in (True, False)
    ]


def tensors(rng: random.Random, shapes: Sequence[str], **sizes: Sequence[int]) -> list[Call]:
    """Each of `shapes` names a tensor's sizes by their letters."""

    def arrays(chosen: dict[str, int], draw: int) -> tuple[Any, ...]:
        return _drawn(draw, *(tuple(chosen[n] for n in s) for s in shapes), dtype=np.float32)

    return [
        Call(_named(chosen), partial(arrays, chosen), is_drawn=True)
        for chosen in _combinations(rng, 6, **sizes)
    ]


def heads(rng: random.Random, backward: bool, takes_blocks: bool) -> list[Call]:
    """The first call has every difficulty. No last block is so short that a mistake could hide."""
    ragged, calls = rng.choice([80, 84, 88]), []
    tilings: Sequence[tuple[Any, ...]] = (
        (ragged, *rng.sample([32, 64], 2), rng.random() < 0.5),
        *((32, 32, 32, False), (32, 32, 32, True), (64, 32, 32, False), (64, 32, 32, True)),
        *((ragged - 64, 32, 32, False), (ragged - 32, 32, 32, True)),
    )
    for T, block_q, block_k, causal in tilings:
        keywords: dict[str, Any] = {"causal": causal}
        traits = _tile_traits(T, block_q, block_k, causal)
        if takes_blocks:
            keywords |= {"BLOCK_Q": block_q, "BLOCK_K": block_k}
        else:
            T, traits = 2 * T, {"the mask is on": causal, "the mask is off": not causal}
        arrays = partial(_attention_arrays, [(1, 1, T, 16)] * (3 + backward), np.float32, causal)
        calls.append(Call(_named({"T": T, **keywords}), arrays, keywords, traits, is_drawn=True))
    return calls

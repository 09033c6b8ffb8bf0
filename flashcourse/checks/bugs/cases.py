"""The five case files: each kernel's contract, its result in plain PyTorch, and the cases for a fix."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from flashcourse.checks.bugs import returned
from flashcourse.checks.bugs.case_file import (
    COST_RULES,
    FIX_RULES,
    HAZARD_RULES,
    NO_ADVICE,
    CaseFile,
    Input,
)
from flashcourse.checks.bugs.returned import FLOATS, require, require_between, require_ordinary
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed
from flashcourse.judging.kernel_rules import Observation
from flashcourse.judging.kernel_spec import KernelSpec, Operands, Trial, against
from flashcourse.probes import choosing
from flashcourse.workbench.layouts import BROADCAST
from flashcourse.workbench.reference import slots

MOST_ELEMENTS, MOST_ROWS = 16_384, 64
_INT32, _FLOAT32 = [torch.int32], [torch.float32]


def case(
    dtype: torch.dtype = torch.float32, layout: int = 0, seed: int = 0, **sizes: int
) -> Operands:
    return Operands(sizes, dtype, layout, seed)


def _tensor(value: Any, name: str, shape: Any, dtypes: Any = FLOATS, **rules: bool) -> Tensor:
    x = returned.tensor(value, name, shape, dtypes, MOST_ELEMENTS, **rules)
    returned.require_small(
        len(x) <= MOST_ROWS,
        f"The first axis of {name} has size {len(x)}. The limit is {MOST_ROWS}.",
    )
    return x


def _is_power_of_two(n: int) -> bool:
    return n.bit_count() == 1


def _rms_norm_input(d: int, x: Any) -> Input:
    x = _tensor(x, "x", ("N", d), any_strides=True)
    require_ordinary(x, "x")
    return Input([x])


def _rows_of_any_size(case: Operands) -> list[Tensor]:
    (x,) = case.random("Nd")
    if case.special:
        return [x.sign() * 1.5e-4]
    sizes = torch.tensor([1, 20, 1e-3, 0])[torch.arange(len(x)) % 4, None]
    return [x if case.layout == BROADCAST else (x * sizes).to(x.dtype)]


def _rms_norm(x: Tensor) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * (wide.square().mean(1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


RMS_NORM = CaseFile(
    "rms_norm",
    ["x"],
    _rms_norm_input,
    KernelSpec(
        "fixed_rms_norm",
        _rows_of_any_size,
        against(_rms_norm),
        rules=FIX_RULES,
        axes=("row", "column"),
        larger=NO_ADVICE,
    ),
    [
        case(N=1, d=32),
        *(case(dtype, N=4, d=80) for dtype in FLOATS),
        Operands({"N": 2, "d": 16}, torch.float16, special="values of ±0.00015"),
        *(case(layout=layout, N=5, d=40) for layout in (2, BROADCAST, 1)),
    ],
    case(torch.float16, N=256, d=128),
)

CONTEXT_LENGTH = 2**17


def _rope_input(d: int, x: Any, positions: Any, frequencies: Any) -> Input:
    x = _tensor(x, "x", ("N", d))
    positions = _tensor(positions, "positions", [len(x)], _INT32)
    frequencies = _tensor(frequencies, "frequencies", [d // 2], _FLOAT32)
    require_ordinary(x, "x")
    require_between(positions, "positions", 0, CONTEXT_LENGTH - 1)
    require_between(frequencies, "frequencies", 0, 1)
    return Input([x, positions, frequencies])


def _tokens(case: Operands) -> list[Tensor]:
    N, d, context = (case.sizes[name] for name in ("N", "d", "context"))
    positions = np.random.default_rng(case.seed).integers(context, size=N, dtype=np.int32)
    return [*case.random("Nd"), torch.from_numpy(positions), 1e4 ** -(torch.arange(0, d, 2) / d)]


def _rope(x: Tensor, positions: Tensor, frequencies: Tensor) -> Tensor:
    angles, (first, second) = positions[:, None] * frequencies, x.chunk(2, 1)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], 1)


ROPE = CaseFile(
    "rope",
    ["x", "positions", "frequencies"],
    _rope_input,
    KernelSpec(
        "fixed_rope",
        _tokens,
        against(_rope),
        rules=FIX_RULES,
        axes=("row", "column"),
        larger=NO_ADVICE,
    ),
    [case(dtype, N=4, d=32, context=n) for n in (8, CONTEXT_LENGTH) for dtype in FLOATS[::-1]],
    case(torch.float16, N=256, d=128, context=256),
)


def _mean_key_input(d: int, cache: Any, table: Any, lengths: Any) -> Input:
    cache = _tensor(cache, "cache", ("pages", "page size", d))
    table = returned.tensor(table, "block_table", ("B", "most pages"), _INT32, MOST_ROWS)
    lengths = _tensor(lengths, "lengths", [len(table)], _INT32)
    pages, page_size, _ = cache.shape
    require(_is_power_of_two(page_size), f"The page size, {page_size}, is not a power of two.")
    require_between(lengths, "lengths", 1, table.shape[1] * page_size)
    for row, length in zip(table, lengths.tolist(), strict=True):
        used = slots(row, length, page_size)
        require_between(used[0], "the used entries of block_table", 0, pages - 1)
        require_ordinary(cache[used], "the keys of a sequence")
    return Input([cache, table, lengths])


def _used_cache(case: Operands) -> list[Tensor]:
    """The first sequence has T keys, and the others up to T. The pages are shuffled."""
    B, T, page_size, d = (case.sizes[name] for name in ("B", "T", "page_size", "d"))
    rng, most = np.random.default_rng(case.seed), -(-T // page_size)
    any_value = [0, 1, -6e4, torch.inf, -torch.inf, torch.nan]
    cache = torch.tensor(rng.choice(any_value, (B * most + 1, page_size, d))).to(case.dtype)
    table = torch.tensor(rng.permutation(len(cache))[1:].reshape(B, most), dtype=torch.int32)
    lengths = torch.tensor([T, *rng.integers(1, T + 1, B - 1)], dtype=torch.int32)
    for row, length, keys in zip(table, lengths.tolist(), case.random("BTd")[0], strict=True):
        cache[slots(row, length, page_size)] = keys[:length] + case.sizes.get("mean", 1)
        row[-(-length // page_size) :] = -1
    return [cache, table, lengths]


def _mean_key(cache: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    rows = zip(table, lengths.tolist(), strict=True)
    return torch.stack([cache[slots(row, T, cache.shape[1])].mean(0) for row, T in rows])


MEAN_KEY = CaseFile(
    "mean_key",
    ["cache", "block_table", "lengths"],
    _mean_key_input,
    KernelSpec(
        "fixed_mean_key",
        _used_cache,
        against(_mean_key),
        rules=FIX_RULES,
        axes=("sequence", "column"),
        larger=NO_ADVICE,
    ),
    [
        case(B=1, T=8, page_size=4, d=16),
        case(B=4, T=5, page_size=1, d=16),
        *(case(dtype, B=3, T=21, page_size=8, d=32) for dtype in FLOATS),
        case(torch.float16, B=1, T=1000, page_size=1024, d=16, mean=90),
    ],
    case(torch.float16, B=2, T=256, page_size=16, d=128),
)

MOST_STORED = 4096
_SERIAL = "One program runs on one SM, and leaves the others idle. Keep the work divided."


def _gather_backward_input(d: int, grad: Any, indices: Any, T: Any) -> Input:
    grad = _tensor(grad, "grad", ("n", "topk", d), _FLOAT32)
    indices = _tensor(indices, "indices", grad.shape[:2], _INT32)
    T, topk = returned.integer(T, "T"), grad.shape[1]
    returned.require_small(T <= MOST_ROWS, f"T is {T}. The limit is {MOST_ROWS}.")
    require(_is_power_of_two(topk) and topk <= 16, f"topk is {topk}, and not 1, 2, 4, 8 or 16.")
    require_ordinary(grad, "grad")
    require_between(indices, "indices", 0, T - 1)
    for query, row in enumerate(indices.tolist()):
        require(len(set(row)) == topk, f"Query {query} selects the same key more than once.")
    return Input([grad, indices], {"T": T})


def selection(n: int, topk: int, T: int, d: int, seed: int = 0) -> Operands:
    return Operands({"n": n, "topk": topk, "d": d}, seed=seed, options={"T": T})


def _selected(case: Operands) -> list[Tensor]:
    rng, n, topk = np.random.default_rng(case.seed), case.sizes["n"], case.sizes["topk"]
    indices = np.stack([rng.permutation(case.options["T"])[:topk] for _ in range(n)])
    return [*case.random(["n", "topk", "d"]), torch.tensor(indices, dtype=torch.int32)]


def _gather_backward(grad: Tensor, indices: Tensor, T: int) -> Tensor:
    return grad.new_zeros(T, grad.shape[2]).index_add_(0, indices.flatten(), grad.flatten(0, 1))


def _require_parallel(seen: Observation, case: Operands) -> None:
    if seen.most_stored > MOST_STORED:
        raise CheckFailed(
            f"one program writes {seen.most_stored:,} elements",
            f"The limit is {MOST_STORED:,}.",
            _SERIAL,
        )


GATHER_BACKWARD = CaseFile(
    "gather_backward",
    ["grad", "indices", "T"],
    _gather_backward_input,
    KernelSpec(
        "fixed_gather_backward",
        _selected,
        against(_gather_backward),
        rules=[*FIX_RULES, _require_parallel],
        axes=("key", "column"),
        larger=NO_ADVICE,
    ),
    [selection(1, 4, 9, 16), selection(5, 2, 6, 16), selection(6, 16, 70, 64)],
    selection(64, 16, 256, 128),
)

ROWS = (64, 128, 32)
_FIRST_CALL, _MANY_ROWS = "the first call", 512


def _column_sums_input(d: int, x: Any, rows: Any) -> Input:
    x, rows = _tensor(x, "x", ("N", d)), returned.integer(rows, "ROWS")
    require_ordinary(x, "x")
    require(rows in ROWS, f"The kernel has no configuration with ROWS={rows}.")
    return Input([x], choice={"first_call": True, "ROWS": rows})


def every_call(N: int, d: int, dtype: torch.dtype = torch.float32, seed: int = 0) -> list[Operands]:
    """A later call and the first one, under each configuration."""
    return [
        Operands({"N": N, "d": d, "ROWS": rows}, dtype, seed=seed, special=call)
        for call in ("a later call", _FIRST_CALL)
        for rows in ROWS
    ]


def _choice(case: Operands) -> dict[str, Any]:
    return {"first_call": case.special == _FIRST_CALL, "ROWS": case.sizes["ROWS"]}


def _column_sums(x: Tensor) -> Tensor:
    return x.sum(0, dtype=torch.promote_types(x.dtype, torch.float32))


def _require_cheap_later_calls(seen: Observation, case: Operands) -> None:
    """On the first call the autotuner adds launches, and may make copies."""
    for rule in COST_RULES if case.special != _FIRST_CALL else ():
        rule(seen, case)


class _TunedSpec(KernelSpec[Operands]):
    """A case names the configuration that wins, and says whether the call is the first."""

    def trial(self, answer: Answer, case: Operands) -> Trial:
        expected, (x,) = self.expected(case), self.arguments(case)
        answer.expect({name: output.exact for name, output in expected.items()})
        fields, offered = run(answer, choosing.traced, _choice(case), x)
        seen = Observation(**fields)
        if not seen.launches or seen.unfinished:
            return Trial(seen, expected)
        if {*offered} != {f"ROWS={rows}" for rows in ROWS}:
            raise CheckFailed(
                "it does not keep the three configurations",
                f"The autotuner can choose from: {', '.join(dict.fromkeys(offered)) or 'nothing'}.",
                "Each may be the fastest on some GPU. Make the result right under all of them.",
            )
        is_large = len(x) >= _MANY_ROWS and case.special != _FIRST_CALL
        if is_large and 2 * run(answer, choosing.most_read, _choice(case), x) > x.numel():
            raise CheckFailed("one program loads more than half of x", _SERIAL, case=str(case))
        return Trial(seen, expected)


COLUMN_SUMS = CaseFile(
    "column_sums",
    ["x", "ROWS"],
    _column_sums_input,
    _TunedSpec(
        "fixed_column_sums",
        lambda case: case.random("Nd"),
        against(_column_sums),
        rules=[*HAZARD_RULES, _require_cheap_later_calls],
        axes=("column",),
        larger=NO_ADVICE,
    ),
    [*every_call(3, 16), *every_call(_MANY_ROWS + 9, 32, torch.float16)],
    case(torch.float16, N=1024, d=128),
    _choice,
)

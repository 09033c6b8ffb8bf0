"""Where a GPU is less kind than Triton's interpreter, ours is too."""

import numpy as np
import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl

from flashcourse.plots.kernels import _footprint
from flashcourse.probes import kernels
from flashcourse.workbench.tracer import trace


@triton.jit
def reduce_kernel(x, out, n, HOW: tl.constexpr):
    i = tl.arange(0, 8)
    values = tl.load(x + i, i < n)
    if HOW == "sum":
        tl.store(out, tl.sum(values))
    elif HOW == "max":
        tl.store(out, tl.max(values))
    elif HOW == "times zero":
        tl.store(out, tl.sum(values * (i < n)))
    else:
        tl.store(out, tl.sum(tl.where(i < n, values, 0)))


def reduce(x, how):
    out = x.new_empty(1)
    reduce_kernel[(1,)](x, out, len(x), how)
    return out


@pytest.mark.parametrize(
    ("how", "dtype", "reaches"),
    [("sum", torch.float32, True), ("sum", torch.int32, True), ("max", torch.float16, True), ("times zero", torch.float32, True), ("times zero", torch.int32, False), ("where", torch.float32, False)],
)  # fmt: skip
def test_undefined_lanes_are_a_fault_only_if_they_reach_an_output(how, dtype, reaches):
    seen = kernels.traced(reduce, torch.ones(5, dtype=dtype), how)
    found = [(kind, line.source) for kind, _, line in seen["hazards"]]
    assert found == ([("undefined", "values = tl.load(x + i, i < n)")] if reaches else [])


@triton.jit
def logic_kernel(x, HOW: tl.constexpr):
    i, first = tl.arange(0, 4), tl.program_id(0) == 0
    if HOW == "if":
        if i < 2:
            tl.store(x, 1.0)
    elif HOW == "and":
        tl.store(x + i, 1.0, (i > 0) and (i < 2))
    elif HOW == "or":
        tl.store(x + i, 1.0, (i < 1) or (i > 2))
    elif HOW == "not":
        tl.store(x + i, 1.0, not i < 2)
    elif first and not tl.sum(i) < 0 or HOW == "never":
        tl.store(x, 1.0)


@pytest.mark.parametrize("word", ["if", "and", "or", "not"])
def test_pythons_logic_on_a_block_is_an_error_at_its_line(word):
    with pytest.raises(TypeError, match="block") as caught:
        logic_kernel[(1,)](torch.zeros(4), word)
    assert f"{word} " in str(caught.traceback[-1].statement)


def test_pythons_logic_still_works_on_single_values():
    x = torch.zeros(4)
    logic_kernel[(1,)](x, "scalars")
    assert x.tolist() == [1, 0, 0, 0]


@triton.jit
def gather_kernel(x, out, stride, HOW: tl.constexpr):
    rows = tl.arange(0, 2)
    if HOW == "narrow":
        offsets = rows * stride
    elif HOW == "widened too late":
        offsets = (rows * stride).to(tl.int64)
    elif HOW == "wide stride":
        offsets = rows * stride.to(tl.int64)
    else:
        offsets = rows.to(tl.int64) * stride
    tl.store(out + rows, tl.load(x + offsets))


@pytest.mark.parametrize(("how", "wraps"), [("narrow", True), ("widened too late", True), ("wide stride", False), ("wide", False)])  # fmt: skip
def test_an_offset_that_would_wrap_is_found_on_two_rows(how, wraps):
    line = kernels.wraps(
        lambda x: gather_kernel[(1,)](x, torch.empty(2), x.stride(0), how), 0, torch.ones(2, 4)
    )
    assert (line is not None and "rows * stride" in line.source) == wraps


@triton.jit
def cast_kernel(x, out, KIND: tl.constexpr):
    i = tl.arange(0, 4096)
    tl.store(out + i, tl.load(x + i).to(KIND).to(tl.float32))


@pytest.mark.parametrize(("kind", "dtype"), [(tl.float8e4nv, torch.float8_e4m3fn), (tl.float8e5, torch.float8_e5m2)])  # fmt: skip
def test_a_cast_to_fp8_rounds_to_nearest_even_and_saturates(kind, dtype):
    rng, largest = np.random.default_rng(0), torch.finfo(dtype).max
    x = torch.tensor(rng.integers(-64, 64, 4096) * 2.0 ** rng.integers(-20, 14, 4096)).float()
    out = torch.empty(4096)
    cast_kernel[(1,)](x, out, kind)
    assert torch.equal(out, x.clamp(-largest, largest).to(dtype).float())


@triton.jit
def softmax_kernel(x, out):
    i = tl.arange(0, 4)
    hidden = tl.where(i < 3, tl.load(x + i), float("-inf"))
    weights = tl.exp(hidden)
    tl.store(out + i, weights / tl.sum(weights))


@pytest.mark.parametrize(
    ("score", "said"),
    [(0.0, []), (100.0, [("the first inf comes from an overflow of float32", "weights =")]), (-200.0, [("the first NaN comes from 0 / 0, or inf / inf", "tl.store(")])],
)  # fmt: skip
def test_the_first_nan_or_inf_is_traced_to_its_line(score, said):
    def softmax(x):
        out = torch.empty(4)
        softmax_kernel[(1,)](x, out)
        return out

    hazards = trace(softmax, torch.full((4,), score)).hazards
    assert [(hazard.text, hazard.line.source[:9]) for hazard in hazards] == said


def test_a_footprint_has_one_column_for_each_row_of_a_packed_tensor():
    @triton.jit
    def kernel(q, lse):
        tl.store(lse, tl.load(q))

    (launch,) = trace(kernel[(1,)], torch.ones(11, 3, 16), torch.ones(3, 11)).launches
    assert _footprint(launch, "q").shape == _footprint(launch, "lse").shape == (1, 33)


def test_a_masked_scalar_is_its_other_even_when_that_is_zero():
    @triton.jit
    def kernel(x, out, n):
        i = tl.program_id(0)
        tl.store(out + i, tl.load(x + i, mask=i < n, other=0))

    def launch(x):
        out = x.new_empty(2)
        kernel[(2,)](x, out, 1)
        return out

    assert [trace(launch, torch.ones(1, dtype=dtype)).result.tolist() for dtype in (torch.int32, torch.float32)] == [[1, 0]] * 2  # fmt: skip

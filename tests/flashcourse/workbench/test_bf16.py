"""The interpreter's bf16 agrees with torch's, bit for bit wherever the order of sums is fixed."""

import math

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from flashcourse.probes import kernels
from flashcourse.workbench.tracer import trace

BF16 = torch.bfloat16


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(BF16)


def every_value():
    return torch.arange(-(2**15), 2**15).short().view(BF16)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


@triton.jit
def cast_kernel(x, out, N: tl.constexpr, MODE: tl.constexpr, BITS: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, tl.load(x + i).to(out.dtype.element_ty, MODE, bitcast=BITS))


def cast(x, dtype, mode=None, bits=False):
    out = torch.empty(len(x), dtype=dtype)
    cast_kernel[(1,)](x, out, len(x), mode, bits)
    return out


def around_every_value():
    """Float32 on each bf16 value, and on either side of each tie."""
    low = torch.tensor([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF, 0x1234, 0xC000], dtype=torch.int32)
    return (every_value().float().view(torch.int32)[:, None] | low).view(torch.float32).ravel()


def test_a_cast_from_float32_rounds_to_nearest_even():
    x = around_every_value()
    assert_same(cast(x, BF16), x.to(BF16))


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
def test_rtz_gives_the_next_value_towards_zero(dtype):
    x = around_every_value()
    got, finite = cast(x, dtype, "rtz"), x.isfinite()
    further = torch.nextafter(got.abs(), torch.tensor(math.inf, dtype=dtype))
    assert ((got.abs() <= x.abs()) & (x.abs() < further))[finite].all()
    assert torch.equal(got.signbit()[finite], x.signbit()[finite])
    assert_same(got[~finite], x[~finite].to(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_every_value_is_cast_to_other_floats_and_back(dtype):
    x = every_value()
    assert_same(cast(x, dtype), x.to(dtype))
    assert_same(cast(x.to(dtype), BF16), x.to(dtype).to(BF16))


def test_a_wider_number_is_rounded_once():
    assert cast(torch.tensor([1 + 2**-8 + 2**-40], dtype=torch.float64), BF16) == 1 + 2**-7
    assert cast(torch.tensor([2**30 + 2**22 + 1], dtype=torch.int32), BF16) == 2**30 + 2**23
    assert cast(torch.tensor([-2.75, 300], dtype=BF16), torch.int32).tolist() == [-2, 300]


def test_a_bitcast_keeps_every_bit():
    codes = every_value().view(torch.int16)
    assert torch.equal(cast(every_value(), torch.int16, bits=True), codes)
    assert torch.equal(cast(codes, BF16, bits=True).view(torch.int16), codes)


@triton.jit
def arithmetic_kernel(x, y, out, HOW: tl.constexpr):
    i = tl.arange(0, 1024)
    a, b = tl.load(x + i), tl.load(y + i)
    if HOW == "chain":
        result = (a + b) * a - b
    elif HOW == "constants":
        result = a * 0.3 + tl.full([1024], 1.7, tl.bfloat16) + tl.zeros_like(a)
    elif HOW == "quotient":
        result = a / b
    elif HOW == "where":
        result = tl.where((a < b) & (tl.load(x) == tl.load(x)), -a, tl.abs(b))
    elif HOW == "maximum":
        result = tl.maximum(a, b) - tl.max(a) + tl.argmin(b, 0)
    else:
        result = tl.load(x + i, i < 5, other=float("-inf"))
    tl.store(out + i, result)


ARITHMETIC = {
    "chain": lambda a, b: (a + b) * a - b,
    "constants": lambda a, b: a * torch.tensor(0.3, dtype=BF16) + torch.tensor(1.7, dtype=BF16),
    "quotient": lambda a, b: a.float() / b.float(),
    "where": lambda a, b: torch.where(a < b, -a, b.abs()),
    "maximum": lambda a, b: torch.maximum(a, b).float() - a.max().float() + b.argmin(),
    "other": lambda a, b: torch.where(torch.arange(1024) < 5, a, -math.inf),
}


@pytest.mark.parametrize("how", ARITHMETIC)
def test_each_operation_is_rounded_in_the_dtype_that_triton_gives_it(how):
    a, b, out = random(1024), random(1024, seed=1), torch.empty(1024)
    trace(arithmetic_kernel[(1,)], a, b, out, how)
    assert_same(out, ARITHMETIC[how](a, b).float())


@triton.jit
def matrix_kernel(x, y, out, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    tile = i[:, None] * 16 + i[None, :]
    a, b = tl.load(x + tile), tl.load(y + tile)
    if HOW == "dot":
        tl.store(out + tile, tl.dot(a, b.T))
    else:
        tl.store(out + tile, tl.sum(a, 1, keep_dims=True).to(tl.float32) + tl.sum(b))


def test_a_dot_has_exact_products_and_float32_sums():
    a, b, out = random(16, 16), random(16, 16, seed=1), torch.empty(16, 16)
    seen = trace(matrix_kernel[(1,)], a, b, out, "dot")
    torch.testing.assert_close(out.double(), a.double() @ b.double().T, rtol=0, atol=4e-6)
    assert not seen.launches[0].programs[0].products[0].tf32


def test_a_sum_is_rounded_at_each_step():
    a, b, out = torch.zeros(16, 16, dtype=BF16), torch.ones(16, 16, dtype=BF16), torch.empty(16, 16)
    a[0, :3], a[1] = torch.tensor([256, 1, 1]), 3
    matrix_kernel[(1,)](a, b, out, "sum")
    assert (out[:3, 0] - 256).tolist() == [256, 48, 0]


@triton.jit
def atomic_kernel(x, total, before):
    i = tl.arange(0, 64)
    tl.store(before + i, tl.atomic_add(total + i % 4, tl.load(x + i), i < 60), i < 60)


def test_atomic_additions_are_rounded_one_by_one():
    x, total, before = random(64), random(4, seed=1), torch.zeros(64, dtype=BF16)
    steps = [total.clone()]
    for row in x[:60].view(15, 4):
        steps.append(steps[-1] + row)
    atomic_kernel[(1,)](x, total, before)
    assert_same(torch.cat([before[:60], total]), torch.cat(steps))


@triton.jit
def swap_kernel(x):
    tl.store(x + 2, tl.atomic_cas(x, tl.load(x), tl.load(x + 1)))


def test_compare_and_swap():
    x = torch.tensor([1.5, -3, 0], dtype=BF16)
    swap_kernel[(1,)](x)
    assert x.tolist() == [-3, -3, 1.5]


@triton.jit
def descriptor_kernel(x, out):
    out.store([0, 0], x.load([0, 0]) * 3)


@triton.jit
def block_pointer_kernel(x, out):
    source = tl.make_block_ptr(x, (5, 16), (16, 1), (0, 0), (8, 16), (1, 0))
    target = tl.make_block_ptr(out, (8, 16), (16, 1), (0, 0), (8, 16), (1, 0))
    tl.store(target, tl.load(source, boundary_check=(0,), padding_option="nan") * 3)


def test_descriptors():
    x, out = random(5, 16), torch.ones(8, 16, dtype=BF16)
    descriptor_kernel[(1,)](*(TensorDescriptor.from_tensor(t, [8, 16]) for t in (x, out)))
    assert_same(out, torch.cat([x * 3, x.new_zeros(3, 16)]))


@pytest.mark.skipif(triton.__version__ >= "3.8", reason="block pointers have been removed")
def test_block_pointers():
    x, out = random(5, 16), torch.ones(8, 16, dtype=BF16)
    block_pointer_kernel[(1,)](x, out)
    assert_same(out, torch.cat([x * 3, x.new_full((3, 16), math.nan)]))


@triton.jit
def largest_kernel(x, out, n):
    i = tl.arange(0, 8)
    values = tl.load(x + i, i < n)
    print(values)
    tl.store(out, tl.max(values - values * 0))


def largest(x):
    out = x.new_empty(1)
    largest_kernel[(1,)](x, out, len(x))
    return out


def test_undefined_lanes_are_found():
    hazards = kernels.traced(largest, random(5))["hazards"]
    assert [(kind, line.source) for kind, _, line in hazards] == [
        ("undefined", "values = tl.load(x + i, i < n)")
    ]


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_a_nan_is_traced_to_its_line():
    (hazard,) = trace(largest, torch.full((8,), math.inf, dtype=BF16)).hazards
    assert "0 × inf" in hazard.text and "values * 0" in hazard.line.source


def test_a_block_prints_as_numbers(capsys):
    largest(torch.full((8,), -1.5, dtype=BF16))
    assert "-1.5 -1.5" in capsys.readouterr().out

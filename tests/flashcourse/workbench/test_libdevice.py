"""libdevice and simple assembly run on the CPU. What cannot run there is never blamed on its author."""

import types

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.extra.cuda.libdevice import expm1
from triton.language.extra.libdevice import tanh

from flashcourse.core.attempt import describe, failure_from
from flashcourse.core.verdict import State
from flashcourse.workbench import CannotSimulate
from flashcourse.workbench.tracer import trace

fast_exp, log2 = libdevice.fast_expf, tl.math.log2
aliases = types.SimpleNamespace(exp=tl.exp)


def numbers(dtype=torch.float32):
    """Some lie halfway between whole numbers."""
    x = 3 * torch.randn(64, generator=torch.Generator().manual_seed(0))
    x[:8] = torch.tensor([0.5, 1.5, 2.5, -2.5, 0, torch.inf, -torch.inf, torch.nan])
    return x.to(dtype)


@triton.jit
def call_kernel(x, out, F: tl.constexpr, SECOND: tl.constexpr):
    i = tl.arange(0, 64)
    result = F(tl.load(x + i)) if SECOND is None else F(tl.load(x + i), SECOND)
    tl.static_assert(result.dtype == out.dtype.element_ty)
    tl.store(out + i, result)


def call(function, x, second=None, dtype=None):
    out = torch.empty(64, dtype=dtype or x.dtype)
    call_kernel[(1,)](x, out, function, second)
    return out


_IN_TORCH = (
    "tanh exp exp2 expm1 log log2 log10 log1p rsqrt sqrt erf erfc floor ceil trunc isnan isinf abs "
    "sin cos tan sinh cosh asin acos atan asinh acosh atanh"
)
UNARY = {name: getattr(torch, name) for name in _IN_TORCH.split()} | {
    "rint": torch.round,
    "round": lambda x: x.sign() * (x.abs() + 0.5).floor() + x.clamp(0, 0),
    "rcp_rn": torch.reciprocal,
    "sqrt_rn": torch.sqrt,
    "normcdf": torch.special.ndtr,
}
FLOAT32_ONLY = {
    "fast_expf": torch.exp,
    "fast_logf": torch.log,
    "fast_log2f": torch.log2,
    "fast_tanhf": torch.tanh,
    "finitef": torch.isfinite,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_function_agrees_with_torch(dtype):
    x = numbers(dtype)
    for name, plain in (UNARY | FLOAT32_ONLY if dtype == torch.float32 else UNARY).items():
        if hasattr(libdevice, name):  # releases differ in a few
            got = call(getattr(libdevice, name), x, dtype=plain(x).dtype)
            torch.testing.assert_close(got, plain(x), equal_nan=True, msg=name)


def test_functions_of_two_arguments_and_of_whole_results():
    x = numbers().nan_to_num(1, 2, 3)
    torch.testing.assert_close(call(libdevice.pow, x, 3), x**3)
    torch.testing.assert_close(call(libdevice.pow, x, 1.5), x**1.5, equal_nan=True)
    torch.testing.assert_close(call(libdevice.fast_dividef, x, 3.0), x / 3)
    assert torch.equal(call(libdevice.llrint, x, dtype=torch.int64), x.round().long())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_dtype_that_libdevice_lacks_is_the_authors_mistake(dtype):
    with pytest.raises(TypeError, match="libdevice.tanh does not take (fp|bf)16") as caught:
        call(libdevice.tanh, numbers(dtype))
    assert "tl.float32" in caught.value.__notes__[0]


@triton.jit
def log_add_exp(a, b):
    return a + libdevice.log1p(fast_exp(b - a))


@triton.jit
def imports_kernel(x, out):
    i = tl.arange(0, 4)
    a = tl.load(x + i)
    total = tanh(a) + cuda_libdevice.erf(a) + expm1(a) + fast_exp(a) + log2(a) + aliases.exp(a)
    total += tl.extra.cuda.libdevice.rsqrt(a) + tl.extra.libdevice.exp2(a) + tl.math.sqrt(a)
    tl.store(out + i, total + tl.reduce(a, 0, log_add_exp))


def test_a_function_is_found_however_it_was_imported_and_is_counted():
    a, out = torch.tensor([0.5, 1, 2, 3]), torch.empty(4)
    seen = trace(imports_kernel[(1,)], a, out)
    expected = a.tanh() + a.erf() + a.expm1() + 2 * a.exp() + a.log2() + a.rsqrt() + a.exp2()
    torch.testing.assert_close(out, expected + a.sqrt() + a.logsumexp(0))
    counted = [operation.name for operation in seen.launches[0].programs[0].operations]
    assert counted == ["exp", "exp", "exp2"]


def test_a_nan_from_libdevice_is_traced_to_its_line():
    (hazard,) = trace(call, libdevice.log1p, torch.full((64,), -2.0)).hazards
    assert "domain" in hazard.text and "F(tl.load" in hazard.line.source


@triton.jit
def assembly_kernel(x, out, TEXT: tl.constexpr, PACK: tl.constexpr):
    i = tl.arange(0, 64)
    a = tl.load(x + i)
    tl.store(out + i, tl.inline_asm_elementwise(TEXT, "=r,r", [a], a.dtype, True, PACK))


def assembled(text, x, pack=1):
    out = torch.empty_like(x)
    assembly_kernel[(1,)](x, out, text, pack)
    return out


@pytest.mark.parametrize(
    ("text", "plain", "dtype", "pack"),
    [
        ("tanh.approx.f32 $0, $1;", torch.tanh, torch.float32, 1),
        ("\n{\n  ex2.approx.ftz.f32   $0,$1; // fast\n}\n", torch.exp2, torch.float32, 1),
        ("lg2.approx.f32 $0, $1;", torch.log2, torch.float32, 1),
        ("rcp.approx.ftz.f32 $0, $1;", torch.reciprocal, torch.float32, 1),
        ("tanh.approx.f16x2 $0, $1;", torch.tanh, torch.float16, 2),
        ("ex2.approx.ftz.bf16x2 $0, $1;", torch.exp2, torch.bfloat16, 2),
    ],
)
def test_one_instruction_of_assembly(text, plain, dtype, pack):
    x = numbers(dtype)
    torch.testing.assert_close(assembled(text, x, pack), plain(x), equal_nan=True)


def test_ftz_flushes_a_subnormal_result():
    x = torch.full((64,), -130.0)
    assert assembled("ex2.approx.f32 $0, $1;", x)[0] == 2**-130
    assert assembled("ex2.approx.ftz.f32 $0, $1;", x)[0] == 0


@triton.jit
def lacking_kernel(x, WHAT: tl.constexpr):
    a = tl.load(x + tl.arange(0, 64))
    if WHAT == "j0":
        libdevice.j0(a)
    elif WHAT == "add_rz":
        libdevice.add_rz(a, a)
    elif WHAT == "smid":
        tl.extra.cuda.smid()
    elif WHAT == "mul.f32":
        tl.inline_asm_elementwise("ex2.approx.f32 $0, $1; mul.f32 $0, $0, $1;", "=f,f", [a], a.dtype, True, 1)  # fmt: skip
    elif WHAT == "fp8e4b8":
        a.to(tl.float8e4b8)
    elif WHAT == "fp8e4b15":
        a.to(tl.float8e4b15)
    elif WHAT == "rtz":
        a.to(tl.float8e5, "rtz")
    else:
        tl.make_tensor_descriptor(x, [64], [1], [64]).atomic_add([0], a)


@pytest.mark.parametrize("what", ["j0", "add_rz", "smid", "mul.f32", "fp8e4b8", "fp8e4b15", "rtz", "descriptor_reduce"])  # fmt: skip
def test_what_cannot_be_simulated_is_named_and_not_checked(what):
    with pytest.raises(CannotSimulate, match=what) as caught:
        trace(lacking_kernel[(1,)], numbers(), what)
    report = describe(caught.value)
    verdict = failure_from(report).verdict
    assert verdict.state is State.NOT_CHECKED and caught.value.lacking in verdict.evidence
    assert report["in_kernel"] and not hasattr(caught.value, "__notes__")

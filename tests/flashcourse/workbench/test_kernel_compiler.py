"""Compiling with no driver, and the mistakes that only the compiler sees."""

import math

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl

from flashcourse.workbench import compiler

PLAIN_GLOBAL = 2.0


def undecorated(x):
    return x + 1


@triton.jit
def changes_shape(x, n):
    top = 0.0
    for _ in range(n):
        top = tl.maximum(top, tl.load(x + tl.arange(0, 16)))
    tl.store(x + tl.arange(0, 16), top)


@triton.jit
def breaks(x, n):
    for i in range(n):
        if i == 1:
            break
        tl.store(x, 1.0)


@triton.jit
def reads_global(x, n):
    tl.store(x, PLAIN_GLOBAL)


@triton.jit
def calls_python(x, n):
    tl.store(x, undecorated(tl.load(x)))


@triton.jit
def branches_on_a_block(x, n):
    if tl.arange(0, 16) < n:
        tl.store(x, 1.0)


@triton.jit
def uses_math(x, n):
    tl.store(x, math.sqrt(n))


@triton.jit
def thin_dot(x, n):
    block = tl.load(x + tl.arange(0, 16)[:, None] * 4 + tl.arange(0, 4)).to(tl.float16)
    tl.store(x, tl.sum(tl.dot(block, tl.trans(block))))


@triton.jit
def sets_in_a_branch(x, n):
    if n > 1:
        value = 1.0
    tl.store(x, value)


@triton.jit
def product(a, c, n, SIDE: tl.constexpr):
    square = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)
    total = tl.zeros([SIDE, SIDE], tl.float32)
    for i in range(n):
        total += tl.dot(tl.load(a + square + i * 16), tl.load(a + square + i * 32))
    tl.store(c + square, total)


def build_product(arch, side, **options):
    a, c = torch.ones(16, dtype=torch.float16), torch.zeros(16)
    (built,) = compiler.build(arch, product[(1,)], a, c, 7, side, **options)
    assert not c.any(), "compiling must run nothing"
    return built


@pytest.mark.parametrize(
    ("kernel", "meaning"),
    [
        (changes_shape, "(?s)At:  for _ in.*one type and one shape"),
        (breaks, "(?s)At:  break.*cannot be left early"),
        (reads_global, "(?s)At:  tl.store.*ordinary global"),
        (calls_python, "decorated with @triton.jit"),
        (uses_math, "math module"),
        (thin_dot, "(?s)At:  tl.store.*blocks share must be at least 16"),
        (sets_in_a_branch, "Set it before"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_what_interprets_but_does_not_compile_is_explained(kernel, meaning):
    kernel[(1,)](torch.ones(64), 3)
    with pytest.raises(compiler.WillNotCompile, match=meaning):
        compiler.build("sm_89", kernel[(1,)], torch.ones(64), 3)


def test_the_compiler_too_explains_a_block_as_a_condition():
    with pytest.raises(compiler.WillNotCompile, match="use tl.where"):
        compiler.build("sm_89", branches_on_a_block[(1,)], torch.ones(64), 3)


@triton.jit
def asserts_with_no_words(x):
    tl.static_assert(False)


def test_an_error_with_no_words_is_reported_by_its_class():
    with pytest.raises(compiler.WillNotCompile, match="says: CompileTimeAssertionFailure"):
        compiler.build("sm_89", asserts_with_no_words[(1,)], torch.ones(64))


@pytest.mark.slow
def test_each_target_gets_its_own_instruction_and_limit():
    builds = [build_product(arch, 128, num_stages=3, num_warps=8) for arch in compiler.TARGETS]
    assert [built.matrix_instruction for built in builds] == ["mma", "mma", "wgmma"]
    assert [built.fits for built in builds] == [True, False, True]
    assert builds[1].shared_bytes == 2 * 2 * 128 * 128 * 2  # two copies of two fp16 blocks
    assert "too much: 128 of 99" in compiler.table(builds)


@pytest.mark.slow
def test_a_sum_that_outgrows_the_registers_spills():
    roomy, cramped = (build_product("sm_80", side, num_warps=2) for side in (32, 128))
    assert roomy.spilled_bytes == 0 and 0 < roomy.registers < 255
    assert cramped.spilled_bytes > 0


def test_interpreting_leaves_the_compiler_as_it_was():
    @triton.jit
    def clipped(x, n):
        tl.store(x, min(n, tl.program_id(0) + 2) * tl.load(x + tl.arange(0, 2)).sum(0))

    x = torch.ones(2)
    clipped[(1,)](x, 5)
    assert x.tolist() == [4, 1]
    assert [built.kernel for built in compiler.build("sm_80", clipped[(1,)], x, 5)] == ["clipped"]


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match="choose from"):
        build_product("sm_12", 16)

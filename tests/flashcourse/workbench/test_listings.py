"""A kernel's IR, PTX and SASS, tied to its lines of source."""

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl

from flashcourse.notebook.namespace import readable
from flashcourse.workbench import compiler

FORMS = "ir", "ptx", "sass"
each_form = pytest.mark.parametrize("form", FORMS)

HELPER_CELL = """@triton.jit
def weights(s):
    top = tl.max(s, axis=1)
    return tl.exp2(s - top[:, None])
"""
KERNEL_CELL = """@triton.jit
def weighted(a, c, n):
    square = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    total = tl.zeros([32, 32], tl.float32)
    for i in range(n):
        x = tl.load(a + square + i * 1024)
        s = tl.dot(x, x)
        total += weights(s)
    tl.store(c + square, total, mask=square < n)
"""
SUM_CELL = """@triton.jit
def summed(x, n):
    total = 0.0
    for i in tl.range(n):
        for j in tl.range(i, n):
            total += tl.exp2(tl.load(x + j))
    tl.store(x, total)
"""


def run_cells(*cells):
    names = {"triton": triton, "tl": tl, "__name__": "__main__"}
    for name, source in cells:
        exec(compile(source, readable(name, source), "exec"), names)
    return names


def weighted(arch):
    """As in Jupyter, one cell's name is a path that does not exist."""
    names = run_cells(("/no/such/каталог/1.py", HELPER_CELL), ("<cell (2)>", KERNEL_CELL))
    a, c = torch.ones(16, dtype=torch.float16), torch.zeros(16)
    return arch, names["weighted"][(1,)], a, c, 7


@pytest.fixture(scope="module")
def code():
    (found,) = compiler.code(*weighted("sm_89"))
    return found


def places(listing):
    return {tuple((line.function, line.number) for line in row.origins) for row in listing}


@each_form
def test_each_kind_is_tied_to_its_line_through_helpers_in_other_cells(code, form):
    loop = getattr(code, form).inner_loop()
    assert places(loop.of_kind("copy")) == {(("weighted", 6),)}
    assert places(loop.of_kind("matrix")) == {(("weighted", 7),)}
    assert places(loop.of_kind("exponential")) == {(("weights", 4), ("weighted", 8))}
    assert loop.of_kind("wait") and loop.of_kind("shared") and not loop.of_kind("global")
    assert places(getattr(code, form).of_kind("global")) == {(("weighted", 9),)}


@pytest.mark.parametrize(
    ("form", "start"), [("ir", "tt.reduce"), ("ptx", "shfl"), ("sass", "SHFL")]
)
def test_code_from_tritons_own_library_is_tied_to_the_line_that_called_it(code, form, start):
    found = getattr(code, form).where(lambda row: row.opcode.startswith(start))
    assert {row.line.source for row in found} == {"top = tl.max(s, axis=1)"}


def test_a_line_is_chosen_by_text_or_number_and_includes_the_helpers_it_calls(code):
    sass = code.sass
    assert list(sass.from_line("tl.exp2(")) == list(sass.from_line(4, "weights"))
    assert {row.line.function for row in sass.from_line(4)} >= {"weights"}
    assert len(sass.from_line("weights(s)").of_kind("exponential")) == 8  # 32 × 32 over 128 threads
    assert not sass.from_line("absent")


def test_the_loop_is_the_one_that_a_build_counts(code):
    (built,) = compiler.build(*weighted("sm_89"))
    *opcodes, branch = (row.opcode for row in code.sass.inner_loop())
    assert (*opcodes, branch) == built.loops[0].opcodes and branch == "BRA"


def test_it_prints_and_displays_under_its_lines_of_source(code):
    title, line, row = str(code.sass.of_kind("exponential").summary()).splitlines()
    assert title == "SASS of weighted for sm_89: 8 instructions"
    assert line == "Line 4, in weights:  return tl.exp2(s - top[:, None])"
    assert row.split()[:3] == ["8", "×", "MUFU.EX2"]
    in_order = str(code.ir.inner_loop().of_kind("copy", "matrix").brief())
    assert in_order.index("tt.dot") < in_order.index("async_copy") and "tensor<" not in in_order
    assert str(code.ptx[:1]).splitlines()[0].endswith(": 1 instruction")
    assert "mask=square &lt; n" in code.ir._repr_html_() and "loc(" not in str(code.ir)
    assert "loc(" in code.ir.text and "swizzled_shared" in code.layouts["#shared"]


def test_a_wrong_request_says_what_to_do(code):
    with pytest.raises(ValueError, match="choose kinds from copy, wait"):
        code.sass.of_kind("copies")
    with pytest.raises(ValueError, match="before any other filter"):
        code.sass.of_kind("copy").inner_loop()
    with pytest.raises(TypeError, match="takes a slice"):
        code.sass[0]


def test_a_cached_kernel_does_not_point_at_an_earlier_sessions_cell():
    x = torch.ones(4)
    compiler.build("sm_90", run_cells(("<old>", SUM_CELL))["summed"][(1,)], x, 3)
    readable("<old>", "something = 'else'\n" * 9)
    (code,) = compiler.code("sm_90", run_cells(("<new>", SUM_CELL))["summed"][(1,)], x, 3)
    for form in FORMS:  # with no products, the innermost loop is still found
        loop = getattr(code, form).inner_loop()
        assert places(loop.of_kind("exponential")) == {(("summed", 6),)}
        assert not loop.from_line("tl.store")


def test_a_kernel_with_no_loop_says_so():
    @triton.jit
    def one(x):
        tl.store(x, 1.0)

    (code,) = compiler.code("sm_90", one[(1,)], torch.zeros(1))
    for form in FORMS:
        with pytest.raises(ValueError, match="of one has no loop"):
            getattr(code, form).inner_loop()

"""A Triton beginner's first hour: each error gets its own hint, or none."""

import linecache
import re

import pytest

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton

from flashcourse.checks import kernel_basics
from flashcourse.core.checking import CheckFailed
from tests.answers import edit

ADD = """
import math, numpy as np, torch, triton, triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n)
    y = tl.load(y_ptr + i, mask=i < n)
    square = tl.zeros([16, 32], tl.float32)
    pass
    tl.store(out_ptr + i, x + y, mask=i < n)

def triton_add(x, y):
    out = torch.empty_like(x)
    kernel[(triton.cdiv(len(x), 1024),)](x, y, out, len(x), BLOCK=1024)
    return out
"""
GRID = "(triton.cdiv(len(x), 1024),)"
BLOCK_POINTER = "tl.make_block_ptr(out_ptr, (n,), (1,), (0,), (BLOCK,), (0,))"
RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))
HAS_BLOCK_POINTERS, REMOVED = RELEASE < (3, 9), "has no block pointers"

EDITS = [
    (GRID, "triton.cdiv(len(x), 1024)", "needs its comma"),
    (GRID, "(len(x) / 1024,)", "`/` gives a float"),
    (f"[{GRID}]", "", "Launch a kernel with its grid"),
    ("triton.cdiv", "tl.cdiv", "A launcher uses triton.cdiv"),
    ("@triton.jit\n", "", "Decorate the kernel"),
    (", BLOCK=1024", "", "each of the kernel's parameters"),
    ("BLOCK=1024", "BLOCK=1024, warps=4", "each of the kernel's parameters"),
    ("(x, y, out,", "(x.numpy(), y, out,", "Pass a torch tensor"),
    ("BLOCK=1024", "BLOCK=1000", "power of two"),
    (": tl.constexpr", "", "Annotate a size"),
    ("tl.arange(0, BLOCK)", "tl.arange(BLOCK)", "takes both ends"),
    ("tl.program_id(0)", "tl.program_id()", "Name the grid's axis"),
    ("    out =", "    assert x.is_cuda\n    out =", "pass CPU tensors"),
    (
        "    out =",
        "    triton.runtime.driver.active.get_current_target()\n    out =",
        "query the GPU only",
    ),
    ("x + y, mask", "x + (y_ptr + i), mask", "A pointer is an address"),
    ("out_ptr + i, x + y", "x + y, out_ptr + i", "addresses first"),
    ("    return out", "    return total", "^$"),
    ("tl.program_id(0) * BLOCK", "tl.program_id(0) * BLOCKS", "Did you mean `BLOCK`"),
]
LINES = [
    ("x = x_ptr * 2.0", "A pointer is an address"),
    ("n = len(x_ptr)", "not a tensor"),
    ("x = tl.load(x_ptr + i / 1, i < n)", "Divide with `//`"),
    # Triton 3.9 accepts a chain of comparisons.
    *(
        [("x = tl.load(x_ptr + i, 0 <= i < n)", "each comparison in parentheses")]
        if RELEASE < (3, 9)
        else []
    ),
    ("x = x if x > 0 else y", "`if` needs one value"),
    ("x = tl.load(x_ptr + i, i < n and i >= 0)", "Between masks write `&`"),
    ("tl.store(out_ptr + i, x, mask=i[:, None] < i[None, :])", "a mask with one axis"),
    ("x = tl.load(x_ptr, other=0.0)", "Give both"),
    ("print(square[:3, :3])", "cannot be sliced"),
    ("x[0] = 1.0", "cannot be sliced"),
    ("square - tl.sum(square, 1)", r"needs `\[:, None\]`"),
    ("tl.dot(square, square)", "Is a tl.trans missing"),
    ("tl.dot(square, tl.trans(square).to(tl.float16))", "Cast to the other operand's"),
    ("tl.dot(x, y)", "For vectors, use tl.sum"),
    ("tl.dot(square, x)", "For vectors, use tl.sum"),
    ("tl.dot(square, tl.trans(square)[None, :, :])", "extra axes of size 1"),
    ("tl.dot(square, tl.zeros([2, 32, 16], tl.float32))", "the same number of axes"),
    *(
        (line, "only Triton's dtypes")
        for line in (
            "tl.zeros([16], torch.float32)",
            "tl.zeros([16], float)",
            "tl.zeros([16], 'float32')",
            "tl.full([16], 0.0, dtype=np.float32)",
            "tl.full([16], float('-inf'), torch.float32)",
            "x.to(torch.half)",
            "i.to(torch.long)",
            "tl.cast(x, torch.bfloat16)",
            "tl.sum(x, dtype=torch.float32)",
        )
    ),
    ("square @ square", r"Use tl.dot\(a, b\)"),
    ("tl.exp(x.to(tl.float16))", "needs float32"),
    ("np.exp(x)", "Use `tl`'s function" if RELEASE < (3, 9) else "only `tl` functions"),
    ("torch.exp(x)", "Use `tl`'s function"),
    ("x.astype(tl.float32)", "Convert with"),
    ("x.unsqueeze(1)", "Add an axis"),
    ("tl.sum(x, dim=0)", "called `axis`"),
    ("x**2", r"no `\*\*`"),
    ("tl.max(x, y)", "tl.maximum"),
    ("tl.zeros([16])", "no default dtype"),
    ("tl.static_assert(BLOCK == 1)", "static_assert is false"),
    (
        f"tl.store({BLOCK_POINTER}, x, mask=i < n)",
        "in place of a mask" if HAS_BLOCK_POINTERS else REMOVED,
    ),
    (
        f"tl.store({BLOCK_POINTER}, x.to(tl.float16), boundary_check=(0,))",
        "does not convert" if HAS_BLOCK_POINTERS else REMOVED,
    ),
    ('print("program", tl.program_id(0), "has offsets", i)', "Remove it"),
    ("tl.no_such_function(x)", "^$"),
    ("1 / 0", "^$"),
]


@pytest.mark.parametrize(("old", "new", "hint"), EDITS + [("pass", *line) for line in LINES])
def test_the_cause_is_the_errors_own(old, new, hint):
    source, names = edit(ADD, old, new), {"__name__": "__main__"}
    name = f"<cell {hash(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec"), names)
    with pytest.raises(CheckFailed) as caught:
        kernel_basics.add(names["triton_add"], [1000])
        kernel_basics.add_compiles(names["triton_add"], 1000)
    verdict = caught.value.verdict
    assert re.search(hint, verdict.cause), verdict
    assert len(verdict.details) < 10

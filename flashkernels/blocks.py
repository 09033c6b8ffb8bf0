"""Move a block of one head's rows between memory and a program, by pointers or by descriptor.

A `view` is one sequence of one head: (x, strides, batch, head, first row, number of rows), where x
is a (B, H, T, d) tensor or its descriptor. Only a packed sequence has a first row other than 0.

Each descriptor costs the host microseconds, so they are mainly for what a loop reads.
"""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.constexpr_function
def padded(d: int) -> int:
    """The columns of a block: a power of two, and at least the 16 that tl.dot needs."""
    return max(16, 1 << (d - 1).bit_length())


def describing(**sides: str) -> Callable[[Any], Any]:
    """Decorate a kernel: under DESCRIBED, each named tensor arrives as a descriptor of its tile.

    A `pre_hook` on each configuration could do this, but Triton then keeps no timings on disk.
    """

    def source(name: str, side: str) -> Callable[[dict[str, Any]], Any]:
        def make(arguments: dict[str, Any]) -> Tensor | TensorDescriptor:
            x = arguments[name]
            if not arguments["DESCRIBED"]:
                return x
            block = [1, 1, arguments[side], padded(x.shape[3])]
            return TensorDescriptor(x, list(x.shape), list(x.stride()), block)

        return make

    return triton.heuristics({name: source(name, side) for name, side in sides.items()})


@triton.jit
def within(rows_inside, D: tl.constexpr):
    """The mask of a block, from that of its rows."""
    inside = rows_inside[:, None]
    if padded(D) > D:
        inside &= tl.arange(0, padded(D))[None, :] < D
    return inside


@triton.jit
def _pointers(view, start, ROWS: tl.constexpr, D: tl.constexpr):
    # With a large stride, even the rows of one block can lie more than 2**31 elements apart.
    x, strides, batch, head, first, _ = view
    x += tl.cast(batch, tl.int64) * strides[0] + tl.cast(head, tl.int64) * strides[1]
    x += tl.cast(first + start, tl.int64) * strides[2]
    rows, columns = tl.arange(0, ROWS).to(tl.int64), tl.arange(0, padded(D)).to(tl.int64)
    return x + (rows[:, None] * strides[2] + columns * strides[3])


@triton.jit
def load_rows(
    view, start,
    ROWS: tl.constexpr, D: tl.constexpr, MAY_OVERHANG: tl.constexpr, DESCRIBED: tl.constexpr,
):  # fmt: skip
    """Rows of the sequence, from `start`. Those past its end, and columns past D, are zero."""
    if DESCRIBED:
        block = view[0].load([view[2], view[3], start, 0]).reshape(ROWS, padded(D))
    elif MAY_OVERHANG:
        inside = within(start + tl.arange(0, ROWS) < view[5], D)
        block = tl.load(_pointers(view, start, ROWS, D), mask=inside, other=0.0)
    elif padded(D) > D:
        inside = tl.arange(0, padded(D))[None, :] < D
        block = tl.load(_pointers(view, start, ROWS, D), mask=inside, other=0.0)
    else:
        block = tl.load(_pointers(view, start, ROWS, D))
    return block


@triton.jit
def store_rows(view, start, block, D: tl.constexpr):
    inside = within(start + tl.arange(0, block.shape[0]) < view[5], D)
    tl.store(_pointers(view, start, block.shape[0], D), block, mask=inside)


@triton.jit
def add_to_rows(view, start, block, D: tl.constexpr):
    """Atomically, since other programs add to the same rows."""
    inside = within(start + tl.arange(0, block.shape[0]) < view[5], D)
    tl.atomic_add(_pointers(view, start, block.shape[0], D), block, mask=inside, sem="relaxed")


@triton.jit
def row_offset(batch, head, first, H, T):
    """Where a sequence begins in a contiguous (B, H, T) tensor, which has a number for each row."""
    return (tl.cast(batch, tl.int64) * H + head) * T + first

"""Which block of which sequence and head a program takes.

The grid has one axis, since the other two end at 65,535. Heads are taken a few at a time, as many as
have room in L2 for what their programs stream. Among those the longest programs start first, so
that the short ones fill the gaps at the end.
"""

import triton
import triton.language as tl

from .gpus import Gpu
from .launches import Grid
from .layouts import Layout
from .sequences import find_sequence


def grid(x: Layout, boundaries: int, side: str) -> Grid:
    """A program for each block of rows of `x`, or with boundaries for each slot."""
    B, H, T, _ = x.shape
    if boundaries:
        return lambda tiles: ((T // tiles[side] + boundaries) * H,)
    return lambda tiles: (-(-T // tiles[side]) * H * B,)


def heads_together(gpu: Gpu, own: Layout, streamed: Layout) -> int:
    """How many heads of `own` to take at a time, when they stream two tensors like `streamed`."""
    _, H, T, d = streamed.shape
    head_bytes = 2 * H * T * d * streamed.dtype.itemsize // own.shape[1]
    room = gpu.l2_bytes // 2 // max(head_bytes, 1)
    return 1 << max(min(room, own.shape[0] * own.shape[1]).bit_length() - 1, 0)


@triton.jit
def locate(
    BOUNDS, boundaries, H, T, together,
    BLOCK: tl.constexpr, LAST_FIRST: tl.constexpr, SIDE: tl.constexpr,
):  # fmt: skip
    """The batch, the head, the packed sequence with its first row and length, and the block's row."""
    blocks = tl.cdiv(T, BLOCK) if BOUNDS is None else T // BLOCK + boundaries
    earlier = tl.program_id(0) // blocks // together * together
    heads = tl.minimum(together, tl.num_programs(0) // blocks - earlier)
    rank = tl.program_id(0) - earlier * blocks
    head, block = earlier + rank % heads, rank // heads
    if LAST_FIRST:
        block = blocks - 1 - block
    if BOUNDS is None:
        sequence, first, length = 0, 0, T
    else:
        sequence, first, length, block = find_sequence(BOUNDS, boundaries, block, 1, BLOCK, SIDE)
    return head // H, head % H, sequence, first, length, block * BLOCK

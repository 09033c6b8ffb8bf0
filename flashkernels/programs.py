"""Which block of which sequence and head a program takes.

The grid has one axis, since the other two end at 65,535. Heads are taken a few at a time, as many as
have room in L2 for what their programs stream. Among those the longest programs start first, so
that the short ones fill the gaps at the end.

Packed sequences are numbered in slots: sequence s has those from `cu_seqlens[s] // BLOCK + s`. That
is enough for all of its blocks, and at most one too many, so the host need not know any length.
"""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from .cards import card_of


def grid(x: Tensor, cu_seqlens: Tensor | None, side: str) -> Callable[[Any], tuple[int]]:
    """A program for each block of rows of `x`."""
    B, H, T, _ = x.shape
    if cu_seqlens is None:
        return lambda tiles: (-(-T // tiles[side]) * H * B,)
    return lambda tiles: ((T // tiles[side] + cu_seqlens.shape[0]) * H,)


def heads_together(own: Tensor, streamed: Tensor) -> int:
    """How many heads of `own` to take at a time, when they stream two tensors like `streamed`."""
    _, H, T, d = streamed.shape
    head_bytes = 2 * H * T * d * streamed.itemsize // own.shape[1]
    room = card_of(own.device).l2_bytes // 2 // max(head_bytes, 1)
    return 1 << max(min(room, own.shape[0] * own.shape[1]).bit_length() - 1, 0)


@triton.jit
def _boundary(CU_SEQLENS, boundaries, T, sequence):
    """Rows after the last boundary are one more sequence. Bad values cannot leave the tensor."""
    row = tl.load(CU_SEQLENS + sequence, mask=sequence < boundaries, other=T)
    return tl.minimum(tl.maximum(row, 0), T).to(tl.int32)


@triton.jit
def _find_sequence(CU_SEQLENS, boundaries, T, slot, BLOCK: tl.constexpr):
    """By bisection: the first row of the slot's sequence, its length, and the slot's block in it."""
    low, high = 0, boundaries
    while high - low > 1:
        middle = (low + high) // 2
        reached = _boundary(CU_SEQLENS, boundaries, T, middle) // BLOCK + middle <= slot
        low, high = tl.where(reached, middle, low), tl.where(reached, high, middle)
    first = tl.where(low > 0, _boundary(CU_SEQLENS, boundaries, T, low), 0)
    length = _boundary(CU_SEQLENS, boundaries, T, low + 1) - first
    return first, length, slot - (first // BLOCK + low)


@triton.jit
def locate(CU_SEQLENS, boundaries, H, T, together, BLOCK: tl.constexpr, LAST_FIRST: tl.constexpr):
    """The batch, the head, the sequence's first row and length, and the block's row within it."""
    blocks = tl.cdiv(T, BLOCK) if CU_SEQLENS is None else T // BLOCK + boundaries
    earlier = tl.program_id(0) // blocks // together * together
    heads = tl.minimum(together, tl.num_programs(0) // blocks - earlier)
    turn = tl.program_id(0) - earlier * blocks
    head, block = earlier + turn % heads, turn // heads
    if LAST_FIRST:
        block = blocks - 1 - block
    if CU_SEQLENS is None:
        first, length = 0, T
    else:
        first, length, block = _find_sequence(CU_SEQLENS, boundaries, T, block, BLOCK)
    return head // H, head % H, first, length, block * BLOCK

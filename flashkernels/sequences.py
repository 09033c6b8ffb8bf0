"""The boundaries of packed sequences: checked on the GPU, and read by each program.

The host cannot check them without waiting for the GPU. So one small kernel copies them into BOUNDS:
a flag that says whether they are valid, and then each boundary of the queries beside that of the keys.
It adds a last pair, which makes one more sequence of any rows after the last boundary. Invalid
boundaries become a single sequence that attends to nothing, and whose results are NaN.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import inputs
from .gpus import INTERPRETER, Gpu
from .launches import Launch
from .layouts import Layout

QUERIES, KEYS = tl.constexpr(0), tl.constexpr(1)
BOUNDARIES_AT_A_TIME = 256


@triton.jit
def _count_faults(CU_SEQLENS, stride, at, boundaries, T):
    CU_SEQLENS += at.to(tl.int64) * stride
    row = tl.load(CU_SEQLENS, mask=at < boundaries, other=T)
    before = tl.load(CU_SEQLENS - stride, mask=(at > 0) & (at < boundaries), other=0)
    return tl.sum(((row < before) | (row > T) | (at == 0) & (row != 0)).to(tl.int32))


@triton.jit
def _copy(BOUNDS, CU_SEQLENS, stride, at, boundaries, T, valid):
    row = tl.load(CU_SEQLENS + at.to(tl.int64) * stride, mask=at < boundaries, other=0)
    row = tl.where(at < boundaries, tl.where(valid, row, 0), T)
    tl.store(BOUNDS + 1 + 2 * at, row, mask=at <= boundaries)


@triton.jit(do_not_specialize=("q_stride", "k_stride", "boundaries", "Tq", "Tk"))
def bounds_kernel(CU_Q, CU_K, BOUNDS, q_stride, k_stride, boundaries, Tq, Tk, BLOCK: tl.constexpr):
    faults = 0
    for start in range(0, boundaries, BLOCK):
        at = start + tl.arange(0, BLOCK)
        faults += _count_faults(CU_Q, q_stride, at, boundaries, Tq)
        faults += _count_faults(CU_K, k_stride, at, boundaries, Tk)
    tl.store(BOUNDS, faults == 0)
    for start in range(0, boundaries + 1, BLOCK):
        at = start + tl.arange(0, BLOCK)
        _copy(BOUNDS + QUERIES, CU_Q, q_stride, at, boundaries, Tq, faults == 0)
        _copy(BOUNDS + KEYS, CU_K, k_stride, at, boundaries, Tk, faults == 0)


class Bounds:
    """Makes BOUNDS from boundaries of one layout."""

    def __init__(self, gpu: Gpu, cu_q: Layout, cu_k: Layout, Tq: int, Tk: int) -> None:
        self.count = cu_q.shape[0]
        self._rows = (Tq, Tk) if gpu is INTERPRETER else None
        scalars = {"q_stride": cu_q.strides[0], "k_stride": cu_k.strides[0], "Tq": Tq, "Tk": Tk}
        scalars |= {"boundaries": self.count, "BLOCK": BOUNDARIES_AT_A_TIME}
        self._launch = Launch(bounds_kernel, lambda _: (1,), scalars)

    def __call__(self, cu_q: Tensor, cu_k: Tensor | None) -> Tensor:
        if self._rows:
            inputs.check_boundaries("cu_seqlens", cu_q, self._rows[0])
            if cu_k is not None:
                inputs.check_boundaries("cu_seqlens_k", cu_k, self._rows[1])
        bounds = cu_q.new_empty(2 * self.count + 3, dtype=torch.int32)
        self._launch(cu_q, cu_q if cu_k is None else cu_k, bounds)
        return bounds


@triton.jit
def _boundary(BOUNDS, sequence, SIDE: tl.constexpr):
    return tl.load(BOUNDS + 1 + 2 * sequence + SIDE)


@triton.jit
def find_sequence(BOUNDS, boundaries, slot, repeats, BLOCK: tl.constexpr, SIDE: tl.constexpr):
    """By bisection: the slot's sequence, its first row, its length, and the slot's block in it.

    Sequence s has the slots from `first row * repeats // BLOCK + s`. That is enough for all of its
    blocks, and at most one too many, so the host need not know any length.
    """
    low, high = 0, boundaries
    while high - low > 1:
        middle = (low + high) // 2
        reached = _boundary(BOUNDS, middle, SIDE) * repeats // BLOCK + middle <= slot
        low, high = tl.where(reached, middle, low), tl.where(reached, high, middle)
    first = _boundary(BOUNDS, low, SIDE)
    length = _boundary(BOUNDS, low + 1, SIDE) - first
    return low, first, length, slot - (first * repeats // BLOCK + low)


@triton.jit
def streamed_rows(BOUNDS, sequence, T, SIDE: tl.constexpr):
    """The first row and the length of what a program loops over."""
    if BOUNDS is None:
        first, length = 0, T
    else:
        first = _boundary(BOUNDS, sequence, SIDE)
        length = (_boundary(BOUNDS, sequence + 1, SIDE) - first) * tl.load(BOUNDS)
    return first, length


@triton.jit
def nan_if_invalid(BOUNDS, x):
    if BOUNDS is not None:
        x = tl.where(tl.load(BOUNDS) != 0, x, float("nan"))
    return x

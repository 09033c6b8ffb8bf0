"""A Triton kernel small enough to count by hand, which a second process can import too."""

import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl


@triton.jit
def copy_kernel(x, y, n, shift, step):
    i = tl.program_id(0) * step + tl.arange(0, 4)
    tl.store(y + i + shift, tl.load(x + i, mask=i < n), mask=i < n)


def copy(x, y=None, programs=3, shift=0, step=4):
    y = torch.empty(len(x)) if y is None else y
    copy_kernel[(programs,)](x, y, len(x), shift, step)
    return y

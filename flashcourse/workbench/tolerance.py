"""The one rule for how far a kernel's result may lie from the float64 one."""

from typing import TypeVar

import torch
from torch import Tensor

ERROR_MULTIPLE = 4

Size = TypeVar("Size", float, Tensor)


def allowed_error(
    exact: Tensor, plain: Tensor, dtype: torch.dtype, size: float, amplified: float
) -> float:
    """`plain` is what ordinary PyTorch gives in `dtype`.

    The flash-attention project's tests allow a multiple of its error. That error can be zero, as at
    T=1, so two terms are added: one rounding of a result of this `size`, and 16 roundings of the
    float32 sums inside the kernel, which reach the result multiplied by `amplified`.
    """
    return from_plain_error(float((plain - exact).abs().max()), dtype, size, amplified)


def from_plain_error(own: Size, dtype: torch.dtype, size: Size, amplified: float) -> Size:
    """`allowed_error`, given ordinary PyTorch's `own` error in whichever norm `size` is measured."""
    inside = 16 * torch.finfo(torch.float32).eps * amplified
    return ERROR_MULTIPLE * own + torch.finfo(dtype).eps * size + inside

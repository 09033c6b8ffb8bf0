"""Ways to hold the same values with other strides."""

from collections.abc import Callable

import torch
from torch import Tensor

Layout = Callable[[Tensor], Tensor]

BROADCAST = -1
"""The layout in which an axis along which nothing changes has stride 0."""


def _spaced(x: Tensor) -> Tensor:
    """A slice of a larger tensor, whose other elements are NaN, or else -1."""
    larger = x.new_full([size + 3 for size in x.shape], torch.nan if x.is_floating_point() else -1)
    return larger[tuple(slice(1, size + 1) for size in x.shape)].copy_(x)


def _swapped(a: int, b: int) -> Layout:
    return lambda x: x.transpose(a, b).contiguous().transpose(a, b)


# By the number of axes.
_LAYOUTS: dict[int, list[Layout]] = {
    1: [lambda x: _spaced(x[:, None])[:, 0]],
    2: [_spaced, _swapped(0, 1)],
}
_MORE_AXES: list[Layout] = [_swapped(0, 1), _spaced, _swapped(-1, -2), _swapped(1, 2)]


def _expanded(x: Tensor) -> Tensor:
    small = x
    for axis in range(x.ndim):
        if bool((small == small.narrow(axis, 0, 1)).all()):
            small = small.narrow(axis, 0, 1)
    return small.clone(memory_format=torch.contiguous_format).expand(x.shape)


def laid_out(layout: int, *tensors: Tensor) -> tuple[Tensor, ...]:
    """Give the tensors other strides. 0 changes none; otherwise each gets the next layout from this one."""
    if layout == BROADCAST:
        return tuple(map(_expanded, tensors))
    choices = (
        (index, x, _LAYOUTS.get(x.ndim, _MORE_AXES)) for index, x in enumerate(tensors, layout)
    )
    return tuple(ways[index % len(ways)](x) for index, x, ways in choices) if layout else tensors


def in_words(layout: int) -> str:
    return {0: "", BROADCAST: "broadcast, with strides of 0"}.get(layout, "not contiguous")


def with_row_stride(x: Tensor, stride: int) -> Tensor:
    """A copy of `x` whose rows are `stride` elements apart."""
    rows = x.new_zeros(*x.shape[:-1], stride)
    return rows[..., : x.shape[-1]].copy_(x)

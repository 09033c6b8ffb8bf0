"""All of a tensor that can change how a kernel is compiled or launched, without its values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

Key = tuple[Any, ...]


def key_of(x: Tensor) -> Key:
    """The fields of its `Layout`. Each call makes these, and a plain tuple is quicker to make."""
    return x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % 16, x.is_neg()


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    misalignment: int
    negated: bool

    @property
    def batched(self) -> "Layout":
        """As (B, H, T, d). Packed sequences, of shape (T, H, d), are one batch."""
        if len(self.shape) == 4:
            return self
        (T, H, d), (row, head, column) = self.shape, self.strides
        return self._replace(shape=(1, H, T, d), strides=(0, head, row, column))

    @property
    def describable(self) -> bool:
        """Whether every row is contiguous and starts on a multiple of 16 bytes, as TMA needs."""
        *outer, column = self.strides
        aligned = all(stride and stride * self.dtype.itemsize % 16 == 0 for stride in outer)
        return aligned and column == 1 and not self.misalignment

    def fresh(self, d: int | None = None) -> "Layout":
        """That of a new, contiguous tensor of this shape, or with another head dimension."""
        shape = *self.shape[:-1], d or self.shape[-1]
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return self._replace(shape=shape, strides=strides, misalignment=0)

    def streamed_strides(self, row_axis: int = 2) -> tuple[Any, ...]:
        """With the distance between contiguous rows as a constant, which saves registers in a loop.

        It depends on d and the heads but not on T, so few values of it are ever compiled for.
        """
        strides: list[Any] = list(self.strides)
        if strides[3] == 1:
            strides[row_axis] = tl.constexpr(strides[row_axis])
        return tuple(strides)


def keys_of(*tensors: Tensor | None) -> tuple[Key | None, ...]:
    return tuple([None if x is None else key_of(x) for x in tensors])


def layouts_of(keys: Sequence[Key | None]) -> list[Any]:
    """A `Layout` for each key that is not None."""
    found = [Layout(*key) if key else None for key in keys]
    if any(layout and layout.negated for layout in found):
        raise ValueError("a tensor is a negated view of its memory: call its resolve_neg() first")
    return found

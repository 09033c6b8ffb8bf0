"""What is known about each tensor's storage during a traced call."""

from dataclasses import dataclass, field

import numpy as np
import torch


def positions(tensor: torch.Tensor) -> np.ndarray:
    """Where each element is in the tensor's storage, in an array of the tensor's shape."""
    axes = np.indices(tuple(tensor.shape), sparse=True)
    steps = (axis * stride for axis, stride in zip(axes, tensor.stride(), strict=True))
    return np.asarray(sum(steps, start=tensor.storage_offset()))


@dataclass(eq=False)
class Buffer:
    storage: torch.UntypedStorage
    """Held so that its address is not given to another tensor while the trace lasts."""
    has_value: np.ndarray
    """One flag a byte, since views of one storage may differ in dtype."""
    origins: set[int] = field(default_factory=set)
    is_new: bool = False

    def flags(self, width: int) -> np.ndarray:
        """`has_value` for elements of `width` bytes, as a view."""
        return self.has_value[::width]


class Memory:
    def __init__(self) -> None:
        self._buffers: dict[int, Buffer] = {}

    def buffer(self, tensor: torch.Tensor) -> Buffer:
        """A storage that is seen for the first time is taken to be full of values."""
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._buffers:
            self._buffers[storage.data_ptr()] = Buffer(storage, np.ones(storage.nbytes(), bool))
        return self._buffers[storage.data_ptr()]

    def has_value(self, tensor: torch.Tensor) -> np.ndarray:
        return self.buffer(tensor).flags(tensor.itemsize)[positions(tensor)]

    def set_has_value(self, tensor: torch.Tensor, flags: np.ndarray | bool) -> None:
        self.buffer(tensor).flags(tensor.itemsize)[positions(tensor)] = flags

    @property
    def new_bytes(self) -> int:
        return sum(b.storage.nbytes() for b in self._buffers.values() if b.is_new)

"""Bring back the tensors that an answer makes, with their strides, which a plain reply would lose."""

from collections.abc import Callable
from typing import Any

import torch

from flashcourse.core.calls import passes_arguments_on

MOST_STORED = 2**17
"""The elements of memory that a tensor may span. Of a larger one, only the shape is sent."""
MOST_ITEMS = 64
"""A longer list is cut off here."""


def _described(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_described(item) for item in value[:MOST_ITEMS]]
    if not isinstance(value, torch.Tensor):
        return value
    steps = zip(value.shape, value.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in steps) if value.numel() else 0
    memory = value.detach().as_strided([span], [1]).cpu() if span <= MOST_STORED else None
    return {"shape": tuple(value.shape), "strides": value.stride(), "memory": memory}


@passes_arguments_on
def made(answer: Callable[..., Any], /, *args: Any) -> Any:
    """The result, in which each tensor has become its shape, its strides and the memory it spans."""
    return _described(answer(*args))

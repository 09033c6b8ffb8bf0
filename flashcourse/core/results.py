"""Read what an answer returned, and say plainly when it has the wrong form."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flashcourse.core.checking import CheckFailed


def kind_of(value: object) -> str:
    """A returned value, in a few words."""
    if value is None:
        return "None (is a `return` missing?)"
    if isinstance(value, np.ndarray):
        return f"one array of shape {value.shape}"
    if isinstance(value, tuple | list):
        return f"{len(value)} values"
    return repr(value)[:60]


def unpack(result: Any, names: Sequence[str]) -> tuple[Any, ...]:
    """The parts of a result that should be a tuple of `names`; a list or 1-D array will do."""
    flat_array = isinstance(result, np.ndarray) and result.ndim == 1
    if not (isinstance(result, tuple | list) or flat_array) or len(result) != len(names):
        raise CheckFailed(f"it should return ({', '.join(names)}), but returned {kind_of(result)}")
    return tuple(result)


def as_array(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """`value` as float64, if it is made of real numbers and has `shape`."""
    try:
        if hasattr(value, "double"):  # NumPy cannot read a tensor in bf16 or FP8
            value = value.double()
        array = np.asarray(value)
        if isinstance(value, int):  # one too large for int64 would become an object
            array = np.asarray(float(value))
    except (TypeError, ValueError, OverflowError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        wanted = f"an array of shape {shape}" if shape else "a number"
        raise CheckFailed(f"{name} should be {wanted}, but is {kind_of(value)}")
    if array.shape != shape:
        extra_axis = array.ndim > len(shape) and array.size == np.prod(shape)
        raise CheckFailed(
            f"{name} has shape {array.shape}, but should have shape {shape}",
            "Drop the axis of length 1, which `keepdims` leaves behind." if extra_axis else "",
        )
    return array.astype(np.float64)


def as_number(value: Any, name: str) -> float:
    return float(as_array(value, name, ()))


def close(got: Any, expected: Any, tolerance: float | np.ndarray = 1e-6) -> bool:
    """Whether every entry is within an absolute `tolerance`. NaN is close to nothing."""
    return bool(np.all((got == expected) | (np.abs(got - expected) <= tolerance)))


def worst_error(got: np.ndarray, expected: np.ndarray) -> str:
    """Where `got` is furthest from `expected`, as a sentence."""
    bad = np.argwhere(~np.isfinite(got) & np.isfinite(expected))
    if len(bad):
        return f"It contains {got[tuple(bad[0])]}, first in row {bad[0][0]}."
    errors = np.abs(got - expected)
    row = np.unravel_index(np.argmax(errors), errors.shape)[0]
    return f"Largest error {errors.max():.2g}, in row {row}."

"""Round to bf16, and towards zero, as a GPU does. NumPy has no bf16, so float32 holds its values."""

from typing import Any

import numpy as np

LARGEST_BF16 = (2 - 2**-7) * 2.0**127
_KEPT, _DROPPED, _NAN = np.uint32(0xFFFF0000), np.uint32(0xFFFF), np.uint32(0x7FFF0000)


def towards_zero(numbers: np.ndarray, dtype: Any) -> np.ndarray:
    """As one of NumPy's floats. A finite number stays finite."""
    nearest = numbers.astype(dtype)
    return np.where(np.abs(nearest) > np.abs(numbers), np.nextafter(nearest, 0), nearest)


def _float32_bits(numbers: np.ndarray) -> np.ndarray:
    """The last bit is set where digits were lost, so that rounding again sees no false tie."""
    if numbers.dtype == np.float32:
        return numbers.view(np.uint32)
    wide = numbers.astype(np.float64)
    narrow = towards_zero(wide, np.float32)
    return narrow.view(np.uint32) | (narrow != wide)


def to_bf16(numbers: np.ndarray, truncate: bool = False) -> np.ndarray:
    """To the nearest, ties to even; or else towards zero."""
    bits = _float32_bits(np.asarray(numbers))
    if (bits & _DROPPED).any():
        carried = bits if truncate else bits + 0x7FFF + (bits >> 16 & 1)
        bits = np.where(np.isnan(numbers), _NAN, carried & _KEPT)
    return bits.view(np.float32)


def bf16_codes(values: np.ndarray) -> np.ndarray:
    """The 16 bits that stand for each bf16 value in memory."""
    return np.asarray(values.view(np.uint32) >> 16, np.uint16)


def bf16_values(codes: np.ndarray) -> np.ndarray:
    return np.asarray(codes.view(np.uint16).astype(np.uint32) << 16).view(np.float32)

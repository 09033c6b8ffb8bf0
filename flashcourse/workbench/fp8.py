"""FP8 as a GPU converts it: to the nearest, ties to even, and saturating. Codes are uint8."""

import numpy as np
import torch

from flashcourse.workbench import CannotSimulate

_VALUES = {
    name: torch.arange(256, dtype=torch.uint8).view(dtype).double().numpy()
    for name, dtype in {"fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}.items()
}
_SIGN, _NAN = 0x80, 0x7F


def _values(name: str) -> np.ndarray:
    if name not in _VALUES:
        raise CannotSimulate(f"the FP8 format {name}")
    return _VALUES[name]


def decode(codes: np.ndarray, name: str) -> np.ndarray:
    return _values(name)[codes]


def encode(numbers: np.ndarray, name: str) -> np.ndarray:
    positive = _values(name)[:_SIGN]
    finite = positive[np.isfinite(positive)]
    halfway, size = (finite[1:] + finite[:-1]) / 2, np.abs(numbers.astype(np.float64))
    below, above = (np.searchsorted(halfway, size, side) for side in ("left", "right"))
    codes = np.where(below % 2 == 0, below, above) | _SIGN * np.signbit(numbers)
    return np.where(np.isnan(numbers), _NAN, codes).astype(np.uint8)

"""Measure how much memory a call holds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flashcourse.core.checking import NotChecked
from flashcourse.measure import peak_bytes


def require_tracking() -> None:
    n_bytes = 2**16
    if min(peak_bytes(bytearray, n_bytes), peak_bytes(np.ones, n_bytes, bool)) < n_bytes:
        raise NotChecked("This Python does not report memory as it is allocated.")


def peaks(answer: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[int]:
    """Peak bytes of each call. The first is made twice, so that lazy imports are not counted."""
    require_tracking()
    answer(*calls[0])
    return [peak_bytes(answer, *args) for args in calls]


def bytes_per_token(answer: Callable[..., Any], short: Any, long: Any, extra_tokens: int) -> float:
    """What each further token adds to the peak, between two calls. Costs that are fixed cancel."""
    short_peak, long_peak = peaks(answer, [short, long])
    return (long_peak - short_peak) / extra_tokens

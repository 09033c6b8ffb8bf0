"""Record which parts of a cache an answer passes to the function that it was given."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def passed_chunks(
    answer: Callable[..., Any],
    attend: Callable[..., Any],
    q: np.ndarray,
    K: np.ndarray,
    V: np.ndarray,
    bounds: Sequence[int],
) -> list[list[int]]:
    """The tokens in each call of `attend`. A token is known by its key, so a copy counts too."""
    calls = []
    labels = K[0, :, 0].copy()

    def watched(q: np.ndarray, K: np.ndarray, V: np.ndarray) -> Any:
        calls.append(np.flatnonzero(np.isin(labels, K)).tolist())
        return attend(q, K, V)

    answer(watched, q, K, V, bounds)
    return calls

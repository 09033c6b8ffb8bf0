"""Follow a value from the line that made it, through a kernel's operations, to where it does harm.

An origin belongs to a whole block. It is dropped once the block no longer holds what was followed.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from flashcourse.workbench.lines import authors_line
from flashcourse.workbench.records import Hazard

_NAN_FROM = {
    "fsub": "inf - inf",
    "fadd": "inf - inf",
    "fmul": "0 × inf",
    "dot": "0 × inf, or inf - inf",
    "fdiv": "0 / 0, or inf / inf",
    "libdevice": "an argument outside a function's domain",
}
_INF_FROM = {
    "fdiv": "a division by 0",
    "log": "the logarithm of 0",
    "log2": "the logarithm of 0",
    "libdevice": "a function whose result is infinite or too large",
}


class Value(NamedTuple):
    data: np.ndarray
    origin: Hazard | None


class Follower(Protocol):
    found: list[Hazard]

    def origin(self, operation: str, inputs: Sequence[Value], output: np.ndarray) -> Hazard | None:
        """The origin of an operation's result."""

    def stored(self, value: Value, mask: np.ndarray) -> None: ...


def _has(test: np.ufunc, data: np.ndarray) -> bool:
    return data.dtype.kind == "f" and bool(test(data).any())


def _only_passes_on(with_inf: Sequence[Value], output: np.ndarray) -> bool:
    """Whether each inf was there before. A masked score does not excuse its neighbour's overflow."""
    if any(x.data.shape != output.shape for x in with_inf):
        return True
    return not (np.isinf(output) & ~np.any([np.isinf(x.data) for x in with_inf], axis=0)).any()


class NonFinite:
    """Finds where each NaN or inf that is stored began. An inf that is written out has no origin."""

    def __init__(self) -> None:
        self.found: list[Hazard] = []
        self._latest_nan: Hazard | None = None
        self._of_nan: set[Hazard | None] = set()
        self._first_stored: dict[bool, Hazard] = {}
        """By whether what was stored was a NaN."""

    def behind(self, is_nan: bool) -> Hazard | None:
        """The origin of a NaN, or of an inf, in memory. One of the other kind may be harmless."""
        origins = filter(None, [self._first_stored.get(is_nan), *self.found])
        return next((x for x in origins if is_nan or x not in self._of_nan), None)

    def origin(self, operation: str, inputs: Sequence[Value], output: np.ndarray) -> Hazard | None:
        if output.dtype.kind != "f" or np.isfinite(output).all():
            return None
        with_nan, with_inf = ([x for x in inputs if _has(t, x.data)] for t in (np.isnan, np.isinf))
        inherited = next((x.origin for x in (*with_nan, *with_inf) if x.origin), None)
        is_nan = _has(np.isnan, output)
        if inherited or not inputs:
            found = inherited
        elif operation == "masked_load":  # stored earlier, or else there before the launch
            unset = self._new("a NaN is loaded from memory") if is_nan else None
            found = self.behind(is_nan) or unset
        elif with_nan:  # `.T` does not pass its origin on
            found = self._latest_nan
        elif is_nan:
            found = self._new(f"the first NaN comes from {_NAN_FROM.get(operation, operation)}")
            self._of_nan.add(found)
        elif _only_passes_on(with_inf, output):
            found = None
        else:
            how = _INF_FROM.get(operation, f"an overflow of {output.dtype}")
            found = self._new(f"the first inf comes from {how}")
        self._latest_nan = found if is_nan else self._latest_nan
        return found

    def stored(self, value: Value, mask: np.ndarray) -> None:
        stored = np.where(mask, value.data, 0)
        if value.origin and not np.isfinite(stored).all():
            self.found.append(value.origin)
            self._first_stored.setdefault(bool(np.isnan(stored).any()), value.origin)

    @staticmethod
    def _new(text: str) -> Hazard:
        return Hazard("non-finite", text, authors_line())


class NarrowOffsets:
    """Finds 32-bit arithmetic that reaches `limit` on its way into an address.

    With small tensors whose offsets reach `limit` only along one axis, that stands for 2³¹.
    """

    def __init__(self, limit: int) -> None:
        self.found: list[Hazard] = []
        self._limit = limit

    def origin(self, operation: str, inputs: Sequence[Value], output: np.ndarray) -> Hazard | None:
        inherited = next((x.origin for x in inputs if x.origin and x.origin.kind == "wrap"), None)
        if operation == "addptr":
            self.found += filter(None, [inherited])
            return None
        if output.dtype.kind not in "iu" or np.abs(output).max() < self._limit:
            return None
        if inherited is None and operation == "mul" and output.itemsize <= 4:
            return Hazard("wrap", "an offset is computed in 32 bits", authors_line())
        return inherited

    def stored(self, value: Value, mask: np.ndarray) -> None:
        pass

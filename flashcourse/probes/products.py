"""Count the NumPy operations that multiply one marked number by another.

A check plants TINY in two inputs. Where two such entries meet, their product underflows to zero:
the result is unharmed, but the processor raises a flag, and NumPy reports it once an operation.
That shows which scores were computed, and in how many pieces, however the code is written.
Arithmetic on plain Python floats is not seen. Where there are no flags, `underflows` counts instead.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from flashcourse.core.checking import NotChecked
from flashcourse.probes import underflows

TINY = 1e-200
# Private, but replacing it is the only way to count inside an answer's own `np.errstate`.
SETTINGS_MODULE, SETTINGS_FUNCTION = "numpy._core._ufunc_config", "_make_extobj"


@contextlib.contextmanager
def _replaced(namespace: dict[str, Any], old: object, new: object) -> Iterator[None]:
    names = [name for name, value in namespace.items() if value is old]
    namespace.update(dict.fromkeys(names, new))
    try:
        yield
    finally:
        namespace.update(dict.fromkeys(names, old))


def _marked(operand: Any) -> Any:
    if not isinstance(operand, np.ndarray):
        return operand
    return ((operand != 0) & (np.abs(operand) < 1e10 * TINY)).astype(float)


def count(answer: Callable[..., Any], *args: Any) -> int:
    events = 0
    real_einsum = np.einsum
    # If these have gone, nothing is replaced, and `_counter` finds that out.
    settings = getattr(sys.modules.get(SETTINGS_MODULE), "__dict__", {})
    real_settings: Any = settings.get(SETTINGS_FUNCTION, object())

    def note(*_: object) -> None:
        nonlocal events
        events += 1

    def einsum(*operands: Any, **options: Any) -> Any:
        """einsum never reports underflow, so repeat it on the marks alone."""
        marks = [_marked(operand) for operand in operands]
        several = sum(isinstance(mark, np.ndarray) for mark in marks) > 1
        if several and np.any(real_einsum(*marks)):
            note()
        return real_einsum(*operands, **options)

    def keep_listening(**options: Any) -> Any:
        return real_settings(**options | {"under": "call", "call": note})

    with (
        np.errstate(under="call", call=note),
        _replaced(settings, real_settings, keep_listening),
        _replaced(vars(np), real_einsum, einsum),
        _replaced(getattr(answer, "__globals__", {}), real_einsum, einsum),
    ):
        answer(*args)
    return events


WAYS: Sequence[Callable[..., int]] = count, underflows.count


def _multiply_silently(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return a * b


def _counter() -> Callable[..., int]:
    """The first way of counting that sees a known underflow. Raises NotChecked if it is not reliable."""
    marks = np.full((3, 3), TINY)
    for way in WAYS:
        if not all(way(product, marks, marks) for product in (np.multiply, np.matmul, np.dot)):
            continue
        if not way(_multiply_silently, marks, marks):
            raise NotChecked(
                f"NumPy {np.__version__} has moved or changed {SETTINGS_MODULE}.{SETTINGS_FUNCTION}, "
                "which this check needs to see the work that is done."
            )
        return way
    raise NotChecked("NumPy reports no underflow here, so the work that is done cannot be seen.")


def marked_products(
    answer: Callable[..., Any], marked: Sequence[Any], control: Sequence[Any]
) -> int:
    """Operations that multiplied one mark by another. With the `control` arguments, none can meet."""
    with_marks, without = counts(answer, [marked, control])
    return with_marks - without


def counts(answer: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[int]:
    """The operations that underflowed, in each call."""
    counter = _counter()
    return [counter(answer, *args) for args in calls]

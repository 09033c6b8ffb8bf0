"""Count the NumPy operations that underflow where no flag reports it: in WebAssembly, or before NumPy 2.3.

Each operation that can underflow is first tried separately, in float64. One that cannot be
tried like that makes the count unknown.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from flashcourse.core.checking import NotChecked
from flashcourse.probes.wrapping import wrapped

Rule = Callable[..., Any]
"""Given an operation and its arguments, says whether it underflows. Raises if it cannot tell."""

_SMALLEST = float(np.finfo(float).smallest_normal)
_LOG_SMALLEST = {np.logaddexp: np.log(_SMALLEST), np.logaddexp2: np.log2(_SMALLEST)}
_MARK_EXPONENT = np.finfo(float).minexp // 2
_FOR_THE_RESULT = ("out", "dtype", "casting", "order", "subok")


def _floats(operand: Any) -> np.ndarray:
    return np.asarray(operand).astype(float, casting="same_kind", copy=False)


def _marks(operand: Any) -> np.ndarray:
    """Which entries are so small that a product of two underflows. Zero's exponent is 0."""
    return np.frexp(_floats(operand))[1] <= _MARK_EXPONENT


def _vanishes(ufunc: np.ufunc, *args: Any, where: Any = True, **_: Any) -> Any:
    operands = [_floats(x) for x in args[: ufunc.nin]]
    if ufunc is np.multiply and not any(_marks(x).any() for x in operands):
        return False  # the commonest case, and quicker to rule out
    if ufunc in _LOG_SMALLEST:
        gone = -np.abs(operands[0] - operands[1]) < _LOG_SMALLEST[ufunc]
    else:
        gone = np.abs(ufunc(*operands)) < _SMALLEST
    if not gone.any():
        return False
    for x in operands:
        gone = gone & np.isfinite(x) & (ufunc in _LOG_SMALLEST or x != 0)
    return (gone & where).any()


def _meets(product: Callable[..., Any], a: Any, b: Any, *rest: Any, **options: Any) -> Any:
    """Whether marks are multiplied in a sum of products, which would hide their underflow."""
    if not ((a := _marks(a)).any() and (b := _marks(b)).any()):
        return False
    rest = rest if product in (np.convolve, np.correlate) else ()  # for the others, it is `out`
    options = {name: value for name, value in options.items() if name not in _FOR_THE_RESULT}
    return product(a.astype(float), b.astype(float), *rest, **options).any()


def _meets_in_einsum(einsum: Callable[..., Any], *args: Any, **_: Any) -> Any:
    at = range(1, len(args)) if isinstance(args[0], str) else range(0, len(args) - 1, 2)
    marks = [_marks(x).astype(float) if i in at else x for i, x in enumerate(args)]
    return len(at) > 1 and einsum(*marks).any()


def _in_outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    return _vanishes(ufunc, np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b, **options)


def _in_fold(ufunc: np.ufunc, array: Any, axis: Any = 0, *_: Any, **options: Any) -> Any:
    if ufunc not in _LOG_SMALLEST:
        return _unless_marked(array)
    x = _floats(array)
    counted = np.isfinite(x) & options.get("where", True)
    least = x.min(axis, where=counted, initial=np.inf)
    return np.any(least - x.max(axis, where=counted, initial=-np.inf) < _LOG_SMALLEST[ufunc])


def _unless_marked(array: Any, *_: Any, **__: Any) -> bool:
    return bool(_marks(array).any()) and _unknown()


def _unknown(*_: Any, **__: Any) -> bool:
    raise NotImplementedError


_ELEMENTWISE = {
    *(np.multiply, np.divide, np.square, np.power, np.float_power, np.exp, np.exp2),
    *_LOG_SMALLEST,
}
_SUMS_OF_PRODUCTS = {
    *(np.matmul, np.vecdot, np.dot, np.vdot, np.inner, np.convolve, np.correlate),
    *(getattr(np, name) for name in ("matvec", "vecmat") if hasattr(np, name)),  # since 2.2
}
_OF_UFUNCS: dict[str, Rule] = {
    "outer": _in_outer,
    "reduce": _in_fold,
    "accumulate": _in_fold,
    "reduceat": _unknown,
    "at": _unknown,
}
_OF_ARRAYS: dict[str, Rule] = {
    "dot": functools.partial(_meets, np.dot),
    "prod": _unless_marked,
    "cumprod": _unless_marked,
}
_OF_SCALARS: dict[str, Rule] = {
    "__mul__": lambda a, b: _between_scalars(np.multiply, a, b),
    "__rmul__": lambda a, b: _between_scalars(np.multiply, b, a),
    "__truediv__": lambda a, b: _between_scalars(np.divide, a, b),
    "__rtruediv__": lambda a, b: _between_scalars(np.divide, b, a),
    "__pow__": lambda a, b, *_: _between_scalars(np.power, a, b),
    "__rpow__": lambda a, b, *_: _between_scalars(np.power, b, a),
}


def _between_scalars(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """With an array, the scalar calls the ufunc, which is counted."""
    return np.isscalar(a) and np.isscalar(b) and _vanishes(ufunc, a, b)


@functools.lru_cache(256)
def _rule_for_calling(function: Any) -> Rule | None:
    """Most of NumPy's functions are written in Python, and their steps are seen one by one."""
    if function in _ELEMENTWISE:
        return _vanishes
    if function in _SUMS_OF_PRODUCTS:
        return _meets
    if function is np.einsum:
        return _meets_in_einsum
    # Such as `np.linalg.solve`'s core, or Python code made into a ufunc.
    is_opaque = isinstance(function, np.ufunc) and (
        function.signature or function.__name__.endswith("(vectorized)")
    )
    return _unknown if is_opaque else None


class _Watch:
    def __init__(self) -> None:
        self.events = 0
        self.unknown = ""
        self._trying = False

    def wrapper(self, rule_for: Callable[[Any], Rule | None]) -> Callable[[Any], Any]:
        def wrap(method: Any) -> Any:
            def watched(this: Any, /, *args: Any, **options: Any) -> Any:
                if self._trying or not (rule := rule_for(this)):
                    return method(this, *args, **options)
                self._trying = True
                try:
                    self.events += bool(rule(this, *args, **options))
                    missed = ""
                except Exception:
                    missed = _name(this, method)
                finally:
                    self._trying = False
                result = method(this, *args, **options)  # if this raises, the fault is the answer's
                self.unknown = self.unknown or missed
                return result

            return watched

        return wrap


def _name(this: Any, method: Any) -> str:
    owner = getattr(this, "__name__", type(this).__name__)
    return f"{owner}.{method.__name__}".removesuffix(".__call__")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _taken_earlier(answer: Callable[..., Any]) -> str:
    """A method that the student's code already holds, as after `lse = np.logaddexp.reduce`."""
    seen: set[int] = set()
    waiting: list[Any] = [answer]
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, ModuleType):
            continue
        seen.add(id(value))
        if isinstance(value, BuiltinMethodType):
            if isinstance(value.__self__, np.ufunc) and value.__self__ in _ELEMENTWISE:
                return _name(value.__self__, value)
        elif getattr(value, "__objclass__", None) in (np.ndarray, np.float64):
            if value.__name__ in _OF_ARRAYS | _OF_SCALARS:
                return value.__qualname__
        elif isinstance(value, FunctionType | type) and value.__module__ != "__main__":
            continue
        elif isinstance(value, FunctionType):
            # Only the globals that it names: a notebook's others lead to all of Jupyter.
            waiting += map(value.__globals__.get, _names_in(value.__code__))
            waiting += value.__defaults__, value.__kwdefaults__, value.__closure__
        else:
            waiting += gc.get_referents(value)
    return ""


def count(answer: Callable[..., Any], *args: Any) -> int:
    watch = _Watch()
    watch.unknown = _taken_earlier(answer)

    def always(rule: Rule) -> Callable[[Any], Any]:
        return watch.wrapper(lambda _: rule)

    def if_elementwise(rule: Rule) -> Callable[[Any], Any]:
        return watch.wrapper(lambda ufunc: rule if ufunc in _ELEMENTWISE else None)

    calls = {"__call__": watch.wrapper(_rule_for_calling)}
    wrappers: dict[type, dict[str, Callable[[Any], Any]]] = {
        np.ufunc: calls | {name: if_elementwise(rule) for name, rule in _OF_UFUNCS.items()},
        type(np.dot): calls,
        np.ndarray: {name: always(rule) for name, rule in _OF_ARRAYS.items()},
        np.float64: {name: always(rule) for name, rule in _OF_SCALARS.items()},
    }
    with contextlib.ExitStack() as stack:
        for kind, methods in wrappers.items():
            stack.enter_context(wrapped(kind, methods))
        answer(*args)
    if watch.unknown:
        raise NotChecked(f"The work that `{watch.unknown}` does cannot be seen here.")
    return watch.events

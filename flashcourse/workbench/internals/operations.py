"""The interpreter's operations, reported to a watcher, and corrected where a GPU would differ."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import torch

from flashcourse.workbench import CannotSimulate, fp8, rounding
from flashcourse.workbench.internals.bf16 import is_bf16
from flashcourse.workbench.internals.layout import interpreter, replaced
from flashcourse.workbench.provenance import Follower, Value
from flashcourse.workbench.records import Hazard

_Handle, _builder = interpreter.TensorHandle, interpreter.interpreter_builder
_ORIGIN = "flashcourse.origin"
_COUNTED = {
    "exp": ["exp"],
    "exp2": ["exp2"],
    "scale": ["fmul", "fdiv", "fma"],
    "choose": ["select"],
}


class Watcher(Protocol):
    """Sees what an interpreted launch does, before it is done."""

    @property
    def counts_operations(self) -> bool: ...

    def place(self, name: str, tensor: torch.Tensor) -> int:
        """The address at which the kernel is to see this argument."""

    def begin(self, program: tuple[int, ...]) -> None: ...

    def barrier(self) -> None: ...

    def access(
        self, kind: str, addresses: np.ndarray, mask: np.ndarray, width: int, guard: str
    ) -> np.ndarray:
        """The real addresses for a "load", "store" or "atomic" of `width` bytes an element.

        `guard` is as in `records.Access`.
        """

    def multiplied(self, product: np.ndarray, inner: int, operands: str) -> None: ...

    def operated(self, name: str, shape: tuple[int, ...]) -> None:
        """See `records.Operation`."""

    def undefined(self, bounded: bool) -> tuple[float, Hazard]:
        """For a load that leaves lanes undefined, the value to put in them and the hazard to report."""

    def misused(self, error: Exception) -> None:
        """Raises the error, or else notes it."""


def _is_fp8(dtype: Any) -> bool:
    return bool(dtype.scalar.is_fp8())


def _numbers(handle: Any) -> np.ndarray:
    return fp8.decode(handle.data, handle.dtype.name) if _is_fp8(handle.dtype) else handle.data


def _as_handle(numbers: np.ndarray, dtype: Any) -> Any:
    if _is_fp8(dtype):
        return _Handle(fp8.encode(numbers, dtype.name), dtype)
    if is_bf16(dtype):
        return _Handle(rounding.to_bf16(numbers), dtype)
    return _Handle(numbers.astype(interpreter._get_np_dtype(dtype)), dtype)


def _cast(source: Any, target: Any, mode: Any = None) -> Any:
    numbers, dtype = _numbers(source), target.scalar
    if getattr(mode, "name", "") != "RTZ":
        return _as_handle(numbers, dtype)
    if _is_fp8(dtype):
        raise CannotSimulate('a cast to FP8 that rounds towards zero ("rtz")')
    if is_bf16(dtype):
        return _Handle(rounding.to_bf16(numbers, truncate=True), dtype)
    return _Handle(rounding.towards_zero(numbers, interpreter._get_np_dtype(dtype)), dtype)


def _undefined_values(fill: float, dtype: Any, shape: tuple[int, ...]) -> Any:
    """`fill`, or the nearest to it that the dtype has. An integer has no NaN."""
    if dtype.is_floating() and not _is_fp8(dtype):
        largest = float(np.finfo(interpreter._get_np_dtype(dtype)).max)
        largest = rounding.LARGEST_BF16 if is_bf16(dtype) else largest
        fill = float(np.clip(fill, -largest, largest))
    elif not dtype.is_floating() and fill:
        fill = -101 if fill < 0 and dtype.is_int_signed() else 101
    return _as_handle(np.full(shape, fill), dtype)


def _as_tf32(handle: Any) -> Any:
    """A tensor core ignores the last 13 bits of a float32."""
    kept = np.ascontiguousarray(handle.data).view(np.uint32) & np.uint32(0xFFFFE000)
    return _Handle(kept.view(np.float32), handle.dtype)


@contextlib.contextmanager
def watched(watcher: Watcher, follower: Follower | None) -> Iterator[None]:
    routes = []  # every access ends in a masked one, which no longer tells how it began

    def by(route: str, method: Any) -> Any:
        def routed(*args: Any, **options: Any) -> Any:
            routes.append(route)
            return method(*args, **options)

        return routed

    def guard(method: Any, kind: str, pointers_at: int, mask_at: int | None) -> Any:
        def guarded(*given: Any, **options: Any) -> Any:
            args = list(given)
            pointers = args[pointers_at]
            # A block pointer passes a bare array, whose `.data` is a memoryview.
            bounded = mask_at is not None and isinstance(args[mask_at], np.ndarray)
            mask = np.asarray(True if mask_at is None else args[mask_at].data)
            element = pointers.get_element_ty()
            width = max(1, element.primitive_bitwidth // 8)
            how = routes[-1] if routes else "descriptor" if bounded else "mask"
            routes.clear()
            real = watcher.access(kind, pointers.data, mask, width, how)
            args[pointers_at] = _Handle(real, pointers.dtype)
            if kind == "load" and args[2] is None and not mask.all():
                fill, hazard = watcher.undefined(bounded)
                args[2] = other = _undefined_values(fill, element, real.shape)
                other.attr[_ORIGIN] = hazard
            return method(*args, **options)

        return guarded

    def dot(a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
        tf32 = a.dtype.scalar.is_fp32() and getattr(precision, "name", "") == "TF32"
        left, right = (_numbers(_as_tf32(x) if tf32 else x) for x in (a, b))
        # NumPy has a quick product only for operands that are already float32.
        kind = np.float32 if total.data.dtype == np.float16 else total.data.dtype
        product = left.astype(kind, copy=False) @ right.astype(kind, copy=False)
        watcher.multiplied(product, left.shape[-1], "tf32" if tf32 else a.dtype.scalar.name)
        return _Handle((product + total.data).astype(total.data.dtype), total.dtype.scalar)

    # Overflow's checks are used only in debug mode, and computing them doubles the time.
    options = dataclasses.replace(_builder.options, sanitize_overflow=False)
    with (
        replaced(_builder, create_dot=dot, create_fp_to_fp=_cast, cast_impl=_cast, options=options),
        _followed(follower) if follower else contextlib.nullcontext(),
        _counted(watcher) if watcher.counts_operations else contextlib.nullcontext(),
        replaced(
            _builder,
            create_barrier=watcher.barrier,
            create_load=by("", _builder.create_load),
            create_descriptor_load=by("descriptor", _builder.create_descriptor_load),
            create_descriptor_store=by("descriptor", _builder.create_descriptor_store),
            create_masked_load=guard(_builder.create_masked_load, "load", 0, 1),
            create_masked_store=guard(_builder.create_masked_store, "store", 0, 2),
            create_atomic_rmw=guard(_builder.create_atomic_rmw, "atomic", 1, 3),
            create_atomic_cas=guard(_builder.create_atomic_cas, "atomic", 0, None),
        ),
    ):
        yield


def _counted(watcher: Watcher) -> contextlib.AbstractContextManager[None]:
    def counting(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def operate(*args: Any) -> Any:
            result = method(*args)
            if result.data.size > 1:
                watcher.operated(name, result.data.shape)
            return result

        return operate

    methods = {f"create_{method}": name for name, some in _COUNTED.items() for method in some}
    return replaced(_builder, **{m: counting(n, getattr(_builder, m)) for m, n in methods.items()})


@contextlib.contextmanager
def _followed(follower: Follower) -> Iterator[None]:
    """Show the follower each operation, and let each result carry the origin that it names."""

    def following(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def operate(*args: Any, **options: Any) -> Any:
            result = method(*args, **options)
            inputs = [Value(x.data, x.attr.get(_ORIGIN)) for x in _handles(args)]
            if name in ("masked_store", "atomic_rmw"):
                mask = args[2 if name == "masked_store" else 3]
                follower.stored(inputs[1], np.asarray(mask.data))
            for output in _handles([result]):
                if _ORIGIN not in output.attr:
                    output.attr[_ORIGIN] = follower.origin(name, inputs, output.data)
            return result

        return operate

    names = [name for name in dir(_builder) if name.startswith("create_")]
    reductions = interpreter.ReduceScanOpInterface
    with (
        replaced(_builder, **{n: following(n[7:], getattr(_builder, n)) for n in names}),
        replaced(reductions, apply=following("reduce", reductions.apply)),
    ):
        yield


def _handles(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _handles(value)
        elif isinstance(handle := getattr(value, "handle", value), _Handle):
            yield handle

"""bf16 in the interpreter, which on its own would do integer arithmetic on the bits.

Here a bf16 block holds float32 numbers, and is rounded whenever one is made. Float32 has over twice
the digits, so a sum or a product comes out as if it had been rounded once. The 16 bits appear only
in memory and in bitcasts.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import triton.language as tl

from flashcourse.workbench.internals.layout import find, interpreter, replaced
from flashcourse.workbench.rounding import bf16_codes, bf16_values, to_bf16

_Handle, _builder = interpreter.TensorHandle, interpreter.interpreter_builder
_memory = find("runtime.interpreter:_interpreter")
_usual_dtype, _usual_check = interpreter._get_np_dtype, _Handle.__post_init__
_usual_sum = interpreter.ReduceOps.sum
_usual_load, _usual_store = _builder.create_masked_load, _builder.create_masked_store
_usual_update, _usual_swap = _builder.create_atomic_rmw, _builder.create_atomic_cas
_usual_bitcast, _usual_abs = _builder.create_bitcast, _builder.create_fabs


def is_bf16(dtype: Any) -> bool:
    return bool(dtype.scalar.name == "bf16")


def np_dtype(dtype: Any) -> Any:
    """What holds the values of one of Triton's dtypes."""
    return np.dtype(np.float32) if is_bf16(dtype) else _usual_dtype(dtype)


def _made(handle: Any) -> None:
    if handle.dtype.scalar.name != "bf16":
        _usual_check(handle)
    elif handle.data.dtype == bool:  # the interpreter gives a comparison its operands' dtype
        handle.dtype = tl.int1
    else:
        handle.data = to_bf16(handle.data)


def _constant(value: float) -> Any:
    return _Handle(np.array([value], np.float32), tl.bfloat16)


def _encoded(handle: Any) -> Any:
    return _Handle(bf16_codes(handle.data), tl.uint16)


def _decoded(codes: np.ndarray) -> Any:
    return _Handle(bf16_values(codes), tl.bfloat16)


def _load(pointers: Any, mask: Any, other: Any, *args: Any, **options: Any) -> Any:
    if not is_bf16(pointers.get_element_ty()):
        return _usual_load(pointers, mask, other, *args, **options)
    fill = np.zeros(pointers.data.shape, np.uint16) if other is None else bf16_codes(other.data)
    return _decoded(_memory.load(pointers.data, mask.data, fill, fill.dtype))


def _store(pointers: Any, value: Any, *args: Any, **options: Any) -> Any:
    stored = _encoded(value) if is_bf16(value.dtype) else value
    return _usual_store(pointers, stored, *args, **options)


def _update(operation: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
    """Triton's only atomic update of bf16 is addition. Lanes that share an address take turns."""
    if not is_bf16(value.dtype):
        return _usual_update(operation, pointers, value, mask, *rest)
    addresses, added = pointers.data.ravel(), value.data.ravel()
    before = np.zeros(len(addresses), np.uint16)
    waiting = np.flatnonzero(np.broadcast_to(mask.data, pointers.data.shape))
    while len(waiting):
        places, first = np.unique(addresses[waiting], return_index=True)
        lanes, everywhere = waiting[first], np.ones(len(places), bool)
        before[lanes] = _memory.load(places, everywhere, before[lanes], before.dtype)
        total = to_bf16(bf16_values(before[lanes]) + added[lanes])
        _memory.store(places, bf16_codes(total), everywhere)
        waiting = np.delete(waiting, first)
    return _decoded(before.reshape(pointers.data.shape))


def _swap(pointers: Any, expected: Any, value: Any, *rest: Any) -> Any:
    if not is_bf16(value.dtype):
        return _usual_swap(pointers, expected, value, *rest)
    return _decoded(_usual_swap(pointers, _encoded(expected), _encoded(value), *rest).data)


def _bitcast(source: Any, target: Any) -> Any:
    bits = _encoded(source) if is_bf16(source.dtype) else source
    return _decoded(bits.data) if is_bf16(target) else _usual_bitcast(bits, target)


def _abs(value: Any) -> Any:
    return _Handle(np.abs(value.data), tl.bfloat16) if is_bf16(value.dtype) else _usual_abs(value)


def _sum(reduction: Any, block: Any) -> Any:
    """A GPU rounds each partial sum. Its order is the compiler's choice; this one adds in pairs."""
    if not is_bf16(block.dtype):
        return _usual_sum(reduction, block)
    axis, data = reduction.axis, block.handle.data
    terms = data.ravel() if axis is None else np.moveaxis(data, axis, 0)
    while len(terms) > 1:  # every side of a block is a power of two
        terms = to_bf16(terms[::2] + terms[1::2])
    shape = data.sum(axis, keepdims=bool(reduction.keep_dims)).shape
    return reduction.to_tensor(terms.reshape(shape), block.dtype)


@contextlib.contextmanager
def simulated() -> Iterator[None]:
    with (
        replaced(interpreter, _get_np_dtype=np_dtype),
        replaced(_Handle, __post_init__=_made),
        replaced(interpreter.ReduceOps, sum=_sum),
        replaced(
            _builder,
            get_bf16=_constant,
            create_masked_load=_load,
            create_masked_store=_store,
            create_atomic_rmw=_update,
            create_atomic_cas=_swap,
            create_bitcast=_bitcast,
            create_fabs=_abs,
        ),
    ):
        yield

"""Speed the interpreter up by caching the few types that it works out again for every operation.

This replaces private parts of Triton, so a test compares values and traces with it on and off.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import triton.language as tl

from flashcourse.workbench.internals import bf16
from flashcourse.workbench.internals.layout import interpreter, replaced

_new_type, _new_tensor = tl.block_type.__init__, tl.tensor.__init__
_builder, _semantic = interpreter.interpreter_builder, interpreter.interpreter_semantic
_broadcast = _semantic.broadcast_impl_value
_broadcasts: dict[tuple[str, str], tuple[Any, Any]] = {}
_types: dict[tuple[Any, ...], dict[str, Any]] = {}
_tensors: dict[str, dict[str, Any]] = {}
_dtypes: dict[str, Any] = {}


def _block_type(self: Any, element_ty: Any, shape: Any) -> None:
    if not isinstance(shape, list | tuple | tl.tuple) or {*map(type, shape)} != {int}:
        return _new_type(self, element_ty, shape)
    key = element_ty.name, *shape
    if key not in _types:
        _new_type(self, element_ty, shape)
        _types[key] = dict(vars(self))
    return vars(self).update(_types[key], element_ty=element_ty)


def _tensor(self: Any, handle: Any, type: Any) -> None:
    if type.name not in _tensors:
        _new_tensor(self, handle, type)
        _tensors[type.name] = vars(self) | {"handle": None}
    vars(self).update(_tensors[type.name], handle=handle, type=type, dtype=type.scalar)


def _np_dtype(kind: Any) -> Any:
    if kind.name not in _dtypes:
        _dtypes[kind.name] = bf16.np_dtype(kind)
    return _dtypes[kind.name]


def _broadcast_to(value: Any, kind: Any) -> Any:
    if value.type.name == kind.name:
        return value
    if value.type.is_block():
        return tl.tensor(_builder.create_broadcast(value.handle, kind.shape.values), kind)
    return tl.tensor(_builder.create_splat(kind, value.handle), kind)


def _broadcast_both(left: Any, right: Any) -> tuple[Any, Any]:
    key = left.type.name, right.type.name
    if kinds := _broadcasts.get(key):
        return _broadcast_to(left, kinds[0]), _broadcast_to(right, kinds[1])
    left, right = _broadcast(left, right)
    _broadcasts[key] = left.type, right.type
    return left, right


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    with (
        replaced(tl.block_type, __init__=_block_type),
        replaced(tl.tensor, __init__=_tensor),
        replaced(interpreter, _get_np_dtype=_np_dtype),
        replaced(_semantic, broadcast_impl_value=_broadcast_both),
    ):
        yield

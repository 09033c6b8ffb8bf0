"""Wrap methods of NumPy's built-in types for a while.

A subclass of `ndarray` would be bypassed at the first `np.asarray` or `np.zeros`, and a patched
`np.dot` at the first alias. The types themselves see every call. CPython keeps them from being
changed by one bit of their flags, which `ctypes` can clear.
"""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flashcourse.core.checking import NotChecked

_IMMUTABLE, _CALLED_DIRECTLY = 1 << 8, 1 << 11
_WORDS_BEFORE_FLAGS = 21
"""In `PyTypeObject`."""


def _flags(kind: type) -> ctypes.c_ulong:
    if sys.implementation.name == "cpython":
        offset = _WORDS_BEFORE_FLAGS * ctypes.sizeof(ctypes.c_void_p)
        flags = ctypes.c_ulong.from_address(id(kind) + offset)
        if flags.value == kind.__flags__:
            return flags
    raise NotChecked("This Python does not let NumPy's operations be watched.")


@contextlib.contextmanager
def wrapped(kind: type, wrappers: Mapping[str, Callable[[Any], Any]]) -> Iterator[None]:
    """Each named method of `kind` is replaced by what its wrapper makes of it."""
    flags, methods = _flags(kind), {name: vars(kind)[name] for name in wrappers}
    cleared = flags.value & (_IMMUTABLE | _CALLED_DIRECTLY)
    flags.value &= ~cleared
    try:
        for name, method in methods.items():
            setattr(kind, name, wrappers[name](method))
        yield
    finally:
        for name, method in methods.items():
            setattr(kind, name, method)
        flags.value |= cleared

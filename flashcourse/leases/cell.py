"""Leases that end with the running notebook cell, for code that has no `with` block to end them."""

import contextlib
import sys
from typing import TypeVar

T = TypeVar("T")

_open: contextlib.ExitStack | None = None


def is_running() -> bool:
    return _open is not None


def keep(lease: contextlib.AbstractContextManager[T]) -> T:
    assert _open is not None, "no cell is running"
    return _open.enter_context(lease)


def begin(info: object = None) -> None:
    global _open
    _open = _open or contextlib.ExitStack()


def end(result: object = None) -> None:
    """However the cell ended, an idle notebook holds no GPU, and caches no memory on one."""
    global _open
    stack, _open = _open, None
    # After a stray access CUDA fails every call, which the cell has already shown.
    with contextlib.suppress(RuntimeError):
        if stack:
            stack.close()
    if gpus := sys.modules.get("flashcourse.leases.gpus"):  # it imports torch
        gpus.end_cell()

"""Run one launch on the CPU."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import triton.language as tl

from flashcourse.workbench.internals import bf16, externals, gaps, language, operations, shortcuts
from flashcourse.workbench.internals.launches import Call
from flashcourse.workbench.internals.layout import Descriptor, interpreter
from flashcourse.workbench.internals.operations import Watcher
from flashcourse.workbench.provenance import Follower


@dataclass
class _Placed:
    """All that Triton asks of a tensor argument."""

    address: int
    dtype: torch.dtype

    def data_ptr(self) -> int:
        return self.address


def _placed(name: str, value: Any, watcher: Watcher) -> Any:
    if isinstance(value, torch.Tensor):
        return _Placed(watcher.place(name, value), value.dtype)
    if isinstance(value, Descriptor):
        value = copy.copy(value)
        value.base = _placed(name, value.base, watcher)
    elif isinstance(value, tuple):
        parts = [_placed(f"{name}[{i}]", part, watcher) for i, part in enumerate(value)]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return value


def _kernel_value(value: Any) -> Any:
    if isinstance(value, bool | float):
        # Left as a Python float it would lack `.to`; and before 3.9, a bool fails to convert.
        dtype, kind = (np.bool_, tl.int1) if isinstance(value, bool) else (np.float32, tl.float32)
        return language.scalar(value, dtype, kind)
    if isinstance(value, np.ndarray | list):
        raise TypeError(f"a kernel cannot take a {type(value).__name__} as an argument")
    return interpreter._implicit_cvt(value)


def interpret(call: Call, watcher: Watcher, follower: Follower | None = None) -> None:
    """Run a launch's programs on the CPU, one after another."""
    signature, given, grid = inspect.signature(call.kernel.fn), call.arguments(), call.programs()
    builder = interpreter.interpreter_builder
    with (
        gaps.reported(),
        language.interpreted(watcher.misused),
        bf16.simulated(),
        externals.simulated(),
        operations.watched(watcher, follower),
        shortcuts.enabled(),
        np.errstate(all="ignore"),
    ):
        arguments = {
            name: value
            if "constexpr" in str(signature.parameters[name].annotation)
            else _kernel_value(_placed(name, value, watcher))
            for name, value in given.items()
        }
        builder.set_grid_dim(*grid)
        for program in np.ndindex(*grid):
            builder.set_grid_idx(*program)
            watcher.begin(program)
            call.kernel(**arguments)

"""Run a piece of source by itself, and report its result and what its marked lines computed."""

import collections
import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from flashcourse import workbench
from flashcourse.notebook.namespace import readable

NOTE, TICK = "__note__", "__tick__"
"""The source may call NOTE(line, name, value), which returns the value, and TICK() in a loop."""
MAX_TICKS = 2000
MAX_NOTES = 2000
MAX_NOTED_ENTRIES = 256

_files = itertools.count()


class _Endless(BaseException):
    """A loop has run too often. It is no Exception, so that the source does not catch it."""


class _Notes:
    def __init__(self) -> None:
        self.taken: list[tuple[Any, ...]] = []
        self._ticks = 0
        self._counts: collections.Counter[Any] = collections.Counter()

    def tick(self) -> None:
        self._ticks += 1
        if self._ticks > MAX_TICKS:
            raise _Endless

    def note(self, line: int, name: str, value: Any) -> Any:
        program: tuple[int, ...] = ()
        if sys._getframe(1).f_globals.get("__interpreted__"):
            tl = sys.modules["triton.language"]
            program = tuple(int(tl.program_id(axis).handle.data.item()) for axis in range(3))
        self._counts[line, name, program] += 1
        if len(self.taken) < MAX_NOTES:
            count = self._counts[line, name, program]
            self.taken.append((line, name, program, count, *_seen(value)))
        return value


def _seen(value: Any) -> tuple[tuple[int, ...] | None, np.ndarray | None]:
    """The shape, if it is an array, and the entries, if they are a few numbers."""
    shape = None
    if isinstance(data := getattr(getattr(value, "handle", None), "data", None), np.ndarray):
        shape = tuple(int(size) for size in value.shape)  # a block in a Triton kernel
        value = None if value.dtype.is_ptr() else data.reshape(shape)
    elif hasattr(value, "detach"):
        shape, value = tuple(value.shape), None
    elif isinstance(value, np.ndarray):
        shape = value.shape
    elif isinstance(value, tuple | list) and not all(np.isscalar(item) for item in value):
        value = None
    if not isinstance(value, np.ndarray | np.generic | int | float | tuple | list):
        return shape, None
    entries = np.array(value)
    usable = entries.dtype.kind in "biuf" and entries.size <= MAX_NOTED_ENTRIES
    return shape, entries if usable else None


def _arrays(result: Any) -> list[np.ndarray]:
    if isinstance(result, tuple | list):
        return [array for part in result for array in _arrays(part)]
    if hasattr(result, "detach"):
        result = result.detach().double().numpy()
    return [np.asarray(result, dtype=float)]


@contextlib.contextmanager
def _empty_arrays_holding(fill: float) -> Iterator[None]:
    def filled(make: Any) -> Any:
        def empty(*args: Any, **kwargs: Any) -> np.ndarray:
            array: np.ndarray = make(*args, **kwargs)
            if array.dtype.kind in "fiub":
                array[...] = fill if array.dtype.kind == "f" else fill != 0
            return array

        return empty

    with mock.patch.multiple(np, empty=filled(np.empty), empty_like=filled(np.empty_like)):
        yield


def rerun(
    source: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], library: str, fill: float
) -> dict[str, Any]:
    """Run `source` in a new namespace, and call its function `name`.

    Unless `library` is "numpy", arrays are passed as tensors. Memory that was never written holds
    `fill`, which also seeds torch, so two runs with different fills show what is left to chance.
    """
    notes = _Notes()
    report: dict[str, Any] = {"result": [], "raised": "", "doubt": "", "launched": []}
    namespace: dict[str, Any] = {"__name__": "__main__", NOTE: notes.note, TICK: notes.tick}
    if library == "triton":
        workbench.start()
    if library != "numpy":
        import torch

        torch.random.default_generator.manual_seed(int(fill != 0))
        args = tuple(torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in args)
    try:
        with _empty_arrays_holding(fill) if library == "numpy" else contextlib.nullcontext():
            exec(compile(source, readable(f"<rerun {next(_files)}>", source), "exec"), namespace)
            if library == "triton":
                report |= _traced(namespace[name], args, kwargs, fill)
            else:
                report["result"] = _arrays(namespace[name](*args, **kwargs))
    except _Endless:
        report["doubt"] = "a loop does not end"
    except Exception as error:
        report["raised"] = type(error).__name__
        simulated = library == "triton" and isinstance(error, workbench.CannotSimulate)
        if simulated or isinstance(error, MemoryError):
            report["doubt"] = "it cannot be run here"
    return report | {"notes": notes.taken}


def _traced(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], fill: float
) -> dict[str, Any]:
    options = workbench.watching.TraceOptions(fill=fill)
    trace = workbench.tracer.trace_with(options, function, *args, **kwargs)
    result = _arrays(trace.result)
    for array, output in zip(result, trace.outputs, strict=True):
        if output is not None:
            array[output.unwritten] = fill
    return {
        "result": result,
        "doubt": "a GPU may give another result" if trace.hazards else "",
        "launched": [launch.kernel for launch in trace.launches],
    }

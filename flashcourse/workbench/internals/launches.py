"""Catch a launch on CPU tensors before Triton looks for a GPU."""

import dataclasses
import inspect
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from flashcourse.workbench.internals import autotuning, simulated_driver
from flashcourse.workbench.internals.layout import KERNEL_TYPES, Descriptor, Jit, find
from flashcourse.workbench.internals.simulated_torch import StandIn

_FOR_THE_COMPILER = {
    field.name for field in dataclasses.fields(find("backends.nvidia.compiler:CUDAOptions"))
}


@dataclass(frozen=True)
class Call:
    """`kernel[grid](*args, **kwargs)`."""

    kernel: Any
    grid: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    def arguments(self) -> dict[str, Any]:
        """By name, without the options that are for the compiler."""
        signature = inspect.signature(self.kernel.fn)
        options = _FOR_THE_COMPILER - signature.parameters.keys()
        kwargs = {name: value for name, value in self.kwargs.items() if name not in options}
        try:
            bound = signature.bind(*self.args, **kwargs)
        except TypeError as error:
            raise TypeError(f"in the launch of {self.name}, {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def programs(self) -> tuple[int, ...]:
        """How many there are along each of the grid's three axes."""
        grid = self.grid(self.arguments()) if callable(self.grid) else self.grid
        if not isinstance(grid, tuple | list) or not 1 <= len(grid) <= 3:
            raise TypeError(f"a grid is a tuple of one to three counts, such as (4,), not {grid!r}")
        if any(isinstance(n, numbers.Real) and not isinstance(n, numbers.Integral) for n in grid):
            raise TypeError(f"a grid counts programs in whole numbers, not {grid!r}")
        return (*map(int, grid), 1, 1)[:3]


class _Compiled(StandIn):
    """What a launch returns. Some libraries keep it, and launch it again to save the host's time."""

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        first = self._call

        def launch(*args: Any, stream: Any = None) -> Any:
            """It is given every argument, or else all but the constants."""
            names = [p.name for p in first.kernel.params]
            if len(args) < len(names):
                names = [p.name for p in first.kernel.params if not p.is_constexpr]
            given = first.kwargs | first.arguments() | dict(zip(names, args, strict=True))
            return first.kernel.run(grid=grid, warmup=False, **given)

        return launch


def _tensors(values: tuple[Any, ...]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, Descriptor):
            yield value.base
        elif isinstance(value, tuple):
            yield from _tensors(value)


def _on_cpu(values: tuple[Any, ...]) -> bool:
    """The first tensor decides, which keeps this quick enough to precede every GPU launch."""
    first = next(_tensors(values), None)
    return first is not None and first.is_cpu


def divert_cpu_launches(handle: Callable[[Call], None]) -> None:
    """From now on, send launches on CPU tensors to `handle`. Others go their usual way."""

    def diverted(usual: Callable[..., Any]) -> Callable[..., Any]:
        def run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            simulated = simulated_driver.is_installed()
            if warmup and not simulated or not _on_cpu((*args, *kwargs.values())):
                return usual(self, *args, grid=grid, warmup=warmup, **kwargs)
            call = Call(self, grid, args, kwargs)
            if not warmup:
                handle(call)
            return _Compiled(what="a compiled kernel", _call=call) if simulated else None

        return run

    for kind in KERNEL_TYPES:
        kind.run = diverted(kind.run)
    if isinstance(tl.zeros, Jit):
        # Tutorials say to set TRITON_INTERPRET. Set this late, it would only stop kernels compiling.
        vars(triton.knobs.runtime)["interpret"] = False
    autotuning.divert_tuning(_on_cpu)

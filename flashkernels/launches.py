"""A kernel with all its arguments but the tensors, so that a call costs the host little.

Triton's usual launch binds and specialises every argument, which at a few thousand rows takes longer
than the kernel runs. A `Launch` is made for one layout of its tensors. It goes through Triton until
the configuration is settled, and from then on calls the compiled kernel directly.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from triton import knobs
from triton.compiler import CompiledKernel
from triton.runtime import driver
from triton.tools.tensor_descriptor import TensorDescriptor

from . import tuning
from .tilings import Tiling

Grid = Callable[[dict[str, Any]], tuple[int]]


class _CheckedDescriptor(TensorDescriptor):
    """The first launch has checked a descriptor with this layout."""

    def __post_init__(self) -> None:
        pass


class _Thread(threading.local):
    has_context = False


_thread = _Thread()


def _bind_context(x: Any) -> None:
    """A new thread has no CUDA context, and Triton encodes descriptors before it makes sure of one."""
    if x.is_cuda:
        torch.cuda.set_device(x.device)  # it is the current device already
        _thread.has_context = True


class Launch:
    """The kernel's tensors come before its other parameters, and are given to each call in order."""

    def __init__(
        self,
        kernel: Any,
        grid: Grid,
        scalars: dict[str, Any],
        tilings: Sequence[Tiling] = (),
        tuning_key: int = 0,
        typical: Callable[[dict[str, Any]], dict[str, Any]] = lambda arguments: {},
    ) -> None:
        """`typical` makes any arguments that are better to time on than those of the first call."""
        self._kernel, self._grid, self._scalars = kernel, grid, scalars
        self._tuning_key, self._typical = tuning_key, typical
        self._tilings = tilings
        self._compiled: CompiledKernel | None = None
        self._constants: list[Any] = []
        self._descriptors: list[tuple[int, list[int], list[int], list[int]]] = []

    @property
    def is_timed(self) -> bool:
        return len(self._tilings) > 1

    @property
    def choice(self) -> tuning.Choice | None:
        return tuning.choices.get(self._tuning_key) if self.is_timed else None

    def __call__(self, *tensors: Tensor | None) -> None:
        if not _thread.has_context:
            _bind_context(tensors[0])
        if self._compiled is None:
            self._through_triton(tensors)
            return
        arguments: list[Any] = list(tensors)
        for at, shape, strides, block in self._descriptors:
            arguments[at] = _CheckedDescriptor(arguments[at], shape, strides, block)
        arguments += self._constants
        compiled = self._compiled
        if knobs.runtime.launch_enter_hook.calls or knobs.runtime.launch_exit_hook.calls:
            compiled[self._programs, 1, 1](*arguments)  # a profiler is listening
            return
        # As Inductor launches it: with no metadata for the hooks, and no hooks.
        stream = self._stream_of(self._device)
        handles = compiled.function, compiled.packed_metadata
        compiled.run(self._programs, 1, 1, stream, *handles, None, None, None, *arguments)

    def _through_triton(self, tensors: Sequence[Tensor | None]) -> None:
        names = self._kernel.arg_names
        arguments = dict(zip(names, tensors, strict=False)) | self._scalars
        if "tuning_key" in names:
            arguments["tuning_key"] = self._tuning_key
        choice = self.choice
        unsettled = self.is_timed and choice is None
        if unsettled and tuning.may_time():
            configs = [self._config(tiling) for tiling in self._tilings]
            tuning.choose(self._kernel, self._grid, configs, arguments, self._typical(arguments))
            return
        if self._tilings:
            arguments |= (choice.config if choice else self._config(self._tilings[0])).all_kwargs()
        try:
            compiled = self._kernel[self._grid](**arguments)
        except (RuntimeError, ValueError) as error:
            if "active drivers" in str(error) or "cpu tensor?" in str(error):
                raise ValueError(
                    "flashkernels needs its tensors on an NVIDIA GPU. To interpret the kernels on a "
                    "CPU, slowly, call flashcourse.workbench.start() first."
                ) from error
            raise
        if isinstance(compiled, CompiledKernel) and not unsettled:
            self._keep(compiled, arguments, len(tensors))

    def _config(self, tiling: Tiling) -> triton.Config:
        constants = {
            name: value
            for name, value in tiling.constants.items()
            if name in self._kernel.arg_names
        }
        return triton.Config(constants, num_warps=tiling.warps, num_stages=tiling.stages)

    def _keep(self, compiled: CompiledKernel, arguments: dict[str, Any], tensors: int) -> None:
        names = self._kernel.arg_names
        heuristics = getattr(self._kernel, "values", {})
        made = {names.index(name): make(arguments) for name, make in heuristics.items()}
        self._descriptors = [
            (at, x.shape, x.strides, x.block_shape)
            for at, x in made.items()
            if isinstance(x, TensorDescriptor)
        ]
        self._constants = [arguments[name] for name in names[tensors:]]
        (self._programs,) = self._grid(arguments)
        self._device = driver.active.get_current_device()
        self._stream_of = driver.active.get_current_stream
        self._compiled = compiled


class Method(NamedTuple):
    """One way to compute a result, by several launches."""

    run: Callable[..., None]
    launches: tuple[Launch, ...]

    def __call__(self, buffers: Any) -> None:
        self.run(*self.launches, buffers)

    @property
    def milliseconds(self) -> float:
        """Infinite until all its kernels have been timed."""
        choices = [launch.choice for launch in self.launches]
        return sum(choice.milliseconds if choice else math.inf for choice in choices)


class Fastest:
    """Runs the method whose kernels took the least time, or the first where nothing is timed."""

    def __init__(self, *methods: Method) -> None:
        self._methods = methods
        self._chosen = methods[0] if len(methods) == 1 else None

    def __call__(self, buffers: Any) -> None:
        if self._chosen is None:
            first, *others = self._methods
            if first.milliseconds == math.inf:
                first(buffers)
                if first.milliseconds == math.inf:
                    return
            for method in others:
                if method.milliseconds == math.inf and tuning.may_time():
                    method(buffers)  # only for the timing, whose repeated launches spoil the result
            self._chosen = min(self._methods, key=lambda method: method.milliseconds)
        self._chosen(buffers)

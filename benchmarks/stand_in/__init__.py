"""A stand-in CUDA driver, over which kernels are compiled and launched with no GPU.

    with stand_in.driver("H100") as seen:
        kernel[grid](x, ...)        # on CPU tensors
    seen.count, seen.launches[0].name, seen.launches[0].grid

Triton's own compiler, autotuner, `JITFunction.run` and C launcher do the work. The driver refuses what
that GPU's would: too much shared memory, too large a grid, a tensor map that breaks a rule. It computes
nothing, so outputs keep what they held, and every timing is the same, so the first configuration wins.
Compiled kernels go to Triton's usual cache, where a real GPU finds them. The timings are kept apart.

Tensors still say that they are on the CPU. If the code under test asks, either patch the one function
in which it asks, which costs a timing nothing, or use `simulated_torch.installed`, which answers for
tensors and for `torch.cuda` but slows every attribute.

The library stays loaded, so a process that has used the stand-in cannot use a real GPU.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from triton import knobs
from triton.backends.nvidia.driver import CudaDriver
from triton.compiler import CompiledKernel
from triton.runtime import autotuner
from triton.runtime.cache import get_cache_manager

from benchmarks.stand_in import library
from benchmarks.stand_in.library import Launch
from flashcourse import gpus
from flashcourse.workbench import launching
from flashcourse.workbench.internals import launches, simulated_torch
from flashcourse.workbench.internals.layout import find, replaced

_FIRST_DEVICE = 100


class Seen:
    """The launches that the driver accepted inside one `with` block."""

    def __init__(self) -> None:
        self._start = library.count()
        self._stop: int | None = None

    @property
    def count(self) -> int:
        return (library.count() if self._stop is None else self._stop) - self._start

    @property
    def launches(self) -> list[Launch]:
        return [library.launch(self._start + index) for index in range(self.count)]

    def close(self) -> None:
        self._stop = library.count()


class _Driver(CudaDriver):
    """Triton's driver, with its questions to `torch.cuda` answered here."""

    def __init__(self, gpu: gpus.Gpu) -> None:
        super().__init__()
        cuda = simulated_torch.cuda_functions(lambda: gpu)
        self._cuda = simulated_torch.StandIn(what="torch.cuda", **cuda)
        # Triton keeps compiled kernels and limits by device number, so each GPU has its own.
        number = _FIRST_DEVICE + gpus.all_gpus().index(gpu)
        self.get_current_device = lambda: number
        self.get_current_stream = lambda device=None: 0
        self.get_device_capability = self._cuda.get_device_capability

    def get_device_interface(self) -> Any:
        return self._cuda

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        return torch.empty(0)


def _timings_cache(key: str) -> Any:
    """A real GPU must never read these timings. Triton's keys are hexadecimal."""
    return get_cache_manager(b"stand-in".hex() + key)


def _not_interpreted() -> contextlib.AbstractContextManager[None]:
    """After `workbench.start()`, a launch in which it finds a CPU tensor is interpreted.

    So it is shown none, unless a handler has been added, as the tracer adds its own.
    """
    usual, depth = launches._tensors, len(launching._handlers)

    def tensors(values: tuple[Any, ...]) -> Iterator[torch.Tensor]:
        return usual(values) if len(launching._handlers) > depth else iter(())

    return replaced(launches, _tensors=tensors)


@contextlib.contextmanager
def driver(name: str) -> Iterator[Seen]:
    """Launch as on the GPU of data/gpus.toml that is called `name`. Blocks do not nest."""
    gpu = gpus.gpu(name)
    drivers = find("runtime:driver")
    if isinstance(drivers._active, _Driver):
        raise RuntimeError("The stand-in driver is already in use. Its blocks do not nest.")
    library.choose(gpu)
    if "__del__" in vars(CompiledKernel):
        # Newer releases unload a kernel when it is freed, which may be after the driver has gone.
        del CompiledKernel.__del__
    with knobs.nvidia.scope():
        knobs.nvidia.libcuda_path = str(library.folder())
        with (
            replaced(drivers, _active=_Driver(gpu)),
            replaced(autotuner, get_cache_manager=_timings_cache),
            _not_interpreted(),
            contextlib.closing(Seen()) as seen,
        ):
            yield seen

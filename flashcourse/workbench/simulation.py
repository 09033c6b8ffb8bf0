"""One simulated GPU, so that code which was written for a GPU imports and runs on a CPU.

    with workbench.simulated_gpu("H100"):
        import my_kernels
        o = my_kernels.attention(q, k, v)   # on CPU tensors, which pass for CUDA tensors

It answers what the code asks of `torch.cuda` and of Triton's driver. Only the author's code is
answered so: torch and FlashCourse themselves go on seeing the CPU.
"""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from flashcourse.gpus import Gpu
from flashcourse.workbench.internals import simulated_driver, simulated_torch


@dataclass
class Simulation:
    gpu: Gpu
    asked: bool = False
    """Whether the code has asked which GPU it has, so that it may do something else on another."""
    caches: set[Any] = field(default_factory=set)
    """The functions under `functools.cache` that have asked."""


_running: list[Simulation] = []


def _ask() -> Gpu | None:
    """The simulated GPU. A stand-in that outlives the simulation gets None."""
    if not _running:
        return None
    simulation = _running[-1]
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        function = frame.f_globals.get(frame.f_code.co_name)
        if hasattr(type(function), "cache_clear"):
            simulation.caches.add(function)
        frame = frame.f_back
    simulation.asked = True
    return simulation.gpu


def _forget(simulations: list[Simulation]) -> None:
    for simulation in simulations:
        for function in simulation.caches:
            function.cache_clear()


@contextlib.contextmanager
def running(gpu: Gpu) -> Iterator[Simulation]:
    """Cached answers about one GPU are cleared, so that they do not reach another, or the real one."""
    _forget(_running)
    with contextlib.ExitStack() as stack:
        if not _running:
            stack.enter_context(simulated_torch.installed(_ask))
        stack.enter_context(simulated_driver.installed(gpu, _ask))
        _running.append(Simulation(gpu))
        try:
            yield _running[-1]
        finally:
            _forget([_running.pop()])

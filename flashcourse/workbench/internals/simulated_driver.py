"""What Triton's driver says on the simulated GPU."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from flashcourse.core.attempt import is_authors
from flashcourse.gpus import Gpu, capability, sm
from flashcourse.workbench.internals import simulated_torch
from flashcourse.workbench.internals.layout import find, replaced
from flashcourse.workbench.internals.simulated_torch import Ask, StandIn

_DRIVERS = find("runtime:driver")


class Driver(StandIn):
    def __init__(self, gpu: Gpu, ask: Ask) -> None:
        utils = StandIn(what="the driver's utils", get_device_properties=self._properties)
        super().__init__(what="Triton's driver", utils=utils, _gpu=gpu, _ask=ask)

    def get_current_device(self) -> int | str:
        """For Triton this is the key of a kernel's cache, so there it is no real device's."""
        return 0 if is_authors(sys._getframe(1)) else self._gpu.arch

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        arch = (self._ask() or self._gpu).arch
        return find("backends.compiler:GPUTarget")("cuda", capability(arch), 32)

    def get_active_torch_device(self) -> torch.device:
        return simulated_torch.DEVICE

    def get_device_interface(self) -> StandIn:
        return StandIn(what="torch.cuda", **simulated_torch.cuda_functions(self._ask))

    def get_benchmarker(self) -> Callable[..., Any]:
        def benchmark(call: Callable[[], Any], quantiles: Sequence[float] = (), **_: Any) -> Any:
            call()
            return [1.0] * len(quantiles) if quantiles else 1.0

        return benchmark

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, cache: None) -> None:
        pass

    def _properties(self, device: Any = None) -> dict[str, int]:
        gpu = self._ask() or self._gpu
        return {
            "max_shared_mem": gpu.shared_bytes,
            "max_num_regs": sm(gpu.arch).registers,
            "multiprocessor_count": gpu.sms,
            "warpSize": 32,
        }


@contextlib.contextmanager
def installed(gpu: Gpu, ask: Ask = lambda: None) -> Iterator[None]:
    with (
        replaced(_DRIVERS, _active=Driver(gpu, ask)),
        replaced(find("backends.nvidia.driver:CudaDriver"), is_active=staticmethod(lambda: True)),
    ):
        yield


def is_installed() -> bool:
    return isinstance(_DRIVERS._active, Driver)

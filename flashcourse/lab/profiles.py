"""What PyTorch's profiler sees of one call."""

import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.autograd import DeviceType, profiler

from flashcourse.lab.devices import Device


class Event(NamedTuple):
    name: str
    start_ns: int
    duration_ns: int


def _record(call: Callable[[], object], **options: Any) -> list[Any]:
    # Above the level at which the profiler announces each start and stop on stderr.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    # This is the engine of torch.profiler, whose own front end spends seconds importing a compiler.
    with profiler.profile(**options) as profile:
        call()
    assert profile.kineto_results is not None
    return sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())


def _kind(device: Device) -> DeviceType:
    return DeviceType.CUDA if device.is_gpu else DeviceType.CPU


def peak_bytes(call: Callable[[], object], device: Device, warm_up: bool = True) -> int:
    """The highest point of the running total of the call's allocations and releases on `device`.

    With `warm_up` the second of two calls is measured. The first may allocate what a library then
    keeps for the whole process, such as cuBLAS's workspace.
    """
    if warm_up:
        call()
        device.synchronize()
    changes = (
        event.nbytes()
        for event in _record(call, profile_memory=True)
        if event.name() == "[memory]" and event.device_type() == _kind(device)
    )
    return max(itertools.accumulate(changes, initial=0))


def events(call: Callable[[], object], device: Device) -> list[Event]:
    """The kernels that a call launches on a GPU, or the operators that it runs on the CPU."""
    call()
    device.synchronize()
    recorded = _record(call, use_device="cuda" if device.is_gpu else None, use_kineto=True)
    return [
        Event(event.name(), event.start_ns(), event.duration_ns())
        for event in recorded
        if event.device_type() == _kind(device) and event.duration_ns() > 0
    ]

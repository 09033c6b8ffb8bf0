"""Describe the GPUs that this process may use, and choose among them."""

import contextlib
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from flashcourse.leases import cell
from flashcourse.leases import gpus as leasing

BUSY_SHARE = leasing.BUSY_SHARE


@dataclass(frozen=True)
class Device:
    name: str
    """The name that torch uses: "cpu" or "cuda:2", counted within CUDA_VISIBLE_DEVICES."""
    model: str
    memory_bytes: int = 0
    sms: int = 0
    has_bf16: bool = True
    load: float = 0.0
    """The share of the GPU that unleased work was using when it was chosen."""
    capability: int = 0
    """The compute capability, as in sm_90. It is 0 for the CPU, and where a saved sweep lacks it."""

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    @property
    def busy(self) -> bool:
        return self.load > BUSY_SHARE

    def __str__(self) -> str:
        shared = ", shared with other work" if self.busy else ""
        return f"{self.model} ({self.name}{shared})"

    def use(self) -> None:
        """Make this the process's current GPU, or hold torch to one core of the CPU."""
        if self.is_gpu:
            torch.cuda.set_device(self.name)
        else:
            # Threads that wait for one another are tens of times slower if a core is taken.
            torch.set_num_threads(1)

    def synchronize(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize(self.name)


def cpu() -> Device:
    model = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
        model = next(line for line in lines if line.startswith("model name")).partition(":")[2]
    return Device("cpu", f"one core of {' '.join(model.split())}")


def _describe(name: str, load: float) -> Device:
    gpu = torch.cuda.get_device_properties(name)
    sizes = gpu.total_memory, gpu.multi_processor_count
    return Device(name, gpu.name, *sizes, gpu.major >= 8, load, 10 * gpu.major + gpu.minor)


def cards() -> list[Device]:
    """The visible GPUs."""
    return [_describe(name, load) for name, load in leasing.outside_loads().items()]


def free() -> list[Device]:
    """The GPUs of one model that unleased work leaves free, or else the CPU.

    This leases nothing. A sweep or a ring that is given the GPUs does.
    """
    found = {gpu.name: gpu for gpu in cards()}
    idle = [
        found[name] for name in leasing.least_loaded({name: found[name].load for name in found})
    ]
    if not idle:
        return [cpu()]
    # A curve whose points came from different models would mean nothing.
    best = max(idle, key=lambda gpu: (gpu.has_bf16, gpu.sms))
    return [gpu for gpu in idle if gpu.model == best.model]


@contextlib.contextmanager
def alone(work: str = "a timing") -> Iterator[Device]:
    """Lease a device to measure on, and make it current. Nobody else gets it until the block ends."""
    choice = {device.name: device for device in free()}
    if "cpu" in choice:
        choice["cpu"].use()
        yield choice["cpu"]
        return
    with leasing.current(work, alone=True, among=list(choice)) as name:
        yield choice[name]


def one() -> Device:
    """Like `alone`, until the notebook's cell ends. Outside one, it only picks a GPU that is unused."""
    if cell.is_running():
        return cell.keep(alone())
    with alone() as device:
        return device

"""Describe the GPUs that this process may use, and choose among them."""

import contextlib
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from flashcourse.leases import cards as leasing
from flashcourse.leases import cell

BUSY_SHARE = leasing.BUSY_SHARE


@dataclass(frozen=True)
class Device:
    name: str
    """As torch spells it: "cpu" or "cuda:2", counted within CUDA_VISIBLE_DEVICES."""
    model: str
    memory_bytes: int = 0
    sms: int = 0
    has_bf16: bool = True
    load: float = 0.0
    """The share of it that work with no lease was using when it was chosen."""

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    @property
    def busy(self) -> bool:
        return self.load > BUSY_SHARE

    def __str__(self) -> str:
        return f"{self.model} ({self.name}{', shared with other work' * self.busy})"

    def use(self) -> None:
        """Make this the process's current card, or hold torch to one core of the CPU."""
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


def _described(name: str, load: float) -> Device:
    card = torch.cuda.get_device_properties(name)
    return Device(
        name, card.name, card.total_memory, card.multi_processor_count, card.major >= 8, load
    )


def cards() -> list[Device]:
    """The visible GPUs."""
    return [_described(name, load) for name, load in leasing.outside_loads().items()]


def free() -> list[Device]:
    """The cards of one model that are ours to wait for, or else the CPU.

    This leases nothing. A sweep or a ring that is given the cards does.
    """
    found = {card.name: card for card in cards()}
    idle = [found[name] for name in leasing.unloaded({name: found[name].load for name in found})]
    if not idle:
        return [cpu()]
    # A curve whose points came from different models would mean nothing.
    best = max(idle, key=lambda card: (card.has_bf16, card.sms))
    return [card for card in idle if card.model == best.model]


@contextlib.contextmanager
def alone(work: str = "a timing") -> Iterator[Device]:
    """A device to measure on, made current. Nobody else gets it until the block ends."""
    choice = {device.name: device for device in free()}
    if "cpu" in choice:
        choice["cpu"].use()
        yield choice["cpu"]
        return
    with leasing.current(work, alone=True, among=list(choice)) as name:
        yield choice[name]


def one() -> Device:
    """Like `alone`, until the notebook's cell ends. Outside one, it only picks a card that is unused."""
    if cell.is_running():
        return cell.keep(alone())
    with alone() as device:
        return device

"""The cards that torch sees, and leases on them. With no card, nothing here touches the queue."""

import contextlib
import gc
import time
from collections.abc import Iterator, Mapping, Sequence

import torch

from flashcourse.leases import board, holding, nvml
from flashcourse.leases.turns import Wish

BUSY_SHARE = 0.2
# A class's idle notebooks hold much of a card's memory without slowing it.
FULL_SHARE = 0.85
# The driver averages utilisation over as much as a second, so a lease that has ended may still show.
SETTLE_SECONDS = 1.2

_warm: list[str] = []
"""The cards that this process has used, the latest last. Its context stays on each until it ends."""


def uuids() -> dict[str, str]:
    """Each card's UUID by torch's name for it. Only the UUID is the same in every process."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # Reading a card's properties makes no context on it.
    return {f"cuda:{i}": str(torch.cuda.get_device_properties(i).uuid) for i in range(count)}


def loads() -> dict[str, float]:
    """By UUID, the share of each card's time that is in use, or of its memory if that is nearly full."""
    driver, found = nvml.read(), {}
    for gpu in driver.gpus if driver else ():
        memory = gpu.memory_in_use or 0.0
        found[gpu.uuid] = max(gpu.time_in_use or 0.0, memory if memory > FULL_SHARE else 0.0)
    return found


def outside_loads() -> dict[str, float]:
    """By name, each card's load from work that took no lease. One that is not told counts as none."""
    names = uuids()

    def look() -> dict[str, float]:
        before, load, after = board.tickets(), loads(), board.tickets()
        leased = {card for ticket in before + after for card in ticket.held}
        return {
            name: 0.0 if uuid in leased else load.get(uuid, 0.0) for name, uuid in names.items()
        }

    found = look() if names else {}
    if any(load > BUSY_SHARE for load in found.values()):
        time.sleep(SETTLE_SECONDS)
        found = {name: min(load, found[name]) for name, load in look().items()}
    return found


def unloaded(load: Mapping[str, float]) -> list[str]:
    """The cards that outside work leaves free. If it leaves none, all, the least busy first."""
    idle = [name for name in load if load[name] <= BUSY_SHARE]
    return idle or sorted(load, key=load.__getitem__)


def available() -> list[str]:
    """Cards from before sm_80, on which Triton uses no tensor cores, only for want of newer ones."""
    names = unloaded(outside_loads())
    return [name for name in names if torch.cuda.get_device_properties(name).major >= 8] or names


def wish(work: str, names: Sequence[str], count: int = 1) -> Wish:
    """For cards on which other processes will measure."""
    known = uuids() if names else {}
    if missing := [name for name in names if name not in known]:
        raise ValueError(f"there is no {missing[0]} here; torch sees {len(known)} GPUs")
    return Wish(work, tuple(known[name] for name in names), count)


def exclusive(
    work: str, names: Sequence[str], limit_seconds: float | None = None
) -> contextlib.AbstractContextManager[object]:
    """All of these cards at once, for other processes to measure on. "cpu" needs no lease."""
    gpus = [name for name in dict.fromkeys(names) if name != "cpu"]
    if not gpus:
        return contextlib.nullcontext()
    return holding.hold(wish(work, gpus, len(gpus)), limit_seconds)


def _give_back_memory() -> None:
    """torch keeps what its tensors have finished with, and nobody else can use that."""
    if _warm and torch.cuda.memory_reserved():
        gc.collect()
        with contextlib.suppress(RuntimeError):  # after a stray access, CUDA fails every call
            torch.cuda.empty_cache()


def tidy() -> None:
    """For the end of a cell, by which time a demo's tensors have gone too."""
    holding.release()
    _give_back_memory()


@contextlib.contextmanager
def current(work: str, alone: bool, among: Sequence[str] = ()) -> Iterator[str]:
    """Lease one card for this process's own work, and make it current. With none, "cpu"."""
    names = {uuid: name for name, uuid in uuids().items()}
    if not names:
        yield "cpu"
        return
    # Inside another block, stay on the card where its tensors are.
    inherited = [names[card] for card in holding.held() if not among or names[card] in among]
    cards = wish(work, inherited or among or available()).cards
    outer = _warm[-1:] if holding.held() else []
    with holding.hold(Wish(work, cards, alone=alone, warm=tuple(_warm))) as (card,):
        _use(card, names[card])
        try:
            yield names[card]
            torch.cuda.synchronize(names[card])
        except BaseException:
            with contextlib.suppress(RuntimeError):  # it would hide the first error
                torch.cuda.synchronize(names[card])
            raise
        finally:
            _give_back_memory()
            # Only an outer block's card is made current again. Any other would get a context.
            for previous in outer:
                with contextlib.suppress(RuntimeError):
                    _use(previous, names[previous])


def _use(card: str, name: str) -> None:
    torch.cuda.set_device(name)
    _warm[:] = [*(other for other in _warm if other != card), card]

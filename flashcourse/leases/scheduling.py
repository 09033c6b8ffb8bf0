"""Decide who gets which GPU. Every process works this out from the same tickets, and so agrees."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

MAX_SHARING = 4
"""How many processes may share a GPU when none of them is timing. The GPU's memory sets the limit."""
SLICE_SECONDS = 30.0
"""How long a sweep keeps a GPU before it gives way to a waiter of equal priority."""
LONG_SECONDS = 120.0
"""A lease this old may be a loop that never ends, so nobody keeps other GPUs idle to wait for it."""


@dataclass(frozen=True)
class Request:
    work: str
    """What the GPUs are for, in words that waiters are shown."""
    gpus: tuple[str, ...]
    """The UUIDs of the acceptable GPUs, the best first."""
    count: int = 1
    alone: bool = True
    with_context: tuple[str, ...] = ()
    """The GPUs on which the process already has a CUDA context. Each further one costs memory."""
    sweep: str = ""
    """An id shared by the tickets of one sweep. A sweep can release a GPU between comparisons."""


@dataclass(frozen=True)
class Ticket:
    name: str
    number: float
    """Its place in the order of arrival."""
    user: str
    pid: int
    request: Request
    since: float
    """When it began to wait, or to hold."""
    held: tuple[str, ...] = ()


def waiting_order(tickets: Sequence[Ticket]) -> list[Ticket]:
    """The waiting tickets in order of arrival, except that a sweep comes after all who hold fewer GPUs."""
    gpus = Counter(t.request.sweep for t in tickets if t.held and t.request.sweep)
    waiting = (t for t in tickets if not t.held)
    return sorted(waiting, key=lambda t: (gpus[t.request.sweep], t.number))


def _usable(request: Request, holders: Sequence[Ticket], reserved: set[str]) -> list[str]:
    users = Counter(gpu for holder in holders for gpu in holder.held)
    closed = reserved | {gpu for holder in holders if holder.request.alone for gpu in holder.held}
    room = 1 if request.alone else MAX_SHARING
    usable = [gpu for gpu in request.gpus if gpu not in closed and users[gpu] < room]
    return sorted(usable, key=lambda gpu: (gpu not in request.with_context, users[gpu]))


def _blocks_for_long(holder: Ticket, waiter: Ticket, now: float) -> bool:
    """Whether `waiter` should let others go first while `holder` is at work.

    A ring lets them while someone who came before it is in its way, since it could not start then
    anyway. There are only so many of those, so the ring is served in the end.
    """
    earlier = waiter.request.count > 1 and holder.number < waiter.number
    if holder.request.sweep:
        return earlier and now - holder.since < SLICE_SECONDS
    return earlier or now - holder.since > LONG_SECONDS


def grants(tickets: Sequence[Ticket], now: float) -> dict[str, tuple[str, ...]]:
    """The GPUs that each waiting ticket may take now, by its name: all that it wants, or none."""
    holders = [ticket for ticket in tickets if ticket.held]
    reserved: set[str] = set()
    granted = {}
    for waiter in waiting_order(tickets):
        request = waiter.request
        usable = _usable(request, holders, reserved)
        if len(usable) >= request.count:
            granted[waiter.name] = tuple(usable[: request.count])
            holders.append(replace(waiter, held=granted[waiter.name], since=now))
            continue
        staying = [holder for holder in holders if _blocks_for_long(holder, waiter, now)]
        soon_free = _usable(request, staying, set())
        if len(soon_free) >= request.count:
            reserved.update(soon_free)
    return granted


def must_release(mine: Ticket, tickets: Sequence[Ticket], now: float) -> bool:
    """Whether a sweep must release this GPU, because it would not get it if it asked again now."""
    number = -math.inf if now - mine.since < SLICE_SECONDS else math.inf
    again = replace(mine, number=number, held=(), request=replace(mine.request, gpus=mine.held))
    others = [t for t in tickets if t.name != mine.name]
    others = [t for t in others if t.held or t.request.sweep != mine.request.sweep]
    return mine.name not in grants([*others, again], now)

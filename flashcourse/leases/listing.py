"""Describe the queue in words."""

import time
from collections.abc import Mapping, Sequence

from flashcourse.leases import scheduling
from flashcourse.leases.scheduling import Ticket


def position(mine: Ticket, tickets: Sequence[Ticket]) -> str:
    """One line that tells a waiter their position, and who is using the GPUs."""
    competing = [t for t in tickets if set(t.held or t.request.gpus) & set(mine.request.gpus)]
    names = [ticket.name for ticket in scheduling.waiting_order(competing)]
    number = names.index(mine.name) + 1 if mine.name in names else len(names) + 1
    wanted = "a GPU" if mine.request.count == 1 else f"{mine.request.count} GPUs"
    users = ", ".join(dict.fromkeys(f"{t.user} ({t.request.work})" for t in competing if t.held))
    line = f"Waiting for {wanted}: number {number} in the queue."
    return f"{line} In use by {users}." if users else line


def lines(tickets: Sequence[Ticket], names: Mapping[str, str]) -> list[str]:
    """Who holds what, and then who waits, in their order. `names` gives GPUs' names by UUID."""

    def line(ticket: Ticket, state: str) -> str:
        seconds = max(0, time.time() - ticket.since)
        return f"{ticket.user}, process {ticket.pid}, {state} for {ticket.request.work}: {seconds:.0f} s"

    def held(ticket: Ticket) -> str:
        gpus = ", ".join(names.get(gpu, f"GPU-{gpu}") for gpu in ticket.held)
        return f"{'holds' if ticket.request.alone else 'shares'} {gpus}"

    return [line(ticket, held(ticket)) for ticket in tickets if ticket.held] + [
        line(ticket, f"waits at number {number}")
        for number, ticket in enumerate(scheduling.waiting_order(tickets), 1)
    ]

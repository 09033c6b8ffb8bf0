"""Lease GPUs for a sweep: all that nobody else wants, and otherwise a fair share."""

import uuid
from dataclasses import replace

from flashcourse.leases import holding, listing
from flashcourse.leases.queue import Lease
from flashcourse.leases.scheduling import Request


class Share:
    """Asks for one GPU at a time. The user of one releases it when `Lease.must_release` says so."""

    def __init__(self, request: Request) -> None:
        self._request = replace(request, sweep=uuid.uuid4().hex)
        self._asking: Lease | None = None
        self._held: list[Lease] = []

    def acquire(self) -> Lease | None:
        """Lease one more GPU, if one is granted. Poll this to keep the place in the queue."""
        if len(self._held) == len(set(self._request.gpus)):
            return None
        lease = self._asking = self._asking or Lease(self._request)
        if not lease.claim():
            return None
        self._held.append(lease)
        self._asking = None
        return lease

    def position(self) -> str:
        """Its position in the queue, in words. This is empty while it holds a GPU."""
        asking = None if self._held else self._asking
        return listing.position(asking.ticket, asking.seen) if asking else ""

    def pause(self) -> None:
        if self._asking:
            holding.pause(self._asking)

    def withdraw(self) -> None:
        if self._asking:
            self._asking.close()
        self._asking = None

    def release(self, lease: Lease) -> None:
        self.withdraw()  # or we would be ahead of those for whom the GPU is released
        self._held.remove(lease)
        lease.close()

    def close(self) -> None:
        self.withdraw()
        while self._held:
            self._held.pop().close()

"""Wait for GPUs, and hold them for a block of code.

A process never waits while it holds, so no nesting of blocks can deadlock.
"""

import contextlib
import sys
import time
from collections.abc import Iterator
from dataclasses import replace

from flashcourse.leases import listing
from flashcourse.leases.queue import Lease
from flashcourse.leases.scheduling import Request

POLL_SECONDS = 0.05
SLOWEST_POLL_SECONDS = 0.6

_held: list[Lease] = []
"""The lease of the innermost block, if there is one."""


class StatusLine:
    """A line that is rewritten where that is possible, and otherwise printed when it changes."""

    def __init__(self) -> None:
        self._text = ""
        notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self._stream = sys.stdout if notebook else sys.stderr  # which a notebook shows as an error
        self.in_place = notebook or self._stream.isatty()

    def show(self, text: str) -> None:
        if text != self._text and self.in_place:
            self._stream.write(f"\r{text.ljust(len(self._text))}")
            if not text:
                self._stream.write("\r")
        elif text != self._text and text:
            self._stream.write(f"{text}\n")
        self._stream.flush()
        self._text = text


def pause(lease: Lease) -> None:
    """Sleep between two polls. Those far back poll less often, or waiting would use up whole cores."""
    ahead = sum(not t.held and t.number < lease.ticket.number for t in lease.seen)
    time.sleep(min(POLL_SECONDS * max(1, ahead), SLOWEST_POLL_SECONDS))


def _wait(request: Request, limit_seconds: float | None = None) -> Lease:
    lease, status_line, began = Lease(request), StatusLine(), time.monotonic()
    try:
        while not lease.claim():
            position = listing.position(lease.ticket, lease.seen)
            if limit_seconds is not None and time.monotonic() - began >= limit_seconds:
                raise TimeoutError(position)
            status_line.show(position)
            pause(lease)
        status_line.show("")
    except BaseException:
        lease.close()
        status_line.show("")
        raise
    return lease


def held() -> tuple[str, ...]:
    """The GPUs of the innermost block."""
    return _held[0].ticket.held if _held else ()


def release() -> None:
    """Give up what this process holds."""
    while _held:
        _held.pop().close()


@contextlib.contextmanager
def released() -> Iterator[None]:
    """Give up what this process holds, and wait for the same GPUs again afterwards."""
    again = [replace(lease.request, gpus=lease.ticket.held) for lease in _held]
    release()
    try:
        yield
    except KeyboardInterrupt:
        again.clear()  # whoever pressed it does not want to wait
        raise
    finally:
        _held.extend(map(_wait, again))


@contextlib.contextmanager
def hold(request: Request, limit_seconds: float | None = None) -> Iterator[tuple[str, ...]]:
    """Hold GPUs, and give their UUIDs. Raises TimeoutError if none is granted within `limit_seconds`."""
    ours = tuple(gpu for gpu in held() if gpu in request.gpus)
    if len(ours) >= request.count and (_held[0].request.alone or not request.alone):
        yield ours[: request.count]
        return
    with released():
        try:
            _held.append(_wait(request, limit_seconds))
            yield held()
        finally:
            release()

"""Stop code that does not end."""

import contextlib
import inspect
import re
import signal
import threading
import traceback
from collections.abc import Iterator
from types import FrameType


class Endless(BaseException):
    """It is no Exception, so that a launcher's own `except` lets it through."""


class Waiting(Endless):
    """The kernel polls memory, which on a GPU another program might yet change."""


KINDS = Endless.__name__, Waiting.__name__


def _polls(frame: FrameType | None) -> bool:
    frames = (each for each, _ in traceback.walk_stack(frame))
    sources = (inspect.getsource(f.f_code) for f in frames if f.f_globals.get("__interpreted__"))
    return any(re.search(r"while .*(atomic_|volatile)", source) for source in sources)


@contextlib.contextmanager
def within(seconds: float, on_the_cpu: bool = True) -> Iterator[None]:
    """Time on the CPU is not used up by a busy machine. Only the main thread can be stopped."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(number: int, frame: FrameType | None) -> None:
        raise (Waiting if _polls(frame) else Endless)(f"it had not ended after {seconds:.0f} s")

    timer = signal.ITIMER_VIRTUAL if on_the_cpu else signal.ITIMER_REAL
    number = signal.SIGVTALRM if on_the_cpu else signal.SIGALRM
    before = signal.signal(number, stop)
    signal.setitimer(timer, seconds)
    try:
        yield
    finally:
        signal.setitimer(timer, 0)
        signal.signal(number, before)

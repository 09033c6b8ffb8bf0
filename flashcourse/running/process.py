"""Talk to the student's process, and stop it when it passes a limit."""

import threading
from typing import Any

import cloudpickle

from flashcourse.core import wire
from flashcourse.core.checking import CannotRun, Stopped
from flashcourse.running.limits import START_SECONDS, Limits
from flashcourse.running.meter import Meter
from flashcourse.running.spawning import Launch, Spawned

POLL_SECONDS = 0.2


class StudentProcess:
    """One fresh worker."""

    def __init__(self, limits: Limits, launch: Launch = Spawned) -> None:
        self._worker = launch(limits)
        self._meter = Meter(self._worker.pid, limits)
        self._start_error = self._passed_limit = ""
        self._waiting, self._closed = False, threading.Event()
        self.allow(START_SECONDS)
        self._watchdog = threading.Thread(target=self._watch, daemon=True)
        self._watchdog.start()
        try:
            self.keyrings_closed = bool(self._exchange(None)["value"])
        except Stopped:
            raise CannotRun(f"The student's process did not start: {self._start_error}") from None
        self._meter.discount_sandbox()

    @property
    def alive(self) -> bool:
        return not (self._closed.is_set() or self._passed_limit)

    def allow(self, seconds: float) -> None:
        """Give the requests that follow `seconds` between them."""
        self._meter.allow(seconds)

    def ask(self, request: tuple[Any, ...]) -> dict[str, Any]:
        """Send a request to the worker's `Namespace`. Raises Stopped if the process dies meanwhile."""
        if self._closed.is_set():
            raise Stopped("its process had already ended")
        return self._exchange(cloudpickle.dumps(request))

    def _exchange(self, request: bytes | None) -> dict[str, Any]:
        self._waiting = True
        try:
            if request is not None:
                wire.send(self._worker.requests, request)
            reply = wire.decode(wire.receive(self._worker.replies))
            if isinstance(reply, dict) and reply.keys() & {"value", "error"}:
                return reply
            raise ValueError("not a reply")
        except (EOFError, OSError):
            how = "ended Python itself, by a crash or by a call such as os._exit"
        except Exception:  # the bytes are the student's, and may be anything
            how = "wrote to the grader's pipe, so its result could not be read"
        finally:
            self._waiting = False
        self.close()
        raise Stopped(f"it {self._passed_limit or how}")

    def _watch(self) -> None:
        """Killing the process ends whatever read or write `_exchange` is blocked in."""
        while not self._closed.wait(POLL_SECONDS):
            if reason := self._meter.exceeded(POLL_SECONDS if self._waiting else 0.0):
                self._passed_limit = reason
                self._worker.kill()
                return

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        self._watchdog.join()
        self._start_error = self._worker.close()

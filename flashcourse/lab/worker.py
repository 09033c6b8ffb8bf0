"""A process that measures on one device, so that no crash or hang reaches the notebook."""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from flashcourse.core import subprocesses, wire
from flashcourse.lab.devices import Device


class WorkerDied(Exception):
    """The process died during a request. The text is the last thing that it wrote."""


class Worker:
    """Starts its process at the first request, and again after `stop`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._process: subprocesses.Child | None = None

    def ask(self, function: Callable[..., Any], *args: Any, limit_seconds: float) -> Any:
        """Call `function(*args)` in the process. Raises WorkerDied or TimeoutError."""
        with ThreadPoolExecutor(max_workers=1) as thread:
            exchange = thread.submit(_exchange, self._process or self._start(), (function, args))
            try:
                return exchange.result(limit_seconds)
            except TimeoutError:
                self.stop()
                raise
            except (EOFError, OSError):
                raise WorkerDied(self.stop()) from None
            except KeyboardInterrupt:
                self.stop()
                raise

    def _start(self) -> subprocesses.Child:
        self._process = subprocesses.Child(
            subprocesses.python("-m", "flashcourse.lab.worker", self.device.name),
            stdin=subprocesses.PIPE,
            stdout=subprocesses.PIPE,
            env=subprocesses.environment(TRITON_INTERPRET="0"),
        )
        return self._process

    def kill(self) -> None:
        """End the request in flight. Another thread may call this."""
        if process := self._process:
            process.kill()

    def stop(self) -> str:
        """End the process, and say how it ended."""
        process, self._process = self._process, None
        if process is None:
            return ""
        finished = process.close()
        return f"exit status {finished.status}. {finished.last_line}".strip()


def _exchange(process: subprocesses.Child, request: object) -> Any:
    wire.send(process.stdin, pickle.dumps(request))
    return pickle.loads(wire.receive(process.stdout))


def _limit_memory() -> None:
    """Make an allocation fail at half of the RAM. Linux would grant it, and kill someone later."""
    if sys.platform == "linux":
        import resource

        half = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
        with contextlib.suppress(ValueError):  # the limit in force is already lower
            resource.setrlimit(resource.RLIMIT_DATA, (half, half))


def main(device: Device) -> None:
    # The notebook's lease on the GPU ends when the notebook does, so a measurement must end too.
    subprocesses.exit_when_input_closes()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a backend's prints must not land in the replies
    device.use()
    if not device.is_gpu:
        _limit_memory()
    with contextlib.suppress(EOFError):
        while True:
            function, args = pickle.loads(wire.receive(sys.stdin.buffer))
            wire.send(replies, pickle.dumps(function(*args)))


if __name__ == "__main__":
    main(Device(sys.argv[1], model=""))

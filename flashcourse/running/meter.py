"""Measure what a worker and its descendants use."""

import contextlib
import sys

import psutil

from flashcourse.core import subprocesses
from flashcourse.running.limits import Limits


def _wants_a_core(process: psutil.Process) -> bool:
    """On Linux a process's status is only its first thread's, and each thread has its own."""
    tasks = [process]
    if sys.platform == "linux" and process.num_threads() > 1:
        for thread in process.threads():
            with contextlib.suppress(psutil.Error):
                tasks.append(psutil.Process(thread.id))
    return any(t.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for t in tasks)


def _own_bytes(process: psutil.Process) -> int:
    """A process's share of the memory, or its resident size if the system does not report shares."""
    with contextlib.suppress(psutil.Error, AttributeError):
        return int(process.memory_full_info().pss)
    with contextlib.suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0


class Meter:
    """Charges a process tree for the time it spends computing or asleep, but not waiting for a core.

    So a busy machine slows an answer down without bringing it nearer to its limit.
    """

    def __init__(self, pid: int, limits: Limits) -> None:
        self._pid = pid
        self._limits = limits
        self._cpu_seconds: dict[int, float] = {}
        self._sandbox_processes = 0
        self.allow(0.0)

    def discount_sandbox(self) -> None:
        """Leave the sandbox's own processes out of the count. Call this before student code runs."""
        self._sandbox_processes = max(0, len(subprocesses.tree(self._pid)) - 1)

    def allow(self, seconds: float) -> None:
        """Start a new allowance."""
        self._allowed, self._used = seconds, 0.0

    def exceeded(self, waited_seconds: float) -> str | None:
        """Name the limit that is passed, if any. `waited_seconds` is the wait since the last reading."""
        limits, tree = self._limits, subprocesses.tree(self._pid)
        if len(tree) - self._sandbox_processes > limits.processes:
            return f"started more than {limits.processes} processes"
        cpu_seconds, memory_bytes, threads, runnable = 0.0, 0, 0, False
        for process in tree:
            with contextlib.suppress(psutil.Error), process.oneshot():
                total = sum(process.cpu_times()[:2])
                cpu_seconds += total - self._cpu_seconds.get(process.pid, 0.0)
                self._cpu_seconds[process.pid] = total
                memory_bytes += process.memory_info().rss
                threads += process.num_threads()
                runnable = runnable or _wants_a_core(process)
        self._used += cpu_seconds if runnable else max(cpu_seconds, waited_seconds)
        # Resident sizes count a shared page once for each process. Dividing it among them is slow.
        if memory_bytes > limits.memory_bytes and sum(map(_own_bytes, tree)) > limits.memory_bytes:
            return f"used more than {limits.memory_bytes / 2**30:g} GiB of memory"
        if threads > limits.threads:
            return f"started more than {limits.threads} threads"
        if self._used > self._allowed:
            return f"did not finish within {self._allowed:g} s (is there a loop that never ends?)"
        return None

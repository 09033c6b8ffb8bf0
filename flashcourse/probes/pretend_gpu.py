"""A simulated GPU, so that a timer and a memory meter can be judged exactly, on any machine."""

from collections.abc import Callable, Sequence
from typing import Any

LAUNCH_SECONDS = 1e-6


class Queue:
    """Launches return at once, and their work is done in order. The clock is simulated."""

    def __init__(self, durations: Sequence[float], backlog_seconds: float) -> None:
        self._durations = durations
        self._now = 1000.0
        self._busy_until = self._now + backlog_seconds
        self.launches = self.readings = 0

    def launch(self) -> None:
        duration = self._durations[min(self.launches, len(self._durations) - 1)]
        self.launches += 1
        self._now += LAUNCH_SECONDS
        self._busy_until = max(self._busy_until, self._now) + duration

    def synchronize(self) -> None:
        self._now = max(self._now, self._busy_until)

    def clock(self) -> float:
        self.readings += 1
        return self._now


def timing(
    answer: Callable[..., Any], warm: Sequence[float], timed: Sequence[float], backlog: float
) -> tuple[Any, int, int]:
    """What the timer returned, how often it launched, and how often it read the clock."""
    queue = Queue([*warm, *timed], backlog)
    result = answer(
        queue.launch, queue.synchronize, warmup=len(warm), repeats=len(timed), clock=queue.clock
    )
    return result, queue.launches, queue.readings


class Allocator:
    def __init__(self, held_bytes: int, old_peak_bytes: int) -> None:
        self._held, self._peak = held_bytes, old_peak_bytes

    def _change(self, n_bytes: int) -> None:
        self._held += n_bytes
        self._peak = max(self._peak, self._held)

    def memory_allocated(self) -> int:
        return self._held

    def max_memory_allocated(self) -> int:
        return self._peak

    def reset_peak_memory_stats(self) -> None:
        self._peak = self._held


def peak_memory(
    answer: Callable[..., Any], held: int, old_peak: int, changes: Sequence[int]
) -> tuple[Any, int]:
    """What the meter returned for a call that makes `changes`, and how often it made the call."""
    allocator, calls = Allocator(held, old_peak), 0

    def fn() -> None:
        nonlocal calls
        calls += 1
        for n_bytes in changes:
            allocator._change(n_bytes)

    result = answer(fn, allocator)
    return result, calls

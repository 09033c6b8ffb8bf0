"""Wait for what another process or thread does."""

import time

import psutil

from flashcourse.leases import queue


def until(condition):
    """The first true value of `condition()`. If none comes, the failure shows the queue of leases."""
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline, queue.tickets()
        time.sleep(0.02)
    return found


def is_gone(pid):
    """Whether the process ends within 30 seconds."""
    for _ in range(600):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False

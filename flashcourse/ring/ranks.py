"""Run functions on a group of ranks: NCCL with one rank for each GPU, or else gloo on the CPU."""

import functools
import linecache
import math
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flashcourse.core.checking import CheckFailed
from flashcourse.lab import devices as lab
from flashcourse.lab.devices import Device
from flashcourse.leases import gpus
from flashcourse.ring import journal, processes, rank
from flashcourse.ring.watch import Watch

CPU_RANKS = 4
POLL_SECONDS = 0.01
# The limit for a rank with no heartbeat: one that is stopped, or stuck in a call that holds the GIL.
SILENT_SECONDS = 300


@dataclass(frozen=True)
class Outcome:
    results: list[list[Any]]
    """For each job that every rank finished, what each rank returned."""
    printed: list[str]
    failure: CheckFailed | None
    """Why the next job was not finished, if there is one."""


def on_cpu(size: int = CPU_RANKS) -> list[Device]:
    return [lab.cpu()] * size


def choose() -> list[Device]:
    """The GPUs, if they are enough for a ring. Each launch waits until it has them all."""
    free = [device for device in lab.free() if not device.busy]
    return free if len(free) > 1 and sys.platform == "linux" else on_cpu()  # NCCL is for Linux


def hardware(devices: Sequence[Device]) -> str:
    first, size = devices[0], len(devices)
    if first.is_gpu:
        return f"{size} × {first.model}, over NCCL"
    return f"{size} CPU processes on {first.model.removeprefix('one core of ')}, over gloo"


def device() -> str:
    """Inside a rank, the device on which it should keep its tensors."""
    return rank.device.name


def _supervise(
    plan: rank.Plan, started: Sequence[processes.Process], watch: Watch
) -> CheckFailed | None:
    readers = [journal.Reader(plan.file("journal", n)) for n in range(len(started))]
    silent_polls = [0] * len(started)

    def look() -> CheckFailed | None:
        exits = [process.status() for process in started]
        news = [reader.read_new() for reader in readers]
        silent_polls[:] = [0 if new else n + 1 for n, new in zip(silent_polls, news, strict=True)]
        watch.read(news)
        return watch.failure(exits)

    while watch.jobs_done < len(plan.jobs):
        plan.file("go", watch.jobs_done).touch()
        time.sleep(POLL_SECONDS)
        if failure := look():
            time.sleep(rank.BEAT_SECONDS)  # an effect can be reported just before its cause
            return look() or failure
        if max(silent_polls) * POLL_SECONDS > SILENT_SECONDS:
            return watch.silence(silent_polls.index(max(silent_polls)))
    return None


def launch(
    jobs: Sequence[Callable[[], Any]],
    devices: Sequence[Device],
    strict: bool = False,
    cpu_seconds: float = math.inf,
) -> Outcome:
    """Run the jobs in order on every rank, until one fails or takes a rank `cpu_seconds`.

    With `strict`, on the CPU, touching a tensor during its transfer always goes wrong, and
    NotChecked is raised if the ranks' messages cannot be seen.
    """
    numbers = range(len(devices))
    cells = {k: v for k, v in linecache.cache.copy().items() if len(v) == 4 and v[1] is None}
    watch = Watch(len(devices), cpu_seconds, devices[0].is_gpu)
    with tempfile.TemporaryDirectory(prefix="flashcourse-ranks-") as folder:
        plan = rank.Plan(jobs, devices, Path(folder), strict, os.getpid(), cells)
        for number in numbers:
            plan.file("journal", number).touch()
            plan.file("output", number).touch()
        lease = gpus.exclusive("a ring", [device.name for device in devices])
        with lease, processes.running(plan) as started:
            failure = _supervise(plan, started, watch)
        # A mismatch of sizes need not stop the job that it spoils.
        done = min(watch.jobs_done, len(jobs) - (failure is not None))
        return Outcome(
            [
                [pickle.loads(plan.file("result", job, n).read_bytes()) for n in numbers]
                for job in range(done)
            ],
            [plan.file("output", n).read_text("utf-8", errors="replace") for n in numbers],
            failure,
        )


def run_each(jobs: Sequence[Callable[[], Any]], devices: Sequence[Device]) -> list[list[Any]]:
    """Like `launch`, but show what the ranks printed, and raise a failure."""
    outcome = launch(jobs, devices)
    for number, text in enumerate(outcome.printed):
        for line in text.splitlines():
            print(f"[rank {number}] {line}")
    if outcome.failure:
        raise outcome.failure
    return outcome.results


def run(function: Callable[..., Any], *args: Any, devices: Sequence[Device] = ()) -> list[Any]:
    """Call `function(*args)` on every rank, and return the results in the ranks' order."""
    if not devices:
        devices = choose()
        print(f"Running on {hardware(devices)}.")
    return run_each([functools.partial(function, *args)], devices)[0]

"""One rank's process: join the group, run each job when told to, and keep reporting."""

import io
import linecache
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from flashcourse.core.attempt import describe
from flashcourse.core.checking import NotChecked
from flashcourse.lab.devices import Device
from flashcourse.ring import journal, messages

BEAT_SECONDS = 0.1
# How many heartbeats a rank may stay in one state before it counts as stuck. They are not seconds,
# so a rank that is only waiting for a core is not charged.
WAITING_BEATS = 30
# NCCL does not tell us when it waits, and takes seconds to connect two GPUs.
GPU_BEATS = 200
IDLE_BEATS = 600
# CUDA spins while it waits, so a rank that hangs in joining is as busy as one that works.
JOINING_BEATS = 600
SLOWEST_BYTES_PER_BEAT = 10**6

device = Device("cpu", "")
"""In a rank's process, the device that it owns."""


@dataclass(frozen=True)
class Plan:
    jobs: Sequence[Callable[[], Any]]
    devices: Sequence[Device]
    folder: Path
    strict: bool
    launcher: int
    sources: dict[str, Any]
    """The text of the notebook's cells, which is in no file."""

    def file(self, name: str, *numbers: int) -> Path:
        return self.folder / "-".join([name, *map(str, numbers)])


class _Heartbeat(threading.Thread):
    """Reports what the main thread is doing, even while that thread is blocked."""

    def __init__(self, report: journal.Writer, should_run: Callable[[], bool]) -> None:
        super().__init__(daemon=True)
        self._report, self._should_run, self._main = report, should_run, threading.get_ident()
        self.joining, self.between_jobs = True, False
        self.job_began: float | None = None

    def run(self) -> None:
        while self._should_run():
            self._beat()
            time.sleep(BEAT_SECONDS)
        os._exit(1)  # the notebook's kernel has gone, so nobody else would end this process

    def _beat(self) -> None:
        message, began = messages.awaited, self.job_began
        place = journal.student_line(sys._current_frames().get(self._main))
        cpu_seconds = 0.0 if began is None else time.process_time() - began
        if self.joining:
            activity, beat_limit, progress = journal.JOINING, JOINING_BEATS, 0
        elif self.between_jobs:
            activity, beat_limit, progress = journal.RETURNED, WAITING_BEATS, 0
        elif message:
            beat_limit = WAITING_BEATS + message.n_bytes // SLOWEST_BYTES_PER_BEAT
            activity, progress = f"is waiting {message}", message.started
        elif device.is_gpu and began is not None:
            activity, beat_limit, progress = journal.STILL, GPU_BEATS, len(messages.history)
        else:
            activity, beat_limit, progress = journal.STILL, IDLE_BEATS, int(time.process_time())
        state: dict[str, object] = {"activity": activity, "place": place, "progress": progress}
        state["sending"] = message is not None and message.kind == "send"
        self._report.write("beat", state=state, beat_limit=beat_limit, cpu_seconds=cpu_seconds)


def _join(plan: Plan, rank: int) -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    if sys.platform != "win32":
        os.environ["GLOO_SOCKET_IFNAME"] = loopback
        os.environ.setdefault("NCCL_SOCKET_IFNAME", loopback)
    device.use()
    size = len(plan.devices)
    dist.init_process_group(
        "nccl" if device.is_gpu else "gloo",
        store=dist.FileStore(str(plan.file("store")), size),
        rank=rank,
        world_size=size,
    )
    # NCCL connects at a group's first operation, in which every rank has to take part.
    dist.all_reduce(torch.zeros(1, device=device.name))
    device.synchronize()


def _work(plan: Plan, rank: int, report: journal.Writer, heartbeat: _Heartbeat) -> None:
    _join(plan, rank)
    try:
        messages.watch(report, device.is_gpu, plan.strict)
    except NotChecked as failure:
        report.write("not checked", reason=failure.verdict.evidence)
        return
    heartbeat.joining = False
    for number, job in enumerate(plan.jobs):
        while not plan.file("go", number).exists():
            time.sleep(0.005)
        messages.history.clear()
        heartbeat.between_jobs, heartbeat.job_began = False, time.process_time()
        result = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), job())
        device.synchronize()
        plan.file("result", number, rank).write_bytes(pickle.dumps(result))
        heartbeat.between_jobs, heartbeat.job_began = True, None
        report.write("done")


def _launcher_is_alive(plan: Plan, forked: bool) -> Callable[[], bool]:
    if forked:
        return lambda: os.getppid() == plan.launcher
    # In a Windows venv our parent is not the launcher, but a program that only starts the real Python.
    from filelock import FileLock

    lock = FileLock(plan.file("launcher"), timeout=0)

    def holds_its_lock() -> bool:
        try:
            with lock:
                return False
        except TimeoutError:
            return True
        except OSError:  # its folder has gone
            return False

    return holds_its_lock


def main(plan: Plan, rank: int, forked: bool = True) -> NoReturn:
    """Run a rank until it is killed. One that left early would make the others fail, and hide the cause."""
    global device
    try:
        device = plan.devices[rank]
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        output = plan.file("output", rank).open("ab", buffering=0)
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
        sys.stdout = sys.stderr = io.TextIOWrapper(output, encoding="utf-8", write_through=True)
        linecache.cache.update(plan.sources)
        report = journal.Writer(plan.file("journal", rank))
        heartbeat = _Heartbeat(report, _launcher_is_alive(plan, forked))
        heartbeat.start()
        try:
            _work(plan, rank, report, heartbeat)
        except BaseException as error:
            report.write("error", error=describe(error))
        heartbeat.join()
    finally:
        os._exit(1)


if __name__ == "__main__":
    # Run from the imported copy, which is the one that the jobs see.
    from flashcourse.ring.rank import main as imported

    imported(pickle.loads(Path(sys.argv[1]).read_bytes()), int(sys.argv[2]), forked=False)

"""Run every backend on every workload, spread over our share of the GPUs."""

import contextlib
import math
import platform
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata

import torch

from flashcourse.lab import rooflines, trial
from flashcourse.lab.backends import Backend
from flashcourse.lab.devices import Device
from flashcourse.lab.profiles import Event
from flashcourse.lab.results import Measurement, Results, Roof, Status
from flashcourse.lab.worker import Worker, WorkerDied
from flashcourse.lab.workloads import Workload
from flashcourse.leases import gpus, holding
from flashcourse.leases.queue import Lease
from flashcourse.leases.sharing import Share

CELL_SECONDS = 180.0
"""Long enough to import torch and compile a kernel on a busy machine."""


@dataclass
class _Job:
    """What the threads share, one thread for each GPU."""

    backends: Sequence[Backend]
    waiting: deque[Workload]
    deadline: float
    cell_seconds: float
    last: Workload
    dtype: str
    """The roofline is measured in this dtype, after the last workload."""
    cells: dict[tuple[Workload, str], Measurement] = field(default_factory=dict)
    roof: Roof | None = None
    workers: list[Worker] = field(default_factory=list)

    @property
    def seconds_left(self) -> float:
        return min(self.cell_seconds, self.deadline - time.monotonic())

    def next(self) -> Workload | None:
        with contextlib.suppress(IndexError):
            return self.waiting.popleft()
        return None


def _cell(job: _Job, worker: Worker, backend: Backend, workload: Workload) -> Measurement:
    place, limit = (backend.name, workload, worker.device.name), job.seconds_left
    if limit <= 0:
        return Measurement(*place, Status.NOT_RUN, "the sweep's time ran out")
    try:
        cell = worker.ask(trial.run, backend, workload, worker.device, limit_seconds=limit)
    except TimeoutError:
        return Measurement(*place, Status.TIMED_OUT, f"no result after {limit:.0f} s")
    except WorkerDied as error:
        return Measurement(*place, Status.CRASHED, str(error))
    if cell.status == Status.FAILED:
        # After a stray access CUDA fails every call. This one then ends the process, and not the next cell.
        with contextlib.suppress(WorkerDied, TimeoutError):
            worker.ask(worker.device.synchronize, limit_seconds=job.seconds_left)
    return cell


def _measure_on(job: _Job, worker: Worker, lease: Lease | None) -> None:
    """Measure all backends of a workload on one worker, so that the times in one ratio come from one GPU."""
    try:
        while workload := job.next():
            for backend in job.backends:
                job.cells[workload, backend.name] = _cell(job, worker, backend, workload)
            if workload == job.last:
                job.roof = _roof(job, worker)
            if lease and lease.must_release():
                return
    finally:
        worker.stop()


def _roof(job: _Job, worker: Worker) -> Roof | None:
    if job.seconds_left > 0:
        with contextlib.suppress(WorkerDied, TimeoutError):
            return worker.ask(
                rooflines.find, worker.device, job.dtype, limit_seconds=job.seconds_left
            )
    return None


def _progress(done: int, total: int) -> str:
    return f"{'█' * (30 * done // total):░<30} {done} of {total}  "


def _distribute(job: _Job, devices: Sequence[Device], total: int) -> None:
    """Give each GPU a process for as long as it is ours. The CPU needs no lease."""
    cpus = [device for device in devices if not device.is_gpu]
    on_gpu = [device for device in devices if device.is_gpu]
    request = gpus.request_for("a sweep", [gpu.name for gpu in on_gpu])
    by_uuid, share = dict(zip(request.gpus, on_gpu, strict=True)), Share(request)
    serving: dict[Future[None], Lease | None] = {}
    pool, status_line = ThreadPoolExecutor(len(devices)), holding.StatusLine()

    def start(device: Device, lease: Lease | None) -> None:
        job.workers.append(Worker(device))
        serving[pool.submit(_measure_on, job, job.workers[-1], lease)] = lease

    try:
        for device in cpus[: len(job.waiting)]:
            start(device, None)
        while serving or (job.waiting and job.seconds_left > 0):
            if not job.waiting:
                share.withdraw()
            elif lease := share.acquire():
                start(by_uuid[lease.ticket.held[0]], lease)
            bar = _progress(len(job.cells), total) if status_line.in_place else ""
            status_line.show(bar + share.position())
            if not serving:
                share.pause()
            for thread in wait(serving, 0.2, FIRST_COMPLETED).done:
                if lease := serving.pop(thread):
                    share.release(lease)
                thread.result()
    finally:  # also after Ctrl-C, which must give the GPUs back
        job.deadline = -math.inf
        try:
            for worker in job.workers:
                worker.kill()
            pool.shutdown()
        finally:
            share.close()
            status_line.show("")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "system": platform.platform()}
    found["torch"] = str(torch.__version__)
    if torch.version.cuda:
        found["cuda"] = torch.version.cuda
    peers = "flash-attn", "flash-attn-3", "flash-attn-4", "sageattention"
    for package in ("numpy", "triton", *peers):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def run(
    backends: Sequence[Backend],
    workloads: Sequence[Workload],
    devices: Sequence[Device],
    limit_seconds: float = math.inf,
    cell_seconds: float = CELL_SECONDS,
) -> Results:
    """One cell for each backend and workload, on those of `devices` that it gets a lease on.

    Cells that are left after `limit_seconds`, time in the queue included, are "not run".
    """
    workloads = list(dict.fromkeys(workloads))
    order = [(workload, backend.name) for workload in workloads for backend in backends]
    if not order or len(set(order)) < len(order):
        raise ValueError("a sweep needs a workload, and backends with different names")
    deadline = time.monotonic() + limit_seconds
    job = _Job(
        backends, deque(workloads), deadline, cell_seconds, workloads[-1], workloads[0].dtype
    )
    with holding.released():
        _distribute(job, devices, len(order))
    used = [worker.device for worker in job.workers]
    unserved = (devices[0].name, Status.NOT_RUN, "the sweep's time ran out")
    return Results(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=versions(),
        devices=tuple([device for device in devices if device in used][: len(used)] or devices[:1]),
        roof=job.roof,
        cells=tuple(
            job.cells.get((w, name)) or Measurement(name, w, *unserved) for w, name in order
        ),
    )


def profile(
    backends: Sequence[Backend], workload: Workload, device: Device
) -> dict[str, list[Event]]:
    """The events of one call of each backend that runs. The others are named, with the reason."""
    worker, found = Worker(device), {}
    with gpus.exclusive("a profile", [device.name]), contextlib.ExitStack() as stack:
        stack.callback(worker.stop)
        for backend in backends:
            try:
                seen = worker.ask(
                    trial.profile, backend, workload, device, limit_seconds=CELL_SECONDS
                )
            except (WorkerDied, TimeoutError) as error:
                seen = Status.CRASHED if isinstance(error, WorkerDied) else Status.TIMED_OUT
            if seen == Status.FAILED:
                worker.stop()
            found[backend.name] = seen
    left_out = [f"{name} ({seen})" for name, seen in found.items() if isinstance(seen, Status)]
    if left_out:
        print(f"Not profiled: {', '.join(left_out)}.")
    return {name: seen for name, seen in found.items() if not isinstance(seen, Status)}

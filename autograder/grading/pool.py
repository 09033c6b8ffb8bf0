"""Mark submissions in parallel. Each pool process is trusted, and drives one sandbox at a time."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from itertools import islice

from autograder.course.results import Result
from autograder.grading.sandbox import Sandbox
from flashcourse.core.checking import CannotRun
from flashcourse.notebook.assignment import Assignment
from flashcourse.notebook.picking import pick
from flashcourse.notebook.reading import Cell
from flashcourse.running.limits import Limits
from flashcourse.running.marking import mark_work
from flashcourse.running.spawning import Spawned

# For each process: enough to keep it busy while results wait for the disk.
JOBS_AHEAD = 4


@dataclass(frozen=True)
class Job:
    result: Result
    cells: list[Cell]
    assignment: Assignment
    limits: Limits
    sandbox: Sandbox | None
    files: dict[str, bytes] = field(default_factory=dict)


def _failed(job: Job, problem: str) -> Result:
    return replace(job.result, problem=problem, digest="")


def run_job(job: Job) -> Result:
    try:
        work = replace(pick(job.cells, job.assignment), files=job.files)
        marks = mark_work(
            job.assignment, work, job.limits, job.sandbox.launch if job.sandbox else Spawned
        )
    except CannotRun as error:
        return _failed(job, str(error))
    except Exception as error:  # one submission must never stop the batch
        return _failed(job, f"The grader failed on this work: {error!r}")
    return replace(job.result, repairs=marks.notes, tests=marks.tests, code=work.pieces)


def _start_worker() -> None:
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    signal.signal(signal.SIGINT, lambda *_: os._exit(1))
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow_parent() -> None:
        parent.join()
        os._exit(1)

    gc.freeze()  # what has been imported stays, and need not be searched for garbage again
    threading.Thread(target=follow_parent, daemon=True).start()


def executor(processes: int) -> ProcessPoolExecutor:
    # Spawned, so that no worker inherits the course's lock or the gradebook's connection.
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _start_worker)


class Workers:
    """`early` processes start at once, to be ready when there is work, and the rest as it arrives."""

    def __init__(self, processes: int, early: int = 2) -> None:
        self._processes, self._pool = processes, executor(processes)
        self._running: dict[Future[Result], Job] = {}
        for _ in range(early):
            self._pool.submit(int)

    def run_all(self, jobs: Iterator[Job]) -> Iterator[tuple[Job, Result]]:
        """Results as they finish. Few jobs are held at once, so memory does not grow with the class."""
        running = self._running
        while True:
            for job in islice(jobs, JOBS_AHEAD * self._processes - len(running)):
                try:
                    running[self._pool.submit(run_job, job)] = job
                except BrokenProcessPool:
                    self._pool = executor(self._processes)
                    running[self._pool.submit(run_job, job)] = job
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                yield job, _run_alone(job) if future.exception() else future.result()

    def close(self) -> None:
        self._pool.shutdown(wait=not self._running, cancel_futures=True)


def _run_alone(job: Job) -> Result:
    """A dead worker fails every job in its pool, so each gets a second try by itself."""
    with executor(1) as pool:
        try:
            return pool.submit(run_job, job).result()
        except BrokenProcessPool:
            return _failed(job, "The grader's own process died while testing this work.")

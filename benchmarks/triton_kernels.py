"""What can be measured of the Triton notebooks and the tuned kernels without a GPU.

    python -m benchmarks.triton_kernels [grading] [traffic] [compiler]

Exits with 1 if a target is missed. Speed on a GPU is the business of `make gpu-report`.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

from autograder.publish import notebooks
from flashcourse import workbench
from flashcourse.notebook.picking import Piece, Work
from flashcourse.running import marking

LESSONS = (
    *("05_triton_forward", "06_triton_backward", "12_making_it_fast"),
    *("13_kernels_in_production", "14_a_real_model", "15_finding_the_bug"),
)
GRADING_SECONDS = 45
TRAFFIC_EXCESS = 0.05


def _grade(stem: str) -> tuple[float, float, bool]:
    """CPU and wall seconds on one core, from before torch's import, with an empty Triton cache."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    assignment = notebooks.full_assignment(notebooks.SOLUTIONS / f"{stem}.py")
    answers = enumerate(assignment.exercises.values(), start=1)
    work = Work(tuple(Piece(i, e.source, e.name, graded=(e.name,)) for i, e in answers))
    cpu, wall = sum(os.times()[:4]), time.perf_counter()
    marks = marking.mark_work(assignment, work)
    passed = all(mark.passed for mark in marks.tests)
    return sum(os.times()[:4]) - cpu, time.perf_counter() - wall, passed


def grading(stems: Sequence[str] = LESSONS, rounds: int = 1) -> bool:
    met, context = True, multiprocessing.get_context("spawn")
    for stem in stems:
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
            results = list(fresh.map(_grade, [stem] * rounds))
        cpu, wall, _ = min(results)
        passed = all(full_marks for *_, full_marks in results)
        print(f"{stem}: {cpu:.1f} CPU s, {wall:.1f} s by the clock, full marks: {passed}")
        met &= passed and cpu < GRADING_SECONDS
    return met


def traffic() -> bool:
    workbench.start()
    import torch

    from flashkernels.forward import forward
    from flashkernels.tilings import candidates

    T, met = 2048, True
    for d in (64, 128):
        q, k, v = torch.randn(3, 1, 1, T, d).half()
        traced = workbench.tracer.trace(forward, q, k, v).n_bytes
        formula = 2 * T * d * (1 + T // candidates(q.dtype, d, 89).forward[0].block_q) * q.itemsize
        print(f"T={T}, d={d}: {traced:,} bytes traced, {formula:,} by the formula")
        met &= abs(traced / formula - 1) <= TRAFFIC_EXCESS
    return met


def compiler() -> bool:
    workbench.start()
    from benchmarks import tuned_counts

    return tuned_counts.report()


PARTS: dict[str, Callable[[], bool]] = {
    "grading": grading,
    "traffic": traffic,
    "compiler": compiler,
}


def main(names: list[str]) -> int:
    if set(names) - PARTS.keys():
        print(__doc__, file=sys.stderr)
        return 2
    missed = [name for name in names or PARTS if not PARTS[name]()]
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""How many one-change mutants of the reference answers lose points.

    python -m benchmarks.mutation [EXERCISE...]

A mutant that keeps every point is printed, unless equivalent_mutants.toml says why it is right.
Exits with 1 if fewer than 98% of the others are caught, or if one that is listed there is.
"""

import multiprocessing
import os
import resource
import signal
import sys
import tomllib
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from autograder.publish import notebooks
from benchmarks import in_process, mutants
from benchmarks.mutants import Mutant
from flashcourse.notebook.assignment import Assignment
from flashcourse.running import marking

TARGET = 0.98
EQUIVALENT = Path(__file__).with_name("equivalent_mutants.toml")
MEMORY_BYTES = 4 * 2**30
PASSED, CAUGHT = 0, 3


def _grade(lesson: Assignment, tests: dict[str, Any], mutant: Mutant) -> None:
    """In a fork, which spares each mutant the imports. It stops at the first test that fails."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    tests[mutant.exercise] = in_process.proxy(mutant.exercise, mutant.source)
    for test in lesson.exercises[mutant.exercise].tests:
        signal.alarm(int(test.seconds))
        if not marking.run_test(test, tests).passed:
            os._exit(CAUGHT)
    os._exit(PASSED)


def _survivors(lesson: Assignment, pending: Sequence[Mutant]) -> Iterator[Mutant]:
    tests, fork = marking.given_namespace(lesson), multiprocessing.get_context("fork")
    if "triton" in tests:
        tests["torch"].set_num_threads(1)  # a fork would wait for the others for ever
        in_process.mark_by_proxy(pending[0].exercise, pending[0].source)  # for its lazy imports
    queue = list(pending)
    running: dict[Any, tuple[BaseProcess, Mutant]] = {}
    while queue or running:
        while queue and len(running) < len(os.sched_getaffinity(0)):
            process: BaseProcess = fork.Process(target=_grade, args=(lesson, tests, queue[0]))
            process.start()
            running[process.sentinel] = process, queue.pop(0)
        for sentinel in wait(list(running)):
            process, mutant = running.pop(sentinel)
            process.join()
            if process.exitcode not in (PASSED, CAUGHT, -signal.SIGALRM):
                raise RuntimeError(f"grading broke down on {mutant.exercise}: {mutant.change}")
            if process.exitcode == PASSED:
                yield mutant


def equivalents() -> set[tuple[str, str]]:
    groups = tomllib.loads(EQUIVALENT.read_text("utf-8"))
    return {(name, c) for name in groups for group in groups[name] for c in group["changes"]}


def main(names: list[str]) -> int:
    listed, counted, missed, misjudged = equivalents(), 0, 0, 0
    for lesson in map(notebooks.full_assignment, notebooks.lessons()):
        for exercise in (e for e in lesson.exercises.values() if not names or e.name in names):
            made, unchanged = list(mutants.of(exercise)), Mutant(exercise.name, "", exercise.source)
            alive = {mutant.change for mutant in _survivors(lesson, [unchanged, *made])}
            assert "" in alive, f"the reference answer to {exercise.name} loses points"
            right = {change for name, change in listed if name == exercise.name}
            survivors, lost = sorted(alive - right - {""}), sorted(right - alive)
            print(f"{exercise.name}: {len(made)} mutants, {len(right)} equivalent", flush=True)
            for words, changes in (("survives", survivors), ("listed, but gone", lost)):
                print(*(f"  {words}: {change}\n" for change in changes), sep="", end="", flush=True)
            counted += len(made) - len(right)
            missed, misjudged = missed + len(survivors), misjudged + len(lost)
    if not counted:
        sys.exit(__doc__)
    print(
        f"Caught {counted - missed} of {counted}: {1 - missed / counted:.1%}. Target: {TARGET:.0%}."
    )
    return int(missed > (1 - TARGET) * counted or misjudged > 0)


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main(sys.argv[1:]))

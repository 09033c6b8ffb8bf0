"""How fast `flashgrade grade` is on notebook 03, with isolation on.

    python -m tests.answers | python -m benchmarks.grading stock    against `nbgrader autograde`
    python -m tests.answers | python -m benchmarks.grading floor    against the checks called directly

Run it from the repository's root, on an idle machine. Commands are timed from start to exit.
"""

import contextlib
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil
from nbgrader.api import Gradebook
from threadpoolctl import threadpool_limits

from benchmarks import lessons
from benchmarks.answers import Answer, from_stdin
from flashcourse.running.marking import given_namespace, run_test

NOTEBOOK = "03_blocked_forward"
CORES = 2
SMALL_CLASS, LARGE_CLASS = 30, 300
BIN = Path(sys.executable).parent

# Answers of ordinary speed only: a slow one would cost stock nbgrader minutes in the demos.
RIGHT = ("plain", "strict_errors")
WRONG = (
    *("acc_not_rescaled", "inverted", "max_starts_at_zero", "finite_mask", "mask_for_equal_blocks"),
    *(
        "nan_on_masked_row",
        "drops_key_tail",
        "L_without_max",
        "scale_from_V",
        "never_skips",
        "strips",
    ),
)

Work = dict[str, str]
"""Answer cells, by exercise."""
Scores = dict[str, float | None]
"""By test."""


def synthetic_class(answers: Sequence[Answer], size: int) -> dict[str, Work]:
    """Each exercise is right two times in three. No two students hand in the same answers."""
    rng, exercises = random.Random(0), lessons.assignment(NOTEBOOK).exercises
    pool = [a for a in answers if a.module == "costs"]
    pool += [a for a in answers if a.module == "forward" and a.name in RIGHT + WRONG]
    works: list[Work] = []
    while len(works) < size:
        work = {}
        for name, exercise in exercises.items():
            right = [
                exercise.source,
                *(a.source for a in pool if a.exercise == name and a.is_right),
            ]
            wrong = [a.source for a in pool if a.exercise == name and not a.is_right]
            work[name] = rng.choice(right if rng.random() < 2 / 3 else wrong)
        if work not in works:
            works.append(work)
    return {f"s{i:03}": work for i, work in enumerate(works)}


def make_course(root: Path, students: dict[str, Work], demos: bool = True) -> Path:
    subprocess.run(
        [BIN / "flashgrade", "init", root, "-n", NOTEBOOK], check=True, capture_output=True
    )
    notebook = lessons.student_notebook(NOTEBOOK)
    if not demos:
        notebook.cells = [cell for cell in notebook.cells if not cell.source.startswith("%%demo")]
    for student, work in students.items():
        for name, source in work.items():
            lessons.cell_of(notebook, name).source = source
        lessons.save(notebook, root / "submitted" / student / NOTEBOOK / f"{NOTEBOOK}.ipynb")
    return root


def timed(command: Sequence[str | Path], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak of the summed resident memory of the command's processes in MiB."""
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    start, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen(command, cwd=folder, env=environment, **quiet)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(True))))
            process.wait(0.5)
    if process.returncode:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, peak / 2**20


def flashgrade(root: Path) -> tuple[float, float, dict[str, Scores]]:
    seconds, peak = timed(
        [BIN / "flashgrade", "grade", ".", f"-j{CORES}", "--json", "out.json"], root
    )
    records = json.loads((root / "out.json").read_text())
    return seconds, peak, {r["student"]: {t["id"]: t["score"] for t in r["tests"]} for r in records}


def against_stock(answers: Sequence[Answer], folder: Path) -> None:
    students = synthetic_class(answers, SMALL_CLASS)
    ours, _, scores = flashgrade(make_course(folder / "ours", students))
    print(f"flashgrade, {SMALL_CLASS} submissions: {ours:.1f} s")
    times = []
    for demos in (True, False):
        root = make_course(folder / f"stock{demos}", students, demos)
        times.append(timed([BIN / "nbgrader", "autograde", NOTEBOOK], root)[0])
        with Gradebook(f"sqlite:///{root}/gradebook.db", "flashcourse") as book:
            handed_in = book.notebook_submissions(NOTEBOOK, NOTEBOOK)
            stock = {s.student.id: {g.name: g.auto_score for g in s.grades} for s in handed_in}
        assert stock == scores, "the two graders disagree"
        label = "nbgrader autograde" if demos else "nbgrader autograde, demo cells removed"
        print(f"{label}: {times[-1]:.1f} s, {times[-1] / ours:.1f} times as long; same scores")
    print(f"Demos are {1 - times[1] / times[0]:.0%} of stock's time.")


def checks_alone(work: Work) -> Scores:
    assignment = lessons.assignment(NOTEBOOK)
    namespace = given_namespace(assignment) | {"__name__": "__main__"}
    for source in work.values():
        exec(source, namespace)
    return {test.id: run_test(test, namespace).score for test in assignment.tests}


def floor(students: dict[str, Work]) -> tuple[float, dict[str, Scores]]:
    checks_alone(students["s000"])  # so that the forks start with everything imported
    with threadpool_limits(1), multiprocessing.get_context("fork").Pool(CORES) as pool:
        start = time.perf_counter()
        scores = dict(zip(students, pool.map(checks_alone, students.values(), 1), strict=True))
        return time.perf_counter() - start, scores


def against_floor(answers: Sequence[Answer], folder: Path) -> None:
    """A shared machine's speed drifts, so the floor is the mean of a run before and a run after."""
    classes = {size: synthetic_class(answers, size) for size in (SMALL_CLASS, LARGE_CLASS)}
    roots = {size: make_course(folder / str(size), students) for size, students in classes.items()}
    before, direct = floor(classes[LARGE_CLASS])
    for size, root in roots.items():
        seconds, peak, scores = flashgrade(root)
        assert len(scores) == size and scores.items() <= direct.items(), "the scores differ"
        print(
            f"flashgrade, {size}: {seconds:.1f} s, {seconds / size:.3f} s each, peak {peak:.0f} MiB"
        )
    after, _ = floor(classes[LARGE_CLASS])
    print(f"checks alone, {LARGE_CLASS} submissions: {before:.1f} s before, {after:.1f} s after")
    print(f"flashgrade takes {2 * seconds / (before + after):.2f} times the floor.")


if __name__ == "__main__":
    benchmarks = {"stock": against_stock, "floor": against_floor}
    if len(sys.argv) != 2 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[sys.argv[1]](from_stdin(), Path(scratch))

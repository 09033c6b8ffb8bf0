"""What a whole term costs once it is on record: a `grade` with nothing new, and the exports.

    python -m tests.answers | python -m benchmarks.term

Each synthetic student hands in notebooks 01 to 11 through Moodle, with a worksheet and a due date for
each, and every file is different. So that the first grading ends in minutes, the files hold only two
versions of each notebook's code.
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from autograder.publish.notebooks import to_text
from benchmarks import lessons
from benchmarks.answers import Answer, from_stdin
from benchmarks.moodle_files import moodle, worksheet
from demo.material import write_zip

SIZES = (150, 600)
TARGET_SECONDS = 10
RUNS = 3
WEEKS = list(lessons.LESSONS)[:11]


def cpu_seconds(*arguments: object) -> float:
    """Of the command and all its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "autograder", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def make_term(answers: Sequence[Answer], folder: Path, size: int) -> Path:
    root, due = folder / "course", datetime(2027, 2, 1, 12)
    cpu_seconds("init", root, *(f"-n{name}" for name in WEEKS))
    cpu_seconds("due", root, due, "-n", "all")
    rows = "".join(f"Student {n},{n},s{n}@example.org,\n" for n in range(size))
    (folder / "canvas.csv").write_text(f"Student,ID,Email,Term (1)\nPoints Possible,,,100\n{rows}")
    arguments: list[object] = ["--roster", folder / "canvas.csv"]
    for week, name in enumerate(WEEKS, start=1):
        last = list(lessons.assignment(name).exercises)[-1]
        wrong = next(a.source for a in answers if a.exercise == last and not a.is_right)
        versions = [to_text(lessons.solved_notebook(name, **more)) for more in ({}, {last: wrong})]
        people = [
            (
                10_000 * week + n,
                f"Student {n}",
                f"s{n}@example.org",
                f"{due - timedelta(minutes=n):%d %B %Y, %H:%M}",
            )
            for n in range(size)
        ]
        files = {
            moodle(who, number): versions[n % 3 == 0].replace("**Time:**", f"{who}. **Time:**")
            for n, (number, who, *_) in enumerate(people)
        }
        (sheet := folder / f"week{week}.csv").write_text(worksheet(*people))
        arguments += [write_zip(folder / f"week{week}.zip", files), "--roster", sheet]
    cpu_seconds("grade", root, *arguments)
    return root


def measure(root: Path) -> dict[str, float]:
    out, template = root.parent / "out", root.parent / "canvas.csv"
    commands: dict[str, list[object]] = {
        "grade, nothing new": ["grade", root],
        "export, csv": ["export", root, "-o", out],
        "export, canvas": ["export", root, "-o", out, "--to=canvas", "--template", template, "--column=Term"],
        "export, moodle": ["export", root, "-o", out, "--to=moodle", "--template", root.parent / "week3.csv"],
        "export, all feedback": ["export", root, "-o", out, "--to=feedback"],
    }  # fmt: skip
    return {
        label: sorted(cpu_seconds(*words) for _ in range(RUNS))[RUNS // 2]
        for label, words in commands.items()
    }


if __name__ == "__main__":
    answers, found = from_stdin(), []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            found.append(measure(make_term(answers, Path(scratch), size)))
    print(f"CPU seconds, the median of {RUNS}, at {' and '.join(map(str, SIZES))} students:")
    for label, small in found[0].items():
        large = found[1][label]
        verdict = "met" if large < TARGET_SECONDS else "MISSED"
        print(
            f"{label:22} {small:5.1f} {large:5.1f}   {large / small:.1f} times for "
            f"{SIZES[1] / SIZES[0]:g} times the class; the target of {TARGET_SECONDS} is {verdict}"
        )

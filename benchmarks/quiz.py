"""How long `flashgrade quiz` takes, and how many right answers yield a full paper.

python -m benchmarks.quiz time
python -m tests.answers | python -m benchmarks.quiz papers [EXERCISE...]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from autograder.grading import sandbox
from autograder.quiz import costs, making
from autograder.quiz.composing import Order
from benchmarks import answers, lessons
from benchmarks.in_process import built_on
from flashcourse.notebook.picking import Piece
from flashcourse.running.limits import Limits

STUDENTS, NOTEBOOK, TARGET_SECONDS = 30, "03_blocked_forward", 120
TARGET_SHARE = 0.95


def _flashgrade(*words: object) -> None:
    command = [sys.executable, "-m", "autograder", *map(str, words)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def timed() -> bool:
    """The whole command, on a course that is graded. Each paper is made anew, even for equal code."""
    with tempfile.TemporaryDirectory() as scratch:
        course, download, out = (Path(scratch) / name for name in ("course", "download", "quiz"))
        for n in range(STUDENTS):
            lessons.save(
                lessons.solved_notebook(NOTEBOOK), download / f"s{n}" / f"{NOTEBOOK}.ipynb"
            )
        _flashgrade("init", course, "-n", NOTEBOOK)
        _flashgrade("grade", course, download)
        start = time.perf_counter()
        _flashgrade("quiz", course, "-n", NOTEBOOK, "-o", out)
        seconds = time.perf_counter() - start
        papers = json.loads((out / "quiz.json").read_bytes())
    full = sum(len({q["kind"] for q in paper["questions"]}) == 4 for paper in papers)
    print(f"{len(papers)} papers, {full} of them full, in {seconds:.0f} s.")
    return seconds < TARGET_SECONDS and full == STUDENTS


def order_for(answer: answers.Answer, alone: bool) -> Order:
    """A hand-in with this answer, either alone or among the other reference answers."""
    assignment = lessons.assignment_of(answer.exercise)
    needed = built_on(answer.exercise, answer.source)
    cells = {
        name: answer.source if name == answer.exercise else exercise.source
        for name, exercise in assignment.exercises.items()
        if not alone or name == answer.exercise or exercise.source in needed
    }
    pieces = tuple(Piece(n, text, name, (name,)) for n, (name, text) in enumerate(cells.items(), 1))
    working = (answer.exercise,) if alone else tuple(cells)
    return Order(answer.name, "", answer.name.encode(), assignment, "", pieces, working)


def counted(exercises: list[str]) -> bool:
    """A line cannot be both blanked and shown, so a short answer needs the rest of its notebook."""
    box, counts = sandbox.prepare(Limits()), Counter[str]()
    for answer in answers.from_stdin():
        is_covered = lessons.assignment_of(answer.exercise).name in costs.BY_NOTEBOOK
        if not (answer.is_right and is_covered) or answer.exercise not in (
            exercises or [answer.exercise]
        ):
            continue
        alone = making.paper_for(box, order_for(answer, alone=True))
        paper = alone if alone.is_full else making.paper_for(box, order_for(answer, alone=False))
        counts.update(
            all=1,
            asked=int(bool(alone.listings)),
            alone=int(alone.is_full),
            full=int(paper.is_full),
        )
        if not alone.is_full:
            kinds = ", ".join(question.kind for question in alone.questions)
            verdict = "full" if paper.is_full else "NOT FULL"
            print(
                f"{answer.exercise} {answer.name}: {verdict}; alone: {kinds}",
                *alone.passed_over,
                flush=True,
            )
    print(
        f"Of {counts['all']} right answers, {counts['full']} yield a full paper. Handed in alone, "
        f"{counts['alone']} do, and {counts['asked']} yield a question about their code."
    )
    return counts["full"] >= TARGET_SHARE * counts["all"]


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["time"]:
            sys.exit(not timed())
        case ["papers", *names]:
            sys.exit(not counted(names))
    sys.exit(__doc__)

"""Test one's own saved notebooks, and print the results."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from flashcourse.core import paths
from flashcourse.core.checking import CannotRun
from flashcourse.core.verdict import State
from flashcourse.notebook import companions
from flashcourse.notebook.assignment import Assignment
from flashcourse.notebook.picking import UnknownNotebook, pick, recognise
from flashcourse.notebook.reading import Unreadable, read_cells
from flashcourse.running.marking import Mark, mark_work


class _Score(NamedTuple):
    file: Path
    earned: float
    possible: float


def _summarise(scores: Mapping[str, Sequence[_Score]], console: Console) -> None:
    """Each notebook counts once: the file with the course's name for it, or else the best."""
    table, earned, possible = Table("Notebook", "Points", "Not counted", box=None), 0.0, 0.0
    for name, copies in sorted(scores.items()):
        best = max(copies, key=lambda score: (score.file.stem == name, score.earned))
        others = ", ".join(score.file.name for score in copies if score is not best)
        table.add_row(Text(best.file.name), f"{best.earned:g} of {best.possible:g}", Text(others))
        earned, possible = earned + best.earned, possible + best.possible
    console.print(table)
    console.print(f"Total: {earned:g} of {possible:g} points.", style="bold")


def _is_acceptable(mark: Mark) -> bool:
    """Whether the test passed, or belongs to a drill that was not started."""
    return mark.passed or not mark.max_score and mark.verdict.state is State.NOT_STARTED


def check_files(
    named: Iterable[Path], assignments: Sequence[Assignment], title: str, console: Console
) -> int:
    """Returns the exit status: 0 if all pass, 1 if a test fails, 2 if something cannot be tested."""
    statuses: list[int] = []
    scores: dict[str, list[_Score]] = defaultdict(list)
    for given in named:
        for path in sorted(given.glob("*.ipynb")) if given.is_dir() else [given]:
            try:
                cells = read_cells(path)
                assignment = recognise(cells, assignments)
                work = pick(cells, assignment)
                marks = mark_work(assignment, replace(work, files=companions.beside(path, work)))
            except (Unreadable, CannotRun) as error:
                passed_over = given.is_dir() or path.name == paths.START_PAGE
                if not (passed_over and isinstance(error, UnknownNotebook)):
                    console.print(f"{path} {error}", style="red")
                    statuses.append(2)
                continue
            console.print(f"{path}", style="bold")
            for mark in marks.tests:
                console.print(
                    f"[{mark.id}] {mark.message}", style="green" if mark.passed else "yellow"
                )
            for note in marks.notes:
                console.print(f"Note: {note}")
            unchecked = [mark.id for mark in marks.tests if mark.score is None]
            total = f"{title}: {marks.score:g} of {assignment.max_score:g} points."
            if unchecked:
                total += f" Not checked here: {', '.join(unchecked)}."
            console.print(f"{total}\n")
            statuses.append(2 if unchecked else int(not all(map(_is_acceptable, marks.tests))))
            scores[assignment.name].append(_Score(path, marks.score, assignment.max_score))
    if not statuses:
        console.print("No notebook of the course was found there.", style="red")
    elif len(statuses) > 1:
        _summarise(scores, console)
    return max(statuses, default=2)

"""What the commands share: options, printing, and opening a course.

Each command imports what it needs when it runs: every pool process imports these modules again, and
should not pay for nbgrader.
"""

import contextlib
import difflib
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from autograder.formats.errors import Refused

if TYPE_CHECKING:
    from autograder.course.folder import Course
    from autograder.grading.running import Options
    from autograder.grading.sandbox import Sandbox
    from autograder.grading.term import Record, Term
    from autograder.reports.update import Update

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
JOBS = min(os.cpu_count() or 1, 8)

CourseFolder = Annotated[Path, typer.Argument(metavar="COURSE")]
Notebooks = Annotated[
    list[str] | None,
    typer.Option("--notebook", "-n", help="Only this notebook, by name or number. Repeatable."),
]
Student = Annotated[
    str, typer.Argument(metavar="STUDENT", help="An id, or an email from the roster.")
]
Encoding = Annotated[str | None, typer.Option(help="Of the CSV files, such as cp1250.")]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="Run student code with your own rights.")
]


def say(text: str) -> None:
    """File names are the students' own, and must not steer the terminal."""
    console.print(_printable(text))


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


@contextlib.contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except (Refused, OSError) as error:
        typer.echo(_printable(f"Error: {error}"), err=True)
        raise typer.Exit(2) from None


@contextlib.contextmanager
def record_of(folder: Path, new_roster: bool = False) -> Iterator["Record"]:
    from autograder.course.migrations.names import open_course
    from autograder.grading.term import opened

    with refusals(), opened(open_course(folder, say), say, new_roster) as record:
        yield record


def isolation(course: "Course", downloads: Sequence[Path], no_sandbox: bool) -> "Sandbox | None":
    from autograder.grading import sandbox
    from flashcourse.running.limits import Limits

    try:
        box = None if no_sandbox else sandbox.prepare(Limits(), [course.root, *downloads])
    except sandbox.NoSandbox as error:
        raise Refused(
            f"There is work to be graded, but no sandbox. {error}\nThen run `flashgrade grade "
            f"{course.root}`. To run code that you trust without one, pass --no-sandbox."
        ) from None
    if box and box.warning:
        say(box.warning)
    return box


def update(term: "Term", options: "Options") -> "Update":
    from autograder.reports import update as updating

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    errors = Console(stderr=True)
    with Progress(
        *columns,
        console=errors,
        refresh_per_second=2,
        transient=True,
        disable=not errors.is_terminal,
    ) as bar:
        task = bar.add_task("Grading", total=None)
        return updating.update(term, options, lambda n, of: bar.update(task, completed=n, total=of))


def current(term: "Term", no_sandbox: bool, quietly: bool = False) -> "Update":
    """For a command that must not show a stale score. Mostly nothing needs to be run."""
    from autograder.grading import pool
    from autograder.grading.running import Options
    from autograder.reports.update import write_report

    sandbox = functools.partial(isolation, term.course, [], no_sandbox)
    with contextlib.closing(pool.Workers(JOBS, early=0)) as workers:
        outcome = update(term, Options(workers, sandbox))
    write_report(term, outcome)
    if not quietly:
        list_changes(outcome, "since the last `grade`")
    return outcome


def student_called(term: "Term", word: str) -> str:
    """Without a roster, a decision may name someone who has yet to hand in."""
    from autograder.lms.downloads import usable

    if student := term.people.student(word):
        return student
    if term.people.has_roster or not usable(word):
        raise no_such_student(term, word)
    say(f"Nobody has the id {word} yet. The decision holds once somebody does.")
    return word


def no_such_student(term: "Term", word: str) -> Refused:
    labels = [f"{p.id} {p.name}".strip() for p in term.people.by_id.values()]
    if close := difflib.get_close_matches(word, labels, cutoff=0.4):
        return Refused(f"No student has the id {word!r}. The closest: {', '.join(close)}.")
    return Refused(f"No student has the id {word!r}.")


def list_changes(outcome: "Update", since: str) -> None:
    if changes := outcome.changes.latest.changes:
        say("\n  ".join([f"Scores that changed {since}:", *map(str, changes)]))


def holding(course: "Course", cell: str, notebooks: Sequence[str], exercises: bool = False) -> str:
    """The notebook that has this question or test; with `exercises`, this question or exercise."""
    from autograder.course.folder import choose

    cells = {
        name: [*a.exercises, *(q.id for q in a.questions)] if exercises else list(a.points)
        for name, a in course.assignments.items()
        if name in choose(notebooks, course.assignments)
    }
    found = [name for name in cells if cell in cells[name]]
    if len(found) > 1:
        raise Refused(f"{cell} is in {' and '.join(found)}. Choose with -n.")
    if not found:
        choices = "; ".join(f"{name}: {', '.join(names)}" for name, names in cells.items())
        raise Refused(f"There is no {cell!r}. Choose from {choices}.")
    return found[0]

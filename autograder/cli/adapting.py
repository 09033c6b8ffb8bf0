"""The commands that change a course's own copy of a lesson, release it again, and check it."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autograder.cli.common import JOBS, CourseFolder, Notebooks, holding, refusals, say
from autograder.formats.errors import Refused

if TYPE_CHECKING:
    from nbformat import NotebookNode

    from autograder.course.folder import Course

app = typer.Typer()
PANEL = "Your own course"


def _edit(
    folder: Path,
    which: Callable[["Course"], str],
    change: Callable[["Course", str, "NotebookNode"], None],
) -> None:
    from autograder.course.migrations.names import open_course
    from autograder.publish import editing, initialise

    with refusals():
        course = open_course(folder, say)
        with course.locked(say):
            notebook = editing.read(course, name := which(course))
            change(course, name, notebook)
            editing.check(name, notebook)
            editing.save(course, name, notebook, say)
        course = open_course(folder, say)
        initialise.release(course, [name], say)
    for remark in editing.loose_ends(name, notebook):
        say(remark)
    say(
        f"{name} is now out of {course.assignments[name].total_points:g}, and is released "
        f"again. Hand out the new notebook, and run `flashgrade grade {folder}`."
    )


def _checked(points: float) -> float:
    if not math.isfinite(points):
        raise Refused("The points must be a number.")
    return points


@app.command(rich_help_panel=PANEL)
def points(
    folder: CourseFolder,
    cell: Annotated[
        str, typer.Argument(metavar="CELL", help="The id of a test or a written question.")
    ],
    points: Annotated[float, typer.Argument(metavar="POINTS", min=0)],
    notebook: Notebooks = None,
) -> None:
    """Change what a test or a question is worth."""
    from autograder.publish import editing

    _edit(
        folder,
        lambda course: holding(course, cell, notebook or []),
        lambda _course, _name, source: editing.set_points(source, cell, _checked(points)),
    )


@app.command(rich_help_panel=PANEL)
def drop(
    folder: CourseFolder,
    exercise: Annotated[str, typer.Argument(metavar="EXERCISE", help="Or a written question.")],
    notebook: Notebooks = None,
) -> None:
    """Remove an exercise, with its tests, its hints and the demos that use it."""
    from autograder.publish import editing

    def change(course: "Course", name: str, source: "NotebookNode") -> None:
        asked = course.assignments[name].exercises.get(exercise)
        tests = [test.id for test in asked.tests] if asked else []
        editing.drop(source, exercise, tests, say)
        for other, assignment in course.assignments.items():
            if (
                any(f'answer("{exercise}")' in demo for demo in assignment.ungraded)
                and other != name
            ):
                say(
                    f"A demo in {other} uses {exercise}, and will tell students that it is not started."
                )

    _edit(folder, lambda course: holding(course, exercise, notebook or [], exercises=True), change)


@app.command(rich_help_panel=PANEL)
def question(
    folder: CourseFolder,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="One word, by which you will mark it.")
    ],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The question, in Markdown.")],
    points: Annotated[float, typer.Option(min=0)],
    notebook: Annotated[str, typer.Option("--notebook", "-n", help="By name or number.")],
) -> None:
    """Add a written question, which a person marks."""
    from autograder.course.folder import choose
    from autograder.publish import editing

    _edit(
        folder,
        lambda course: choose([notebook], course.assignments)[0],
        lambda _course, _name, source: editing.add_question(source, name, text, _checked(points)),
    )


@app.command(rich_help_panel=PANEL)
def lint(
    folder: Annotated[Path | None, typer.Argument(metavar="[COURSE]")] = None,
    notebook: Notebooks = None,
) -> None:
    """Check a course's lessons, or else the installed ones, as their author. Exit 1 on a fault."""
    from autograder.course.folder import choose
    from autograder.course.migrations.names import open_course
    from autograder.grading import pool
    from autograder.publish import editing, linting, notebooks

    lessons, faults, files = {}, [], {path.stem: path for path in notebooks.lessons()}
    with refusals():
        course = open_course(folder, say) if folder else None
        names = choose(notebook or [], every := course.sources if course else files)
    for name in every:
        try:
            source = (
                editing.read(course, name) if course else notebooks.source_notebook(files[name])
            )
            lessons[name] = linting.Lesson(name, source)
        except Refused as error:
            faults.append((name, str(error)))
    chosen = [name for name in names if name in lessons]
    faults += [(name, fault) for name in chosen for fault in linting.by_reading(lessons, name)]
    with contextlib.closing(pool.Workers(JOBS, early=0)) as workers:
        faults += linting.by_running([lessons[name] for name in chosen], workers)
    for name in names:
        own = [fault.replace("\n", "\n    ") for lesson, fault in faults if lesson == name]
        say("\n  ".join([f"✗ {name}", *own]) if own else f"✓ {name}")
    for note in linting.translation_notes({name: lessons[name] for name in chosen}):
        say(f"Note: {note}")
    for fault in (mistranslated := list(linting.translation_faults())):
        say(f"✗ {fault}")
    raise typer.Exit(int(bool(mistranslated) or any(lesson in names for lesson, _ in faults)))

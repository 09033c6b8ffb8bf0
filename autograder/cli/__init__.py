"""The `flashgrade` command."""

import gc
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from autograder.cli import adapting, deciding, exporting, grading, policies, quizzing
from autograder.cli.common import CourseFolder, Notebooks, console, refusals, say
from autograder.formats.errors import Refused
from flashcourse.cli.version import Version

# jsonschema, under nbformat, spends two seconds building this optional parser of IRIs, which no
# notebook schema uses. A None in sys.modules makes it count as not installed.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]

app = typer.Typer(
    help="Grade FlashCourse notebooks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (grading, exporting, deciding, policies, quizzing, adapting):
    app.add_typer(commands.app)


@app.callback()
def _before_any_command(context: typer.Context, version: Version = False) -> None:
    # nbgrader and a term's record are millions of objects that last as long as the command, and
    # searching them finds no garbage.
    thresholds = gc.get_threshold()
    gc.set_threshold(2_000_000, 100, 100)
    context.call_on_close(lambda: gc.set_threshold(*thresholds))
    context.call_on_close(gc.freeze)


class Audience(StrEnum):
    students = "students"
    gradescope = "gradescope"
    web = "web"
    colab = "colab"


@app.command()
def init(
    folder: CourseFolder,
    notebook: Notebooks = None,
    update: Annotated[
        bool,
        typer.Option("--update", help="Take the installed lessons, and keep your own changes."),
    ] = False,
) -> None:
    """Make an nbgrader course, or release its source notebooks again."""
    from autograder.publish.initialise import initialise

    with refusals():
        course = initialise(folder, notebook or [], update, say)
    say(
        f"{folder} has {len(course.assignments)} assignments. Hand out those in {folder / 'release'}."
    )


@app.command()
def bundle(
    out: Annotated[Path, typer.Argument(metavar="OUT")],
    audience: Annotated[Audience, typer.Option("--for")] = Audience.students,
    notebook: Notebooks = None,
    folder: Annotated[
        Path | None, typer.Option("--course", help="Use this course's source notebooks.")
    ] = None,
    demos: Annotated[
        bool, typer.Option(help="For the web: run the demos, to draw the plots.")
    ] = True,
    package_at: Annotated[
        str, typer.Option(metavar="URL", help="For Colab: where you will put the package.")
    ] = "",
    notebooks_at: Annotated[
        str,
        typer.Option(
            metavar="URL", help="For Colab or the web: where the notebooks open in Colab."
        ),
    ] = "",
    repository: Annotated[
        str, typer.Option(metavar="URL", help="For the web: your repository, to link to it.")
    ] = "",
    times: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For students: the step_times.json of your own GPU."),
    ] = None,
) -> None:
    """Write the students' copy, the site or notebooks for Colab (folders), or Gradescope's ZIP."""
    from autograder.course.folder import choose
    from autograder.course.migrations.names import open_course
    from autograder.publish import editing, notebooks
    from autograder.publish.bundles import colab, gradescope, students, web

    with refusals():
        if package_at and audience is not Audience.colab:
            raise Refused("With --package-at, you need --for colab.")
        if notebooks_at and audience not in (Audience.colab, Audience.web):
            raise Refused("With --notebooks-at, you need --for colab or --for web.")
        if repository and audience is not Audience.web:
            raise Refused("With --repository, you need --for web.")
        if times and audience is not Audience.students:
            raise Refused("--times needs --for students.")
        if folder:
            course = open_course(folder, say)
            sources = {name: editing.read(course, name) for name in course.sources}
        else:
            sources = {
                lesson.stem: notebooks.source_notebook(lesson) for lesson in notebooks.lessons()
            }
        chosen = {name: sources[name] for name in choose(notebook or [], sources)}
        for name, source in chosen.items():
            editing.print_points(source)
            for remark in editing.loose_ends(name, source):
                say(remark)
        if audience is Audience.web:
            web.write(out, chosen, demos, say, repository, notebooks_at)
        elif audience is Audience.colab:
            say(colab.write(out, chosen, package_at, notebooks_at))
        elif audience is Audience.gradescope:
            gradescope.write(out, chosen, say)
        else:
            students.write(out, chosen, times)
    say(f"Wrote {out}, with {len(chosen)} notebooks.")


@app.command("self")
def grade_self(paths: Annotated[list[Path], typer.Argument(metavar="NOTEBOOK_OR_DIR...")]) -> None:
    """Give your own notebooks their full grade, hidden tests included. Exit 1 if a test fails."""
    from autograder.publish import notebooks
    from flashcourse.cli.selfcheck import check_files

    assignments = [notebooks.full_assignment(lesson) for lesson in notebooks.lessons()]
    raise typer.Exit(check_files(paths, assignments, "All tests", console))

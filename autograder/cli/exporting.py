"""`export` and `import`: grades, feedback and marking sheets out, and the sheets back in."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autograder.cli import common
from autograder.cli.common import CourseFolder, Encoding, NoSandbox, Notebooks, say
from autograder.formats import storage, tables
from autograder.formats.errors import Refused
from autograder.lms import systems
from autograder.lms.system import System

if TYPE_CHECKING:
    from autograder.grading.questions import Question
    from autograder.grading.term import Record

app = typer.Typer()

CSV, FEEDBACK, SHEET = "csv", "feedback", "sheet"
FORMATS = (CSV, *sorted(systems.BY_NAME), FEEDBACK, SHEET)


@app.command()
def export(
    folder: CourseFolder,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    to: Annotated[str, typer.Option(metavar="FORMAT", help=f"One of {', '.join(FORMATS)}.")] = CSV,
    template: Annotated[
        Path | None, typer.Option(help="Your LMS's own export, to fill in.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="The template's column for the total.")] = None,
    notebook: Notebooks = None,
    encoding: Encoding = None,
    no_sandbox: NoSandbox = False,
) -> None:
    """Write today's grades, feedback or marking sheet. Exit 1 if the upload cannot do it all."""
    from autograder.course.folder import choose
    from autograder.quiz import sheets as quiz_sheets
    from autograder.reports import sheets
    from autograder.reports.exports import feedback, gradebooks, marking, scores, worksheets
    from autograder.reports.exports.filling import Filled

    with common.record_of(folder) as record:
        if to not in FORMATS:
            raise Refused(f"--to takes one of {', '.join(FORMATS)}, and not {to!r}.")
        if record.course.owns(output):
            raise Refused(f"{output} is one of the course's own files. Choose another.")
        named = choose(notebook, record.course.assignments) if notebook else []
        table, system = _template(record, template, to, encoding)
        term = record.term()
        outcome = common.current(term, no_sandbox)
        found = scores.gather(term, outcome.grades, named)
        files: dict[Path, bytes] = {}
        beside: dict[Path, bytes] = {}
        if to == FEEDBACK:
            files[output], notes = feedback.archive(term, found)
            filled = Filled(tables.Table([], []), notes=notes)
        elif to == SHEET:
            wanted = [grade for grade in outcome.grades if grade.notebook in found.wanted]
            files, beside, notes = marking.sheets_for(term, wanted, output)
            filled = Filled(tables.Table([], []), notes=notes)
        elif table and system.has_worksheets:
            filled = worksheets.fill(term, found, table, system, column, bool(named))
        elif table:
            filled = gradebooks.fill(found, table, system, column)
        elif to == CSV:
            filled = Filled(scores.plain_table(found))
        else:
            filled = gradebooks.from_nothing(found, system)
        files = files or {output: tables.to_bytes(filled.table)}
        for path in files:
            if path.is_file() and quiz_sheets.table_of(path, None, lambda _: None):
                raise Refused(f"{path} is a quiz's marking sheet. Choose another name.")
            if sheets.holds_new_marks(path, term, outcome.grades):
                raise Refused(
                    f"{path} holds marks that are not imported. Import it, or choose another name."
                )
        found.exported.save()  # first, so that no number can be out there and unknown to us
        for path, content in (beside | files).items():
            storage.write(path, content)
    wrote = f"Wrote {', '.join(map(str, files))}."
    say("\n".join([wrote, *filled.notes, *(f"Note: {text}" for text in outcome.notes)]))
    if to != SHEET and (waiting := _waiting(outcome.questions, list(found.points))):
        say(f"These need attention: {', '.join(waiting)}")
        say(f"For the reasons, run `flashgrade grade {folder}`.")
    if filled.unfinished:
        say("\n".join(dict.fromkeys(filled.unfinished)))
        raise typer.Exit(1)


def _template(
    record: "Record", path: Path | None, to: str, encoding: str | None
) -> tuple[tables.Table | None, System]:
    """A worksheet also says who is who and when they handed in, so it goes on record."""
    from autograder.grading import intake
    from autograder.lms import rosters

    system = systems.BY_NAME.get(to, systems.PLAIN)
    if path is None or to in (FEEDBACK, SHEET):
        return None, system
    table = rosters.read(path, encoding, say, system)
    system = rosters.worksheets_system(table.header, table.rows) or system
    if system.has_worksheets:
        intake.take_template(record, path, rosters.participants_in(table, path, system))
    return table, system


def _waiting(questions: Sequence["Question"], notebooks: Sequence[str]) -> list[str]:
    held = {student for q in questions for student, name in q.holds if name in notebooks}
    loose = (
        q for q in questions if q.notebook in (None, *notebooks) and (q.student or not q.holds)
    )
    return sorted(held | {question.student or "work with no known sender" for question in loose})


@app.command("import")
def import_sheets(
    folder: CourseFolder,
    paths: Annotated[list[Path], typer.Argument(metavar="SHEET...")],
    encoding: Encoding = None,
    no_sandbox: NoSandbox = False,
) -> None:
    """Take the marks and comments from marking sheets. Exit 1 if there is a conflict."""
    from autograder.course.decisions import Conflict
    from autograder.quiz import sheets as quiz_sheets
    from autograder.reports import sheets

    with common.record_of(folder) as record:
        term = record.term()
        quizzes = {p: table for p in paths if (table := quiz_sheets.table_of(p, encoding, say))}
        marks, replaced, disputed = quiz_sheets.merge(term, quizzes)
        paths = [path for path in paths if path not in quizzes]
        edits = sheets.read(paths, common.current(term, no_sandbox).grades, encoding, say)
        decisions, conflicts = sheets.merge(term, edits)
        decisions, conflicts = [*decisions, *marks], [*conflicts, *disputed]
        record.decisions.add(decisions)
    taken = sum(not isinstance(decision, Conflict) for decision in decisions)
    say(f"Took {taken} marks and comments. Run `flashgrade grade {folder}` to see the scores.")
    for line in replaced:
        say(f"  {line}")
    if conflicts:
        say("\n  ".join(["Conflicts:", *conflicts]))
        raise typer.Exit(1)

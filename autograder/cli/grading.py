"""`grade`, `explain`, `similar` and `refresh`: bring a course up to date, and say where it stands."""

import contextlib
import functools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autograder.cli import common
from autograder.cli.common import CourseFolder, Encoding, NoSandbox, Notebooks, Student, say
from autograder.formats import storage
from autograder.formats.errors import Refused
from autograder.formats.words import counted, listed

if TYPE_CHECKING:
    from autograder.grading.questions import Question
    from autograder.grading.term import Term
    from autograder.reports.update import Update

app = typer.Typer()

JsonFile = Annotated[Path | None, typer.Option("--json", help="Write the results here.")]

# A question that holds more scores than this leaves their own commands to the report.
HOLDS_SPELT_OUT = 3


@app.command()
def grade(
    folder: CourseFolder,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH...]", help="Folders of students' folders, or LMS ZIPs."),
    ] = None,
    notebook: Annotated[
        list[str] | None,
        typer.Option(
            "--notebook", "-n", help="Of these paths, only this notebook counts. Repeatable."
        ),
    ] = None,
    jobs: Annotated[
        int, typer.Option("--jobs", "-j", min=1, max=256, help="Submissions at a time.")
    ] = common.JOBS,
    json_file: JsonFile = None,
    rosters: Annotated[
        list[Path] | None,
        typer.Option("--roster", help="A CSV of the class, or a grading worksheet. Repeatable."),
    ] = None,
    encoding: Encoding = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0,
            help="CPU seconds for each test and cell, from now on. 0 restores the lessons' own.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Run unchanged work again.")] = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """Take in new work, and bring the whole course up to date. Exit 1 if something needs attention."""
    from autograder.grading import pool

    paths = paths or []
    work_is_likely = paths or force or not (folder / "results").is_dir()
    with contextlib.closing(pool.Workers(jobs, early=2 if work_is_likely else 0)) as workers:
        # A second of nbgrader, while the workers start.
        from autograder.course.decisions import Timeout
        from autograder.course.folder import choose
        from autograder.grading import intake
        from autograder.grading.running import Options
        from autograder.reports import records
        from autograder.reports.update import write_report

        with common.record_of(folder, new_roster=bool(rosters)) as record:
            course = record.course
            only = choose(notebook, course.assignments) if notebook else []
            if json_file and course.owns(json_file):
                raise Refused(f"{json_file} is one of the course's own files. Choose another.")
            sandbox = functools.partial(common.isolation, course, paths, no_sandbox)
            uploads = intake.take(record, paths, only, rosters or [], encoding)
            if timeout is not None and record.decisions.of(Timeout)[-1:] != [Timeout(timeout)]:
                record.decisions.add([Timeout(timeout)])
            if not (rosters or record.received.downloads):
                raise Refused(
                    f"Nothing was handed in under {course.submitted}, and nothing is on record."
                )
            term = record.term()
            outcome = common.update(term, Options(workers, sandbox, not no_sandbox, force))
            if json_file:
                found = records.of_term(term, outcome.grades, uploads if paths else None)
                found = [r for r in found if not only or r["notebook"] in (None, *only)]
                storage.write(json_file, json.dumps(found, indent=1, ensure_ascii=False))
            write_report(term, outcome)
            _summarise(folder, term, outcome)
            outcome.changes.accept()
    say(
        f"Class report: {folder / 'report.html'}\nFeedback: {folder / course.layout.feedback_directory}"
    )
    raise typer.Exit(int(bool(outcome.questions)))


def _summarise(folder: Path, term: "Term", outcome: "Update") -> None:
    from autograder.grading.questions import spelt_out
    from autograder.reports import records

    counts = Counter(grade.status for grade in outcome.grades)
    counts.update(record["status"] for record in records.of_term(term, [], None))
    waiting = counts["needs_attention"]
    say(
        f"{counts['graded']} graded, {counts['repaired']} repaired and graded, {waiting} need "
        f"attention. {len(outcome.changes.latest.new)} are new, and {outcome.reused} were "
        "unchanged and not run again."
    )
    if counts["excused"] or counts["missing"]:
        say(f"Excused: {counts['excused']}. Zeros for missing work: {counts['missing']}.")
    common.list_changes(outcome, "since the last run")
    for note in outcome.notes:
        say(f"Note: {note}")
    if outcome.questions:
        say("Needs attention:")
    for question in (question for question in outcome.questions if not question.to_be_marked):
        say("\n".join(_lines(question, folder)))
    for name, n in Counter(q.notebook for q in outcome.questions if q.to_be_marked).items():
        say(f"  {name}: {counted(n, 'written answer')} to be marked, in Formgrader or on a sheet.")
        say(
            f"      {spelt_out(('export', '--to', 'sheet', '-n', name or '', '-o', 'marks.csv'), folder)}"
        )


def _lines(question: "Question", folder: Path) -> Iterator[str]:
    from autograder.grading.questions import spelt_out

    about = ", ".join(filter(None, (question.student, question.notebook)))
    yield f"  {about}: {question.text}" if about else f"  {question.text}"
    own = question.holds.get((question.student, question.notebook or ""), ())
    yield from (f"      {spelt_out(command, folder)}" for command in (*own, *question.commands))
    others = {
        key: commands for key, commands in question.holds.items() if key[0] != question.student
    }
    if others:
        students = list(dict.fromkeys(student for student, _ in others))
        yield f"    It holds {counted(len(others), 'score')}, of {listed(students)}."
    if len(others) > HOLDS_SPELT_OUT and any(others.values()):
        yield f"    To settle one by itself, see `{spelt_out(('explain', 'STUDENT'), folder)}`."
        return
    for (student, notebook), commands in others.items():
        if commands:
            yield f"    For {student}, {notebook} alone:"
            yield from (f"      {spelt_out(command, folder)}" for command in commands)


@app.command()
def explain(
    folder: CourseFolder,
    student: Student,
    notebook: Notebooks = None,
    no_sandbox: NoSandbox = False,
) -> None:
    """Say how each of a student's scores came about: files, times, deadline, tests, marks, penalty."""
    from autograder.course.folder import choose

    with common.record_of(folder) as record:
        names, term = choose(notebook or [], record.course.assignments), record.term()
        if (found := term.people.student(student)) is None:
            raise common.no_such_student(term, student)
        outcome = common.current(term, no_sandbox, quietly=True)
        in_use = {name for _, name in (*term.submissions.by_key, *term.holding)}
        in_use |= {name for name in names if (found, name) in term.absences}
        in_use |= {name for name in names if outcome.accounts.has_received((found, name))}
        names = [name for name in names if notebook or name in in_use]
        say(
            "\n".join(
                [term.people.label(found), *outcome.accounts.of_student(found, names, folder)]
            )
        )


@app.command()
def similar(
    folder: CourseFolder, json_file: JsonFile = None, no_sandbox: NoSandbox = False
) -> None:
    """List the answers that match each other or the reference. No score changes."""
    from autograder.reports.similarity import groups, pairs

    with common.record_of(folder) as record:
        found = pairs.find(record.course, common.current(record.term(), no_sandbox).grades)
        if json_file:
            storage.write(json_file, json.dumps(pairs.as_json(found), indent=1, ensure_ascii=False))
    alike = groups.of(found)
    for group in alike:
        *others, last = [*group.students, *(["reference"] if group.has_reference else [])]
        say(f"{group.percentages:>4}  {group.subject}: {', '.join(others)} and {last}")
    say(f"Groups worth a look: {len(alike)}. See them side by side in {folder / 'report.html'}.")


@app.command(hidden=True)
def refresh(folder: CourseFolder) -> None:
    """For `guards.ReleaseCurrentFeedback`. Unlike `grade`, it leaves the list of changes to be seen."""
    with common.record_of(folder) as record:
        common.current(record.term(), no_sandbox=False)

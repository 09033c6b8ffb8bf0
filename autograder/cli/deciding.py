"""The commands that record one decision each, and those that list and undo them."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from autograder.cli.common import (
    CourseFolder,
    NoSandbox,
    Notebooks,
    Student,
    current,
    holding,
    record_of,
    say,
    student_called,
)
from autograder.course import decisions as made
from autograder.formats.errors import Refused

if TYPE_CHECKING:
    from autograder.grading.files import SubmittedFile
    from autograder.grading.term import Record, Term

app = typer.Typer()
PANEL = "Decisions"

HandinId = Annotated[
    str, typer.Argument(metavar="ID", help="From the report, or `flashgrade history`.")
]
When = Annotated[str, typer.Argument(metavar="WHEN", help='Such as "2027-02-01 23:59", or "none".')]
Required = Annotated[
    list[str], typer.Option("--notebook", "-n", help='By name or number, or "all". Repeatable.')
]


def decide(record: "Record", folder: Path, summary: str, *decisions: made.Decision) -> None:
    record.decisions.add(decisions)
    last = len(record.decisions.entries)
    numbers = ", ".join(map(str, range(last - len(decisions) + 1, last + 1)))
    say(f"Decision {numbers}: {summary}\nRun `flashgrade grade {folder}` to see what it changes.")


def notebooks_named(record: "Record", wanted: Sequence[str]) -> list[str]:
    from autograder.course.folder import choose

    return choose([] if "all" in wanted else wanted, record.course.assignments)


def _submitted_file(term: "Term", handin: str) -> "SubmittedFile":
    files = (s for own in term.submissions.by_student.values() for s in own)
    if found := next(
        (s for s in (*files, *term.submissions.strays) if s.handin.id == handin), None
    ):
        return found
    raise Refused(f"No hand-in that counts has the id {handin!r}. `flashgrade history` lists them.")


def _name_on_record(record: "Record", name: str) -> str:
    """Of the file or the download with this id."""
    downloads = record.received.downloads
    names = {h.id: h.file for d in downloads for upload in d.uploads for h in upload.handins}
    names |= {download.id: download.source for download in downloads}
    if name not in names:
        raise Refused(f"Nothing on record has the id {name!r}. `flashgrade history` lists it all.")
    return names[name]


class Moment(NamedTuple):
    stored: str | None = None
    shown: str = ""
    zone: str = ""
    """That the instructor named."""
    read_in: str = ""
    """The course's zone, if they named none."""


def moment_of(record: "Record", text: str, near: Iterable[datetime] = ()) -> Moment:
    """A time with no year takes it from the due dates that it is `near`."""
    from autograder.formats import times

    course = record.course
    if text.lower() == "none":
        return Moment()
    text = times.with_year(text, near)
    try:
        moment = times.parse(text, course.zone)
    except ValueError as error:
        raise Refused(f"{error}.") from None
    zone = times.read(text).zone
    return Moment(
        moment.isoformat(), times.shown(moment, course.zone), zone, "" if zone else course.zone_name
    )


@app.command(rich_help_panel=PANEL)
def due(folder: CourseFolder, when: When, notebook: Required) -> None:
    """These notebooks are due then."""
    with record_of(folder) as record:
        names, moment = notebooks_named(record, notebook), moment_of(record, when)
        summary = f"{', '.join(names)} is due {moment.shown or 'at no set time'}."
        decisions = (made.Due(name, moment.stored, moment.zone, moment.read_in) for name in names)
        decide(record, folder, summary, *decisions)


@app.command(rich_help_panel=PANEL)
def extend(folder: CourseFolder, student: Student, when: When, notebook: Required) -> None:
    """This student has until then. It may come before they hand in."""
    with record_of(folder) as record:
        term, names = record.term(), notebooks_named(record, notebook)
        student, dates = student_called(term, student), term.deadlines.due_dates
        until = moment_of(record, when, [dates[name] for name in names if name in dates])
        later = [
            n for n in names if until.stored and n in dates and until.stored < dates[n].isoformat()
        ]
        if later == names:
            raise Refused(f"{until.shown} is before {', '.join(later)} is due.")
        if later:
            say(f"These are due later than that, and stay so: {', '.join(later)}.")
        who, shown = term.people.label(student), until.shown or "the due date"
        summary = f"{who} has until {shown} for {', '.join(names)}."
        own = (term.submissions.by_key.get((student, name)) for name in names)
        if any(submission and submission.lms_extension for submission in own):
            summary += " They also have an extension in the LMS, and the later of the two holds."
        decisions = (made.Extension(student, n, until.stored, read_in=until.read_in) for n in names)
        decide(record, folder, summary, *decisions)


@app.command("handed-in", rich_help_panel=PANEL)
def handed_in(
    folder: CourseFolder,
    handin: HandinId,
    when: Annotated[
        str, typer.Argument(metavar="WHEN", help=f"A time, {made.IN_TIME} or {made.LATE}.")
    ],
) -> None:
    """This file came then. For a download: its files whose time is not known came then."""
    with record_of(folder) as record:
        dates = record.term().deadlines.due_dates
        name = _name_on_record(record, handin)
        moment = (
            Moment(when, when.replace("-", " "))
            if when in (made.IN_TIME, made.LATE)
            else moment_of(record, when, dates.values())
        )
        if moment.stored is None:
            raise Refused("To take back what you said of it, use `flashgrade undo`.")
        decision = made.HandedIn(handin, moment.stored, moment.read_in)
        decide(record, folder, f"{name} was handed in {moment.shown}.", decision)


@app.command(rich_help_panel=PANEL)
def answer(
    folder: CourseFolder,
    question: Annotated[str, typer.Argument(metavar="QUESTION")],
    choice: Annotated[str, typer.Argument(metavar="CHOICE")],
    no_sandbox: NoSandbox = False,
) -> None:
    """Answer a question that `grade` has asked, with one of the choices that it gave."""
    with record_of(folder) as record:
        asked = current(record.term(), no_sandbox, quietly=True).questions
        choices = {c[2]: q for q in asked for c in q.commands if c[:2] == ("answer", question)}
        if not choices:
            raise Refused(
                f"No open question is called {question!r}. `flashgrade grade` lists them. To change "
                "an answer, undo it first."
            )
        if choice not in choices:
            raise Refused(f"The answer to {question} is one of: {', '.join(choices)}.")
        decide(
            record, folder, f"the answer to {question} is {choice}.", made.Answer(question, choice)
        )


@app.command(rich_help_panel=PANEL)
def assign(
    folder: CourseFolder,
    sender: Annotated[
        str,
        typer.Argument(metavar="SENDER", help="An LMS id, a folder's name, or a loose file's id."),
    ],
    student: Student,
) -> None:
    """This sender is that student. Give the sender's own id to say that they are nobody else."""
    with record_of(folder) as record:
        term = record.term()
        senders = term.submissions.senders
        found = (
            [sender]
            if sender in senders
            else [source for source, s in senders.items() if sender in (s.sender or s.file, s.name)]
        )
        if len(found) > 1:
            raise Refused(f"{sender!r} could be any of these senders: {', '.join(found)}.")
        if not found:
            say(f"Nothing has come from {sender} yet. The decision holds once something does.")
        source, student = found[0] if found else sender, student_called(term, student)
        decide(
            record,
            folder,
            f"the sender {source} is {term.people.label(student)}.",
            made.Assign(source, student),
        )


@app.command(rich_help_panel=PANEL)
def group(
    folder: CourseFolder,
    students: Annotated[list[str], typer.Argument(metavar="STUDENT...")],
    notebook: Required,
) -> None:
    """These students share their hand-ins of these notebooks, and their marks."""
    with record_of(folder) as record:
        term, names = record.term(), notebooks_named(record, notebook)
        members = tuple(dict.fromkeys(student_called(term, word) for word in students))
        who = ", ".join(term.people.label(member) for member in members)
        summary = (
            f"{who} {'are a group' if len(members) > 1 else 'works alone'} for {', '.join(names)}."
        )
        for name in names:
            before = {
                m for member in members for m in term.submissions.teams.get((member, name), ())
            }
            if left := sorted(before - set(members)):
                say(
                    f"For {name}, {', '.join(left)} will no longer share their work, unless named too."
                )
        decide(record, folder, summary, made.Group(members, tuple(names)))


@app.command(rich_help_panel=PANEL)
def count(folder: CourseFolder, handin: HandinId) -> None:
    """This attempt counts, whatever else the student sends. If it was late, it still is."""
    with record_of(folder) as record:
        file = _submitted_file(record.term(), handin)
        if file.notebook is None:
            raise Refused(f"{file.problem} It cannot count.")
        decide(
            record,
            folder,
            f"{file.handin.file} counts for {file.notebook}.",
            made.Count(handin),
        )


@app.command(rich_help_panel=PANEL)
def ignore(folder: CourseFolder, handin: HandinId) -> None:
    """This file, or this whole download, does not count. It stays on record."""
    with record_of(folder) as record:
        record.term()
        decision = made.Ignore(handin, through=len(record.received.downloads))
        decide(record, folder, f"{_name_on_record(record, handin)} is ignored.", decision)


@app.command(rich_help_panel=PANEL)
def fix(
    folder: CourseFolder, handin: HandinId, file: Annotated[Path, typer.Argument(metavar="FILE")]
) -> None:
    """This notebook stands for that damaged or wrong hand-in, which keeps its time."""
    from autograder.course.received import Download, Handin, Kind, Upload
    from autograder.formats.files import on_disk
    from autograder.grading.contents import examine_one

    with record_of(folder) as record:
        sent = _submitted_file(record.term(), handin)
        damaged, content = (
            sent.handin,
            examine_one(on_disk(file), list(record.course.assignments.values())),
        )
        if not content.may_be_work:
            raise Refused(
                f"{content.problem} To add a scan or a module to a student's work, put it in "
                f"fixes/<student>/, and run `flashgrade grade {folder} fixes`."
            )
        if content.problem:
            raise Refused(content.problem)
        if not damaged.sender:
            raise Refused(
                f"Nobody is known to have sent {damaged.file}. Put the fix in a folder named after them."
            )
        was_asked_for = content.notebook in sent.expected and sent.notebook not in sent.expected
        if sent.notebook not in (None, content.notebook) and not was_asked_for:
            raise Refused(f"{file} is {content.notebook}, but {damaged.file} is {sent.notebook}.")
        digest = record.received.keep(content.file.read())
        mended = Handin(
            file.name, digest, damaged.sender, damaged.name, damaged.lms, replaces=handin
        )
        record.received.add(Download(Kind.FIXES, file.name, (Upload.of([mended], Kind.FIXES),)))
    say(
        f"{file} stands for {damaged.file}.\nRun `flashgrade grade {folder}` to see what it changes."
    )


@app.command(rich_help_panel=PANEL)
def mark(
    folder: CourseFolder,
    student: Student,
    cell: Annotated[
        str, typer.Argument(metavar="CELL", help="The id of a test or a written question.")
    ],
    points: Annotated[
        str, typer.Argument(metavar="POINTS", help='Or "auto", to leave it to the test.')
    ],
    notebook: Notebooks = None,
    extra: Annotated[float | None, typer.Option(help="Extra credit.")] = None,
    comment: Annotated[str | None, typer.Option(help="For the student.")] = None,
    file: Annotated[
        str | None, typer.Option(metavar="ID", help="Mark this attempt, whether or not it counts.")
    ] = None,
    no_sandbox: NoSandbox = False,
) -> None:
    """Give a hand mark to the attempt that counts."""
    from autograder.formats import tables

    with record_of(folder) as record:
        term = record.term()
        student, name = student_called(term, student), holding(record.course, cell, notebook or [])
        assignment, score = record.course.assignments[name], tables.number(points)
        out_of = assignment.points[cell]
        if points != "auto" and (score is None or not 0 <= score <= out_of):
            raise Refused(f"The mark must be from 0 to {out_of:g}, or auto. For more, use --extra.")
        if not math.isfinite(extra or 0):
            raise Refused("The extra credit must be a number.")
        if (student, name) not in term.submissions.by_key:
            raise Refused(f"{student} has not handed in {name}.")
        grades = current(term, no_sandbox, quietly=True).grades
        grade = next(grade for grade in grades if grade.key == (student, name))
        named = (a for a in grade.attempts.all if file in {f.handin.id for f in a.files})
        if (attempt := next(named, None) if file else grade.attempt) is None:
            raise Refused(f"No attempt of {student} at {name} has the id {file!r}.")
        handin = attempt.shown.body.id
        automatic = grade.automatic[cell] if attempt is grade.attempt else None
        decisions: list[made.Decision] = [
            made.HandMark(handin, cell, score, extra, out_of, automatic=automatic)
        ]
        if comment is not None:
            decisions.append(made.Comment(handin, assignment.exercise_of(cell), comment))
        outcome = "the test's own score" if score is None else f"{score:g} of {out_of:g}"
        decide(
            record, folder, f"{term.people.label(student)} gets {outcome} for {cell}.", *decisions
        )


@app.command(rich_help_panel=PANEL)
def history(
    folder: CourseFolder, student: Annotated[str | None, typer.Argument(metavar="[STUDENT]")] = None
) -> None:
    """List the downloads and decisions on record, or one student's files, with their ids."""
    from autograder.reports import history as listing

    with record_of(folder) as record:
        term = record.term()
        lines = (
            listing.of_student(term, student_called(term, student))
            if student
            else listing.of_course(term)
        )
        say("\n".join(lines) or "Nothing is on record.")


@app.command(rich_help_panel=PANEL)
def undo(folder: CourseFolder, number: Annotated[int, typer.Argument(metavar="NUMBER")]) -> None:
    """Take back a decision. `flashgrade history` has the numbers."""
    with record_of(folder) as record:
        record.term()
        if number not in {entry.number for entry in record.decisions.in_force()}:
            raise Refused(f"No decision in force has the number {number}.")
        decide(record, folder, f"decision {number} is taken back.", made.Undo(number))

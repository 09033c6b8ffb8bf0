"""The commands that record one decision each, and those that list and undo them."""

import difflib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autograder.commands.common import (
    CourseFolder,
    NoSandbox,
    Notebooks,
    current,
    holding,
    record_of,
    say,
)
from autograder.errors import Refused
from autograder.record import decisions as made

if TYPE_CHECKING:
    from autograder.term.opening import Record, Term
    from autograder.term.sendings import Sending

app = typer.Typer()
PANEL = "Decisions"

Student = Annotated[
    str, typer.Argument(metavar="STUDENT", help="An id, or an email from the roster.")
]
HandinId = Annotated[
    str, typer.Argument(metavar="ID", help="From the report, or `flashgrade history`.")
]
When = Annotated[str, typer.Argument(metavar="WHEN", help='Such as "2027-02-01 23:59", or "none".')]
Required = Annotated[
    list[str], typer.Option("--notebook", "-n", help='By name or number, or "all". Repeatable.')
]


def _decide(record: "Record", folder: Path, summary: str, *decisions: made.Decision) -> None:
    record.decisions.add(decisions)
    last = len(record.decisions.entries)
    numbers = ", ".join(map(str, range(last - len(decisions) + 1, last + 1)))
    say(f"Decision {numbers}: {summary}\nRun `flashgrade grade {folder}` to see what it changes.")


def _notebooks(record: "Record", wanted: Sequence[str]) -> list[str]:
    from autograder.course import choose

    return choose([] if "all" in wanted else wanted, record.course.assignments)


def _student(term: "Term", word: str) -> str:
    """Without a roster, a decision may name someone who has yet to hand in."""
    from autograder.intake.handins import usable

    if student := term.people.student(word):
        return student
    if term.people.has_roster or not usable(word):
        labels = {f"{p.id} {p.name}".strip(): p for p in term.people.by_id.values()}
        close = difflib.get_close_matches(word, labels, cutoff=0.4)
        raise Refused(
            f"No student has the id {word!r}." + f" The closest: {', '.join(close)}." * bool(close)
        )
    say(f"Nobody has the id {word} yet. The decision holds once somebody does.")
    return word


def _sending(term: "Term", handin: str) -> "Sending":
    sendings = (s for own in term.sorted.by_student.values() for s in own)
    if found := next((s for s in (*sendings, *term.sorted.strays) if s.handin.id == handin), None):
        return found
    raise Refused(f"No hand-in that counts has the id {handin!r}. `flashgrade history` lists them.")


def _moment(record: "Record", text: str) -> tuple[str | None, str]:
    """To store, and to show."""
    from autograder import times

    if text.lower() == "none":
        return None, ""
    try:
        moment = times.parse(text, record.course.zone)
    except (ValueError, OverflowError) as error:
        raise Refused(f"{error}.") from None
    return moment.isoformat(), times.shown(moment, record.course.zone)


@app.command(rich_help_panel=PANEL)
def due(folder: CourseFolder, when: When, notebook: Required) -> None:
    """These notebooks are due then."""
    with record_of(folder) as record:
        names, (time, shown) = _notebooks(record, notebook), _moment(record, when)
        summary = f"{', '.join(names)} is due {shown or 'at no set time'}."
        _decide(record, folder, summary, *(made.Due(name, time) for name in names))


@app.command(rich_help_panel=PANEL)
def extend(folder: CourseFolder, student: Student, when: When, notebook: Required) -> None:
    """This student has until then. It may come before they hand in."""
    with record_of(folder) as record:
        term, names = record.term(), _notebooks(record, notebook)
        student, (until, shown) = _student(term, student), _moment(record, when)
        for name in names:
            if until and (date := term.deadlines.due.get(name)) and until < date.isoformat():
                raise Refused(f"{shown} is before {name} is due.")
        summary = f"{term.people.label(student)} has until {shown or 'the due date'} for {', '.join(names)}."
        _decide(record, folder, summary, *(made.Extension(student, name, until) for name in names))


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
        senders = term.sorted.senders
        found = (
            [sender]
            if sender in senders
            else [source for source, s in senders.items() if sender in (s.sender or s.file, s.name)]
        )
        if len(found) > 1:
            raise Refused(f"{sender!r} could be any of these senders: {', '.join(found)}.")
        if not found:
            say(f"Nothing has come from {sender} yet. The decision holds once something does.")
        source, student = found[0] if found else sender, _student(term, student)
        _decide(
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
        term, names = record.term(), _notebooks(record, notebook)
        members = tuple(dict.fromkeys(_student(term, word) for word in students))
        who = ", ".join(term.people.label(member) for member in members)
        summary = (
            f"{who} {'are a group' if len(members) > 1 else 'works alone'} for {', '.join(names)}."
        )
        for name in names:
            before = {m for member in members for m in term.sorted.teams.get((member, name), ())}
            if left := sorted(before - set(members)):
                say(
                    f"For {name}, {', '.join(left)} will no longer share their work, unless named too."
                )
        _decide(record, folder, summary, made.Group(members, tuple(names)))


@app.command(rich_help_panel=PANEL)
def count(folder: CourseFolder, handin: HandinId) -> None:
    """This attempt counts, whatever else the student sends. If it was late, it still is."""
    with record_of(folder) as record:
        sending = _sending(record.term(), handin)
        if sending.notebook is None:
            raise Refused(f"{sending.problem} It cannot count.")
        _decide(
            record,
            folder,
            f"{sending.handin.file} counts for {sending.notebook}.",
            made.Count(handin),
        )


@app.command(rich_help_panel=PANEL)
def ignore(folder: CourseFolder, handin: HandinId) -> None:
    """This file, or this whole download, does not count. It stays on record."""
    with record_of(folder) as record:
        record.term()
        deliveries = record.received.deliveries
        names = {h.id: h.file for d in deliveries for p in d.parcels for h in p.handins}
        names |= {delivery.id: delivery.source for delivery in deliveries}
        if handin not in names:
            raise Refused(
                f"Nothing on record has the id {handin!r}. `flashgrade history` lists it all."
            )
        _decide(record, folder, f"{names[handin]} is ignored.", made.Ignore(handin))


@app.command(rich_help_panel=PANEL)
def fix(
    folder: CourseFolder, handin: HandinId, file: Annotated[Path, typer.Argument(metavar="FILE")]
) -> None:
    """This notebook stands for that damaged hand-in, which keeps its time."""
    from autograder.intake.contents import examine_one
    from autograder.intake.files import on_disk
    from autograder.record.received import Delivery, Handin, Kind, Parcel

    with record_of(folder) as record:
        sending = _sending(record.term(), handin)
        damaged, content = (
            sending.handin,
            examine_one(on_disk(file), list(record.course.assignments.values())),
        )
        if content.problem:
            raise Refused(content.problem)
        if not damaged.sender:
            raise Refused(
                f"Nobody is known to have sent {damaged.file}. Put the fix in a folder named after them."
            )
        if sending.notebook not in (None, content.notebook):
            raise Refused(
                f"{file} is {content.notebook}, but {damaged.file} is {sending.notebook}."
            )
        digest = record.received.keep(content.file.read())
        mended = Handin(
            file.name, digest, damaged.sender, damaged.name, damaged.lms, replaces=handin
        )
        record.received.add(Delivery(Kind.FIXES, file.name, (Parcel.of([mended], Kind.FIXES),)))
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
    no_sandbox: NoSandbox = False,
) -> None:
    """Give a hand mark to the attempt that counts."""
    from autograder import tables

    with record_of(folder) as record:
        term = record.term()
        student, name = _student(term, student), holding(record.course, cell, notebook or [])
        assignment, score = record.course.assignments[name], tables.number(points)
        out_of = assignment.points[cell]
        if points != "auto" and (score is None or not 0 <= score <= out_of):
            raise Refused(f"The mark must be from 0 to {out_of:g}, or auto. For more, use --extra.")
        if not math.isfinite(extra or 0):
            raise Refused("The extra credit must be a number.")
        if (student, name) not in term.contests:
            raise Refused(f"{student} has not handed in {name}.")
        contenders = term.contests[student, name].contenders
        attempt = contenders[0]
        if len(contenders) > 1:  # which of them counts depends on their scores
            attempt = next(
                s.attempt for s in current(term, no_sandbox).standings if s.key == (student, name)
            )
        handin = attempt.shown.body.id
        decisions: list[made.Decision] = [made.HandMark(handin, cell, score, extra, out_of)]
        if comment is not None:
            decisions.append(made.Comment(handin, assignment.exercise_of(cell), comment))
        outcome = "the test's own score" if score is None else f"{score:g} of {out_of:g}"
        _decide(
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
            listing.of_student(term, _student(term, student))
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
        _decide(record, folder, f"decision {number} is taken back.", made.Undo(number))

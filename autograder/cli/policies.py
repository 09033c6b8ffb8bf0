"""The commands that set a course's policies. Each records one decision, which `undo` takes back."""

import math
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from autograder.cli.deciding import Moment, Required, decide, moment_of, notebooks_named
from autograder.course import decisions as made
from autograder.formats import tables
from autograder.formats.errors import Refused
from autograder.formats.words import listed
from autograder.lms import systems

if TYPE_CHECKING:
    from autograder.grading.term import Term

app = typer.Typer()
PANEL = "Policies"

MOST_SLIP_DAYS = 100
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
# Without this, a negative number is taken for an option.
_TAKES_A_MINUS = {"ignore_unknown_options": True}


def _set(term: "Term", folder: Path, decision: made.Decision) -> None:
    from autograder.reports.policies import in_words

    decide(term.record, folder, in_words(term, decision), decision)


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+?)s?", text.strip().lower())
    for name, seconds in _SECONDS.items():
        if match and (name.startswith(match[2]) or (name, match[2]) == ("hour", "hr")):
            return float(match[1]) * seconds
    raise Refused(f"--grace takes a number and a unit, such as 15m, 2h or 1d, and not {text!r}.")


def _one_line(reason: str) -> str:
    return " ".join(reason.split())


@app.command(rich_help_panel=PANEL)
def penalty(
    folder: CourseFolder,
    amount: Annotated[
        str, typer.Argument(metavar="AMOUNT", help="10% of the maximum, or 2 for two points.")
    ],
    grace: Annotated[
        str, typer.Option(metavar="LENGTH", help="The first day begins so long after the deadline.")
    ] = "0m",
    slip_days: Annotated[
        int, typer.Option(min=0, max=MOST_SLIP_DAYS, help="Free late days for each student.")
    ] = 0,
    of_earned: Annotated[
        bool, typer.Option("--of-earned", help="The percentage is of the points earned.")
    ] = False,
    notebook: Notebooks = None,
) -> None:
    """Late work loses this much for each day begun."""
    with record_of(folder) as record:
        term, is_percentage = record.term(), amount.endswith("%")
        per_day = tables.number(amount.removesuffix("%"))
        if per_day is None or not 0 <= per_day < math.inf or (is_percentage and per_day > 100):
            raise Refused(f"The penalty is points, or a percentage up to 100%, and not {amount!r}.")
        if of_earned and not is_percentage:
            raise Refused("--of-earned needs a percentage, such as 10%.")
        unit = made.EARNED if of_earned else made.MAXIMUM if is_percentage else made.POINTS
        names = notebooks_named(record, notebook) if notebook and "all" not in notebook else []
        rule = made.Penalty(per_day, unit, _seconds(grace), slip_days, tuple(names))
        say("This takes the place of any earlier penalty, such as one in nbgrader_config.py.")
        _say_what_is_not_kept(term, rule)
        if undated := [
            n for n in names or record.course.assignments if n not in term.deadlines.due_dates
        ]:
            say(f"These have no due date, so only an LMS can say what is late: {listed(undated)}.")
        used = {systems.of(sender) for sender in term.submissions.senders.values()}
        for system in systems.BY_NAME.values():
            if system.own_penalty and (system in used or not used):
                say(system.own_penalty)
        _set(term, folder, rule)


def _say_what_is_not_kept(term: "Term", rule: made.Penalty) -> None:
    """A rule stands alone, though it is easily taken for a change to the one before it."""
    rules = term.policies.rules
    replaced = {n: old for n, old in rules.items() if n in rule.notebooks or not rule.notebooks}
    if not rule.grace_seconds and (lost := [n for n in replaced if rules[n].grace_seconds]):
        say(f"With no --grace, these lose their grace period: {listed(lost)}.")
    with_days = [name for name, old in rules.items() if old.slip_days]
    if not rule.slip_days and (lost := [name for name in with_days if name in replaced]):
        say(f"With no --slip-days, these lose their slip days: {listed(lost)}.")
    if rule.slip_days and (others := [name for name in with_days if name not in replaced]):
        say(
            f"These slip days come on top of those for {listed(others)}. For one allowance, "
            "name all the notebooks in one command, or leave out -n."
        )


@app.command(rich_help_panel=PANEL)
def excuse(
    folder: CourseFolder,
    student: Student,
    notebook: Required,
    reason: Annotated[str, typer.Option(help="The student sees it.")] = "",
) -> None:
    """For this student, these notebooks count in neither the total nor the maximum."""
    with record_of(folder) as record:
        term, names = record.term(), tuple(notebooks_named(record, notebook))
        _set(term, folder, made.Excuse(student_called(term, student), names, _one_line(reason)))


@app.command(rich_help_panel=PANEL)
def zeros(
    folder: CourseFolder,
    notebook: Required,
    as_of: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="When you downloaded the work, if that was not now."),
    ] = None,
) -> None:
    """Missing work whose deadline has passed earns 0, until it comes in."""
    with record_of(folder) as record:
        term = record.term()
        now = Moment(datetime.now(UTC).replace(tzinfo=None, microsecond=0).isoformat())
        moment = moment_of(record, as_of, term.deadlines.due_dates.values()) if as_of else now
        if moment.stored is None:
            raise Refused("To take the zeros back, use `flashgrade undo`.")
        time = datetime.fromisoformat(moment.stored)
        reasons = {n: _too_early(term, n, time) for n in notebooks_named(record, notebook)}
        names = tuple(name for name, reason in reasons.items() if not reason)
        too_early = [f"{name} {reason}" for name, reason in reasons.items() if reason]
        if too_early and not (names and "all" in notebook):
            raise Refused(" ".join(["No zeros were given.", *too_early]))
        if not term.people.has_roster:
            say("The course has no roster, so someone who never handed anything in gets no zero.")
        _set(term, folder, made.Zeros(names, moment.stored, moment.read_in))
        _list_zeros(record.term(), names)


def _too_early(term: "Term", notebook: str, time: datetime) -> str:
    if (due := term.deadlines.due_dates.get(notebook)) is None:
        return "has no due date. Set it with `flashgrade due`."
    if due >= time:
        return "is not due yet."
    if not any(name == notebook for _, name in term.submissions.by_key):
        return "has no work on record. Pass its download to `flashgrade grade` first."
    return ""


def _list_zeros(term: "Term", notebooks: tuple[str, ...]) -> None:
    for name in notebooks:
        keys = ((s, name) for s, person in sorted(term.people.by_id.items()) if person.listed)
        settled = term.submissions.by_key.keys() | term.policies.excuses.keys()
        missing = [key for key in keys if key not in settled]
        given = [key[0] for key in missing if key in term.absences]
        say(f"{name}: a zero for {', '.join(given) or 'nobody'}.")
        if held := [key[0] for key in missing if key in term.holding]:
            say(
                f"  These wait for an open question, which may bring their work in: {listed(held)}."
            )
        if later := [key[0] for key in missing if key[0] not in (*given, *held)]:
            say(f"  These may still have time. Run this again when it is up: {listed(later)}.")


@app.command(rich_help_panel=PANEL, context_settings=_TAKES_A_MINUS)
def adjust(
    folder: CourseFolder,
    student: Student,
    points: Annotated[str, typer.Argument(metavar="POINTS", help="Such as +1 or -2.5.")],
    notebook: Annotated[str, typer.Option("--notebook", "-n", help="By name or number.")],
    reason: Annotated[str, typer.Option(help="The student sees it.")],
) -> None:
    """Add points to one student's score, or take some off. Their partners' scores stay."""
    with record_of(folder) as record:
        term, (name, *others) = record.term(), notebooks_named(record, [notebook])
        if others:
            raise Refused("An adjustment is for one notebook.")
        if (amount := tables.number(points)) is None or not math.isfinite(amount):
            raise Refused(f"The points must be a number, such as +1 or -2.5, and not {points!r}.")
        if abs(amount) > (most := record.course.assignments[name].total_points):
            raise Refused(f"{name} is out of {most:g}, so {points} is too many points.")
        if not (reason := _one_line(reason)):
            raise Refused("An adjustment needs its reason.")
        student = student_called(term, student)
        for earlier in term.policies.adjustments.get((student, name), ()):
            verb = "replaces" if earlier.reason == reason else "adds to"
            say(f"This {verb} the {earlier.points:+g} that had the reason: {earlier.reason}")
        _set(term, folder, made.Adjustment(student, name, amount, reason))


@app.command(rich_help_panel=PANEL)
def scheme(
    folder: CourseFolder,
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="A written question's id.")],
    text: Annotated[
        str,
        typer.Argument(metavar="TEXT", help="In Markdown. If it begins with a dash, put -- first."),
    ],
    notebook: Notebooks = None,
) -> None:
    """Give a written question a mark scheme, which markers see and students do not."""
    with record_of(folder) as record:
        term, name = record.term(), holding(record.course, question, notebook or [])
        if question not in {asked.id for asked in record.course.assignments[name].questions}:
            raise Refused(f"{question} is a test. Only a written question has a mark scheme.")
        if not text.strip():
            raise Refused("The mark scheme is empty. To take one back, use `flashgrade undo`.")
        _set(term, folder, made.MarkScheme(name, question, text.strip()))


@app.command(rich_help_panel=PANEL)
def markers(
    folder: CourseFolder,
    notebook: Required,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME...]")] = None,
    hide_names: Annotated[
        bool, typer.Option("--hide-names", help="The sheets do not say whose work it is.")
    ] = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """Split the marking sheets among these assistants."""
    from autograder.grading.shares import dealing_order

    with record_of(folder) as record:
        term, notebooks, names = record.term(), notebooks_named(record, notebook), names or []
        if bad := [name for name in names if not re.fullmatch(r"\w[\w-]{0,39}", name)]:
            raise Refused(
                f"{bad[0]!r} cannot be part of a file's name. Give one word for each marker."
            )
        if len({name.casefold() for name in names}) < len(names):
            raise Refused("Two of the markers have the same name.")
        grades = current(term, no_sandbox, quietly=True).grades
        dealt = dealing_order(term, [grade for grade in grades if grade.notebook in notebooks])
        _set(term, folder, made.Markers(tuple(notebooks), tuple(names), hide_names, dealt))
    say(f"For the sheets, run `flashgrade export {folder} --to sheet -o marks.csv`.")

"""All that the instructor should look at: problems, which wait for a decision, and warnings."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from autograder.record.decisions import Assign, Extension, Group
from autograder.term.opening import Term
from autograder.term.problems import Problem
from autograder.term.sendings import Sending
from autograder.term.standings import Standing


def stray_text(sending: Sending) -> str:
    return (
        f"The file {sending.handin.file} does not say whose it is: it has no LMS name, and is not "
        "in a folder named after a student."
    )


def problems(term: Term, standings: Sequence[Standing]) -> list[Problem]:
    found = [problem for standing in standings for problem in standing.problems()]
    for student, sending in term.sorted.unknown:
        cures = (("fix", sending.handin.id, "FILE.ipynb"), ("ignore", sending.handin.id))
        found.append(Problem(student, None, sending.problem, cures))
    for sending in term.sorted.strays:
        cures = (("assign", sending.handin.id, "STUDENT"), ("ignore", sending.handin.id))
        found.append(Problem("", sending.notebook, stray_text(sending), cures))
    return sorted([*found, *term.sorted.problems], key=lambda p: (p.student, p.notebook or ""))


def warnings(term: Term, standings: Sequence[Standing]) -> list[str]:
    return [
        *_disagreements(term, standings),
        *_undated(term, standings),
        *_ungraded(term),
        *_idle_decisions(term),
        *_after_the_choice(standings),
    ]


def _undated(term: Term, standings: Sequence[Standing]) -> Iterator[str]:
    by_notebook = defaultdict(list)
    for standing in standings:
        first = standing.attempt.sendings[0]
        if (
            first.handin.lms == "moodle"
            and not (first.row or first.time)
            and standing.notebook in term.deadlines.due
        ):
            by_notebook[standing.notebook].append(standing.student)
    for notebook, students in by_notebook.items():
        yield (
            f"No worksheet dates this work on {notebook}, so it counts as in time: "
            f"{', '.join(students)}. Pass Moodle's worksheet of that download with --roster."
        )


def _ungraded(term: Term) -> Iterator[str]:
    """Work that a student believes to be handed in, of which nothing counts."""
    wrong_place = defaultdict(set)
    for student, sendings in term.sorted.by_student.items():
        counted = {s.parcel.id for s in sendings if s.notebook and not s.out_of_scope}
        for sending in sendings:
            if (
                sending.out_of_scope
                and sending.parcel.id not in counted
                and (student, sending.notebook) not in term.contests
            ):
                wrong_place[sending.delivery.source, sending.notebook].add(student)
    for (download, notebook), students in wrong_place.items():
        who = ", ".join(sorted(students))
        yield f"{download} was not for {notebook}, so nothing in it counts for: {who}."
    for sheet, rows in term.sorted.participants.without_files().items():
        yield f"By {sheet}, these handed in, but no download has their files: {', '.join(rows)}."


def superseded(standings: Sequence[Standing], parcels: Collection[str]) -> Iterator[str]:
    """Where nothing gives a time, an old download looks like a student who went back to a file."""
    for standing in standings:
        for attempt in standing.contest.attempts:
            passed = any(s.parcel.id in parcels and not s.handin.serial for s in attempt.sendings)
            if (
                passed
                and not any(s.parcel.id in parcels for s in standing.attempt.sendings)
                and not attempt.seconds_late
            ):
                yield (
                    f"{standing.student}, {standing.notebook}: {attempt.shown.handin.file} is an earlier "
                    f"attempt. If they have gone back to it, use `flashgrade count` with {attempt.id}."
                )


def _disagreements(term: Term, standings: Sequence[Standing]) -> Iterator[str]:
    """Moodle's status needs no time zone, so it checks the course's."""
    by_notebook: dict[str, list[str]] = {}
    for standing in standings:
        first, submission = standing.attempt.sendings[0], standing.contest.submission
        if first.row and first.row.seconds_late is not None and standing.notebook in first.expected:
            differs = bool(first.row.seconds_late) != bool(standing.attempt.seconds_late)
            if differs and not term.deadlines.extension(submission):
                by_notebook.setdefault(standing.notebook, []).append(standing.student)
    for notebook, students in by_notebook.items():
        yield (
            f"Moodle and the due date of {notebook} disagree on whether this work was late: "
            f"{', '.join(students)}. The due date is used. Is it right, and is c.Exchange.timezone?"
        )


def _idle_decisions(term: Term) -> Iterator[str]:
    """A decision may come before the hand-in, but may as well hold a slip of the finger."""
    senders = {word for s in term.sorted.senders.values() for word in (s.source, s.sender)}
    for entry in term.record.decisions.in_force():
        match entry.decision:
            case Assign(sender=sender):
                unknown = [sender] * (sender not in senders)
            case Extension(student=student):
                unknown = [student] * (term.people.student(student) is None)
            case Group(students=students):
                unknown = [student for student in students if term.people.student(student) is None]
            case _:
                unknown = []
        if unknown:
            yield f"Decision {entry.number} names {', '.join(unknown)}, of whom nothing is known yet."


def _after_the_choice(standings: Sequence[Standing]) -> Iterator[str]:
    for standing in standings:
        last = standing.contest.attempts[-1]
        if standing.contest.pinned and last is not standing.attempt:
            yield (
                f"{standing.student}, {standing.notebook}: the attempt that you chose counts, "
                f"although {last.shown.handin.file} ({last.id}) is later."
            )

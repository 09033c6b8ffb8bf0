"""How late a file was, from its time, the deadline, and what the LMS said of it."""

import math
from datetime import datetime
from typing import NamedTuple

from autograder.course.decisions import IN_TIME, LATE, Decisions, HandedIn
from autograder.formats import times
from autograder.grading.clock import Clock, Span
from autograder.grading.deadlines import Deadlines
from autograder.grading.files import SubmittedFile
from autograder.grading.participants import Bound
from autograder.grading.policies import Policies
from autograder.grading.questions import Command
from autograder.grading.readings import Doubt, Reading
from autograder.grading.submissions import Submission
from autograder.lms import systems

# Stands for "no limit" when the penalty is worked out.
A_YEAR = 365 * 86400.0


class Late(NamedTuple):
    """The least and the most seconds past a deadline. Work in time has 0 for both."""

    least: float
    most: float


_IN_TIME, _BY_ANY_AMOUNT, _UNKNOWN = Late(0, 0), Late(1, math.inf), Late(0, math.inf)


class Lateness(NamedTuple):
    seconds: float
    """Under this reading."""
    possible: Late = _IN_TIME

    @property
    def in_words(self) -> str:
        least, most = self.possible
        if not least:
            return "in time" if not most else "not known to be in time or late"
        if most <= 2 * least + 60:
            return f"late by {times.length_in_words(least)}"
        return "late"


def said_by_the_lms(file: SubmittedFile) -> Late | None:
    """Against the deadline of the assignment that the file was uploaded to."""
    if systems.of(file.handin).flags_late or file.handin.late:
        return _BY_ANY_AMOUNT if file.handin.late else _IN_TIME
    if file.row is None or (least := file.row.seconds_late) is None:
        return None
    if file.bound is (Bound.NOT_AFTER if least else Bound.NOT_BEFORE):
        return None
    most = math.inf if file.bound is Bound.NOT_BEFORE else file.row.most_seconds_late or least
    return Late(least, most)


class Judge:
    def __init__(
        self, decisions: Decisions, deadlines: Deadlines, clock: Clock, policies: Policies
    ) -> None:
        self._deadlines, self._clock, self._policies = deadlines, clock, policies
        self._decided = {d.handin: (number, d) for number, d in decisions.numbered(HandedIn)}

    def has_decided(self, file: SubmittedFile) -> bool:
        return file.handin.id in self._decided

    def has_evidence(self, file: SubmittedFile) -> bool:
        return bool(file.time) or said_by_the_lms(file) is not None

    def lateness(self, file: SubmittedFile, submission: Submission, reading: Reading) -> Lateness:
        deadline = self._deadlines.of(submission, reading)
        word = self._decision(file.handin.id, submission)
        if word and word.time == IN_TIME:
            return Lateness(0)
        if word and word.time != LATE and deadline:
            late, why = _past(self._clock.span(file, reading), deadline), ""
        else:
            late, why = self._possible(file, submission, deadline, reading, bool(word))
        if word and word.time == LATE:
            late = _surely(late)
        if late.least != late.most and (word := self._decision(file.download.id, submission)):
            late = self._narrowed(late, word, deadline, reading)
        if late.least == late.most:
            return Lateness(late.least, late)
        # The slip days that an attempt takes are most just before it ceases to count.
        ends = self._policies.ends_of_slip_days(submission.notebook, after=max(late.least, 1))
        between = (end for end in ends if end < late.most)
        options = dict.fromkeys((late.least, max(late.least, 1), min(late.most, A_YEAR), *between))
        return Lateness(reading.choose(_doubt(file, late, why), list(options)), late)

    def _decision(self, name: str, submission: Submission) -> HandedIn | None:
        """That work was late was said of the deadline of that day."""
        number, decision = self._decided.get(name, (0, None))
        if decision and decision.time == LATE and number < self._deadlines.last_changed(submission):
            return None
        return decision

    def _narrowed(
        self, late: Late, word: HandedIn, deadline: datetime | None, reading: Reading
    ) -> Late:
        """What is said of a whole download overrules none of its evidence."""
        if word.time == IN_TIME:
            return late if late.least else _IN_TIME
        if word.time == LATE:
            return _surely(late)
        moment = self._clock.moment(word.time, word.read_in, reading)
        exact = _past(Span(moment, moment), deadline) if deadline else late
        return exact if late.least <= exact.least <= late.most else late

    def _possible(
        self,
        file: SubmittedFile,
        submission: Submission,
        deadline: datetime | None,
        reading: Reading,
        is_decided: bool,
    ) -> tuple[Late, str]:
        """Returns also why it is not known more exactly."""
        source, system, said = file.download.source, systems.of(file.handin), said_by_the_lms(file)
        is_set_here = file in submission.set_here
        by_how_much = (
            f"{system.title} says that work in {source} was late, but not exactly how late."
        )
        elsewhere = (
            f"{source} was for another deadline, and does not say whether its copies of "
            f"{submission.notebook} were in time."
        )
        unread = ""
        if file.row and file.row.seconds_late is None and is_set_here:
            unread = _unread_status(file)
        if deadline is None and submission.lms_extension:  # which was withdrawn
            return _UNKNOWN, "With its extension gone, nothing says how late this work was."
        if deadline is None:  # only the LMS knows of one
            if said is None:
                return (_UNKNOWN if unread and file.row and file.row.status else _IN_TIME), unread
            return (said, by_how_much) if is_set_here else (_UNKNOWN, elsewhere)
        span = self._clock.span(file, reading)
        if span.known:
            late = _past(span, deadline)
            if unread and late.least and not is_decided:
                return Late(0, late.most), unread
            if said is not None and is_set_here and not is_decided:
                late = self._compared(late, said, file, submission, reading)
            return late, f"{source} gives no one certain time for this work."
        if said is None:
            return _UNKNOWN, unread or _no_time(file)
        late = self._against_ours(said, file, submission, deadline, reading)
        if said.least and is_set_here and not late.least:
            return (
                late,
                f"{by_how_much} The course gives it more time than {system.title} may know.",
            )
        return late, by_how_much if said.least and is_set_here else elsewhere

    def _lms_deadline(
        self, file: SubmittedFile, submission: Submission, reading: Reading
    ) -> datetime | None:
        """An assignment that holds several notebooks is due with the last of them."""
        dates = [self._deadlines.due(notebook, reading) for notebook in sorted(file.expected)]
        if file in submission.set_here:
            dates.append(self._deadlines.granted_by_the_lms(submission, reading))
        elif self._deadlines.due(submission.notebook, reading) == max(
            filter(None, dates), default=0
        ):
            return None  # a later assignment, with no date of its own here
        return max(filter(None, dates), default=None)

    def _against_ours(
        self,
        said: Late,
        file: SubmittedFile,
        submission: Submission,
        deadline: datetime,
        reading: Reading,
    ) -> Late:
        """With no time, the LMS's word puts the file before or after the LMS's own deadline."""
        theirs = self._lms_deadline(file, submission, reading)
        if theirs is None:
            return _IN_TIME if not said.least and file in submission.set_here else _UNKNOWN
        gap = (theirs - deadline).total_seconds()
        if not said.least:
            return Late(0, max(0, gap))
        least = 0 if self._deadlines.was_put_off(submission.notebook) else gap + said.least
        return Late(max(0, least), max(0, gap + said.most))

    def _compared(
        self, late: Late, said: Late, file: SubmittedFile, submission: Submission, reading: Reading
    ) -> Late:
        """The LMS's word needs no time zone. So it rules out readings, and checks the due date."""
        notebook, deadlines = submission.notebook, self._deadlines
        theirs, ours = (
            self._lms_deadline(file, submission, reading),
            deadlines.of(submission, reading),
        )
        if file.row and file.row.extension != deadlines.lms_extension(submission, reading):
            return late  # it was said of another deadline
        if not said.least:
            if theirs is None or not late.least:
                return _IN_TIME
            if ours and theirs > ours:
                return late
        elif theirs != ours or deadlines.was_put_off(notebook):
            return late
        elif late.most:
            return _surely(late)
        elif said.most < 60 and self._clock.span(file, reading).latest == ours:
            return said  # its times are in whole minutes
        reading.contradicted = True
        system = systems.of(file.handin)
        text = (
            f"{system.title} and the due date of {notebook} disagree on whether work was late. If the "
            "due date or c.Exchange.timezone is wrong, correct it. Otherwise, whose deadline holds?"
        )
        doubt = Doubt(
            f"deadline-{notebook.partition('_')[0]}",
            text,
            (("due", "WHEN", "-n", notebook),),
            tuple(("handed-in", file.handin.id, word) for word in (IN_TIME, LATE)),
        )
        return reading.ask(doubt, {"course": late, system.name: said})


def _past(span: Span, deadline: datetime) -> Late:
    least = (span.earliest - deadline).total_seconds() if span.earliest else 0
    most = (span.latest - deadline).total_seconds() if span.latest else math.inf
    return Late(max(0, least), max(0, most))


def _surely(late: Late) -> Late:
    return Late(max(1, late.least), max(1, late.most))


def _no_time(file: SubmittedFile) -> str:
    if text := systems.of(file.handin).time_of(file.handin):
        return f"The time of {file.handin.file}, {text!r}, cannot be read."
    return f"{file.download.source} does not say when this work was handed in."


def _unread_status(file: SubmittedFile) -> str:
    if file.row and file.row.status:
        return f"The status {file.row.status!r} cannot be read, and may tell of an extension or a delay."
    return (
        f"No status is on record for this work in {file.download.source}, so an extension may be "
        "missing."
    )


def _doubt(file: SubmittedFile, late: Late, why: str) -> Doubt:
    words = ("WHEN",) if late.least else (IN_TIME, LATE, "WHEN")
    own = tuple(("handed-in", file.handin.id, word) for word in words)
    commands: tuple[Command, ...] = tuple(
        ("handed-in", file.download.id, word) for word in words if word != "WHEN"
    )
    has_status = file.row and file.row.status and file.bound is Bound.EXACT
    if systems.of(file.handin).has_worksheets and not has_status:
        commands = (("grade", file.download.source, "--roster", "WORKSHEET.csv"), *commands)
    return Doubt(f"time {file.arrival}", why, commands, own)

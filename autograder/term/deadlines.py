"""Due dates, extensions and late penalties."""

from datetime import datetime, timedelta

from nbgrader.preprocessors import AssignLatePenalties

from autograder import times
from autograder.course import Course
from autograder.record.decisions import Decisions, Due, Extension
from autograder.term.people import People
from autograder.term.sendings import Sending
from autograder.term.submissions import Key, Submission


def due_dates(decisions: Decisions) -> dict[str, datetime]:
    latest = {decision.notebook: decision.time for decision in decisions.of(Due)}
    return {notebook: datetime.fromisoformat(time) for notebook, time in latest.items() if time}


class Deadlines:
    def __init__(self, course: Course, decisions: Decisions, people: People) -> None:
        self._zone, self.due = course.zone, due_dates(decisions)
        self._granted: dict[Key, datetime | None] = {}
        for granted in decisions.of(Extension):
            until, due = (
                granted.until and datetime.fromisoformat(granted.until),
                self.due.get(granted.notebook),
            )
            if granted.seconds and due:
                until = due + timedelta(seconds=granted.seconds)
            self._granted[people.student(granted.student) or granted.student, granted.notebook] = (
                until or None
            )
        late = AssignLatePenalties(config=course.config)
        late.init_plugin()
        self._plugin = late.plugin_inst

    def extension(self, submission: Submission) -> datetime | None:
        """Ours, for any member of the group, or else the one that Moodle gave for the first hand-in."""
        students = (submission.student, *submission.partners)
        ours = [until for s in students if (until := self._granted.get((s, submission.notebook)))]
        first = submission.sendings[0].handin.source
        theirs = [
            s.row.extension for s in submission.sendings if s.row and s.handin.source == first
        ]
        if ours or not any(theirs):
            return max(ours, default=None)
        return times.parse(max(theirs), self._zone)

    def time(self, sending: Sending, notebook: str) -> datetime | None:
        """When it came. Where the LMS says only how late, that long after the due date."""
        if sending.time or notebook not in self.due or not _said_late(sending):
            return sending.time
        return self.due[notebook] + timedelta(seconds=_said_late(sending) or 0)

    def seconds_late(self, sending: Sending, submission: Submission) -> float | None:
        """None if nothing says. With no due date of our own, the LMS's word is taken."""
        extension = self.extension(submission)
        deadline = extension or self.due.get(submission.notebook)
        time = self.time(sending, submission.notebook)
        if deadline and time:
            return max(0.0, (time - deadline).total_seconds())
        return 0 if extension else _said_late(sending)

    def penalty(self, student: str, earned: float, seconds_late: float) -> float:
        if not seconds_late:
            return 0
        penalty = self._plugin.late_submission_penalty(student, earned, seconds_late)
        return float(min(max(penalty or 0, 0), earned))


def _said_late(sending: Sending) -> float | None:
    """Canvas does not say by how much, which counts as one second."""
    if sending.handin.lms == "canvas" or sending.handin.late:
        return float(sending.handin.late)
    return sending.row.seconds_late if sending.row else None

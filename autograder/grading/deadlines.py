"""Due dates and extensions: the moment by which a submission had to be in."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from autograder.course.decisions import Decisions, Due, Extension
from autograder.course.folder import Course
from autograder.course.listed import Key
from autograder.formats import times
from autograder.grading.clock import Clock
from autograder.grading.people import People
from autograder.grading.readings import Doubt, Reading
from autograder.grading.submissions import Submission


class Deadlines:
    def __init__(self, course: Course, decisions: Decisions, people: People, clock: Clock) -> None:
        self._course, self._clock = course, clock
        self._due: dict[str, list[tuple[int, Due]]] = defaultdict(list)
        for number, due in decisions.numbered(Due):
            self._due[due.notebook].append((number, due))
        self._granted: dict[Key, tuple[int, Extension]] = {
            (people.student(granted.student) or granted.student, granted.notebook): (
                number,
                granted,
            )
            for number, granted in decisions.numbered(Extension)
        }
        likeliest = Reading(decisions.answers())
        self.due_dates = {
            name: moment for name in list(self._due) if (moment := self.due(name, likeliest))
        }
        """Under the likeliest reading, to be shown."""

    def due(self, notebook: str, reading: Reading) -> datetime | None:
        decision = self._due[notebook][-1][1] if self._due[notebook] else None
        if decision is None or decision.time is None:
            return None
        due = self._clock.moment(decision.time, decision.read_in, reading)
        if not decision.from_gradebook:
            return due
        text = (
            f"By nbgrader's gradebook, {notebook} is due {due:%Y-%m-%d %H:%M} UTC. But nbgrader "
            "takes most names of zones, such as CST, for UTC. When is it due?"
        )
        commands = tuple(
            ("due", f"{due:%Y-%m-%d %H:%M:%S} {zone}", "-n", notebook) for zone in ("UTC", "ZONE")
        )
        options = (due, due + times.MOST_BEHIND, due - times.MOST_AHEAD)
        return reading.choose(Doubt(f"due {notebook}", text, commands), options)

    def was_put_off(self, notebook: str) -> bool:
        """If so, the LMS may still judge by the earlier date."""
        dates = [due.time for _, due in self._due[notebook] if due.time and not due.from_gradebook]
        return bool(dates) and min(dates) < dates[-1]

    def granted(self, submission: Submission, reading: Reading) -> datetime | None:
        """The instructor's extension, for any member of the group."""
        team = (submission.student, *submission.partners)
        return self.granted_to(team, submission.notebook, reading)

    def granted_to(self, team: Sequence[str], notebook: str, reading: Reading) -> datetime | None:
        untils = []
        for _, granted in self._extensions(team, notebook):
            if granted.until:
                untils.append(self._clock.moment(granted.until, granted.read_in, reading))
            elif granted.seconds and (due := self.due(notebook, reading)):
                untils.append(due + timedelta(seconds=granted.seconds))
        return max(untils, default=None)

    def lms_extension(self, submission: Submission, reading: Reading) -> str:
        """As the LMS's clock has it. The worksheet that was passed last need not be the newest."""
        longest = submission.lms_extension
        source, last = submission.last_extension or ("", longest)
        if last >= longest:
            return longest
        text = (
            f"A worksheet gave an extension until {longest.replace('T', ' ')}, which {source} does "
            "not have. Was it withdrawn or shortened, or does it stand?"
        )
        name = f"extension-{submission.set_here[0].upload.id}"
        return reading.ask(Doubt(name, text), {"stands": longest, "withdrawn": last})

    def granted_by_the_lms(self, submission: Submission, reading: Reading) -> datetime | None:
        if not (until := self.lms_extension(submission, reading)):
            return None
        return times.in_utc(datetime.fromisoformat(until), self._clock.zone(reading))

    def of(self, submission: Submission, reading: Reading) -> datetime | None:
        """An extension never shortens it."""
        dates = (
            self.due(submission.notebook, reading),
            self.granted(submission, reading),
            self.granted_by_the_lms(submission, reading),
        )
        return max(filter(None, dates), default=None)

    def last_changed(self, submission: Submission) -> int:
        """The number of the last decision that bears on the deadline."""
        team, notebook = (submission.student, *submission.partners), submission.notebook
        decisions = (*self._due[notebook], *self._extensions(team, notebook))
        return max((number for number, _ in decisions), default=0)

    def _extensions(self, team: Sequence[str], notebook: str) -> list[tuple[int, Extension]]:
        keys = ((student, notebook) for student in team)
        return [self._granted[key] for key in keys if key in self._granted]

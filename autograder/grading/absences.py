"""Notebooks that a student has not handed in, and for which a decision gives a zero or an excuse."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from autograder.course.decisions import Adjustment, Decisions, Excuse, Zeros
from autograder.course.folder import Course
from autograder.course.listed import Key
from autograder.formats import times
from autograder.grading import readings
from autograder.grading.deadlines import Deadlines
from autograder.grading.policies import Policies
from autograder.grading.quizzes import Quiz
from autograder.grading.readings import Reading
from autograder.grading.submissions import Submissions


@dataclass(frozen=True)
class Absence:
    student: str
    notebook: str
    max_score: float
    excuse: Excuse | None
    adjustments: tuple[Adjustment, ...]
    quiz: Quiz

    @property
    def key(self) -> Key:
        return self.student, self.notebook

    @property
    def score(self) -> float | None:
        points = self.quiz.earned + sum(made.points for made in self.adjustments)
        return None if self.excuse else max(0.0, points)

    @property
    def status(self) -> str:
        return "excused" if self.excuse else "missing"


def overdue(found: Submissions, deadlines: Deadlines, decisions: Decisions) -> Iterator[Key]:
    """Work that is missing, and whose deadline had surely passed when the zeros were given."""
    answers = decisions.answers()
    latest = {notebook: made for made in decisions.of(Zeros) for notebook in made.notebooks}
    for notebook, made in latest.items():
        in_the_lms = _lms_extensions(found, notebook)
        for student in sorted(person.id for person in found.people.by_id.values() if person.listed):
            if (student, notebook) in found.by_key:
                continue
            team = found.teams.get((student, notebook), [student])
            extensions = [until for member in team for until in in_the_lms[member]]
            if _had_passed(made, notebook, team, extensions, found, deadlines, answers):
                yield student, notebook


def _had_passed(
    made: Zeros,
    notebook: str,
    team: list[str],
    lms_extensions: list[datetime],
    found: Submissions,
    deadlines: Deadlines,
    answers: dict[str, str],
) -> bool:
    def under(reading: Reading) -> bool:
        if (due := deadlines.due(notebook, reading)) is None:
            return False
        theirs = (times.in_utc(until, found.clock.zone(reading)) for until in lms_extensions)
        deadline = max(due, deadlines.granted_to(team, notebook, reading) or due, *theirs)
        return deadline < found.clock.moment(made.time, made.read_in, reading)

    explored = readings.explore(under, answers, summary=bool, worth=float)
    return explored.first and not explored.doubts


def _lms_extensions(found: Submissions, notebook: str) -> dict[str, list[datetime]]:
    """By student, on the LMS's clock: from the worksheets that list others' uploads of it."""
    uploads = (f for key, own in found.by_key.items() if key[1] == notebook for f in own.set_here)
    sheets = {
        sheet.number: sheet for f in uploads for sheet, _ in found.participants.rows(f.handin)
    }
    extensions = defaultdict(list)
    for row in (row for sheet in sheets.values() for row in sheet.rows if row.extension):
        extensions[found.people.of_row(row) or ""].append(datetime.fromisoformat(row.extension))
    return extensions


def find(
    course: Course, found: Submissions, policies: Policies, zeros: Collection[Key]
) -> dict[Key, Absence]:
    """`zeros` is the overdue work that no open question may still bring in."""
    return {
        key: Absence(
            *key,
            policies.max_score(key[1]),
            policies.excuses.get(key),
            policies.adjustments.get(key, ()),
            policies.quizzes.of(key),
        )
        for key in sorted({*zeros, *policies.excuses} - found.by_key.keys())
        if key[0] in found.people.by_id and key[1] in course.assignments
    }

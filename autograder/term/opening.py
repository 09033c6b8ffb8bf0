"""Open a course for one command: take its lock, and put all that is new on record."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from autograder import guards, upgrade
from autograder.course import Course
from autograder.gradebook import cells, typed, writing
from autograder.gradebook.book import Book, open_book
from autograder.intake.submitted import Submitted
from autograder.record import decisions as decided
from autograder.record.decisions import Count, Decisions
from autograder.record.received import Kind, Received
from autograder.term import attempts
from autograder.term.deadlines import Deadlines, due_dates
from autograder.term.handmarks import HandMarks
from autograder.term.submissions import Key, Sorted

Say = Callable[[str], None]


@dataclass(frozen=True)
class Record:
    """A course with its lock held. Add to `received` or the roster, then call `term`."""

    course: Course
    book: Book
    received: Received
    submitted: Submitted
    decisions: Decisions
    say: Say

    def term(self) -> "Term":
        found = Sorted(self.course, self.received, self.decisions)

        def latest(student: str, notebook: str) -> str | None:
            submission = found.submissions.get((found.people.student(student) or "", notebook))
            return submission.sendings[-1].body.id if submission else None

        typed.take_marks(self.book, self.decisions, latest)
        cells.align(self.course, self.book, self.say)
        writing.write_due_dates(self.book, due_dates(self.decisions))
        return Term(self, found)


class Term:
    """All that follows from the record without running anything."""

    def __init__(self, record: Record, found: Sorted) -> None:
        self.record, self.course = record, record.course
        self.sorted, self.people = found, found.people
        self.deadlines = Deadlines(self.course, record.decisions, found.people)
        self.handmarks = HandMarks(record.decisions, found.findings)

    @functools.cached_property
    def contests(self) -> dict[Key, attempts.Contest]:
        pins = {chosen.handin: n for n, chosen in enumerate(self.record.decisions.of(Count))}
        assignments = self.course.assignments
        return {
            key: attempts.contest(
                submission, self.deadlines, pins, assignments[submission.notebook].total_points
            )
            for key, submission in self.sorted.submissions.items()
        }


@contextlib.contextmanager
def opened(course: Course, say: Say) -> Iterator[Record]:
    with course.locked(say):
        received = Received(course.root)
        begun = decided.path_of(course.root).exists() or any(
            delivery.kind not in (Kind.RECOVERED, Kind.SUBMITTED)
            for delivery in received.deliveries
        )
        guards.install(course, say)
        with open_book(course, begun, say) as book:
            submitted = Submitted(course.root, course.submitted, received)
            if begun:
                decisions = Decisions(course.root)
                submitted.take_in()
            else:
                decisions = upgrade.begin_record(course, book, received, submitted)
            typed.take_class(course, book, decisions, say)
            yield Record(course, book, received, submitted, decisions, say)

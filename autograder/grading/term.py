"""Open a course for one command: take its lock, and put all that is new on record."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from autograder.course import config, documents, inventory, results
from autograder.course.decisions import Decisions, path_of
from autograder.course.folder import Course
from autograder.course.gradebook import cells, typed, writing
from autograder.course.gradebook.book import Book, open_book
from autograder.course.listed import Key
from autograder.course.migrations import first_release, second_release
from autograder.course.received import Handin, Kind, Received, Row
from autograder.formats.words import Say
from autograder.grading import absences, loose_ends
from autograder.grading.attempts import Selector
from autograder.grading.deadlines import Deadlines
from autograder.grading.lateness import Judge
from autograder.grading.marks import HandMarks
from autograder.grading.policies import Policies
from autograder.grading.questions import Question
from autograder.grading.submissions import Submissions
from autograder.grading.submitted import Submitted
from autograder.lms import downloads, systems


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
        found = Submissions(self.course, self.received, self.decisions)

        def latest(student: str, notebook: str) -> str | None:
            submission = found.by_key.get((found.people.student(student) or "", notebook))
            return submission.files[-1].body.id if submission else None

        typed.take_marks(self.book, self.decisions, latest)
        cells.align(self.course, self.book, self.say)
        term = Term(self, found)
        writing.write_due_dates(self.book, term.deadlines.due_dates)
        return term


class Term:
    """All that follows from the record without running anything."""

    def __init__(self, record: Record, found: Submissions) -> None:
        course, decisions = record.course, record.decisions
        self.record, self.course, self.answers = record, course, decisions.answers()
        self.submissions, self.people = found, found.people
        self.deadlines = Deadlines(course, decisions, found.people, found.clock)
        self.policies = Policies(course, decisions, found.people, self.deadlines.due_dates)
        self.judge = Judge(decisions, self.deadlines, found.clock, self.policies)
        self.selector = Selector(course, decisions, found.clock, self.judge, self.policies)
        self.hand_marks = HandMarks(decisions, found.findings)
        overdue = set(absences.overdue(found, self.deadlines, decisions))
        excused = self.policies.excuses
        self.loose_ends = [
            replace(question, holds={k: c for k, c in question.holds.items() if k not in excused})
            for question in loose_ends.find(found, self.answers, sorted(overdue))
        ]
        holding: dict[Key, tuple[Question, ...]] = defaultdict(tuple)
        for question in self.loose_ends:
            for key in question.holds:
                holding[key] += (question,)
        self.holding = dict(holding)
        zeros = overdue - holding.keys() - excused.keys()
        self.awaiting_quiz = {key for key in zeros if self.policies.quizzes.of(key).is_unmarked}
        """Missing work whose zero waits, because the student's quiz may still earn points."""
        self.absences = absences.find(course, found, self.policies, zeros - self.awaiting_quiz)

    @functools.cached_property
    def participant_owners(self) -> dict[Row, str]:
        """For a worksheet's row whose participant has sent something: the student who that is."""
        return {
            row: self.people.of_sender(sender)
            for sender in self.submissions.senders.values()
            for _, row in self.submissions.participants.rows(sender)
        }


@dataclass(frozen=True)
class _Intake:
    submitted: Submitted

    def take_submitted(self) -> None:
        self.submitted.take_in()

    def described(self, handin: Handin) -> Handin:
        sender = downloads.identifier(())(handin.file.split("/"))
        return replace(handin, lms=sender.lms, serial=sender.serial) if sender else handin

    def source_of(self, handin: Handin) -> str:
        return systems.source_of(handin)


@contextlib.contextmanager
def opened(course: Course, say: Say, new_roster: bool = False) -> Iterator[Record]:
    with course.locked(say):
        inventory.check(course.root, new_roster)
        received = Received(course.root)
        begun = path_of(course.root).exists() or any(
            download.kind not in (Kind.RECOVERED, Kind.SUBMITTED) for download in received.downloads
        )
        if not begun and results.need_a_record(course.root):
            raise documents.lost(course.root / documents.FOLDER)
        config.add_guards(course.root, say)
        with open_book(course, begun, say) as book:
            submitted = Submitted(course.root, course.submitted, received)
            if begun:
                decisions = Decisions(course.root)
                second_release.upgrade(course, book, received, decisions)
            else:
                decisions = first_release.begin_record(course, book, received, _Intake(submitted))
            try:
                submitted.take_in()
                typed.take_class(course, book, decisions, say)
                yield Record(course, book, received, submitted, decisions, say)
            finally:
                inventory.update(course.root, decisions)

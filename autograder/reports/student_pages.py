"""Write each grade where people and nbgrader look for it, and remove what no longer stands."""

import secrets
from collections.abc import Iterable, Sequence

from autograder.course import results
from autograder.course.gradebook import writing
from autograder.course.received import Handin, Kind
from autograder.formats import storage, times
from autograder.grading import versions
from autograder.grading.grades import Grade
from autograder.grading.readings import Reading
from autograder.grading.term import Term
from autograder.lms.downloads import SECRET, STAMP
from autograder.reports import feedback, formgrader, marking_view, notes
from flashcourse.core import digests
from flashcourse.frontend.languages import entries

_PAGES = {"autograded": "ipynb", "feedback": "html"}


def _secret(grade: Grade) -> str:
    """The exchange gives a page to whoever holds its secret, so partners must not share one."""
    if not grade.submission.partners:
        return grade.result.secret
    files = reversed((*grade.submission.files, *grade.attempt.files))
    own = (file.handin.secret for file in files if file.sent_by == grade.student)
    return next(filter(None, own), "")


class Publisher:
    def __init__(self, term: Term) -> None:
        self._term, self._course, self._book = term, term.course, term.record.book
        self._written = storage.load_cache(self._course.cache("pages")).get("pages", {})
        self._catalogues = digests.of_files(entries.files().values())
        self._now: dict[str, str] = {}
        self._sources = {
            name: storage.digest(cells) for name, cells in self._course.sources.items()
        }
        writing.write_students(self._book, {p.id: p.name for p in term.people.by_id.values()})

    def publish(self, grade: Grade) -> None:
        writing.write_entry(self._book, self._entry(grade))
        key, name = "/".join(grade.key), self._term.people.name(grade.student)
        result, marked = grade.result, grade.marked
        inputs = storage.digest(
            (
                *(versions.of_grader(), self._catalogues, self._sources[grade.notebook], name),
                *(notes.for_instructor(grade), notes.arithmetic(grade), grade.marked.review),
                *(grade.attempt.shown.body.digest, grade.submission.sweeps),
                grade.attempt.shown.enclosures,
                [
                    made
                    for (n, _), made in self._term.policies.schemes.items()
                    if n == grade.notebook
                ],
                *([mark.message for mark in result.tests], result.timestamp, _secret(grade)),
                *(
                    grade.scores,
                    grade.penalty,
                    marked.comments,
                    sorted(marked.outdated_comments),
                ),
            )
        )
        if (state := self._state(grade, inputs)) != self._written.get(key):
            self._write_pages(grade, name)
            state = self._state(grade, inputs)
        self._now[key] = state

    def _entry(self, grade: Grade) -> writing.Entry:
        deadlines, marked = self._term.deadlines, grade.marked
        due = deadlines.due_dates.get(grade.notebook)
        until = due and deadlines.of(grade.submission, Reading(self._term.answers))
        scores = {}
        for cell, automatic in grade.automatic.items():
            by_hand = marked.marks.get(cell)
            # Formgrader offers Resolve only beside a mark, and then saves the mark that it shows.
            old = grade.review[cell].mark if cell in grade.review else None
            if old and automatic is None and 0 <= (old.score or 0) <= grade.assignment.points[cell]:
                by_hand = old
            scores[cell] = writing.Score(
                automatic,
                by_hand.score if by_hand else None,
                by_hand.extra if by_hand else None,
                needs_a_person=grade.scores[cell] is None or cell in grade.review,
            )
        return writing.Entry(
            grade.key,
            grade.attempt.shown.body.id,
            grade.attempt.time,
            until - due if until and due and until > due else None,
            # nbgrader has no other place for an adjustment, and takes this off the points earned.
            grade.penalty + (grade.after_penalty - grade.so_far),
            scores,
            marked.comments,
            marked.last_decision,
        )

    def _files(self, student: str, notebook: str) -> list[str]:
        return [
            f"{self._course.root}/{self._course.relative(step, student, notebook)}/{name}"
            for step, suffix in _PAGES.items()
            for name in (f"{notebook}.{suffix}", STAMP, SECRET)
        ]

    def _state(self, grade: Grade, inputs: str) -> str:
        """Changes with what the pages are made from, and when anything else touches them."""
        return storage.digest((inputs, [storage.stamp_of(f) for f in self._files(*grade.key)]))[:24]

    def _write_pages(self, grade: Grade, name: str) -> None:
        blocks = marking_view.blocks(self._term, grade)
        pages = {
            "autograded": formgrader.notebook(blocks),
            "feedback": feedback.page(grade, name, blocks, feedback.language_of(self._term, grade)),
        }
        # `nbgrader release_feedback` stops at the first folder that lacks a time or a secret.
        time, secret = grade.attempt.time, _secret(grade) or secrets.token_hex(16)
        stamp = times.for_exchange(time) if time else grade.attempt.shown.download.received
        for step, suffix in _PAGES.items():
            folder = self._course.folder(step, *grade.key)
            files = {f"{grade.notebook}.{suffix}": pages[step], STAMP: stamp, SECRET: secret}
            for file, text in files.items():
                storage.write(folder / file, text, durable=False)

    def finish(self, grades: Sequence[Grade], stored: Iterable[tuple[str, str | None]]) -> None:
        """`stored` are the students and notebooks that had results files."""
        course, keys = self._course, {grade.key for grade in grades}
        before = {*stored, *(tuple(key.rsplit("/", 1)) for key in self._written)}
        before |= {key for key, work in self._book.works.items() if self._book.seen.get(work.id)}
        for student, notebook in before - keys:
            storage.remove(results.path_of(course.root, student, notebook), course.root)
            for file in self._files(student, notebook) if notebook else ():
                storage.remove(course.root / file, course.root)
        writing.remove_others(self._book, keys, self._term.people.by_id.keys(), course.sources)
        self._term.record.submitted.show(self._copies(grades))
        storage.save_cache(course.cache("pages"), {"pages": self._now})

    def _copies(self, grades: Sequence[Grade]) -> dict[str, Handin | str | None]:
        """The attempts that count, by their paths in submitted/."""
        copies: dict[str, Handin | str | None] = {}
        top, kept = f"{self._course.layout.submitted_directory}/", self._term.record.received.kept()
        for grade in grades:
            shown, time = grade.attempt.shown, grade.attempt.time
            folder = self._course.relative("submitted", *grade.key)
            if folder.startswith(top) and shown.body.digest in kept and shown.finding.may_be_work:
                folder = folder.removeprefix(top)
                copies[f"{folder}/{grade.notebook}.ipynb"] = shown.body
                # A time in the exchange's own words stays in them, even one that cannot be read.
                as_given = (
                    not shown.handin.lms
                    and shown.download.kind is Kind.SUBMITTED
                    and time == shown.time
                )
                stamp = shown.handin.time if as_given else time and times.for_exchange(time)
                copies[f"{folder}/{STAMP}"] = stamp or None
                copies[f"{folder}/{SECRET}"] = _secret(grade) or None
        return copies

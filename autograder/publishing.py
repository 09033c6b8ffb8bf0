"""Write each standing where people and nbgrader look for it, and remove what no longer stands."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import timedelta

from autograder import results, storage, times, versions
from autograder.gradebook import writing
from autograder.intake.handins import SECRET, STAMP
from autograder.record.received import Handin, Kind
from autograder.reports import feedback, formgrader, marking_view
from autograder.term.opening import Term
from autograder.term.standings import Standing

_PAGES = {"autograded": "ipynb", "feedback": "html"}


class Publisher:
    def __init__(self, term: Term) -> None:
        self._term, self._course, self._book = term, term.course, term.record.book
        self._written = storage.load_cache(self._course.cache("pages")).get("pages", {})
        self._now: dict[str, str] = {}
        self._sources = {
            name: storage.digest(cells) for name, cells in self._course.sources.items()
        }
        writing.write_students(self._book, {p.id: p.name for p in term.people.by_id.values()})

    def publish(self, standing: Standing) -> None:
        writing.write_standing(self._book, standing, self._extension(standing))
        key, name = "/".join(standing.key), self._term.people.name(standing.student)
        result, marked = standing.result, standing.marked
        inputs = storage.digest(
            (
                *(versions.of_grader(), self._sources[standing.notebook], name, standing.notes),
                *(standing.attempt.shown.body.digest, standing.contest.submission.sweeps),
                *([mark.message for mark in result.tests], result.timestamp, result.secret),
                *(
                    standing.scores,
                    standing.penalty,
                    marked.comments,
                    sorted(marked.outdated_comments),
                ),
            )
        )
        if (state := self._state(standing, inputs)) != self._written.get(key):
            self._write_pages(standing, name)
            state = self._state(standing, inputs)
        self._now[key] = state

    def _extension(self, standing: Standing) -> timedelta | None:
        deadlines = self._term.deadlines
        until, due = (
            deadlines.extension(standing.contest.submission),
            deadlines.due.get(standing.notebook),
        )
        return until - due if until and due else None

    def _files(self, student: str, notebook: str) -> list[str]:
        return [
            f"{self._course.root}/{self._course.relative(step, student, notebook)}/{name}"
            for step, suffix in _PAGES.items()
            for name in (f"{notebook}.{suffix}", STAMP, SECRET)
        ]

    def _state(self, standing: Standing, inputs: str) -> str:
        """Changes with what the pages are made from, and when anything else touches them."""
        return storage.digest((inputs, [storage.stamp_of(f) for f in self._files(*standing.key)]))[
            :24
        ]

    def _write_pages(self, standing: Standing, name: str) -> None:
        blocks = marking_view.blocks(self._term, standing)
        pages = {
            "autograded": formgrader.notebook(blocks),
            "feedback": feedback.page(standing, name, blocks),
        }
        # `nbgrader release_feedback` stops at the first folder that lacks a time or a secret.
        time, secret = standing.attempt.time, standing.result.secret or secrets.token_hex(16)
        stamp = times.for_exchange(time) if time else standing.attempt.shown.delivery.received
        for step, suffix in _PAGES.items():
            folder = self._course.folder(step, *standing.key)
            files = {f"{standing.notebook}.{suffix}": pages[step], STAMP: stamp, SECRET: secret}
            for file, text in files.items():
                storage.write(folder / file, text, durable=False)

    def finish(
        self, standings: Sequence[Standing], stored: Iterable[tuple[str, str | None]]
    ) -> None:
        """`stored` are the students and notebooks that had results files."""
        course, keys = self._course, {standing.key for standing in standings}
        before = {*stored, *(tuple(key.rsplit("/", 1)) for key in self._written)}
        before |= {key for key, work in self._book.works.items() if self._book.seen.get(work.id)}
        for student, notebook in before - keys:
            storage.remove(results.path_of(course.root, student, notebook), course.root)
            for file in self._files(student, notebook) if notebook else ():
                storage.remove(course.root / file, course.root)
        writing.remove_others(self._book, keys, self._term.people.by_id.keys(), course.sources)
        self._term.record.submitted.show(self._copies(standings))
        storage.save_cache(course.cache("pages"), {"pages": self._now})

    def _copies(self, standings: Sequence[Standing]) -> dict[str, Handin | str | None]:
        """The attempts that count, by their paths in submitted/."""
        copies: dict[str, Handin | str | None] = {}
        top, kept = f"{self._course.layout.submitted_directory}/", self._term.record.received.kept()
        for standing in standings:
            shown, time = standing.attempt.shown, standing.attempt.time
            folder = self._course.relative("submitted", *standing.key)
            if folder.startswith(top) and shown.body.digest in kept and shown.finding.may_be_work:
                folder = folder.removeprefix(top)
                copies[f"{folder}/{standing.notebook}.ipynb"] = shown.body
                # A time in the exchange's own words stays in them, even one that cannot be read.
                as_given = (
                    not shown.handin.lms
                    and shown.delivery.kind is Kind.SUBMITTED
                    and time == shown.time
                )
                stamp = shown.handin.time if as_given else time and times.for_exchange(time)
                copies[f"{folder}/{STAMP}"] = stamp or None
                copies[f"{folder}/{SECRET}"] = standing.result.secret or None
        return copies

"""Run the tests on what has not been run, and give each submission its Grade."""

import importlib.util
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from autograder.course import results
from autograder.course.decisions import Timeout
from autograder.course.results import Result
from autograder.formats import storage
from autograder.grading import grades, pool
from autograder.grading.attempts import Attempt
from autograder.grading.files import SubmittedFile
from autograder.grading.grades import Grade
from autograder.grading.sandbox import Sandbox
from autograder.grading.submissions import Submission
from autograder.grading.term import Term
from flashcourse.core import digests
from flashcourse.notebook.reading import parse_cells
from flashcourse.running.limits import Limits


@dataclass(frozen=True)
class Options:
    workers: pool.Workers
    sandbox: Callable[[], Sandbox | None]
    """Called only if something must be run."""
    only_isolated: bool = False
    """Run again what was run without a sandbox."""
    force: bool = False


class Run:
    """Work that the tests cannot tell apart is run once, whoever sent it."""

    def __init__(self, term: Term, options: Options) -> None:
        self._term, self._options = term, options
        seconds = [None, *(made.seconds for made in term.record.decisions.of(Timeout))][-1]
        self._limits = Limits(test_seconds=seconds, cell_seconds=seconds) if seconds else Limits()
        self._tests = {
            name: storage.digest(
                (a.given, list(a.exercises), a.tests, self._limits, digests.of_checks())
            )
            for name, a in term.course.assignments.items()
        }
        self.stored = {(r.student, r.notebook): r for r in results.load_all(term.course.root)}
        self._known = {
            result.digest: result
            for stored in (() if options.force else self.stored.values())
            for result in (stored, *stored.others)
            if result.digest and (result.isolated or not options.only_isolated)
            if not _may_do_better_now(result)
        }
        self.reused = 0

    def _digest(self, file: SubmittedFile) -> str:
        """Of all that the marks depend on."""
        return storage.digest((file.finding.run, self._tests[file.notebook or ""]))

    def grades(self) -> Iterator[Grade]:
        """Each as soon as the attempts that may count have been run."""
        return self._grades(self._term.submissions.by_key.values(), is_first_round=True)

    def _grades(self, submissions: Iterable[Submission], is_first_round: bool) -> Iterator[Grade]:
        waiting: dict[str, list[tuple[Submission, dict[str, Attempt]]]] = defaultdict(list)
        for submission in submissions:
            grade, missing = self._decide(submission)
            for digest in missing:
                waiting[digest].append((submission, missing))
            if not missing:
                self.reused += is_first_round and submission.key in self.stored
                yield grade
        if not waiting:
            return
        sandbox = self._options.sandbox()
        jobs = (self._job(d, first[0], first[1][d], sandbox) for d, (first, *_) in waiting.items())
        again = []  # with slip days, a result can show that an earlier notebook's is needed too
        for job, result in self._options.workers.run_all(jobs):
            self._known[job.result.digest] = result
            for submission, missing in waiting[job.result.digest]:
                if missing.keys() <= self._known.keys():
                    grade, still_missing = self._decide(submission)
                    if still_missing:
                        again.append(submission)
                    else:
                        yield grade
        yield from self._grades(again, is_first_round=False)

    def _job(
        self, digest: str, submission: Submission, attempt: Attempt, sandbox: Sandbox | None
    ) -> pool.Job:
        read, notebook = self._term.record.received.read, attempt.shown.notebook or ""
        return pool.Job(
            Result(submission.student, notebook, digest=digest, isolated=sandbox is not None),
            [replace(cell, outputs=()) for cell in parse_cells(read(attempt.shown.body))],
            self._term.course.assignments[notebook],
            self._limits,
            sandbox,
            {path: read(handin) for path, handin in attempt.shown.companions.items()},
        )

    def _decide(self, submission: Submission) -> tuple[Grade, dict[str, Attempt]]:
        """The grade means nothing until the attempts that come with it have been run."""
        missing = {}

        def result_of(attempt: Attempt) -> Result:
            if attempt.problem:
                return Result(*submission.key, problem=attempt.problem)
            if (digest := self._digest(attempt.shown)) in self._known:
                return self._known[digest]
            missing[digest] = attempt
            return Result(*submission.key)

        grade = grades.decide(self._term, submission, result_of)
        attempt, handin = grade.attempt, grade.attempt.shown.handin
        result = replace(
            grade.result,
            student=submission.student,
            notebook=submission.notebook,
            name=handin.name,
            lms_id=handin.sender if handin.lms else "",
            file=handin.file,
            timestamp=attempt.time.isoformat() if attempt.time else None,
            flagged_late=handin.late,
            secret=next((f.handin.secret for f in attempt.files[::-1] if f.handin.secret), ""),
            others=(),
        )
        return replace(grade, result=result), missing

    def kept_for(self, grade: Grade) -> Result:
        """Its results file: with the marks of any other attempt, so that none is run twice."""
        files = [file for file in grade.submission.files if not file.problem]
        runs = [self._known[d] for d in dict.fromkeys(map(self._digest, files)) if d in self._known]
        others = tuple(
            Result(
                *grade.key,
                repairs=r.repairs,
                tests=r.tests,
                code=r.code,
                digest=r.digest,
                isolated=r.isolated,
            )
            for r in runs
            if r.digest not in ("", grade.result.digest)
        )
        return replace(grade.result, others=others) if others else grade.result


def _may_do_better_now(result: Result) -> bool:
    """This machine may see what the last one could not, or have a module that was missing."""
    for mark in result.tests:
        module = mark.lacks.removeprefix("the module ").partition(".")[0]
        if mark.score is None or (module.isidentifier() and _is_installed(module)):
            return True
    return False


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ValueError:  # __main__
        return False

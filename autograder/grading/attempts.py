"""A submission's attempts, and which of them may count, under one reading of the record."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from autograder.course.decisions import Count, Decisions
from autograder.course.folder import Course
from autograder.course.received import Kind
from autograder.grading import order
from autograder.grading.clock import Clock
from autograder.grading.files import SubmittedFile
from autograder.grading.findings import Finding
from autograder.grading.lateness import Judge, Lateness
from autograder.grading.policies import Policies
from autograder.grading.readings import Doubt, Reading
from autograder.grading.submissions import Submission, draft_question
from autograder.lms import systems


@dataclass(frozen=True, eq=False)
class Attempt:
    """One version of a student's work, however often it was sent."""

    files: tuple[SubmittedFile, ...]
    shown: SubmittedFile
    """The copy that markers see: the last one that was no later than the first."""
    time: datetime | None
    lateness: Lateness

    @property
    def seconds_late(self) -> float:
        return self.lateness.seconds

    @property
    def finding(self) -> Finding:
        return self.shown.finding

    @property
    def problem(self) -> str:
        return self.shown.problem

    @property
    def id(self) -> str:
        return self.shown.handin.id


@dataclass(frozen=True)
class Attempts:
    submission: Submission
    all: tuple[Attempt, ...]
    """All that compete, by the time when each was first sent."""
    contenders: tuple[Attempt, ...]
    """The first counts, unless a later one is worth at least as much."""
    chosen_by: int = 0
    """The number of the decision that chose one, if any did."""


def identity(file: SubmittedFile, all_files: Sequence[SubmittedFile]) -> str:
    """Equal for two copies of one attempt. A damaged file from before the record is known by name."""
    if not file.problem:
        return file.finding.attempt
    twins = (
        f for f in all_files if f.download.kind is Kind.RECOVERED and f.problem == file.problem
    )
    return f"damaged {next(twins, file).finding.attempt}"


class Selector:
    def __init__(
        self, course: Course, decisions: Decisions, clock: Clock, judge: Judge, policies: Policies
    ) -> None:
        self._course, self._clock, self._judge, self._policies = course, clock, judge, policies
        self._chosen = {count.handin: number for number, count in decisions.numbered(Count)}

    def attempts(self, submission: Submission, reading: Reading) -> Attempts | None:
        """None if, under this reading, nothing was handed in."""
        everything = submission.files
        work = {file: identity(file, everything) for file in everything}
        chosen = max(reversed(everything), key=lambda file: self._chosen.get(file.handin.id, 0))
        chosen_by = self._chosen.get(chosen.handin.id, 0)
        live = [f for f in everything if not f.passed_over or (chosen_by and f is chosen)]
        # A fresh copy of the starter is no attempt, however new it is.
        live = [f for f in live if not f.finding.untouched or (chosen_by and f is chosen)] or live
        if not chosen_by:
            live = _without_drafts(_with_the_meant_variants(live, everything, reading), reading)
            live = live if _is_still_handed_in(submission, reading) else []
            live = order.under(reading, _of_one_partner(live, work, reading), work, self._clock)
        copies = defaultdict(list)
        for file in live:
            copies[work[file]].append(file)
        attempts = {name: self._attempt(own, submission, reading) for name, own in copies.items()}
        if chosen_by:
            return Attempts(submission, (*attempts.values(),), (attempts[work[chosen]],), chosen_by)
        contenders = self._contenders([attempts[work[file]] for file in live], submission)
        return Attempts(submission, (*attempts.values(),), contenders) if live else None

    def _contenders(self, sent: Sequence[Attempt], submission: Submission) -> tuple[Attempt, ...]:
        points = self._course.assignments[submission.notebook].total_points
        contenders: list[Attempt] = []
        for i, attempt in enumerate(sent):
            # Slip days are left out: work that would spend them must be worth it too.
            penalised = self._policies.penalty(submission.key, points, attempt.seconds_late) > 0
            if not penalised and attempt not in sent[:i]:
                contenders = []
            elif contenders and contenders[-1].problem and not attempt.problem:
                # Work that came after a damaged file settles it, unless that file might be worth more.
                might_win = penalised and contenders[-1].seconds_late < attempt.seconds_late
                contenders = contenders if might_win else contenders[:-1]
            if not contenders or contenders[-1] is not attempt:
                contenders.append(attempt)
        return tuple(contenders)

    def _attempt(
        self, files: list[SubmittedFile], submission: Submission, reading: Reading
    ) -> Attempt:
        """Its time is its first. A later download can only correct that, by saying more of the same file."""
        judge, first = self._judge, files[0]
        if len(files) == 1:
            return Attempt((first,), first, first.time, judge.lateness(first, submission, reading))
        telling = [file for file in files[1:] if judge.has_evidence(file)]
        witnesses = [file for file in telling if _upload_of(file) == _upload_of(first)]
        same_bytes = [file for file in telling if file.handin.digest == first.handin.digest]
        witnesses[:0] = [first] if judge.has_evidence(first) else same_bytes[:1] or [first]
        witnesses = [file for file in files if judge.has_decided(file)] or witnesses
        found = {file: judge.lateness(file, submission, reading) for file in witnesses}
        witness = min(found, key=lambda file: found[file].seconds)
        no_later = [
            file
            for file in files
            if file is witness
            or judge.lateness(file, submission, reading.aside()).possible.most
            <= found[witness].possible.most
        ]
        shown = ([f for f in no_later if f.download.kind is not Kind.RECOVERED] or no_later)[-1]
        return Attempt(tuple(files), shown, witness.time, found[witness])


def _upload_of(file: SubmittedFile) -> tuple[str, int]:
    return systems.source_of(file.handin), file.handin.serial


def _with_the_meant_variants(
    live: list[SubmittedFile], everything: Sequence[SubmittedFile], reading: Reading
) -> list[SubmittedFile]:
    """The student may have worked in the copy, and left the original behind."""
    for variant in (file for file in everything if file.is_variant and not file.problem):
        beside = [file for file in live if file.batch == variant.batch]
        if not beside or variant.finding.attempt in {file.finding.attempt for file in beside}:
            continue
        text = (
            f"{beside[0].handin.file} has the notebook's name, but {variant.handin.file} came with "
            "it and is worth more. Which is meant?"
        )
        commands = (("count", beside[0].handin.id), ("count", variant.handin.id))
        doubt = Doubt(f"variant {variant.arrival}", text, commands, only_if_better=True)
        if reading.choose(doubt, (False, True)):
            live = [f for f in everything if f is variant or (f in live and f not in beside)]
    return live


def _without_drafts(live: list[SubmittedFile], reading: Reading) -> list[SubmittedFile]:
    def counts(file: SubmittedFile) -> bool:
        if file.row is None or not file.row.draft:
            return True
        state = file.row.status.partition(" - ")[0]
        text = (
            f"{file.download.source} holds work that its worksheet calls {state!r}. "
            "It may be a draft that was never handed in. Does such work count?"
        )
        own = (("count", file.handin.id), ("ignore", file.handin.id))
        doubt = Doubt(draft_question(file.download), text, own_commands=own)
        return reading.ask(doubt, {"count": True, "ignore": False})

    return [file for file in live if counts(file)]


def _is_still_handed_in(submission: Submission, reading: Reading) -> bool:
    if not submission.removed_by:
        return True
    text = (
        f"By {submission.removed_by}, which is newer, this work was removed from the LMS. Does it "
        "still count?"
    )
    last = submission.set_here[-1].handin.id
    return reading.choose(
        Doubt(f"removed {last}", text, (("count", last), ("ignore", last))), (True, False)
    )


def _of_one_partner(
    live: list[SubmittedFile], work: dict[SubmittedFile, str], reading: Reading
) -> list[SubmittedFile]:
    """A partner's later file need not be the group's last word: each may have sent their own copy."""
    sent: dict[str, set[str]] = defaultdict(set)
    for file in live:
        sent[file.sent_by].add(work[file])
    if len(sent) < 2:
        return live
    rivals = {
        frozenset(own): member
        for member, own in sent.items()
        if not any(own < other for other in sent.values())
    }
    lasts = [next(f for f in reversed(live) if f.sent_by == member) for member in rivals.values()]
    files = " and ".join(file.handin.file for file in lasts)
    text = f"Partners handed in different work: {files}. Which is the group's?"
    commands = tuple(("count", file.handin.id) for file in lasts)
    meant = reading.choose(Doubt(f"partner {live[0].notebook}", text, commands), list(rivals)[::-1])
    return [file for file in live if work[file] in meant]

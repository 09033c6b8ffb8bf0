"""A submission's attempts, and which of them may count."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from autograder.record.received import Kind
from autograder.term.deadlines import Deadlines
from autograder.term.findings import Finding
from autograder.term.sendings import Sending
from autograder.term.submissions import Submission


@dataclass(frozen=True)
class Attempt:
    """One version of a student's work, however often it was sent."""

    sendings: tuple[Sending, ...]
    shown: Sending
    """The copy that markers see: the last one that was no later than the first."""
    time: datetime | None
    seconds_late: float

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
class Contest:
    submission: Submission
    attempts: tuple[Attempt, ...]
    """All that compete, by the time when each was first sent."""
    contenders: tuple[Attempt, ...]
    """The first counts, unless a later one is worth at least as much."""
    pinned: bool = False


def identity(sending: Sending, all_sendings: Sequence[Sending]) -> str:
    """Equal for two sendings of one attempt. A damaged file from before the record is known by name."""
    if not sending.problem:
        return sending.finding.attempt
    twins = (
        s
        for s in all_sendings
        if s.delivery.kind is Kind.RECOVERED and s.problem == sending.problem
    )
    return f"damaged {next(twins, sending).finding.attempt}"


def contest(
    submission: Submission, deadlines: Deadlines, pins: dict[str, int], points: float
) -> Contest:
    """`pins` has, for each hand-in that the instructor chose, how recently."""
    everything = submission.sendings
    chosen = max(everything, key=lambda sending: pins.get(sending.handin.id, -1))
    pinned = chosen.handin.id in pins
    live = [s for s in everything if not s.passed_over or (pinned and s is chosen)]
    # A fresh copy of the starter is no attempt, however new it is.
    live = [s for s in live if not s.finding.untouched or (pinned and s is chosen)] or live
    labels = [identity(sending, everything) for sending in live]
    attempts = {
        label: _attempt(
            [s for s, other in zip(live, labels, strict=True) if other == label],
            submission,
            deadlines,
        )
        for label in dict.fromkeys(labels)
    }
    if pinned:
        return Contest(
            submission, tuple(attempts.values()), (attempts[identity(chosen, everything)],), True
        )
    contenders: list[Attempt] = []
    for i, label in enumerate(labels):
        attempt = attempts[label]
        penalised = deadlines.penalty(submission.student, points, attempt.seconds_late) > 0
        if not penalised and label not in labels[:i]:
            contenders = []
        elif contenders and contenders[-1].problem and not attempt.problem:
            # Work that came after a damaged file settles it, unless that file might be worth more.
            might_win = penalised and contenders[-1].seconds_late < attempt.seconds_late
            contenders = contenders if might_win else contenders[:-1]
        if not contenders or contenders[-1] is not attempt:
            contenders.append(attempt)
    return Contest(submission, tuple(attempts.values()), tuple(contenders))


def _attempt(sendings: list[Sending], submission: Submission, deadlines: Deadlines) -> Attempt:
    """Its time is its first. A later download can only correct that, by saying more of the same file."""
    first = sendings[0].handin
    lateness = [deadlines.seconds_late(sending, submission) for sending in sendings]
    lateness[0] = lateness[0] or 0
    least = min(
        seconds
        for sending, seconds in zip(sendings, lateness, strict=True)
        if seconds is not None
        and (sending.handin.source, sending.handin.serial) == (first.source, first.serial)
    )
    in_time = [s for s, seconds in zip(sendings, lateness, strict=True) if (seconds or 0) <= least]
    shown = ([s for s in in_time if s.delivery.kind is not Kind.RECOVERED] or in_time)[-1]
    time = deadlines.time(sendings[lateness.index(least)], submission.notebook)
    return Attempt(tuple(sendings), shown, time, least)

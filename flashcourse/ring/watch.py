"""Decide from the ranks' journals whether a run has failed, and put the reason in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from flashcourse.core.attempt import failure_from
from flashcourse.core.checking import CheckFailed, NotChecked, NotStarted
from flashcourse.core.verdict import Line
from flashcourse.ring.journal import JOINING, RETURNED, STILL

Entry = dict[str, Any]

NO_P2P = (
    "Some GPUs hang when they send to one another directly. Set NCCL_P2P_DISABLE=1 (in a notebook, "
    "`%env NCCL_P2P_DISABLE=1`) and try again. "
    "`flashcourse doctor` tests the ring with and without this setting."
)


class RanksFailed(CheckFailed):
    """A rank raised, died or is stuck. The details name each rank's line."""


@dataclass
class _Rank:
    jobs_done: int = 0
    beat: Entry = field(default_factory=dict)
    still_beats: int = 0
    """Heartbeats since any rank last made progress."""
    joining_beats: int = 0
    """Heartbeats spent joining since the last rank started."""
    error: Entry | None = None

    @property
    def is_joining(self) -> bool:
        return not self.beat or self.beat["state"]["activity"] == JOINING

    @property
    def place(self) -> Line | None:
        place = self.beat and self.beat["state"]["place"]
        return Line(*place) if place else None


class Watch:
    def __init__(self, size: int, cpu_seconds: float, on_gpu: bool = False) -> None:
        self._ranks = [_Rank() for _ in range(size)]
        self._cpu_seconds, self._on_gpu = cpu_seconds, on_gpu
        self._sent: dict[tuple[Any, ...], list[Entry]] = defaultdict(list)
        self._expected: dict[tuple[Any, ...], list[Entry]] = defaultdict(list)

    @property
    def jobs_done(self) -> int:
        return min(rank.jobs_done for rank in self._ranks)

    def read(self, news: Sequence[Sequence[Entry]]) -> None:
        """Take in what each rank has written since the last reading.

        Raises NotChecked if a rank cannot record its messages, which is no fault of the job.
        """
        moved, all_started = False, all(rank.beat for rank in self._ranks)
        for number, (rank, entries) in enumerate(zip(self._ranks, news, strict=True)):
            for entry in entries:
                moved |= entry["kind"] != "beat" or entry["state"] != rank.beat.get("state")
                match entry["kind"]:
                    case "beat":
                        rank.beat, rank.still_beats = entry, rank.still_beats + 1
                        rank.joining_beats += all_started and rank.is_joining
                    case "send":
                        self._sent[number, entry["peer"], *entry["route"]].append(entry)
                    case "receive":
                        self._expected[entry["peer"], number, *entry["route"]].append(entry)
                    case "done":
                        rank.jobs_done += 1
                    case "not checked":
                        raise NotChecked(entry["reason"])
                    case _:
                        rank.error = entry
        if moved:
            for rank in self._ranks:
                rank.still_beats = 0

    def failure(self, exits: Sequence[int | None]) -> CheckFailed | None:
        """The run's failure, if any. The kinds are in order, since later ones are often only effects."""
        found = (
            self._mismatches(),
            self._deaths(exits),
            self._errors(),
            self._late(),
            self._stalls(),
        )
        return next((failure for kind in found for failure in kind), None)

    def _mismatches(self) -> Iterator[CheckFailed]:
        # gloo aborts on a message that is too long, and silently accepts one that is too short.
        for route, sends in sorted(self._sent.items()):
            for sent, expected in zip(sends, self._expected[route], strict=False):
                if sent["bytes"] != expected["bytes"]:
                    yield RanksFailed(
                        f"rank {route[0]} sent {sent['bytes']:,} bytes, "
                        f"but rank {route[1]}'s receive buffer has {expected['bytes']:,}",
                        "A receive buffer must have the shape and the dtype of the tensor that is sent.",
                        lines=[expected["place"]],
                    )

    def _deaths(self, exits: Sequence[int | None]) -> Iterator[CheckFailed]:
        for number, (rank, status) in enumerate(zip(self._ranks, exits, strict=True)):
            if status is not None:
                how = f"by signal {-status}" if status < 0 else f"with exit status {status}"
                seen = f"It was last seen at: {rank.place}" if rank.place else ""
                yield RanksFailed(f"rank {number}'s process ended {how}", evidence=seen)

    def _errors(self) -> Iterator[CheckFailed]:
        for number, rank in enumerate(self._ranks):
            if rank.error:
                error = rank.error["error"]
                if error["not_started"]:
                    yield NotStarted(error["function"], stub=error["stub"])
                yield RanksFailed.of(failure_from(error, f"rank {number}").verdict)
            elif rank.beat.get("cpu_seconds", 0) > self._cpu_seconds:
                yield RanksFailed(
                    f"rank {number} is still computing after {self._cpu_seconds:g} s",
                    "Is there a loop that never ends?",
                    lines=[rank.place],
                )

    def silence(self, number: int) -> CheckFailed:
        """The failure for a rank whose heartbeat has stopped."""
        advice = NO_P2P if self._on_gpu and self._ranks[number].is_joining else ""
        return RanksFailed(f"rank {number} stopped responding", advice)

    def _late(self) -> Iterator[CheckFailed]:
        joining = {n: rank for n, rank in enumerate(self._ranks) if rank.beat and rank.is_joining}
        if any(rank.joining_beats >= rank.beat["beat_limit"] for rank in joining.values()):
            firewall = "On the CPU, a firewall may block the loopback interface."
            yield RanksFailed(
                "the ranks did not join the ring in time",
                f"Still joining: {', '.join(f'rank {n}' for n in joining)}. Your code is not the cause.",
                NO_P2P if self._on_gpu else f"{firewall} {NO_P2P}",
            )

    def _stalls(self) -> Iterator[CheckFailed]:
        if not all(
            rank.beat and rank.still_beats >= rank.beat["beat_limit"] for rank in self._ranks
        ):
            return
        activities = [rank.beat["state"]["activity"] for rank in self._ranks]
        # They are waiting for the next job, or are late in joining.
        if set(activities) == {RETURNED} or JOINING in activities:
            return
        if all(rank.beat["state"]["sending"] for rank in self._ranks):
            advice = (
                "A send finishes only when the other rank receives. "
                "Start both the send and the receive before you wait."
            )
        elif STILL in activities:
            advice = "Under NCCL, start a step's sends and receives in one batch_isend_irecv."
            if self._on_gpu:
                advice += f" {NO_P2P}"
        else:
            advice = (
                "Every send needs a matching receive. "
                "A rank must receive and send even the shards that it does not need."
            )
        yield RanksFailed(
            "deadlock: no rank can continue",
            *(
                f"Rank {number} {activity}. {rank.place or ''}".strip()
                for number, (rank, activity) in enumerate(zip(self._ranks, activities, strict=True))
            ),
            advice,
        )

"""The check of `read_profile`, in notebook 07. Profiles are built from known self times."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flashcourse.core.answer import Answer
from flashcourse.core.calls import call
from flashcourse.core.checking import CheckFailed, check
from flashcourse.core.results import as_number, kind_of, unpack
from flashcourse.judging import diagnosis
from flashcourse.judging.arrays import Example
from flashcourse.judging.diagnosis import Wrong, no_advice

Event = tuple[str, int, int]
_NAMES = ("matmul", "softmax", "copy", "empty", "mul")


@dataclass
class _Profile:
    events: list[Event] = field(default_factory=list)
    summary: dict[str, tuple[int, int]] = field(default_factory=dict)

    def play(self, rng: random.Random, start: int, depth: int) -> int:
        """Add a call that alternates between its own work and inner calls. Returns its end."""
        name = rng.choice(_NAMES)
        stretches = [
            rng.choice((0, rng.randint(1, 90))) for _ in range(rng.randint(0, 3) * bool(depth))
        ]
        stretches.insert(rng.randint(0, len(stretches)), rng.randint(1, 90))
        now = start + stretches[0]
        for stretch in stretches[1:]:
            now = self.play(rng, now, depth - 1) + stretch
        self.events.append((name, start, now - start))
        calls, own = self.summary.get(name, (0, 0))
        self.summary[name] = calls + 1, own + sum(stretches)
        return now


def _profile(events: list[Event], **summary: tuple[int, int]) -> Example:
    return Example(str(events) if len(events) < 6 else f"{len(events)} events", (events,), summary)


def _ladder() -> Iterator[tuple[str, Example]]:
    cause = "An event's third item is its duration, not its end. Return (calls, self_ns), in that order."
    yield cause, _profile([("a", 10, 7)], a=(1, 7))
    yield (
        "Add up the events that have the same name.",
        _profile([("a", 0, 3), ("a", 5, 4)], a=(2, 7)),
    )
    cause = "An event that starts exactly when another ends comes after it, and is not inside it."
    yield cause, _profile([("a", 0, 3), ("b", 3, 4)], a=(1, 3), b=(1, 4))
    outer, nested = ("a", 0, 9), {"a": (1, 5), "b": (1, 4)}
    cause = "Time spent in an inner event is counted twice. Subtract it from the event that contains it."
    yield cause, _profile([outer, ("b", 2, 4)], **nested)
    cause = (
        "Subtract an event's duration from its direct parent only, not from every event around it."
    )
    yield cause, _profile([("a", 0, 20), ("b", 2, 9), ("c", 4, 3)], a=(1, 11), b=(1, 6), c=(1, 3))
    cause = "Several events may have ended since the previous event started."
    four = [("a", 0, 20), ("b", 2, 5), ("c", 3, 2), ("d", 9, 4)]
    yield cause, _profile(four, a=(1, 11), b=(1, 3), c=(1, 2), d=(1, 4))
    yield "The events may be in any order.", _profile([("b", 2, 4), outer], **nested)
    for edge, start in (("start", 0), ("end", 5)):
        cause = f"If two events {edge} together, the longer one contains the shorter one."
        yield cause, _profile([("b", start, 4), outer], **nested)
        yield cause, _profile([outer, ("b", start, 4)], **nested)
    cause = "An event may contain another event with the same name."
    yield cause, _profile([outer, ("a", 2, 4)], a=(2, 9))
    yield "A profile may be empty.", _profile([])


def _summary(answer: Answer, events: Sequence[Event]) -> dict[Any, tuple[float, ...]]:
    result = call(answer, list(events))
    if not isinstance(result, dict):
        raise CheckFailed(f"it should return a dict, but returned {kind_of(result)}")
    return {
        name: tuple(
            as_number(x, f"each number for {name}") for x in unpack(pair, ("calls", "self_ns"))
        )
        for name, pair in result.items()
    }


def _show(summary: Mapping[Any, Any]) -> str:
    pairs = sorted(summary.items(), key=str)
    shown = (f"{name}: ({calls:.12g}, {own:.12g})" for name, (calls, own) in pairs)
    return ", ".join(shown) or "nothing"


@check("read_profile", "each nanosecond is counted once")
def self_times(answer: Answer, depths: Iterable[int], seed: int = 0) -> None:
    """Each profile has calls nested up to one of `depths` deep."""

    def examine(case: Example) -> None:
        if (got := _summary(answer, *case.arguments)) != case.expected:
            raise Wrong(f"it gives {_show(got)}, but should give {_show(case.expected)}")

    rng, climb = random.Random(seed), diagnosis.climber(examine, on_crash=no_advice)
    for cause, case in _ladder():
        climb("", cause, case)
    for depth in depths:
        profile, now = _Profile(), rng.randint(0, 10**9)
        for _ in range(6):
            now = profile.play(rng, now + rng.choice((0, 40)), depth)
        rng.shuffle(profile.events)
        cause = "The self times should add up to the total time during which any event was running."
        climb("", cause, _profile(profile.events, **profile.summary))

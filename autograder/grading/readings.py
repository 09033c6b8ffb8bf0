"""A guess never decides a grade: it is worked out under every reading of the record.

Code that meets evidence with several meanings asks its `Reading` to choose one. `explore` runs that
code again for each choice. If the outcomes agree, nothing is said. If they do not, the doubts that
made the difference become questions.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Generic, TypeVar

from autograder.grading.questions import Command

# Past this many, the grade is held without working out the rest.
MAX_READINGS = 200

T = TypeVar("T")


@dataclass(frozen=True)
class Doubt:
    id: str
    """One reading makes one choice for each id, however often it is asked."""
    text: str
    """Doubts with the same text and commands are asked as one question."""
    commands: tuple[Command, ...] = ()
    own_commands: tuple[Command, ...] = ()
    """These settle it for this submission alone."""
    only_if_better: bool = False
    """A stated rule picks the first choice. It is questioned only where it would cost the student."""


@dataclass
class Reading:
    answers: Mapping[str, str]
    """The instructor's, by the doubt's id."""
    script: Mapping[str, int] = field(default_factory=dict)
    """The choices to make. For any other doubt, the first."""
    met: dict[str, tuple[Doubt, int]] = field(default_factory=dict)
    """Each doubt that came up, with its number of choices."""
    contradicted: bool = False
    """Other evidence speaks against it, so it counts only if that holds for every reading."""

    def choose(self, doubt: Doubt, options: Sequence[T]) -> T:
        if len(options) == 1:
            return options[0]
        self.met.setdefault(doubt.id, (doubt, len(options)))
        return options[min(self.choice(doubt.id), len(options) - 1)]

    def ask(self, doubt: Doubt, options: Mapping[str, T]) -> T:
        """As `choose`, where `flashgrade answer` can settle it by an option's name."""
        if (answer := self.answers.get(doubt.id)) is not None and answer in options:
            return options[answer]
        commands = (*(("answer", doubt.id, name) for name in options), *doubt.commands)
        return self.choose(replace(doubt, commands=commands), list(options.values()))

    def choice(self, doubt: str) -> int:
        return self.script.get(doubt, 0)

    def aside(self) -> "Reading":
        """The same choices, for something that is only shown and decides no score."""
        return Reading(self.answers, self.script)


@dataclass(frozen=True)
class Explored(Generic[T]):
    first: T
    """Under the likeliest reading."""
    doubts: tuple[Doubt, ...]
    """Those that change the outcome."""


def explore(
    work_out: Callable[[Reading], T],
    answers: Mapping[str, str],
    summary: Callable[[T], Hashable],
    worth: Callable[[T], float],
) -> Explored[T]:
    """Two outcomes agree if they have the same `summary`."""
    outcomes: list[tuple[Reading, T]] = []
    scripts: list[dict[str, int]] = [{}]
    while scripts and len(outcomes) < MAX_READINGS:
        reading = Reading(answers, scripts.pop(0))
        outcomes.append((reading, work_out(reading)))
        script = dict(reading.script)
        for name, (_, count) in reading.met.items():
            if name not in script:
                scripts += [script | {name: choice} for choice in range(1, count)]
                script[name] = 0
    if len(outcomes) == 1:
        return Explored(outcomes[0][1], ())
    if scripts:
        return Explored(outcomes[0][1], _all_met([reading for reading, _ in outcomes]))
    outcomes = [pair for pair in outcomes if not pair[0].contradicted] or outcomes
    first = outcomes[0][1]
    summaries = [
        (reading, summary(outcome))
        for reading, outcome in outcomes
        if outcome is first or not _departs_from_a_rule(reading) or worth(outcome) > worth(first)
    ]
    return Explored(first, _decisive(summaries))


def _all_met(readings: Sequence[Reading]) -> tuple[Doubt, ...]:
    return tuple({name: doubt for r in readings for name, (doubt, _) in r.met.items()}.values())


def _departs_from_a_rule(reading: Reading) -> bool:
    return any(d.only_if_better and reading.choice(name) for name, (d, _) in reading.met.items())


def _decisive(summaries: Sequence[tuple[Reading, Hashable]]) -> tuple[Doubt, ...]:
    """Those on which two readings that disagree part, with as little else between them as can be."""
    partings = [
        [a.met[name][0] for name in a.met if name in b.met and a.choice(name) != b.choice(name)]
        for (a, one), (b, other) in combinations(summaries, 2)
        if one != other
    ]
    fewest = min(map(len, partings), default=0)
    return tuple(dict.fromkeys(d for doubts in partings if len(doubts) == fewest for d in doubts))

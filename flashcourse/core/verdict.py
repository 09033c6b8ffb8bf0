"""What came of one test, as data, and its three renderings: text, HTML and JSON."""

import html
import linecache
from dataclasses import dataclass, replace
from enum import StrEnum
from types import CodeType
from typing import Any, NamedTuple, Self

from flashcourse.core.speech import Say

MAX_LINE_CHARS = 1500
MAX_PRINTED_LINES = 20


class State(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_STARTED = "not started"
    NOT_CHECKED = "not checked here"


SIGNS = {State.PASSED: "✓", State.FAILED: "✗", State.NOT_STARTED: "○", State.NOT_CHECKED: "?"}


class Line(NamedTuple):
    """A line of the student's own code."""

    number: int
    """Within its cell, from 1."""
    function: str
    source: str

    @classmethod
    def of(cls, code: CodeType, number: int) -> Self:
        source = linecache.getline(code.co_filename, number).strip()
        return cls(number, code.co_name, source[:MAX_LINE_CHARS])

    @property
    def in_function(self) -> bool:
        return self.function != "<module>"

    def __str__(self) -> str:
        place = self.function if self.in_function else "the cell"
        return f"Line {self.number}, in {place}:  {self.source}"


@dataclass(frozen=True)
class Verdict:
    state: State
    exercise: str = ""
    rule: str = ""
    """The one that is broken. In a pass, those that hold, one to a line."""
    case: str = ""
    smallest: bool = False
    """Whether the simpler cases were tried, and passed."""
    when: str = ""
    """What is new in the case, where the rule does not say. Completes "It happens ..."."""
    evidence: str = ""
    """In a pass, notes that cost nothing, one to a line."""
    lines: tuple[Line, ...] = ()
    cause: str = ""
    printed: str = ""
    """By the answer, on that case. Whoever runs a hidden test must leave it out."""

    @property
    def passed(self) -> bool:
        return self.state is State.PASSED

    @property
    def sign(self) -> str:
        return SIGNS[self.state]

    @property
    def headline(self) -> str:
        return f"{self.exercise}: {self.rule}" if self.exercise else self.rule

    @property
    def details(self) -> list[str]:
        return self.details_in(str)

    def details_in(self, say: Say) -> list[str]:
        """A crash has no evidence but its lines, so there they come before the case."""
        when = f"It happens {self.when}." if self.when else ""
        case = f"{'Smallest case' if self.smallest else 'Case'}: {self.case}." if self.case else ""
        gap = "\n" if "\n" in self.evidence else " "
        seen = gap.join(say(part) for part in (when, case, self.evidence) if part)
        lines = [say(str(line)) for line in self.lines]
        parts = [*lines, seen] if self.smallest and not self.evidence else [seen, *lines]
        told = [line for part in (*parts, say(self.cause)) for line in part.splitlines()]
        printed = [f"│ {line}" for line in self.printed.splitlines()]
        if len(printed) > MAX_PRINTED_LINES:
            printed[MAX_PRINTED_LINES:] = ["│ …"]
        return [*told, say("It printed:"), *printed] if printed else told

    def __str__(self) -> str:
        return self.text()

    def text(self, say: Say = str) -> str:
        """`say` translates our words. It is never given what the answer printed."""
        said = replace(self, exercise=say(self.exercise), rule=say(self.rule))
        if self.passed:
            ticks = "\n".join(f"✓ {said.exercise}: {rule}" for rule in said.rule.splitlines())
            return "\n  ".join([ticks, *say(self.evidence).splitlines()])
        return "\n  ".join([f"{self.sign} {said.headline}", *self.details_in(say)])

    def html(self, say: Say = str) -> str:
        """One `div.lines` for each line of the text."""
        lines = (html.escape(line.strip()) for line in self.text(say).splitlines())
        return "".join(f'<div class="lines">{line}</div>' for line in lines)

    def json(self) -> dict[str, Any]:
        """Without the fields that are empty."""
        fields = vars(self) | {"lines": [line._asdict() for line in self.lines]}
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        lines = tuple(Line(**line) for line in fields.get("lines", ()))
        fields = fields | {"state": State(fields["state"]), "lines": lines}
        return cls(**fields)

"""The synthetic answers, as the benchmarks take them: `python -m tests.answers | python -m ...`."""

import json
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Answer:
    module: str
    """The module of tests/answers/ that holds it."""
    exercise: str
    name: str
    source: str
    is_right: bool


def from_stdin() -> list[Answer]:
    text = "" if sys.stdin.isatty() else sys.stdin.read()
    if not text:
        sys.exit("No answers were given. Start the command with `python -m tests.answers |`.")
    return [Answer(**fields) for fields in json.loads(text)]

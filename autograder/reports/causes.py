"""Gather failed tests by the cause that their messages name."""

import re
from collections.abc import Iterable

from flashcourse.running.marking import Mark

_EVIDENCE = re.compile(r"Line \d|Smallest case|It happens")


def headline(message: str) -> str:
    return message.lstrip("✗○ ").partition("\n")[0]


def hint(message: str) -> str:
    """The message's last line, where that is advice and not evidence."""
    last = message.partition("\n")[2].rpartition("\n")[2].strip()
    return "" if _EVIDENCE.match(last) else last


def cause(message: str) -> str:
    """Equal for two failures of one exercise that differ only in their particular numbers."""
    return hint(message) or headline(message)


def by_cause(marks: Iterable[Mark]) -> list[list[Mark]]:
    groups: dict[tuple[str, str], list[Mark]] = {}
    for mark in marks:
        if not mark.passed:
            groups.setdefault((mark.exercise, cause(mark.message)), []).append(mark)
    return list(groups.values())

"""Gather failed tests by their cause."""

from collections.abc import Iterable

from flashcourse.core.verdict import Verdict
from flashcourse.running.marking import Mark


def key(verdict: Verdict) -> tuple[str, str]:
    """Equal for two failures of one exercise that differ only in their particular numbers."""
    return verdict.exercise, verdict.cause or verdict.rule


def for_student(marks: Iterable[Mark]) -> list[tuple[Verdict, list[str]]]:
    """Each verdict that a student may read, with the ids of the tests that it fails."""
    groups: dict[tuple[str, str], tuple[Verdict, list[str]]] = {}
    for mark in marks:
        if not mark.passed:
            groups.setdefault(key(mark.public), (mark.public, []))[1].append(mark.id)
    return list(groups.values())

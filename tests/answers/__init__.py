"""Synthetic answers, right and wrong. Each module here has a list called ANSWERS."""

import importlib
import pkgutil
from dataclasses import dataclass

import benchmarks.answers
from tests.support import course


@dataclass(frozen=True)
class Answer:
    exercise: str
    name: str
    source: str
    """The whole answer cell."""
    cause: str | None = None
    """None for a right answer; for a wrong one, a pattern that its first failure must match."""
    ci_only: bool = False


def edit(source, *pairs):
    """`source` with each (old, new) pair applied; `old` must occur exactly once."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert source.count(old) == 1, f"{old!r} occurs {source.count(old)} times"
        source = source.replace(old, new)
    return source


def variations(exercise, start=None, ci_only=False, **changes):
    """Edits of the reference, or of `start`. Each is named, and is its cause and then its pairs."""
    source = start or course.assignment_of(exercise).exercises[exercise].source
    return [
        Answer(exercise, name, edit(source, *pairs), cause, ci_only)
        for name, (cause, *pairs) in changes.items()
    ]


def _by_module():
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "__main__"]
    return {name: importlib.import_module(f"{__name__}.{name}").ANSWERS for name in names}


def collection():
    return [answer for answers in _by_module().values() for answer in answers]


def for_benchmarks():
    return [
        benchmarks.answers.Answer(module, a.exercise, a.name, a.source, is_right=a.cause is None)
        for module, answers in _by_module().items()
        for a in answers
    ]

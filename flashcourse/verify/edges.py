"""Lengths at which a function may change what it does, such as a sliding window's."""

import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from flashcourse.verify.dry_run import Planned

SHORTEST, LONGEST = 257, 16_384
"""The other cases already reach past anything shorter."""


def _in_code(function: Any) -> Iterator[Any]:
    """A function's defaults and constants, and the globals and enclosed values that it names."""
    if isinstance(function, functools.partial):
        yield from (*function.args, *function.keywords.values())
        function = function.func
    if inspect.isfunction(function := inspect.unwrap(function)):
        named = inspect.getclosurevars(function)
        yield from (
            *named.globals.values(),
            *named.nonlocals.values(),
            *function.__code__.co_consts,
        )
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())


def _numbers(values: Iterable[Any]) -> Iterator[int]:
    for value in values:
        if isinstance(value, tuple):
            yield from _numbers(value)
        elif type(value := getattr(value, "value", value)) is int:  # it may be a tl.constexpr
            yield value


def _in_launches(planned: Iterable[Planned]) -> set[int]:
    return {n for each in planned for n in _numbers(each.call.arguments().values())}


def find(reference: Any, launches: Iterable[Iterable[Planned]]) -> list[int]:
    """From the reference, and from the arguments that stay the same in launches of different sizes."""
    found = set.intersection(*map(_in_launches, launches))
    if reference is not None:
        found |= set(_numbers(_in_code(reference)))
    edges = sorted(n for n in found if SHORTEST <= n <= LONGEST)
    return [n for n in edges if n + 1 not in edges]

"""The student's function as a check holds it, with all that the check has learned of it so far."""

import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class Invocation:
    """One time that a check ran an answer."""

    function: Callable[..., Any]
    probe: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    expected: Mapping[str, Any]
    printed: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether the arguments are the answer's own, rather than the probe's."""
        return self.probe is operator.call or hasattr(self.probe, "passes_arguments_on")


class Answer:
    """In a notebook it lasts for one check, since the code may be edited before the next."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._remembered: dict[Hashable, Any] = {}
        self.begin_test()

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Answer":
        return function if isinstance(function, Answer) else Answer(function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def begin_test(self) -> None:
        self.latest: Invocation | None = None
        self.expected: Mapping[str, Any] = {}
        self.claims: list[str] = []
        """Of the checks that it has passed in this test."""
        self.notes: list[str] = []

    def expect(self, values: Mapping[str, Any]) -> None:
        """Name what the next call should return, for `flashcourse.debug`. The answer never sees it."""
        self.expected = dict(values)

    def note(self, text: str) -> None:
        """Say something beside the tick, if the test goes on to pass."""
        if text not in self.notes:
            self.notes.append(text)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute it only the first time. An exception is not remembered."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    def run_once(self, key: Hashable, run: Callable[[], T]) -> T:
        """As `once`, for one call of the answer, which becomes the latest again."""
        value, self.latest = self.once(key, lambda: (run(), self.latest))
        return value

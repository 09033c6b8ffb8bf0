"""The one way in which a check touches student code.

In a notebook the answer is a function; in the grader it is a `Proxy` for a function in another
process. Either way it gets copies of the inputs and its result comes back as plain data, so a
check gives the same verdict in both.
"""

import copy
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from flashcourse.core import wire
from flashcourse.core.answer import Answer, Invocation
from flashcourse.core.attempt import MAX_PRINTED_CHARS, attempt, failure_from
from flashcourse.core.checking import CheckFailed

T = TypeVar("T")


class ChangedInput(CheckFailed):
    """The answer wrote to one of its arguments."""


def passes_arguments_on(probe: T) -> T:
    """Mark a probe that calls the answer with just the arguments that it is given."""
    vars(probe)["passes_arguments_on"] = True
    return probe


class Proxy(Answer):
    """Stands for an exercise in a test cell, and forwards calls to the student's process.

    It lasts for all the tests of a notebook, so what one test ran need not be run again.
    """

    def __init__(self, name: str, ask: Callable[[tuple[Any, ...]], dict[str, Any]]) -> None:
        super().__init__(self)
        self.name, self.ask = name, ask

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return run(self, operator.call, *args, **kwargs)


def _copyable(value: object) -> object:
    """A generator arrives as a one-shot iterator."""
    return iter(list(value)) if inspect.isgenerator(value) else value


def run(answer: Callable[..., Any], probe: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run `probe(answer, *args, **kwargs)` in the answer's process, and return its result."""
    answer = Answer.of(answer)
    function = answer.function
    args, kwargs = tuple(map(_copyable, args)), {k: _copyable(v) for k, v in kwargs.items()}
    answer.latest = this = Invocation(function, probe, args, kwargs, answer.expected)
    answer.expected = {}
    if isinstance(answer, Proxy):
        reply = answer.ask(("call", answer.name, probe, args, kwargs))
    else:
        args, kwargs = copy.deepcopy((args, kwargs))
        home = getattr(function, "__module__", "")
        reply = wire.decode(attempt(lambda: probe(function, *args, **kwargs), home))
    this.printed = str(reply.get("printed", ""))[:MAX_PRINTED_CHARS]
    if "error" in reply:
        raise failure_from(reply["error"]).on(this)
    return reply["value"]


def call(answer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the answer, and fail if it changed one of its inputs."""
    answer = Answer.of(answer)
    result, changed = run(answer, call_and_compare, *args, **kwargs)
    if changed:
        raise ChangedInput(
            f"it changed its input {', '.join(changed)}",
            "Inputs must be left unchanged: the caller still needs them.",
            "`x *= y` and `x[...] = y` write in place, and a slice is a view of the same memory.",
        ).on(answer.latest)
    return result


@passes_arguments_on
def call_and_compare(
    function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[Any, list[str]]:
    """A probe: the result, and the names of the arguments that the call changed."""
    inputs: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
    before = {key: wire.encode(value) for key, value in inputs.items()}
    result = function(*args, **kwargs)
    changed = [key for key, value in inputs.items() if wire.encode(value) != before[key]]
    names = dict(enumerate(inspect.signature(function).parameters)) if changed else {}
    return result, [k if isinstance(k, str) else names.get(k, f"number {k + 1}") for k in changed]

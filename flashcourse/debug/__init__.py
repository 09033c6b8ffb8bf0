"""Take up the case on which a check has just failed.

    case = flashcourse.debug.case()    # case.inputs, case.expected
    result = flashcourse.debug.run()   # your answer on it, with prints and tracebacks
    flashcourse.debug.compare(result)  # your values beside the expected ones

A notebook holds only the visible tests, so no hidden input can be had here.
"""

import contextlib
import copy
import inspect
import io
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flashcourse.core import checking
from flashcourse.core.answer import Answer, Invocation
from flashcourse.core.attempt import describe
from flashcourse.core.checking import CheckFailed
from flashcourse.core.speech import say
from flashcourse.core.verdict import State
from flashcourse.debug import comparison
from flashcourse.notebook.assignment import holding, released

HINT = "To debug it: flashcourse.debug.case() gives this case, and flashcourse.debug.run() runs it."

_failed: tuple[str, Invocation] | None = None


class NoFailure(CheckFailed):
    """It ends the cell that asked, but a notebook does not count it as an error."""

    state = State.NOT_STARTED

    def __init__(self, advice: str) -> None:
        super().__init__("there is no failing case to debug", advice)


@dataclass(frozen=True)
class FailingCase:
    exercise: str
    inputs: dict[str, Any]
    """By the names of the answer's parameters."""
    expected: Mapping[str, Any]
    """By the outputs' names, or under "value". It is empty if the broken rule is not about values."""

    def __repr__(self) -> str:
        lines = [say(f"The failing case of {self.exercise}")]
        for title, values in (("inputs", self.inputs), ("expected", self.expected)):
            lines += [
                f"  .{title}[{name!r}]: {comparison.brief(value)}" for name, value in values.items()
            ]
        return "\n".join(lines)


def remember(failure: CheckFailed) -> bool:
    """Returns whether there is a call to go back to."""
    global _failed
    run = failure.run
    _failed = (failure.verdict.exercise, run) if run else None
    return run is not None


def _latest() -> tuple[str, Invocation]:
    """With the answer as it is now, since its cell may have been run again."""
    if _failed is None:
        raise NoFailure("Run a check that fails on a call of your answer, then try again.")
    exercise, run = _failed
    args, kwargs, expected = copy.deepcopy((run.args, run.kwargs, run.expected))
    function = vars(sys.modules["__main__"]).get(exercise, run.function)
    return exercise, Invocation(function, run.probe, args, kwargs, expected)


def _run_check(exercise: str, check: str) -> None:
    global _failed
    tests = {test.id: test for test in holding(exercise, released()).exercises[exercise].tests}
    if check not in tests:
        raise LookupError(f"{exercise} has no check {check!r}. It has {', '.join(tests)}.")
    _failed = None
    names: dict[str, Any] = vars(sys.modules["__main__"]) | {"__name__": "course"}
    if answer := Answer(names[exercise]) if exercise in names else None:
        names[exercise] = answer
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            exec(tests[check].source, names)
    except checking.BROKEN_TEST:
        raise
    except KeyboardInterrupt as stop:
        failure = _interrupted(exercise, stop).on(answer.latest if answer else None)
        remember(failure)
        raise failure from None
    except Exception as error:
        failure = checking.failed(exercise, error)
        if not remember(failure):
            raise failure from None
    else:
        raise NoFailure(f"{check} passes now. You can delete this cell.")


def _interrupted(exercise: str, stop: KeyboardInterrupt) -> CheckFailed:
    advice = (
        "If a loop never ends, put breakpoint() in it and run the answer's cell. "
        "Then run flashcourse.debug.run() in a new cell."
    )
    lines = [line for line in describe(stop)["lines"] if line.in_function]
    return CheckFailed("you stopped it", advice, lines=lines, exercise=exercise)


def case(exercise: str = "", check: str = "") -> FailingCase:
    """The inputs on which a check fails, and the values that were expected.

    With no names, that is the latest check that failed in this kernel.
    """
    if exercise:
        _run_check(exercise, check)
    exercise, run = _latest()
    callee = run.function if run.is_plain else run.probe
    named = inspect.signature(callee).parameters.values()
    names = [p.name for p in named if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = names[not run.is_plain :] + [f"argument {i + 1}" for i in range(len(run.args))]
    return FailingCase(
        exercise, dict(zip(names, run.args, strict=False)) | run.kwargs, run.expected
    )


def run() -> Any:
    """Call your answer on that case, and return its result. Nothing is caught or hidden."""
    _, again = _latest()
    if again.is_plain:
        return again.function(*again.args, **again.kwargs)
    return again.probe(again.function, *again.args, **again.kwargs)


def compare(result: Any) -> None:
    """Print what `run()` returned beside the values that were expected."""
    print(comparison.side_by_side(result, _latest()[1].expected))

"""The hidden part of a test, and what a student may be told of it."""

import builtins
import re
from dataclasses import replace

from flashcourse.core.checking import CheckFailed, Crashed, Stopped
from flashcourse.core.verdict import State, Verdict
from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import Test, without_secrets

_START = re.compile(r"^[^\n]*BEGIN HIDDEN TESTS", re.MULTILINE)
_NUMBER = re.compile(r"(?<!\w)\d")


def split(test: Test) -> tuple[Test, Test | None]:
    """The test as students have it, and what is left to run once that has passed."""
    start = _START.search(test.source)
    if start is None:
        return test, None
    before, rest = test.source[: start.start()], test.source[start.start() :]
    stands_alone = syntax.parse(before) and syntax.parse(rest)
    visible = without_secrets(test.source)
    return (
        replace(test, source=visible if syntax.parse(visible) else ""),
        replace(test, source=rest) if stands_alone else test,
    )


def for_student(failure: CheckFailed, test: Test) -> Verdict:
    """A failure on a hidden case, in words that the answer cannot choose and that hold no number."""
    verdict, cause = failure.verdict, ""
    if verdict.state is State.NOT_CHECKED:
        return Verdict(verdict.state, test.exercise, verdict.state.value)
    if isinstance(failure, Crashed):
        kind = failure.kind if hasattr(builtins, str(failure.kind)) else "an exception"
        rule = f"it raised {kind} on a hidden case"
    elif isinstance(failure, Stopped):
        rule = f"on a hidden case, {verdict.rule}"
    elif failure.claim:
        rule, cause = f"on a hidden case, this does not hold: {failure.claim}", verdict.cause
    else:
        # An assert's message is the author's own if it stands in the test word for word.
        rule = "it is wrong on a hidden case"
        cause = verdict.rule if verdict.rule in test.source else ""
    return Verdict(
        State.FAILED,
        test.exercise,
        rule,
        evidence="The visible cases pass.",
        cause="" if _NUMBER.search(cause) else cause,
    )

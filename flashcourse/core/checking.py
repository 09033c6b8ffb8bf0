"""How a check passes and fails. A test passes by running to its end, as nbgrader has it."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from flashcourse.core.answer import Answer, Invocation
from flashcourse.core.speech import say
from flashcourse.core.verdict import Line, State, Verdict

BROKEN_TEST = (ImportError, SyntaxError, NameError)
"""If a test raises one of these, the test is at fault: no returned value can cause them."""


class CannotRun(Exception):
    """The fault is in the course or the machine, so no score may be given."""


class CheckFailed(AssertionError):
    """A broken rule, then any evidence, and last the likely cause. Keywords are `Verdict`'s."""

    state = State.FAILED
    run: Invocation | None = None
    """The call of the answer that it speaks of."""
    claim = ""
    """What the check that failed would have said with its tick."""
    lacks = ""
    """What the answer needed and this machine does not have, such as "the module scipy"."""

    def __init__(
        self, headline: str, *details: str, lines: Iterable[Any] = (), **fields: Any
    ) -> None:
        super().__init__(headline, *details)
        # Any of this may have come from the student's process, as whatever plain data it chose.
        *evidence, cause = map(str, details or [""])
        fields = {"evidence": "\n".join(filter(None, evidence)), "cause": cause} | fields
        places = tuple(Line(int(n), str(name), str(text)) for n, name, text in filter(None, lines))
        self.verdict = Verdict(self.state, rule=str(headline), lines=places, **fields)

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        """The same words, with this class's own state."""
        return cls(verdict.rule, verdict.evidence, verdict.cause, lines=verdict.lines)

    def amend(self, **fields: Any) -> Self:
        self.verdict = replace(self.verdict, **fields)
        return self

    def on(self, run: Invocation | None) -> Self:
        """Tie it to a call of the answer, and to what that printed, unless it is tied already."""
        if run and not self.run:
            self.run = run
            self.amend(printed=self.verdict.printed or run.printed)
        return self

    @property
    def headline(self) -> str:
        return self.verdict.rule

    @property
    def details(self) -> tuple[str, ...]:
        return tuple(self.verdict.details)

    def __str__(self) -> str:
        return str(self.verdict)

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        notes = [f"  {say(note)}" for note in getattr(self, "__notes__", ())]
        return [*self.verdict.text(say).splitlines(), *notes]


class NotStarted(CheckFailed):
    """The answer still raises the starter's NotImplementedError."""

    state = State.NOT_STARTED

    def __init__(self, exercise: str = "", cause: str = "", stub: Any = None) -> None:
        todo = "Replace the TODO in its answer cell, run that cell, then run this one again."
        super().__init__(self.state.value, cause or todo, exercise=exercise)
        self.stub = stub
        """An `attempt.Stub`, as plain data."""


class NotChecked(CheckFailed):
    """A probe cannot see on this machine, so the test is neither passed nor failed."""

    state = State.NOT_CHECKED

    def __init__(self, reason: str) -> None:
        advice = "This says nothing about the answer. Run the check on another machine."
        super().__init__(self.state.value, reason, advice)


class Crashed(CheckFailed):
    """The answer raised an exception of this `kind`, with this `text`."""

    kind = text = ""
    name = ""
    """The name that was undefined, if the answer raised NameError."""
    in_kernel = False


class Stopped(CheckFailed):
    """The answer's process died or passed a limit, so no more experiments can be run on it."""


def check(exercise: str, claim: str) -> Callable[[Callable[..., object]], Callable[..., None]]:
    """Mark a function as a check of `exercise`; when it returns, print `claim` with a tick.

    Its first argument is the student's function, which it receives as an `Answer`.
    """

    def decorate(body: Callable[..., object]) -> Callable[..., None]:
        @functools.wraps(body)
        def checked(answer: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
            answer = Answer.of(answer)
            earlier = len(answer.notes)
            try:
                # Stock nbgrader fails a cell that writes to stderr, as a NumPy warning does.
                with np.errstate(all="ignore"):
                    body(answer, *args, **kwargs)
            except CheckFailed as failure:
                failure.claim = claim
                raise failure.on(answer.latest).amend(exercise=exercise) from None
            answer.claims.append(claim)
            notes = "\n".join(answer.notes[earlier:])
            print(Verdict(State.PASSED, exercise, claim, evidence=notes).text(say))

        vars(checked)["claim"] = claim
        return checked

    return decorate


def passed(exercise: str, answers: Iterable[Answer] = (), after: Verdict | None = None) -> Verdict:
    """The verdict of a test that has run to its end on `answers`. Plain asserts make no claim.

    `after` is the verdict of an earlier part of the same test.
    """
    claims: list[str] = []
    notes: list[str] = []
    for answer in answers:
        claims += answer.claims
        notes += answer.notes
    if after:
        claims[:0] = [claim for claim in after.rule.splitlines() if claim != State.PASSED]
        notes[:0] = after.evidence.splitlines()
    rule = "\n".join(dict.fromkeys(claims)) or State.PASSED.value
    return Verdict(State.PASSED, exercise, rule, evidence="\n".join(dict.fromkeys(notes)))


def failed(exercise: str, error: Exception) -> CheckFailed:
    """The failure of a test that has raised. Its source, which may be hidden, stays out of the verdict."""
    if isinstance(error, CheckFailed):
        return error.amend(exercise=error.verdict.exercise or exercise)
    if isinstance(error, AssertionError):
        rule = str(error).strip() or "a result was not what this test expects"
    else:
        rule = f"the test could not use what it returned ({type(error).__name__}: {error})"
    return CheckFailed(rule[:1000], exercise=exercise)

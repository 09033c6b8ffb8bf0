"""The site's way in. Pyodide has no processes, so the student's code runs in this one.

The site holds no hidden test for it to find, and stops an endless loop by ending the worker.
"""

import base64
import builtins
import copy
import functools
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from flashcourse.core import wire
from flashcourse.core.attempt import attempt
from flashcourse.core.checking import CannotRun
from flashcourse.frontend.panel import absent, actions, opening, wording
from flashcourse.notebook import dependence, statements, syntax
from flashcourse.notebook.assignment import Exercise
from flashcourse.notebook.namespace import Namespace
from flashcourse.notebook.picking import Work
from flashcourse.notebook.reading import Unreadable
from flashcourse.running.limits import Limits

# Only demos, and exercises that the site does not offer, use these.
_NOT_HERE = re.compile(r"^(import torch|.*threadpool_limits.*)$", re.MULTILINE)
# An answer that needs one of these may be right on the reader's own machine.
_LACKING = re.compile(f"No module named '({'|'.join(absent.LIBRARIES)})|can't start new thread")

Tell = Callable[[actions.Event], None]


class InProcess:
    alive = True

    def __init__(self, limits: Limits, announce: Callable[[str], None]) -> None:
        self._announce = announce
        self._notebook, self._main = Namespace(), sys.modules["__main__"]
        sys.modules["__main__"] = self._notebook.module
        # This Python lasts, so `np.exp = ...` in code long deleted would change later verdicts.
        self._shared = [(vars(each), dict(vars(each))) for each in (builtins, math, np)]
        builtins.__import__ = absent.lenient_import()

    def allow(self, seconds: float) -> None:
        """Nothing can stop it from inside."""

    def ask(self, request: tuple[Any, ...]) -> dict[str, Any]:
        method, *args = copy.deepcopy(request)
        if method in ("open", "call"):
            self._announce(args[1] if method == "open" else "")
        reply = wire.decode(attempt(functools.partial(getattr(self._notebook, method), *args)))
        if "error" in reply and _LACKING.match(reply["error"]["text"]):
            reply["error"]["blind"] = f"A browser cannot run it: {reply['error']['text']}."
        return reply

    def close(self) -> None:
        sys.modules["__main__"] = self._main
        for names, before in self._shared:
            names.update(before)


def _bearing_on(exercise: Exercise, work: Work, given: Iterable[str], lines: str) -> Work:
    """Nothing here limits a cell's time, so one that cannot matter is not run."""
    named = statements.words(lines)
    homes = (piece for piece in work.pieces if syntax.defined_names(piece.python) & named)
    example = " ".join([exercise.example, *(name for piece in homes for name in piece.graded)])
    pieces = dependence.affecting(replace(exercise, example=example), work, given)
    return replace(work, pieces=tuple(pieces))


def _announcer(exercise: Exercise, work: Work, tell: Tell) -> Callable[[str], None]:
    """Tells the page whose cell begins to run, so that it can name one that never ends."""
    names = {p.python: p.answer_cell for p in work.pieces if exercise.name not in p.graded}
    latest = ""

    def announce(source: str) -> None:
        nonlocal latest
        if (name := names.get(source, "")) != latest:
            tell({"cell": (latest := name)})

    return announce


def _by_name(note: str, work: Work) -> str:
    """A page does not number its cells."""
    names = {str(piece.number): piece.answer_cell for piece in work.pieces}
    return re.sub(r"(?<=\b[Cc]ell )\d+", lambda number: names.get(number[0]) or number[0], note)


def _events(request: dict[str, Any], tell: Tell) -> Iterator[actions.Event]:
    if request["action"] == "read":
        yield {"read": opening.read(base64.b64decode(request["base64"]))}
        return
    assignment, exercise, work = actions.subject(actions.cells_in(request), request["exercise"])
    given = {name: _NOT_HERE.sub("", source) for name, source in assignment.given.items()}
    assignment = replace(assignment, given=given)
    lines = request.get("source", "")
    work = _bearing_on(exercise, work, given.values(), lines)
    start = functools.partial(InProcess, announce=_announcer(exercise, work, tell))
    if request["action"] == "check":
        for event in actions.check(assignment, exercise, work, start):
            if "notes" in event:
                event["notes"] = [_by_name(note, work) for note in event["notes"]]
            yield event
    else:
        yield from actions.run(assignment, exercise, work, start, lines)


def serve(request: str, emit: Callable[[str], None]) -> None:
    """Both are JSON. The actions are "check" and "run" on `cells`, and "read" on a file's `base64`."""
    try:
        with wording.on_the_site(asked := json.loads(request)) as translated:
            for event in _events(asked, lambda event: emit(json.dumps(event))):
                emit(json.dumps(translated(event)))
    except Unreadable as error:
        emit(json.dumps({"problem": f"The notebook {error}."}))
    except CannotRun as error:
        emit(json.dumps({"problem": str(error)}))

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
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from flashcourse.core import paths, wire
from flashcourse.core.attempt import attempt
from flashcourse.core.checking import CannotRun
from flashcourse.frontend.panel import actions, wording
from flashcourse.notebook import dependence, syntax
from flashcourse.notebook.assignment import Assignment, released
from flashcourse.notebook.namespace import Namespace
from flashcourse.notebook.picking import Work, pick, recognise
from flashcourse.notebook.reading import Cell, Unreadable, parse_cells, read_cells
from flashcourse.running.limits import Limits

# Only demos, and exercises that the site does not offer, use these.
_NOT_HERE = re.compile(r"^(import torch|.*threadpool_limits.*)$", re.MULTILINE)
# An answer that needs one of these may be right on the reader's own machine.
_LACKING = re.compile("No module named '(torch|triton|matplotlib|IPython)|can't start new thread")


class InProcess:
    alive = True

    def __init__(self, limits: Limits) -> None:
        self._notebook, self._main = Namespace(), sys.modules["__main__"]
        sys.modules["__main__"] = self._notebook.module
        # This Python lasts, so `np.exp = ...` in code long deleted would change later verdicts.
        self._shared = [(vars(each), dict(vars(each))) for each in (builtins, math, np)]

    def allow(self, seconds: float) -> None:
        """Nothing can stop it from inside."""

    def ask(self, request: tuple[Any, ...]) -> dict[str, Any]:
        method, *args = copy.deepcopy(request)
        reply = wire.decode(attempt(functools.partial(getattr(self._notebook, method), *args)))
        if "error" in reply and _LACKING.match(reply["error"]["text"]):
            reply["error"]["blind"] = f"A browser cannot run it: {reply['error']['text']}."
        return reply

    def close(self) -> None:
        sys.modules["__main__"] = self._main
        for names, before in self._shared:
            names.update(before)


def _written(cells: list[Cell], assignment: Assignment) -> dict[str, str]:
    """The answers that no test checks."""
    blank = read_cells(paths.NOTEBOOKS / f"{assignment.name}.ipynb")
    tested = {test.exercise for test in assignment.tests}
    asked = {c.name: c.source.strip() for c in blank if c.nbgrader.get("solution")}
    found = (cell for cell in cells if cell.name in asked.keys() - tested)
    return {c.name: c.source for c in found if c.source.strip() not in ("", asked[c.name])}


def _read(file: bytes) -> actions.Event:
    """A notebook's answers. A page has no other cells, so a helper joins the first that needs it."""
    cells = parse_cells(file)
    assignment = recognise(cells, released())
    work, answers = pick(cells, assignment), _written(cells, assignment)
    left = {p for p in work.pieces if not p.graded and cells[p.number - 1].name not in answers}
    # Another try at an exercise must not take the place of the one that counts.
    tries = {p for p in left if syntax.defined_names(p.python) & assignment.exercises.keys()}
    for name, exercise in assignment.exercises.items():
        needed = dependence.needed(exercise, work)
        own = [piece for piece in needed if name in piece.graded or piece in left - tries]
        if own and not dependence.is_untouched(exercise, work):
            answers[name] = "\n\n\n".join(piece.text for piece in own)
            left -= set(own)
    return {"read": {"lesson": assignment.name, "answers": answers, "left": len(left)}}


def _by_name(note: str, work: Work) -> str:
    """A page does not number its cells."""
    names = {str(piece.number): piece.answer_cell for piece in work.pieces}
    return re.sub(r"(?<=\b[Cc]ell )\d+", lambda number: names.get(number[0]) or number[0], note)


def _events(request: dict[str, Any]) -> Iterator[actions.Event]:
    if request["action"] == "read":
        yield _read(base64.b64decode(request["base64"]))
        return
    assignment, exercise, work = actions.subject(actions.cells_in(request), request["exercise"])
    given = {name: _NOT_HERE.sub("", source) for name, source in assignment.given.items()}
    assignment = replace(assignment, given=given)
    if request["action"] == "check":
        for event in actions.check(assignment, exercise, work, InProcess):
            if "notes" in event:
                event["notes"] = [_by_name(note, work) for note in event["notes"]]
            yield event
    else:
        yield from actions.run(assignment, exercise, work, InProcess, request.get("source", ""))


def serve(request: str, emit: Callable[[str], None]) -> None:
    """Both are JSON. The actions are "check" and "run" on `cells`, and "read" on a file's `base64`."""
    try:
        with wording.on_the_site(asked := json.loads(request)) as translated:
            for event in _events(asked):
                emit(json.dumps(translated(event)))
    except Unreadable as error:
        emit(json.dumps({"problem": f"The notebook {error}."}))
    except CannotRun as error:
        emit(json.dumps({"problem": str(error)}))

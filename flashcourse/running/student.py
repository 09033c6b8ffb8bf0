"""A student's code, loaded into a process and loaded again whenever that process is lost."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from flashcourse.core.attempt import failure_from
from flashcourse.core.checking import CannotRun, CheckFailed, Crashed, NotStarted, Stopped
from flashcourse.core.verdict import State
from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import Assignment
from flashcourse.notebook.picking import Piece, Work
from flashcourse.running.limits import START_SECONDS, Limits

# After this many cells have hung or crashed, added cells are left out, to bound the time taken.
MAX_RUNAWAY_CELLS = 4
_ANY_NAME = "*"


class Process(Protocol):
    """A process that holds a `Namespace`."""

    @property
    def alive(self) -> bool: ...
    def allow(self, seconds: float) -> None: ...
    def ask(self, request: tuple[Any, ...]) -> dict[str, Any]: ...
    def close(self) -> None: ...


Start = Callable[[Limits], Process]


class Student:
    def __init__(self, assignment: Assignment, work: Work, limits: Limits, start: Start) -> None:
        self._assignment, self._work = assignment, work
        self._limits, self._start = limits, start
        self._process: Process | None = None
        self._stop_before: dict[int, int] = {}
        self._failures: dict[int, CheckFailed] = {}
        self._defined: set[str] = set()
        self._skipped: dict[int, CheckFailed] = {}
        """For each cell, why its first statement that cannot run on this machine was skipped."""
        self._unbound: dict[str, str] = {}
        """For each name that a skipped statement would have bound, what this machine lacks."""
        self._bound: set[str] = set()
        """The names that the latest cell bound before it ended or stopped."""

    @property
    def notes(self) -> list[str]:
        """One line for each cell that did not run to its end."""
        return [
            f"Cell {number} needs {failure.lacks}, so a statement was skipped: {failure.headline}"
            for number, failure in sorted(self._skipped.items())
        ] + [
            f"Cell {number} did not run to its end: {failure.headline}"
            for number, failure in sorted(self._failures.items())
        ]

    def ran_whole(self, piece: Piece) -> bool:
        return piece.number not in self._failures and piece.number not in self._skipped

    def begin_test(self, seconds: float) -> None:
        while self._process is None or not self._process.alive:
            self._load()
        self._process.allow(seconds)

    def ask(self, request: tuple[Any, ...]) -> dict[str, Any]:
        """Forward a proxy's call."""
        assert self._process is not None
        exercise = request[1]
        if exercise not in self._defined:
            raise self._why_missing(exercise)
        return self._with_what_is_lacking(self._process.ask(request))

    def _with_what_is_lacking(self, reply: dict[str, Any]) -> dict[str, Any]:
        """A name may be undefined only because the statement that binds it was skipped."""
        error = reply.get("error")
        if isinstance(error, dict) and (name := error.get("name")):
            error["lacks"] = self._unbound.get(str(name)) or self._unbound.get(_ANY_NAME, "")
        return reply

    def close(self) -> None:
        if self._process is not None:
            self._process.close()

    def _why_missing(self, exercise: str) -> CheckFailed:
        for piece in self._work.pieces:
            failure = self._failures.get(piece.number) or self._skipped.get(piece.number)
            if exercise in piece.graded and failure:
                if failure.state is State.NOT_CHECKED:
                    return failure
                rule = f"its cell did not run: {failure.headline}"
                missing = CheckFailed.of(failure.verdict).amend(rule=rule)
                missing.lacks = failure.lacks
                return missing
        return NotStarted(
            cause=f"No cell defines a function called {exercise}. Was it renamed or deleted?"
        )

    def _load(self) -> None:
        """Start a process and run the cells. One that kills it is cut short on the next try."""
        self.close()
        self._process = process = self._start(self._limits)
        self._defined.clear()
        process.allow(START_SECONDS)
        if self._work.files:
            process.ask(("place", self._work.files))
        for name, source in self._assignment.given.items():
            if failure := self._run_cell(process, f"<given {name}>", source):
                raise CannotRun(f"The course's cell {name!r} failed: {failure.headline}")
        pieces = self._work.pieces
        if len(self._stop_before) >= MAX_RUNAWAY_CELLS:
            pieces = tuple(piece for piece in pieces if piece.graded)
        for piece, following in zip(pieces, (*pieces[1:], None), strict=False):
            self._run_pieces(process, [piece])
            if following is not None and process.alive:
                self._remember_names(process, piece.number, following.number)
        # A cell that was moved above what it needs works once the others have run.
        crashes = {n: f.kind for n, f in self._failures.items() if isinstance(f, Crashed)}
        self._run_pieces(process, [p for p in pieces if crashes.get(p.number) == "NameError"])

    def _remember_names(self, process: Process, done: int, following: int) -> None:
        """For each answer whose checks are between these two cells, freeze the globals that it sees."""
        exercises = [
            name
            for piece in self._work.pieces
            for name in piece.graded
            if done <= max(piece.number, self._work.checked_at.get(name, following)) < following
        ]
        if exercises:
            try:
                process.ask(("remember", exercises))
            except Stopped as stop:  # something that the cell left running
                self._stop_before[done], self._failures[done] = 0, stop

    def _run_pieces(self, process: Process, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            if not process.alive:
                return
            process.allow(self._limits.cell_seconds)
            failure = self._run_cell(process, f"<cell {piece.number}>", piece.python, piece.number)
            if failure is not None:
                self._failures[piece.number] = failure
            elif piece.number not in self._stop_before:
                self._failures.pop(piece.number, None)
            # Where the import of an answer was skipped, its name may still be the starter's.
            skipped = self._unbound.keys() if piece.number in self._skipped else set()
            names = [name for name in piece.graded if name not in skipped]
            if piece.number in self._failures:  # a name that it did not reach is an earlier draft's
                names = [name for name in names if self._bound & {name, _ANY_NAME}]
            try:
                self._defined |= {n for n in names if process.ask(("keep", n)).get("value")}
            except Stopped as stop:
                if not isinstance(failure, Stopped):  # something that the cell left running
                    self._stop_before[piece.number], self._failures[piece.number] = 0, stop

    def _run_cell(
        self, process: Process, filename: str, source: str, number: int = 0
    ) -> CheckFailed | None:
        index, self._bound = 0, set()
        try:
            if self._stop_before.get(number) == 0:
                return None
            reply = process.ask(("open", filename, source))
            for index in range(self._stop_before.get(number, reply.get("value", 0))):
                if "error" in (step := self._with_what_is_lacking(process.ask(("step", index)))):
                    failure = failure_from(step["error"])
                    if not (number and failure.lacks):
                        return failure
                    self._skipped.setdefault(number, failure)
                    self._unbound |= dict.fromkeys(_bound_by(source, index), failure.lacks)
                else:
                    self._bound |= _bound_by(source, index)
        except Stopped as stop:
            self._stop_before[number] = index
            return stop
        return failure_from(reply["error"]) if "error" in reply else None


def _bound_by(source: str, index: int) -> set[str]:
    """The names that a cell's statement binds. Neither `import *` nor `%run` says which they are."""
    tree = syntax.parse(source)
    if tree is None or index >= len(tree.body):
        return set()
    statement = tree.body[index]
    runs_a_script = "run_line_magic('run'" in ast.unparse(statement)
    return {_ANY_NAME} if runs_a_script else syntax.bound_by(statement)

"""Tell whether the kernel's answer is still the one in the notebook, so that no old code gets a tick.

The kernel keeps a function after its cell is edited, broken or deleted. It can know of that from the
cells that it has been asked to run, from the saved file, and from the extension, which sends the
cells on the screen before each check cell.
"""

import builtins
import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flashcourse.core.checking import CheckFailed, NotStarted
from flashcourse.notebook import statements, syntax
from flashcourse.notebook.assignment import Assignment, holding, released
from flashcourse.notebook.picking import Piece, Work, pick, recognise
from flashcourse.notebook.reading import Cell, Unreadable, parse_cells, read_cells
from flashcourse.notebook.statements import Statement


def _defining(name: str, piece: Piece) -> tuple[Statement, ...]:
    """The statements of a cell that make the value of `name`."""
    cell = statements.of(piece.python)
    return tuple(s for s in cell if name in s.binds or name in s.stores and not s.is_function)


@dataclass(frozen=True)
class _Origin:
    """How a name got its value in this kernel."""

    statements: tuple[Statement, ...]
    saved: int
    """The notebook file's time of change, at that moment."""


class Definitions:
    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names
        self._origins: dict[str, _Origin] = {}
        self._cells: dict[str, Piece] = {}
        """The text with which each cell was last run, by its id, the latest last."""
        self._failed: set[str] = set()
        self._succeeded: set[str] = set()
        self._before: dict[str, int] = {}
        self._runs = 0
        self.screen: list[Cell] | None = None
        """The notebook as the extension sent it for the cell that is about to run."""

    def see(self, notebook: str) -> None:
        self.screen = parse_cells(notebook.encode(errors="replace"))

    def begin(self, source: str, deleted: Sequence[str]) -> None:
        """JupyterLab says with each cell which others have been deleted."""
        for cell_id in deleted:
            self._cells.pop(cell_id, None)
        bound = syntax.defined_names(Piece(0, source).python)
        self._before = {name: id(self._names[name]) for name in bound if name in self._names}

    def end(self, source: str, success: bool, cell_id: str = "") -> None:
        """Note what the cell defined. One that failed may have got through some of its statements."""
        self._runs += 1
        piece, self.screen = Piece(self._runs, source, cell_id), None
        defined = syntax.defined_names(piece.python)
        # A run with no id was probably an earlier version of the cell that defines the same names.
        self._cells = {
            key: old
            for key, old in self._cells.items()
            if key != cell_id and (old.answer_cell or syntax.defined_names(old.python) - defined)
        }
        self._cells[cell_id or f"run {self._runs}"] = piece
        code = syntax.fingerprint(piece.python)
        (self._succeeded if success else self._failed).add(code)
        (self._failed if success else self._succeeded).discard(code)
        if syntax.parse(piece.python) is None:
            return
        saved = self._saved()
        for name in defined & self._names.keys():
            if success or self._before.get(name) != id(self._names[name]):
                self._origins[name] = _Origin(_defining(name, piece), saved)

    def objection(self, exercise: str, test: str = "") -> CheckFailed | None:
        """Why the answers that `test` names are not the notebook's, if they are known not to be."""
        try:
            lesson = holding(exercise, released())
        except LookupError:
            return None
        given = {name for source in lesson.given.values() for name in syntax.defined_names(source)}
        if not given & self._origins.keys():
            return None  # the test will say that the set-up cell comes first
        named = {name for each in statements.of(test) for name in each.reads}
        used = self._used_by([exercise, *sorted(named & lesson.exercises.keys())])
        screen = None if self.screen is None else pick(self.screen, lesson)
        saved, time = self._saved_work(lesson) if screen is None else None, self._saved()
        for name in used:
            is_provided, origin = name in given or hasattr(builtins, name), self._origins.get(name)
            cells = [
                _chosen(name, screen, exercise, is_provided) if screen else self._last_run(name)
            ]
            if saved and origin and origin.saved != time:
                cells.append(_chosen(name, saved, exercise, is_provided))
            for cell in cells:
                if reason := self._difference(name, cell, is_provided):
                    return _not_checked(exercise, *reason)
        return self._change_not_run(screen, exercise, set(used)) if screen else None

    def _used_by(self, answers: list[str]) -> list[str]:
        found = list(answers)
        for name in found:  # which grows as names are found
            for statement in self._origins[name].statements if name in self._origins else ():
                found += sorted(statement.reads - set(found))
        return found

    def _last_run(self, name: str) -> Piece | None:
        """The kernel does not know the order of the cells, so an answer cell that is begun counts."""
        own = self._cells.get(name)
        if own and not own.is_starter and (_defining(name, own) or not syntax.parse(own.python)):
            return own
        found = (
            p for p in reversed(self._cells.values()) if name in syntax.defined_names(p.python)
        )
        return next(found, None)

    def _difference(
        self, name: str, cell: Piece | None, is_provided: bool
    ) -> tuple[str, str] | None:
        """What is wrong and what to do, if the kernel's `name` did not come from `cell`."""
        origin = self._origins.get(name)
        if cell is None:
            if origin is None or is_provided or name not in self._names:
                return None
            return (
                f"no cell defines {name} any longer",
                "The kernel still has the old one, but the grader will not. Define it, and run that cell.",
            )
        if origin and origin.statements == _defining(name, cell):
            return None
        if syntax.fingerprint(cell.python) in self._failed:
            return (
                f"the cell that defines {name} stopped with an error",
                "Correct that cell and run it, then run this one again.",
            )
        if name not in self._names:
            return None  # the test will say that it is missing
        return (
            f"the kernel has another version of {name} than your notebook",
            f"Run the cell that defines {name}, then this one again. If several do, keep only one.",
        )

    def _change_not_run(self, work: Work, exercise: str, used: set[str]) -> CheckFailed | None:
        """A cell such as `TABLE[0] = 1` defines nothing, but the grader runs it before the check."""
        for piece in work.pieces:
            was_run = syntax.fingerprint(piece.python) in self._succeeded | self._failed
            cell = (s for s in statements.of(piece.python) if not s.is_function)
            changed = {name for each in cell for name in each.stores & used}
            changed -= syntax.defined_names(piece.python)
            if changed and not was_run and piece.number <= work.checked_at[exercise]:
                reason = f"a cell that changes {min(changed)} has not been run"
                return _not_checked(exercise, reason, "Run that cell, then this one again.")
        return None

    def _saved_work(self, lesson: Assignment) -> Work | None:
        try:
            cells = read_cells(self._file())
            return pick(cells, lesson) if recognise(cells, released()) is lesson else None
        except Unreadable:
            return None

    def _file(self) -> Path:
        """Jupyter's server and VS Code each name the notebook. Other programs may not."""
        return Path(self._names.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME", ""))

    def _saved(self) -> int:
        with contextlib.suppress(OSError):
            return self._file().stat().st_mtime_ns if self._file().is_file() else 0
        return 0


def _chosen(name: str, work: Work, exercise: str, is_provided: bool) -> Piece | None:
    """The cell from which the grader would take a name, for this exercise."""
    graded = [piece for piece in work.pieces if name in piece.graded]
    found = [piece for piece in work.pieces if name in syntax.defined_names(piece.python)]
    above = [piece for piece in found if piece.number <= work.checked_at[exercise]]
    return next(reversed(graded or above or ([] if is_provided else found)), None)


def _not_checked(exercise: str, reason: str, advice: str) -> CheckFailed:
    return NotStarted(exercise, advice).amend(rule=f"not checked, since {reason}")

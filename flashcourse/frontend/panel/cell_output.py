"""What the lines of an answer's cell print and raise while it is loaded. A check discards that."""

import ast
import contextlib
from typing import Any

from flashcourse.core import calls
from flashcourse.core.attempt import MAX_PRINTED_CHARS, failure_from
from flashcourse.core.checking import CheckFailed, Stopped
from flashcourse.frontend.panel.example import evaluate
from flashcourse.notebook import syntax
from flashcourse.notebook.picking import Piece
from flashcourse.running.student import Process, Start


class CellOutput:
    def __init__(self, piece: Piece | None) -> None:
        self.piece = piece
        self.printed = ""
        self.failure: CheckFailed | None = None

    def watching(self, start: Start) -> Start:
        return lambda limits: _Watched(start(limits), self)

    def add_last_value(self, answer: calls.Proxy) -> None:
        """A notebook shows the value of a cell's last line, which loading the cell does not give."""
        tree = syntax.parse(self.piece.python) if self.piece and not self.failure else None
        if tree and tree.body and isinstance(tree.body[-1], ast.Expr):
            with contextlib.suppress(CheckFailed):
                value = calls.run(answer, evaluate, ast.unparse(tree.body[-1]))
                self.printed += "" if value == "None" else f"{value}\n"


class _Watched:
    """A process that tells `output` of each step of its cell."""

    def __init__(self, process: Process, output: CellOutput) -> None:
        self._process, self._output, self._in_the_cell = process, output, False
        self.allow, self.close = process.allow, process.close

    @property
    def alive(self) -> bool:
        return self._process.alive

    def ask(self, request: tuple[Any, ...]) -> dict[str, Any]:
        output, method = self._output, request[0]
        if method == "open":
            self._in_the_cell = output.piece is not None and request[2] == output.piece.python
            # A cell that hung is loaded again only up to that line, so its failure still holds.
            if self._in_the_cell and not isinstance(output.failure, Stopped):
                output.printed, output.failure = "", None
        if method != "step" or not self._in_the_cell or isinstance(output.failure, Stopped):
            return self._process.ask(request)
        try:
            reply = self._process.ask(request)
        except Stopped as stop:
            output.failure = stop
            raise
        output.printed = (output.printed + str(reply.get("printed", "")))[:MAX_PRINTED_CHARS]
        if "error" in reply:
            output.failure = output.failure or failure_from(reply["error"])
        return reply

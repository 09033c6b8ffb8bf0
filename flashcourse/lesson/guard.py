"""Keep a check cell from running on code that is no longer the notebook's."""

import ast
import re
from typing import Any

from flashcourse.core.checking import CheckFailed
from flashcourse.lesson.definitions import Definitions
from flashcourse.lesson.verdicts import exercise_of
from flashcourse.notebook.assignment import DEBUG_PREFIX, TEST_PREFIX
from flashcourse.notebook.reading import mapping


class _Guard:
    """IPython lets only a transformer of syntax trees refuse a cell, so this is one."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._objection: CheckFailed | None = None
        self.definitions = Definitions(shell.user_ns)
        for source in shell.history_manager.input_hist_raw:  # what was run before the set-up cell
            self.definitions.end(source, success=True)

    def before_cell(self, info: Any) -> None:
        source = info.raw_cell
        self.definitions.begin(source, self._request().get("deletedCells", ()))
        self._objection = None
        if source.startswith(TEST_PREFIX):
            self._objection = self.definitions.objection(exercise_of(source), source)
        elif source.startswith(DEBUG_PREFIX) and (name := re.search(r'\.case\("(\w+)"', source)):
            self._objection = self.definitions.objection(name[1])

    def visit(self, tree: ast.Module) -> ast.Module:
        from IPython.core.error import InputRejected

        objection, self._objection = self._objection, None
        if objection is None:
            return tree
        refusal = InputRejected(str(objection))
        vars(refusal)["_render_traceback_"] = objection._render_traceback_
        raise refusal

    def after_cell(self, result: Any) -> None:
        self._objection = None
        if result is None:
            return
        name = mapping(self._request().get("nbgrader")).get("grade_id")
        self.definitions.end(
            result.info.raw_cell, result.success, name or result.info.cell_id or ""
        )

    def _request(self) -> dict[str, Any]:
        """What the editor sent with the cell. JupyterLab includes the cell's metadata."""
        kernel = getattr(self._shell, "kernel", None)
        return mapping(kernel.get_parent().get("metadata")) if kernel else {}


def _installed(shell: Any) -> _Guard | None:
    return next((each for each in shell.ast_transformers if isinstance(each, _Guard)), None)


def install(shell: Any) -> None:
    if not _installed(shell):
        guard = _Guard(shell)
        shell.ast_transformers.append(guard)
        shell.events.register("pre_run_cell", guard.before_cell)
        shell.events.register("post_run_cell", guard.after_cell)


def see(shell: Any, notebook: str) -> None:
    """The extension calls this with the cells on the screen, as JSON, just before a check cell runs."""
    if guard := _installed(shell):
        guard.definitions.see(notebook)

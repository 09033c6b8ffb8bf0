"""The `%%demo` cell magic.

A demo runs on a copy of the notebook's names. The grader does not run demos, so an answer that
relied on a demo's `T` or `d` would pass in the notebook and fail when handed in.
"""

import ast
import bdb
import contextlib
from typing import Any

from flashcourse import workbench
from flashcourse.core.attempt import describe, failure_from
from flashcourse.core.checking import CheckFailed
from flashcourse.core.speech import say
from flashcourse.leases.queue import NoLease
from flashcourse.lesson.verdicts import unfinished


def _gpu(tree: ast.Module, namespace: dict[str, Any]) -> contextlib.AbstractContextManager[object]:
    """A demo that uses `DEVICE = workbench.start()` leases a GPU, which "cuda" then means."""
    uses = any(isinstance(node, ast.Name) and node.id == "DEVICE" for node in ast.walk(tree))
    if uses and str(namespace.get("DEVICE")) == "cuda":
        return workbench.card()
    return contextlib.nullcontext()


def run(shell: Any, cell: str) -> Any:
    """Run the cell and return its last expression, as Jupyter would."""
    source = shell.transform_cell(cell)
    filename = shell.compile.cache(source)
    try:
        tree = ast.parse(source, filename)
    except SyntaxError as error:
        place = [((error.lineno or 0) + 1, "<module>", (error.text or "").strip())]
        raise CheckFailed(f"this demo is not valid Python: {error.msg}", lines=place) from None
    namespace = dict(shell.user_ns)
    last = tree.body[-1] if tree.body else None
    try:
        with _gpu(tree, namespace):
            if not isinstance(last, ast.Expr):
                return exec(compile(tree, filename, "exec"), namespace)
            exec(compile(ast.Module(tree.body[:-1], type_ignores=[]), filename, "exec"), namespace)
            return eval(compile(ast.Expression(last.value), filename, "eval"), namespace)
    except Exception as error:
        if message := unfinished(error):
            print(message.verdict.text(say))
            return None
        if reason := workbench.too_large(error):
            print(say(f"The rest of this demo is skipped: {reason}"))
            return None
        if isinstance(error, CheckFailed | NoLease | bdb.BdbQuit):
            raise
        crash = failure_from(describe(error)).verdict
        cause = f"{crash.cause}\nDemos use your answers. Do the checks above it pass?".strip()
        raise CheckFailed(f"this demo stopped: {crash.rule}", cause, lines=crash.lines) from None

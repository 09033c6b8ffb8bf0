"""A probe that runs a few lines beside the answer."""

import ast
import sys

import numpy as np

from flashcourse.core.speech import say
from flashcourse.debug import NoFailure

MAX_SHOWN_CHARS = 4000


def evaluate(answer: object, source: str) -> str:
    """The value of the last line, as a notebook would show it."""
    names = vars(sys.modules["__main__"]) | {"__name__": "example"}
    statements = ast.parse(source).body
    last = statements[-1] if statements else None
    leading = statements[: -1 if isinstance(last, ast.Expr) else None]
    with np.printoptions(precision=4, suppress=True, threshold=200, legacy="1.25"):
        try:
            exec(compile(ast.Module(leading, type_ignores=[]), "<example>", "exec"), names)
            if not isinstance(last, ast.Expr):
                return ""
            value = eval(compile(ast.Expression(last.value), "<example>", "eval"), names)
        except NoFailure as nothing:
            return nothing.verdict.text(say)
        return repr(value)[:MAX_SHOWN_CHARS]

"""One answer as a program that stands alone: the definitions that it uses, and no comments.

The paper prints this program, and the keys come from running it. So no key can depend on something
else that the notebook did.
"""

import ast
import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import Exercise
from flashcourse.notebook.picking import Piece

# The names that the lessons' first cells bind.
IMPORTS = {
    "math": "import math",
    "np": "import numpy as np",
    "torch": "import torch",
    "triton": "import triton",
    "tl": "import triton.language as tl",
}
MAX_CHARACTERS = 20_000

_DEFINITIONS = ast.FunctionDef | ast.ClassDef
_PLAIN = _DEFINITIONS | ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign


class Unfit(Exception):
    """No certain question can be asked about this answer. The text completes "it ..."."""


@dataclass(frozen=True)
class Program:
    exercise: str
    source: str
    """One statement on each line."""
    starter: frozenset[str]
    """The lines that the course gave, without their indentation."""

    @functools.cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.source)

    @functools.cached_property
    def lines(self) -> dict[int, str]:
        return dict(enumerate(self.source.split("\n"), 1))

    @functools.cached_property
    def statements(self) -> dict[int, ast.stmt]:
        """Those inside functions, by line."""
        functions = (node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef))
        inside = (node for function in functions for node in ast.walk(function))
        found = {
            node.lineno: node
            for node in inside
            if isinstance(node, ast.stmt) and not isinstance(node, _DEFINITIONS)
        }
        return dict(sorted(found.items()))

    def is_own(self, line: int) -> bool:
        return self.lines[line].strip() not in self.starter

    def around(self, line: int) -> list[ast.stmt]:
        """The statements that hold this line in their bodies, outermost first."""
        return self._holders[line]

    @functools.cached_property
    def _holders(self) -> dict[int, list[ast.stmt]]:
        nodes = [node for node in ast.walk(self.tree) if isinstance(node, ast.stmt)]
        return {n: [s for s in nodes if s.lineno < n <= (s.end_lineno or 0)] for n in self.lines}

    def function_of(self, line: int) -> str:
        return [node.name for node in self.around(line) if isinstance(node, ast.FunctionDef)][-1]

    def in_loop(self, line: int) -> bool:
        return any(isinstance(node, ast.For | ast.While) for node in self.around(line))

    def with_line(self, line: int, text: str) -> str:
        """The source with another line in place of this one, at the same indentation."""
        old = self.lines[line]
        return "\n".join((self.lines | {line: old.removesuffix(old.lstrip()) + text}).values())


def span(statement: ast.stmt) -> range:
    """Its lines, with those of its decorators."""
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)


def on_its_line(statement: ast.stmt) -> Iterator[ast.AST]:
    """The statement and its expressions, without the statements in its body."""
    yield statement
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr | ast.withitem):
            yield from ast.walk(child)


def free_names(statement: ast.AST) -> set[str]:
    """The names that it reads and does not bind."""
    read: set[str] = set()
    bound: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.alias):
            bound.add(_bound_as(node))
        elif isinstance(node, _DEFINITIONS | ast.ExceptHandler) and node.name:
            bound.add(node.name)
    return read - bound


def _bound_as(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _printed(statements: Sequence[ast.stmt]) -> list[str]:
    """Without comments, docstrings and prints, in which a student may have kept a copy of a line."""
    module = copy.deepcopy(ast.Module(list(statements), []))
    for node in ast.walk(module):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(body := getattr(node, field, None), list) and body:
                setattr(node, field, [s for s in body if not _is_remark(s)] or [ast.Pass()])
    return [line for line in ast.unparse(module).split("\n") if line.strip()]


def _is_remark(statement: ast.AST) -> bool:
    match statement:
        case ast.Expr(ast.Constant() | ast.Call(ast.Name("print"))):
            return True
    return False


def _as_def(statement: ast.stmt) -> ast.stmt:
    """A named lambda becomes a `def`, which has a line to ask about."""
    match statement:
        case ast.Assign([ast.Name(name)], ast.Lambda(arguments, body)):
            source = f"def {name}({ast.unparse(arguments)}): return {ast.unparse(body)}"
            return ast.parse(source).body[0]
    return statement


def of(exercise: Exercise, pieces: Sequence[Piece]) -> Program:
    """Raises Unfit if the answer is not made of plain definitions in the notebook."""
    statements: list[ast.stmt] = []
    end = 0
    for piece in pieces:
        tree = copy.deepcopy(syntax.parse(piece.python))
        statements += map(_as_def, tree.body if tree else [])
        end = len(statements) if exercise.name in piece.graded else end
    # A name means its last binding up to the answer's cell, or else its first one below.
    binder: dict[str, int] = {}
    for index in (*reversed(range(end)), *range(end, len(statements))):
        for name in syntax.bound_by(statements[index]):
            binder.setdefault(name, index)
    if not isinstance(statements[binder[exercise.name]] if end else None, ast.FunctionDef):
        raise Unfit("is not defined by a `def` in the notebook")
    names = [exercise.name]
    for name in names:  # which grows as definitions are found
        if not isinstance(statement := statements[binder[name]], _PLAIN):
            raise Unfit(f"uses `{name}`, which is not a plain definition")
        names += sorted((free_names(statement) & binder.keys()) - set(names))
    kept = [statements[index] for index in sorted({binder[name] for name in names})]
    for statement in kept:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [alias for alias in statement.names if _bound_as(alias) in names]
    source = "\n".join(line for line in _printed(kept) if line not in IMPORTS.values())
    if len(source) > MAX_CHARACTERS:
        raise Unfit("is too long to print")
    starter = _printed(ast.parse(exercise.starter).body)
    return Program(exercise.name, source, frozenset(line.strip() for line in starter))

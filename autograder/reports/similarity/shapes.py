"""What is left of an answer without its own names, its comments, its layout and the starter's code."""

import ast
import functools
import re
from collections.abc import Iterator

from flashcourse.notebook import syntax

Shape = tuple[str, ...]

_SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION.*?### END SOLUTION", re.DOTALL | re.MULTILINE)
_BODIES = ("body", "orelse", "finalbody", "handlers")
_IGNORED = ("annotation", "returns", "ctx", "type_params")


@functools.lru_cache(maxsize=4096)
def shape(source: str, reference: str) -> Shape:
    """`reference` is the answer cell of the source notebook, with its solution regions marked."""
    given = list(_statements(_SOLUTION.sub(r"\1pass", reference)))
    tokens: list[str] = []
    for statement in _statements(source):
        if statement in given:
            given.remove(statement)
        else:
            tokens += statement
    return tuple(tokens)


def _statements(source: str) -> list[Shape]:
    tree = syntax.parse(syntax.to_python(source))
    if tree is None:
        return []
    nodes = list(ast.walk(tree))
    own = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    own |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    own |= {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    try:
        return [
            tuple(_tokens(statement, own)) for statement in _in_order(tree) if _does_work(statement)
        ]
    except RecursionError:
        return []


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    for name in _BODIES:
        for child in getattr(node, name, ()):
            yield child
            yield from _in_order(child)


def _does_work(statement: ast.AST) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return not is_text and not isinstance(statement, ast.Pass | ast.Import | ast.ImportFrom)


def _tokens(node: ast.AST, own: set[str]) -> Iterator[str]:
    """Of a statement without the blocks below it."""
    match node:
        case ast.Name(id=name) | ast.arg(arg=name):
            yield "name" if name in own else name
            return
        case ast.Constant(value=value):
            yield "text" if isinstance(value, str) else repr(value)
        case ast.Attribute(attr=label) | ast.keyword(arg=label):
            yield f".{label}"
        case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.BoolOp():
            pass  # the operator says it
        case _:
            yield type(node).__name__.replace("AnnAssign", "Assign")
    for name, value in ast.iter_fields(node):
        if name not in _IGNORED and not (name in _BODIES and isinstance(value, list)):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _tokens(child, own)

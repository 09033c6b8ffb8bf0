"""Turn a notebook cell into Python, and see what it defines, without running it."""

import ast
import functools
import re
import textwrap
import warnings

from flashcourse.notebook.assignment import DEMO_LINE

# Cell magics whose body runs in the notebook's namespace, as it would without them.
_TRANSPARENT = re.compile(r"\A\s*%%(time|capture|prun|reset_answer)\b.*")

# Most cells of a submission are the course's own, and the same for the whole class.
_cached = functools.lru_cache(maxsize=256)


@_cached
def parse(source: str) -> ast.Module | None:
    """The syntax tree, or None if the source is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_demo(source: str) -> bool:
    return source.lstrip().startswith(DEMO_LINE)


def to_python(source: str) -> str:
    """Rewrite magics and `!` lines as IPython does: into calls on `get_ipython()`."""
    source = _TRANSPARENT.sub("pass", source)
    if parse(source) is not None:
        return source
    try:
        from IPython.core.inputtransformer2 import TransformerManager
    except ImportError:  # in a browser
        return textwrap.dedent(source)
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(TransformerManager().transform_cell(source))
    except (SyntaxError, ValueError, RuntimeError, MemoryError):
        return source


@_cached
def defined_names(source: str) -> frozenset[str]:
    """The global names that `source` binds. Code that does not parse is searched for `def`."""
    tree = parse(source)
    if tree is None:
        return frozenset(re.findall(r"^(?:def|class)\s+(\w+)", source, flags=re.MULTILINE))
    return frozenset(name for statement in tree.body for name in bound_by(statement))


def bound_by(statement: ast.AST) -> set[str]:
    names, pending = set(), [statement]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.split(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, ast.Lambda | ast.comprehension):
            pending.extend(ast.iter_child_nodes(node))
    return names


@_cached
def fingerprint(source: str) -> str:
    """A text that is equal for two cells that differ only in comments and layout."""
    tree = parse(source)
    try:
        return ast.dump(tree) if tree is not None else " ".join(source.split())
    except RecursionError:
        return source

"""What each top-level statement of a cell does to the notebook's names, judged without running it."""

import ast
import functools
import re
import symtable
from dataclasses import dataclass

from flashcourse.notebook import syntax

_MUTATING_METHOD = re.compile(
    r"append|extend|insert|remove|pop|popitem|clear|update|setdefault|add|discard|sort|reverse"
    r"|fill|put|resize|__set\w+|__del\w+|[a-z]\w*_"
)
_ONLY_LOOKS = {"print", "display", "repr", "str", "len", "type"}
_INTROSPECTS = re.compile(r"\b(globals|vars|locals)\(\)|(?<![\w.])(exec|eval)\(|__main__\b(?!')")
# Calls that change a library's settings, or files that an answer may read.
_SETS_STATE = re.compile(
    r"(setattr|delattr)$"
    r"|(np|numpy|torch|sys|os|triton|importlib)\.(?!set_printoptions)(\w+\.)*"
    r"(set|use_|save|chdir|reload|environ|path\.(append|insert)|modules)"
    r"|.*\.(write|write_text|write_bytes|dump|tofile)$"
)
_MUTABLE = (ast.List, ast.Dict, ast.Set, ast.Call, ast.comprehension, ast.ClassDef)


@dataclass(frozen=True)
class Statement:
    code: str
    """Without its comments and layout."""
    binds: frozenset[str]
    reads: frozenset[str]
    """The global names that it reads, now or when a function that it defines is called."""
    stores: frozenset[str] = frozenset()
    """Those that it deletes, declares `global`, or assigns an item or attribute of."""
    mutates: frozenset[str] = frozenset()
    """Those on which it calls a method such as `append`."""
    shares: frozenset[str] = frozenset()
    """Those whose values it passes to a function, or gives another name."""
    is_function: bool = False
    is_import: bool = False
    is_mutable: bool = False
    """Whether what it binds could be changed in place."""
    introspects: bool = False
    """Whether it may read or bind names that it does not spell out."""
    sets_state: bool = False


def words(source: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", source))


def _globals_read(code: str) -> frozenset[str]:
    found, tables = set(), [symtable.symtable(code, "<cell>", "exec")]
    for table in tables:  # which grows as scopes are found
        tables += table.get_children()
        is_function = isinstance(table, symtable.Function)
        for symbol in table.get_symbols():
            if symbol.is_referenced() and (symbol.is_global() or not is_function):
                found.add(symbol.get_name())
    return frozenset(found)


def _roots(*nodes: ast.AST | None) -> set[str]:
    """The `x` of each `x`, `x[0]` or `x.y` among these."""
    found = set()
    for node in nodes:
        while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
            node = node.value
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.Tuple | ast.List):
            found |= _roots(*node.elts)
    return found


def _statement(tree: ast.stmt) -> Statement:
    code, nodes = ast.unparse(tree), list(ast.walk(tree))
    reads = _globals_read(code)
    rebinds: set[str] = set()
    stores: set[str] = set()
    mutates: set[str] = set()
    shares: set[str] = set()
    is_function = isinstance(tree, ast.FunctionDef | ast.AsyncFunctionDef)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    for node in nodes:
        if isinstance(node, ast.Global):
            rebinds.update(node.names)
        elif isinstance(node, ast.Delete) and not is_function:
            rebinds |= _roots(*node.targets)
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            stores |= _roots(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):
            shares |= _roots(node.value)
        elif isinstance(node, ast.For):
            shares |= _roots(node.iter)
    for call in calls:
        if isinstance(call.func, ast.Attribute) and _MUTATING_METHOD.fullmatch(call.func.attr):
            mutates |= _roots(call.func)
        if ast.unparse(call.func) not in _ONLY_LOOKS:
            shares |= _roots(*call.args, *(keyword.value for keyword in call.keywords))
    binds = frozenset(syntax.bound_by(tree))
    return Statement(
        code,
        binds,
        reads,
        stores=frozenset(stores & reads | rebinds),
        mutates=reads & mutates,
        shares=reads & shares,
        is_function=is_function,
        is_import=isinstance(tree, ast.Import | ast.ImportFrom),
        is_mutable=not is_function and any(isinstance(node, _MUTABLE) for node in nodes),
        introspects=bool(_INTROSPECTS.search(code)),
        sets_state="*" in binds or any(_sets_state(call) for call in calls),
    )


def _sets_state(call: ast.Call) -> bool:
    callee = ast.unparse(call.func)
    if callee.startswith("get_ipython"):  # the grader runs no other magic that could matter
        return bool(re.search(r"_magic\('(run|writefile|time)'", ast.unparse(call)))
    return bool(_SETS_STATE.match(callee))


def _split(statement: ast.stmt) -> list[ast.stmt]:
    """One import for each name, so that two cells that import the same thing agree on it."""
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [a], statement.level) for a in statement.names]
    return [statement]


@functools.lru_cache(maxsize=256)
def of(source: str) -> tuple[Statement, ...]:
    """A cell that is not valid Python is one statement, which binds what it seems to define."""
    tree = syntax.parse(source)
    if tree is None:
        return (Statement(source, syntax.defined_names(source), frozenset()),)
    try:
        return tuple(_statement(part) for statement in tree.body for part in _split(statement))
    except (SyntaxError, RecursionError):
        return (Statement(source, syntax.defined_names(source), words(source), sets_state=True),)

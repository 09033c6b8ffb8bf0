"""Ways to hide a copy without changing what it computes. They share no code with `similar`."""

import ast
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator

Disguise = Callable[[ast.Module, random.Random], None]


def _names(node: ast.AST, context: type[ast.expr_context]) -> list[str]:
    return [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)]


def _blocks(tree: ast.Module) -> Iterator[list[ast.stmt]]:
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.For | ast.While | ast.If):
            yield node.body


def _sets_variables(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and all(
        isinstance(part, ast.Name | ast.Tuple | ast.Store)
        for target in statement.targets
        for part in ast.walk(target)
    )


def rename(tree: ast.Module, rng: random.Random) -> None:
    parameters = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    own = sorted(set(_names(tree, ast.Store)) - parameters)
    new = {name: f"v{n}" for n, name in enumerate(rng.sample(own, len(own)))}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)


def reorder(tree: ast.Module, rng: random.Random) -> None:
    for block in _blocks(tree):
        for _ in range(3 * (len(block) - 1)):
            at = rng.randrange(len(block) - 1)
            a, b = block[at : at + 2]
            if _sets_variables(a) and _sets_variables(b):
                clashes = (
                    set(_names(x, ast.Store)) & set(_names(y, ast.expr_context))
                    for x, y in ((a, b), (b, a))
                )
                if not any(clashes):
                    block[at : at + 2] = b, a


def add_temporaries(tree: ast.Module, rng: random.Random) -> None:
    names = (f"added_{n}" for n in itertools.count())
    for block in _blocks(tree):
        for statement in list(block):
            value = statement.value if isinstance(statement, ast.Assign | ast.Return) else None
            if isinstance(value, ast.BinOp) and rng.random() < 0.7:
                name = next(names)
                first = ast.Assign([ast.Name(name, ast.Store())], value.left, lineno=0)
                block.insert(block.index(statement), first)
                value.left = ast.Name(name, ast.Load())


def inline_temporaries(tree: ast.Module, rng: random.Random) -> None:
    """Those that only the next statement uses."""
    uses = Counter(_names(tree, ast.Load))
    for block in _blocks(tree):
        for first, second in list(itertools.pairwise(block)):
            match first, second:
                case ast.Assign(targets=[ast.Name(id=name)]), ast.Assign() | ast.Return():
                    if 0 < _names(second, ast.Load).count(name) == uses[name]:
                        _Substitution(name, first.value).visit(second)
                        block.remove(first)


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self.name, self.value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == self.name and isinstance(node.ctx, ast.Load):
            return ast.parse(ast.unparse(self.value), mode="eval").body
        return node


DISGUISES: dict[str, list[Disguise]] = {
    "renamed": [rename],
    "renamed and reordered": [rename, reorder],
    "with temporaries added": [rename, add_temporaries],
    "with temporaries inlined": [rename, inline_temporaries],
    "all of these": [inline_temporaries, add_temporaries, reorder, rename],
}


def disguised(source: str, kind: str, seed: int = 0) -> str:
    tree, rng = ast.parse(source), random.Random(seed)
    for disguise in DISGUISES[kind]:
        disguise(tree, rng)
    return ast.unparse(tree)

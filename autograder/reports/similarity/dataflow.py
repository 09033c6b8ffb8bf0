"""An answer as a graph of operations, in which a variable stands for the value that it was given.

Names, temporaries and the order of independent statements leave no trace in the graph. An expression
that is written twice is one node, as if it had been kept in a variable.
"""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(eq=False)
class Node:
    label: str
    operands: list["Node"] = field(default_factory=list)


Scope = dict[str, Node]
_LOOPS = ast.For | ast.AsyncFor | ast.While
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def _assigned(statements: Iterable[ast.stmt]) -> set[str]:
    names = (node for s in statements for node in ast.walk(s) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


class Graph:
    def __init__(self, module: ast.Module) -> None:
        self.nodes: dict[tuple[object, ...], Node] = {}
        """All that the code computes, whether or not it is used."""
        self._effects: list[Node] = []
        defined = (n for n in ast.walk(module) if isinstance(n, ast.FunctionDef | ast.ClassDef))
        self._own = {node.name for node in defined} | _assigned(module.body)
        self._block(module.body, {})

    def used(self) -> list[Node]:
        """The nodes that a result, a store, a call or a branch depends on."""
        found, waiting = {}, list(self._effects)
        while waiting:
            if id(node := waiting.pop()) not in found:
                found[id(node)] = node
                waiting += node.operands
        return list(found.values())

    def _node(self, label: str, *operands: Node) -> Node:
        return self.nodes.setdefault((label, *operands), Node(label, list(operands)))

    def _effect(self, label: str, *operands: Node) -> None:
        self._effects.append(self._node(label, *operands))

    def _value(self, code: ast.AST, scope: Scope) -> Node:
        match code:
            case ast.Name(id=name):
                return scope.get(name) or self._node("name" if name in self._own else name)
            case ast.Constant(value=str()) | ast.JoinedStr():
                return self._node("text")
            case ast.Constant(value=value):
                return self._node(repr(value))
            case ast.Attribute(value=inner, attr=name) | ast.keyword(value=inner, arg=name):
                return self._node(f".{name}", self._value(inner, scope))
            case ast.NamedExpr(target=target, value=inner):
                scope[target.id] = self._value(inner, scope)
                return scope[target.id]
            case ast.Lambda(args=arguments, body=body):
                shared = {k: self._node(v.label) for k, v in self._parameters(arguments).items()}
                return self._node("lambda", self._value(body, scope | shared))
            case ast.Slice(lower=lower, upper=upper, step=step):
                parts = (part or ast.Constant(None) for part in (lower, upper, step))
                return self._node("Slice", *(self._value(part, scope) for part in parts))
        if isinstance(code, _COMPREHENSIONS):
            scope = dict(scope)
            for loop in code.generators:
                self._bind(loop.target, self._node("each", self._value(loop.iter, scope)), scope)
        label, operands = type(code).__name__, []
        for child in ast.iter_child_nodes(code):
            if isinstance(child, ast.operator | ast.unaryop | ast.cmpop | ast.boolop):
                label += f" {type(child).__name__}"
            elif not isinstance(child, ast.expr_context):
                operands.append(self._value(child, scope))
        return self._node(label, *operands)

    def _parameters(self, arguments: ast.arguments) -> Scope:
        names = [node.arg for node in ast.walk(arguments) if isinstance(node, ast.arg)]
        return {name: Node(f"parameter {n}") for n, name in enumerate(names)}

    def _bind(self, target: ast.expr, value: Node, scope: Scope) -> None:
        match target:
            case ast.Name(id=name):
                scope[name] = value
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                written_out = value.label == "Tuple" and len(value.operands) == len(parts)
                for n, part in enumerate(parts):
                    if written_out:
                        self._bind(part, value.operands[n], scope)
                    else:
                        self._bind(part, self._node("Subscript", value, self._node(str(n))), scope)
            case ast.Starred(value=inner):
                self._bind(inner, value, scope)
            case _:
                self._effect("store", self._value(target, scope), value)

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            if isinstance(statement, _LOOPS):
                self._loop(statement, scope)
            else:
                self._statement(statement, scope)

    def _statement(self, code: ast.stmt, scope: Scope) -> None:
        match code:
            case ast.Assign(targets=targets, value=value):
                computed = self._value(value, scope)
                for target in targets:
                    self._bind(target, computed, scope)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._bind(target, self._value(value, scope), scope)
            case ast.AugAssign(target=target, op=operator, value=value):
                computed = self._value(ast.BinOp(target, operator, value), scope)
                self._effects.append(computed)  # it may change an array that has another name
                self._bind(target, computed, scope)
            case ast.Expr(value=ast.Call(func=ast.Name(id="print"))) | ast.Assert():
                pass
            case ast.Expr(value=value):
                self._effects.append(self._value(value, scope))
            case ast.Return(value=ast.expr() as value):
                self._effect("return", self._value(value, scope))
            case ast.If():
                self._branch(code, scope)
            case ast.FunctionDef(args=arguments, body=body):
                self._block(body, scope | self._parameters(arguments))
            case _:
                self._compound(code, scope)

    def _compound(self, code: ast.AST, scope: Scope) -> None:
        """A class, `with`, `try` or `match` is read from top to bottom."""
        for child in ast.iter_child_nodes(code):
            if isinstance(child, ast.stmt):
                self._block([child], scope)
            elif isinstance(child, ast.withitem):
                self._effect("with", self._value(child.context_expr, scope))
            elif isinstance(child, ast.ExceptHandler | ast.match_case):
                self._compound(child, scope)

    def _branch(self, code: ast.If, scope: Scope) -> None:
        condition = self._value(code.test, scope)
        self._effect("if", condition)
        taken, other = dict(scope), dict(scope)
        self._block(code.body, taken)
        self._block(code.orelse, other)
        for name in taken.keys() | other.keys():
            a, b = taken.get(name) or other[name], other.get(name) or taken[name]
            scope[name] = a if a is b else self._node("IfExp", condition, a, b)

    def _loop(self, code: _LOOPS, scope: Scope) -> None:
        """A variable that the loop changes is a node of its value before, and after an iteration."""
        item = None
        if not isinstance(code, ast.While):
            item = self._node("each", self._value(code.iter, scope))
        carried = {n: Node("carried", [scope[n]]) for n in _assigned(code.body) & scope.keys()}
        scope |= carried
        if isinstance(code, ast.While):
            self._effect("while", self._value(code.test, scope))
        elif item:
            self._effects.append(item)
            self._bind(code.target, item, scope)
        self._block(code.body, scope)
        for name, node in carried.items():
            node.operands.append(scope[name])
            self.nodes["carried", node] = node
        scope |= carried
        self._block(code.orelse, scope)

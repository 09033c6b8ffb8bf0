"""The slips that a person could make in one line."""

import ast
import copy
from collections.abc import Iterator, Sequence

from autograder.quiz.program import Program, on_its_line

_STRICTNESS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_OPPOSITES = {"min": "max", "minimum": "maximum", "ceil": "floor"}
_OPPOSITES |= {after: before for before, after in _OPPOSITES.items()}
_MINUS_INFINITY = ("-math.inf", "-np.inf", "float('-inf')", "-float('inf')")
_SIZES = {"T", "d", "M", "N", "K", "heads", "batch", "layers"}


def of_line(program: Program, line: int) -> list[str]:
    """Each line that differs from this one by one slip, without its indentation."""
    statement, old = program.statements[line], program.lines[line].strip()
    if not isinstance(
        statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr | ast.For | ast.If
    ):
        return []
    function = [node for node in program.around(line) if isinstance(node, ast.FunctionDef)][-1]
    parameters = [argument.arg for argument in function.args.args]
    texts = []
    for node in on_its_line(statement):
        for new in _slips(node, parameters):
            edited = ast.fix_missing_locations(copy.deepcopy(statement, {id(node): new}))
            text = ast.unparse(edited).partition("\n")[0]
            texts.append(f"el{text}" if old.startswith("elif ") else text)
    return [text for text in dict.fromkeys(texts) if text != old]


def _slips(node: ast.AST, parameters: Sequence[str]) -> Iterator[ast.AST]:
    if isinstance(node, ast.expr) and ast.unparse(node) in _MINUS_INFINITY:
        yield ast.Constant(0.0)
    match node:
        case ast.AugAssign(target, ast.Add(), value):
            yield ast.Assign([target], value)
        case ast.BinOp(left, ast.Add() | ast.Mult() | ast.BitAnd(), right):
            yield from (left, right)
        case ast.BinOp(left, ast.Sub() | ast.Div()):
            yield left
        case ast.BoolOp(_, values):
            yield from values
        case ast.IfExp(_, body, orelse):
            yield from (body, orelse)
        case ast.Compare(left, [op], right) if type(op) in _STRICTNESS:
            yield ast.Compare(left, [_STRICTNESS[type(op)]()], right)
        case ast.Name(name, ast.Load()):
            yield from (ast.Name(other, ast.Load()) for other in _mistaken_for(name, parameters))
        case ast.Attribute(value, name, ast.Load()) if name in _OPPOSITES:
            yield ast.Attribute(value, _OPPOSITES[name], ast.Load())
        case ast.Call():
            yield from _slips_in_call(node)


def _slips_in_call(call: ast.Call) -> Iterator[ast.AST]:
    function = ast.unparse(call.func).rpartition(".")[2]
    if len(call.args) == 2 and function in _OPPOSITES:
        yield from call.args
    if len(call.args) == 2 and function == "cdiv":
        yield ast.BinOp(call.args[0], ast.FloorDiv(), call.args[1])
    if len(call.args) == 3 and function == "where":
        yield call.args[1]
    for forgotten in ({"mask", "other"}, {"axis", "keepdims"}, {"keepdims"}, {"causal"}):
        if len(kept := [k for k in call.keywords if k.arg not in forgotten]) < len(call.keywords):
            yield ast.Call(call.func, call.args, kept)


def _mistaken_for(name: str, parameters: Sequence[str]) -> list[str]:
    """The other extreme, the other block size, or another of the function's sizes."""
    if name in _OPPOSITES:
        return [_OPPOSITES[name]]
    if name.lower().startswith("block_"):
        return [other for other in parameters if other.lower().startswith("block_")]
    is_matrix = name == "K" and "M" not in parameters
    if name in _SIZES and name in parameters and not is_matrix:
        return [other for other in parameters if other in _SIZES]
    return []

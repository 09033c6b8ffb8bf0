"""Make a kernel's Python mean, in the interpreter, what it means to the compiler."""

import ast
import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl

from flashcourse.workbench.internals.externals import callable_here
from flashcourse.workbench.internals.layout import KERNEL_TYPES, interpreter, replaced


class BlockAsCondition(TypeError):
    """Python asked a block for one truth value. Triton's interpreter would have said True."""


def scalar(value: Any, dtype: Any, kind: Any) -> Any:
    return tl.tensor(interpreter.TensorHandle(np.array([value], dtype), kind), kind)


def _is_block(value: Any) -> bool:
    return isinstance(value, tl.tensor) and value.handle.data.size > 1


def _truth(value: Any) -> bool:
    caller = sys._getframe(1).f_globals
    if caller.get("__name__") == "triton.language.semantic":
        return True  # it is asking whether an argument was given, such as `other=0`
    if not _is_block(value):
        return bool(value.handle.data.item())
    if caller.get("__interpreted__"):
        raise BlockAsCondition(f"a block of shape {value.handle.data.shape} is used as a condition")
    return True


def _index(value: Any) -> int:
    if _is_block(value):
        raise TypeError("a block is used where one whole number is needed")
    return int(value.handle.data.item())


def _range(*bounds: Any, step: Any = None, **hints: Any) -> Iterator[Any]:
    """A compiled loop counts in a tensor, which has 64 bits if one of its bounds has."""
    given = [*bounds, step] if step is not None else list(bounds)
    wide = any(getattr(bound, "dtype", None) == tl.int64 for bound in given)
    kind = (np.int64, tl.int64) if wide else (np.int32, tl.int32)
    return (scalar(number, *kind) for number in range(*given))


def _extreme(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    def choose(*values: Any, **options: Any) -> Any:
        if any(map(_is_block, values)):
            return functools.reduce(functools.partial(getattr(tl, name), **options), values)
        return plain(*values)

    return choose


def _naming_shapes(dot: Callable[..., Any]) -> Callable[..., Any]:
    """Triton's own error does not say whether a block has too few axes or too many."""

    @functools.wraps(dot)
    def checked(input: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(input, tl.tensor) and isinstance(other, tl.tensor):
            a, b = (tuple(map(int, block.shape)) for block in (input, other))
            if not len(a) == len(b) >= 2:
                raise ValueError(f"tl.dot cannot multiply blocks of shapes {a} and {b}")
        return dot(input, other, *args, **kwargs)

    return checked


def _builtins(misused: Callable[[BlockAsCondition], None]) -> dict[str, Any]:
    def logical(word: str, first: Callable[[], Any], *rest: Callable[[], Any]) -> Any:
        value = first()
        if _is_block(value) and (rest or word == "not"):
            misused(BlockAsCondition(f"`{word}` is applied to a block"))
            if word == "not":
                return value == 0
            other = logical(word, *rest)
            return (value != 0) & (other != 0) if word == "and" else (value != 0) | (other != 0)
        if word == "not":
            return not value
        return logical(word, *rest) if rest and bool(value) == (word == "and") else value

    return {
        "range": _range,
        "min": _extreme(min, "minimum"),
        "max": _extreme(max, "maximum"),
        "_logical": logical,
        "_callable_here": callable_here,
        "_everywhere": lambda value: value.handle.data.all() if _is_block(value) else value,
    }


class _Logic(ast.NodeTransformer):
    """Send `and`, `or`, `not` and `assert` to functions that can tell a block from a scalar."""

    def _logical(self, node: ast.expr, word: str, operands: list[ast.expr]) -> ast.AST:
        nothing = ast.arguments([], [], None, [], [], None, [])
        delayed = [ast.Lambda(nothing, self.visit(operand)) for operand in operands]
        call = ast.Call(ast.Name("_logical", ast.Load()), [ast.Constant(word), *delayed], [])
        return ast.copy_location(call, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._logical(node, type(node.op).__name__.lower(), node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return self._logical(node, "not", [node.operand])
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.test = ast.Call(ast.Name("_everywhere", ast.Load()), [self.visit(node.test)], [])
        return node


class _Calls(ast.NodeTransformer):
    """Send each function that is called through `callable_here`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        lookup = ast.Call(ast.Name("_callable_here", ast.Load()), [node.func], [])
        node.func = ast.copy_location(lookup, node.func)
        return node


@functools.lru_cache(maxsize=256)
def _rewritten(function: types.FunctionType) -> types.CodeType:
    """The code that the interpreter runs for a kernel, with the line numbers of its source."""
    lines, first = inspect.getsourcelines(function)
    indented = lines[0][0].isspace()
    tree = ast.parse("".join(["if 1:\n", *lines] if indented else lines))
    definition = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    ast.increment_lineno(definition, first - 1 - indented)
    rewritten = interpreter.ASTTransformer().visit(_Logic().visit(_Calls().visit(definition)))
    module = ast.Module([rewritten], type_ignores=[])
    code = compile(ast.fix_missing_locations(module), function.__code__.co_filename, "exec")
    inner = (item for item in code.co_consts if isinstance(item, types.CodeType))
    return next(item for item in inner if item.co_name == definition.name)


def _runnable(builtins: dict[str, Any], function: types.FunctionType) -> types.FunctionType:
    """The function, on a copy of its globals. Triton would add its names, even a `T`, to the notebook's."""
    helpers = ("interpreter_semantic", "_InterpreterComparison")
    names = {name: getattr(interpreter, name, None) for name in helpers}
    names |= builtins | function.__globals__
    names["__interpreted__"] = not function.__module__.startswith("triton.")
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        names[name] = cell.cell_contents
    return types.FunctionType(_rewritten(function), names, None, function.__defaults__)


@contextlib.contextmanager
def interpreted(misused: Callable[[BlockAsCondition], None]) -> Iterator[None]:
    """Make `tl` compute, and jit functions callable, until the block ends.

    `misused` is told of `and`, `or` and `not` on a block. If it returns, they act on each element.
    """
    runnable = functools.cache(functools.partial(_runnable, _builtins(misused)))

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return runnable(self.fn)(*args, **kwargs)

    def bind(self: Any, block: Any, owner: Any = None) -> Any:  # for methods such as `x.max(1)`
        return self if block is None else functools.partial(self, block)

    def combining(method: Callable[..., Any]) -> Callable[..., Any]:
        def combine(self: Any, blocks: Any) -> Any:  # Triton would call the function unrewritten
            self.combine_fn = types.SimpleNamespace(fn=runnable(self.combine_fn.fn))
            return method(self, blocks)

        return combine

    reduce, scan = interpreter.ReduceOps, interpreter.ScanOps
    with contextlib.ExitStack() as stack:
        # `_patch_lang` patches the modules that it finds among a function's globals.
        both = types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
        stack.callback(interpreter._patch_lang(both).restore)
        # triton 3.6's own __index__ calls int() on an array, which NumPy 2.4 refuses.
        stack.enter_context(replaced(tl.tensor, __index__=_index, __bool__=_truth))
        stack.enter_context(replaced(tl, range=_range, dot=_naming_shapes(tl.dot)))
        stack.enter_context(replaced(reduce, generic_reduce=combining(reduce.generic_reduce)))
        stack.enter_context(replaced(scan, generic_scan=combining(scan.generic_scan)))
        for kind in KERNEL_TYPES:
            stack.enter_context(replaced(kind, __call__=call, __get__=bind))
        yield

"""Refuse code whose results may depend on more than its arguments, or that could forge a key.

This protects the keys. The sandbox protects the machine.
"""

import ast
import builtins
import re

from autograder.quiz.program import IMPORTS, Program, Unfit, free_names
from flashcourse.notebook import syntax

_MODULES = {
    *("__future__", "collections", "contextlib", "dataclasses", "fractions", "functools"),
    *("itertools", "math", "numpy", "operator", "scipy", "torch", "triton", "typing", "warnings"),
}
_BUILTINS = set(dir(builtins)) - {
    *("breakpoint", "compile", "delattr", "eval", "exec", "exit", "getattr", "globals", "hash"),
    *("help", "id", "input", "locals", "open", "quit", "setattr", "vars"),
}
_RANDOM = re.compile(r"rand(om|n|int|perm)?(_\w+)?|default_rng")
_INSIDE = re.compile(
    r"__(?!(init|call|future|iter|next|len|name|enter|exit)__)\w+|(f|gi|tb|cr)_(frame|back|globals|locals|code)"
    r"|os|sys|builtins|modules|ctypes\w*|attrgetter|methodcaller"
)


def check(program: Program) -> None:
    """Raises Unfit, with the first reason found."""
    defined = {name for statement in program.tree.body for name in syntax.bound_by(statement)}
    for statement in program.tree.body:
        for name in sorted(free_names(statement) - defined - IMPORTS.keys() - _BUILTINS):
            raise Unfit(f"uses `{name}`, which cannot be shown on the paper")
    for node in ast.walk(program.tree):
        if reason := _objection(node):
            raise Unfit(reason)


def _objection(node: ast.AST) -> str:
    words = []
    match node:
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            modules = [getattr(node, "module", None) or alias.name for alias in aliases]
            if others := [name for name in modules if name.partition(".")[0] not in _MODULES]:
                return f"imports `{others[0]}`"
            words = ".".join([*modules, *(alias.name for alias in aliases)]).split(".")
        case ast.Global():
            return "changes a global variable"
        case ast.Attribute(value, _, ast.Store() | ast.Del()):
            if ast.unparse(value) not in ("self", "ctx"):
                return f"changes `{ast.unparse(node)}`"
        case ast.Attribute(_, word):
            words = [word]
        case ast.Name(word) | ast.arg(word) | ast.FunctionDef(word) if word.startswith("__"):
            words = [word]
        case ast.Call(func) if ast.unparse(func).endswith("Config") and _sets_constants(node):
            return "is autotuned, so its block sizes depend on the GPU"
    if any(map(_RANDOM.fullmatch, words)):
        return "draws random numbers"
    return next((f"uses `{word}`" for word in words if _INSIDE.fullmatch(word)), "")


def _sets_constants(config: ast.Call) -> bool:
    return not config.args or ast.unparse(config.args[0]) != "{}"

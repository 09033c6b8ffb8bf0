"""Which lines a reader must follow to know what one line computes. In doubt, a line is included."""

import ast

from autograder.quiz.program import Program, on_its_line

_JUMPS = ast.Break | ast.Continue | ast.Return | ast.Raise


def _read(statement: ast.stmt) -> set[str]:
    names = (node for node in on_its_line(statement) if isinstance(node, ast.Name))
    whole = isinstance(statement, ast.AugAssign)
    return {node.id for node in names if whole or isinstance(node.ctx, ast.Load)}


def _root(node: ast.AST) -> set[str]:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _written(statement: ast.stmt) -> set[str]:
    """With the arrays that it may change in place."""
    names: set[str] = set()
    for node in on_its_line(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            names |= _root(node)
        elif isinstance(node, ast.keyword) and node.arg == "out":
            names |= _root(node.value)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and not (_root(call.func) == {"tl"} or _is_launch(statement)):
        names |= {name for part in (call.func, *call.args) for name in _root(part)}
    return names - {"np", "tl", "torch", "math"}


def _is_launch(statement: ast.stmt) -> bool:
    """A kernel returns nothing, and no question is about what a tensor holds."""
    call = getattr(statement, "value", None)
    return isinstance(call, ast.Call) and ast.unparse(call.func).endswith("]")


def only_assigned(program: Program, line: int) -> set[str]:
    """The names that this line reads, and that nothing but a plain assignment changes."""
    names = _read(program.statements[line])
    for statement in program.statements.values():
        in_part = any(
            isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
            for node in on_its_line(statement)
        )
        if in_part or not isinstance(statement, ast.Assign | ast.AugAssign):
            names -= _written(statement)
    return names


def read_by(program: Program, line: int) -> set[int]:
    """The lines of the same function that set a variable which this one reads."""
    if line not in program.statements:
        return set()
    read, function = _read(program.statements[line]), program.function_of(line)
    return {
        other
        for other, statement in program.statements.items()
        if program.function_of(other) == function and _written(statement) & read
    }


def needed_for(program: Program, line: int) -> set[int]:
    """This line, those that its values come from, and those that decide how often it runs."""
    statements, needed = program.statements, [line]
    tops = {n: getattr(program.around(n)[0], "name", "") for n in statements}
    functions = {n: program.function_of(n) for n in statements}
    reads = {n: _read(statement) for n, statement in statements.items()}
    writes = {n: _written(statement) for n, statement in statements.items()}
    callers = [tops[line]]
    for name in callers:  # which grows
        sites = [n for n in statements if name in reads[n] and n not in needed]
        needed += sites
        callers += sorted({tops[n] for n in sites} - set(callers))
    for at in needed:  # which grows too
        outer = [node for node in program.around(at) if node.lineno in statements]
        loops = [node for node in outer if isinstance(node, ast.For | ast.While)]
        last = (loops[0].end_lineno or at) if loops else at
        found = {node.lineno for node in outer}
        for other, statement in statements.items():
            if tops[other] != tops[at]:
                is_needed = tops[other] in reads[at] and not _is_launch(statements[at])
            elif functions[other] != functions[at]:
                is_needed = True
            else:
                has_effect = isinstance(statement, _JUMPS) or bool(writes[other] & reads[at])
                is_needed = other <= last and has_effect
            if is_needed:
                found.add(other)
        needed += sorted(found - set(needed))
    return set(needed)

"""One line is blanked: write it again."""

import ast
import copy
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autograder.quiz.calls import Call
from autograder.quiz.paper import Kind, Question
from autograder.quiz.program import Program
from autograder.quiz.running import Runner

GAP = "_" * 24
MAX_LINE = 120
_OPERATIONS = ast.BinOp | ast.Call | ast.Compare


@dataclass(frozen=True)
class Blank:
    question: Question
    printed: str
    """What is left of the line."""
    form: str

    def is_revealed_by(self, code: str) -> bool:
        """Whether this line of code holds what was blanked, even with other names."""
        stripped = (
            code.strip().removeprefix("el") if code.strip().startswith("elif") else code.strip()
        )
        try:
            tree = ast.parse(f"{stripped} pass" if stripped.endswith(":") else stripped)
        except SyntaxError:  # `else:`, `try:` or a decorator
            return False
        return any(
            _form(node) == self.form for node in ast.walk(tree) if isinstance(node, ast.expr)
        )


def _form(expression: ast.expr) -> str:
    """The expression with its variables numbered in order, so that renaming does not change it."""
    expression = copy.deepcopy(expression)
    numbers: dict[str, str] = {}
    for node in ast.walk(expression):
        if isinstance(node, ast.Name) and node.id not in ("min", "max", "sum"):
            node.id = numbers.setdefault(node.id, f"x{len(numbers)}")
    return ast.unparse(expression)


def _value(program: Program, line: int) -> ast.expr | None:
    """The part to be blanked, if the line is worth asking for."""
    statement = program.statements[line]
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr):
        return None
    if (
        not statement.value
        or not program.is_own(line)
        or len(program.lines[line].strip()) > MAX_LINE
    ):
        return None
    has_work = any(isinstance(node, _OPERATIONS) for node in ast.walk(statement.value))
    return statement.value if has_work else None


def _worth(program: Program, line: int, value: ast.expr) -> float:
    """Higher for a line with an idea in it, and lower for one that is mostly addresses."""
    nodes = list(ast.walk(value))
    arithmetic = sum(isinstance(node, ast.BinOp) for node in nodes)
    text = ast.unparse(value)
    return (
        min(arithmetic, 2)
        + program.in_loop(line)
        + any(word in text for word in ("exp", "log", "max", "sum", "dot", "@"))
        - 2 * any(word in text for word in ("strides", "zeros", "full", "empty"))
        - len(nodes) / 40
    )


def candidates(
    runner: Runner, calls: Sequence[Call], shown: Sequence[int], rng: random.Random
) -> Iterator[Blank]:
    """The best first. Each is a line that the result depends on, and that no other line shows."""
    program = runner.program
    values = {n: v for n in shown if n in program.statements and (v := _value(program, n))}
    worth = {n: _worth(program, n, value) + 2.5 * rng.random() for n, value in values.items()}
    for line in sorted(values, key=lambda n: -worth[n]):
        blank = _blank(program, line, values[line])
        if any(blank.is_revealed_by(program.lines[other]) for other in shown if other != line):
            continue
        without = program.with_line(line, "pass")
        if any(runner.differs(runner.original(c), runner.run(without, c)) for c in calls):
            yield blank


def _blank(program: Program, line: int, value: ast.expr) -> Blank:
    whole = program.lines[line]
    start = whole.encode()[: value.col_offset].decode()
    question = Question(
        Kind.BLANK,
        f"Part of line {line} of your answer to `{program.exercise}` is blanked. "
        "Write the whole line again.",
        key=whole.strip(),
        reason="This is the line that was handed in, and the code goes wrong without it. Accept "
        "any line that does the same, and pass over slips of syntax.",
        follow_up="What does each part of this line do? What would go wrong without it?",
        exercise=program.exercise,
        line=line,
        note="Any line that does the same is right.",
    )
    return Blank(question, start + GAP, _form(value))

"""Correct a failure with what only the course's own notebook can tell."""

import ast
import re

from flashcourse.core.attempt import statements_in
from flashcourse.core.checking import CheckFailed, Crashed, NotStarted
from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import Assignment, released


def _homes(exercise: str) -> list[Assignment]:
    return [assignment for assignment in released() if exercise in assignment.exercises]


def _made_by_a_demo(name: str, exercise: str) -> bool:
    demos = [cell for home in _homes(exercise) for cell in home.ungraded if syntax.is_demo(cell)]
    return any(name in syntax.defined_names(cell.partition("\n")[2]) for cell in demos)


def _starters_length(function: str, exercise: str) -> float:
    trees = [ast.parse(home.exercises[exercise].starter) for home in _homes(exercise)]
    nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    return max((statements_in(n) for n in nodes if n.name == function), default=float("inf"))


def explained(failure: CheckFailed, exercise: str) -> CheckFailed:
    if isinstance(failure, Crashed) and failure.name and _made_by_a_demo(failure.name, exercise):
        demo = (
            "A demo makes that name, but demo cells leave no names behind: define it in the answer."
        )
        return failure.amend(cause=f"{demo} {failure.verdict.cause}".strip())
    if isinstance(failure, NotStarted) and failure.stub:
        line, statements = failure.stub
        if statements > _starters_length(line[1], exercise):
            return CheckFailed(
                "the starter's `raise NotImplementedError` is still there",
                "You have written code around it. Delete that line.",
                lines=[line],
                exercise=exercise,
            )
    return failure


def without_hidden_prints(failure: CheckFailed, test: str, line: int) -> CheckFailed:
    """If the test failed on a hidden line, what the answer printed would give the inputs away."""
    markers = re.findall("(BEGIN|END) HIDDEN TESTS", "\n".join(test.splitlines()[:line]))
    return failure.amend(printed="") if markers[-1:] == ["BEGIN"] else failure

"""Which of the student's cells can change an exercise's verdicts."""

import ast
import re

from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import Exercise
from flashcourse.notebook.picking import Piece, Work


def needed(exercise: Exercise, work: Work) -> list[Piece]:
    """Its own cell, and each that defines a word which it, its tests or such a cell holds."""
    found = {piece for piece in work.pieces if exercise.name in piece.graded}
    return _closure(found, work, " ".join(test.source for test in exercise.tests))


def _closure(found: set[Piece], work: Work, text: str = "") -> list[Piece]:
    while True:
        words = set(re.findall(r"\w+", " ".join([text, *(piece.text for piece in found)])))
        more = {piece for piece in work.pieces if syntax.defined_names(piece.python) & words}
        if more <= found:
            return [piece for piece in work.pieces if piece in found]
        found = found | more


def _only_binds(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return all(alias.name != "*" for alias in statement.names)
    if isinstance(statement, ast.Assign):
        return not any(
            isinstance(node, ast.Call | ast.Attribute | ast.Subscript)
            for node in ast.walk(statement)
        )
    return isinstance(statement, ast.FunctionDef | ast.ClassDef)


def bearing_on(exercise: Exercise, work: Work) -> list[Piece]:
    """Those that it needs, and those that do more than define names, since they may do anything."""
    trees = {piece: syntax.parse(piece.python) for piece in work.pieces}
    acting = {p for p, tree in trees.items() if tree and not all(map(_only_binds, tree.body))}
    return _closure(acting | set(needed(exercise, work)), work)


def is_untouched(exercise: Exercise, work: Work) -> bool:
    """Whether the starter is all that there is, so that no test need be run."""
    starter, names = syntax.fingerprint(exercise.starter), syntax.defined_names(exercise.starter)
    return all(
        syntax.fingerprint(piece.python) == starter
        for piece in work.pieces
        if exercise.name in piece.graded or syntax.defined_names(piece.python) & names
    )

"""Which of a notebook's cells an answer uses, and which can change its verdicts."""

import ast
import functools
import re
from collections.abc import Callable, Iterable, Sequence, Set

from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import Exercise
from flashcourse.notebook.picking import Piece, Work


@functools.lru_cache(maxsize=256)
def _free_names(source: str) -> frozenset[str]:
    """The names that `source` reads and never assigns."""
    tree = syntax.parse(source)
    nodes = list(ast.walk(tree)) if tree else []
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return frozenset({node.id for node in names} - bound)


def _words(source: str) -> frozenset[str]:
    """Every word, even in a string or a comment, so that no use of a name is missed."""
    return frozenset(re.findall(r"\w+", source))


def used_by(
    answers: Iterable[str],
    cells: Sequence[str],
    ignored: Set[str] = frozenset(),
    names_in: Callable[[str], Set[str]] = _free_names,
) -> list[int]:
    """The positions of the cells that define a name which the answers use, directly or not.

    They come in the order in which they are found. The `ignored` names are not followed.
    """
    found: list[int] = []
    defined = [syntax.defined_names(cell) for cell in cells]
    followed, sources = set(ignored), list(answers)
    for source in sources:  # which grows as cells are found
        names = names_in(source) - followed
        followed |= names
        for position, cell in enumerate(cells):
            if position not in found and defined[position] & names:
                found.append(position)
                sources.append(cell)
    return found


def code_of(exercise: str, work: Work) -> list[str]:
    """The answer and the cells that its code uses. An earlier draft of the answer is left out."""
    answer = [piece.python for piece in work.pieces if exercise in piece.graded]
    others = [piece.python for piece in work.pieces if exercise not in piece.graded]
    return answer + [others[i] for i in used_by(answer, others, ignored={exercise})]


def _with_definitions(start: Set[Piece], work: Work, tests: Iterable[str] = ()) -> list[Piece]:
    """These pieces, and each that defines a word of theirs or of the tests, in the notebook's order."""
    cells = [piece.python for piece in work.pieces]
    used = used_by([*tests, *(piece.python for piece in start)], cells, names_in=_words)
    return [piece for i, piece in enumerate(work.pieces) if i in used or piece in start]


def needed(exercise: Exercise, work: Work) -> list[Piece]:
    """The exercise's own cell, and every cell that it or its tests may use."""
    own = {piece for piece in work.pieces if exercise.name in piece.graded}
    return _with_definitions(own, work, (test.source for test in exercise.tests))


def _only_binds(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return all(alias.name != "*" for alias in statement.names)
    if isinstance(statement, ast.Assign):
        return not any(
            isinstance(node, ast.Call | ast.Attribute | ast.Subscript)
            for node in ast.walk(statement)
        )
    return isinstance(statement, ast.FunctionDef | ast.ClassDef)


def affecting(exercise: Exercise, work: Work) -> list[Piece]:
    """The cells that it needs, and those that do more than define names, which may do anything."""
    trees = {piece: syntax.parse(piece.python) for piece in work.pieces}
    acting = {p for p, tree in trees.items() if tree and not all(map(_only_binds, tree.body))}
    return _with_definitions(acting | set(needed(exercise, work)), work)


def is_untouched(exercise: Exercise, work: Work) -> bool:
    """Whether the starter is all that there is, so that no test need be run."""
    starter, names = syntax.fingerprint(exercise.starter), syntax.defined_names(exercise.starter)
    return all(
        syntax.fingerprint(piece.python) == starter
        for piece in work.pieces
        if exercise.name in piece.graded or syntax.defined_names(piece.python) & names
    )

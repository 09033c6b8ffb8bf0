"""Which of a notebook's cells an answer uses, and which can change its verdicts."""

import ast
import functools
from collections.abc import Iterable, Sequence, Set

from flashcourse.notebook import comments, statements, syntax
from flashcourse.notebook.assignment import Exercise
from flashcourse.notebook.picking import Piece, Work
from flashcourse.notebook.statements import Statement

_PLOTTING = {"plt", "matplotlib", "mpl"}


@functools.lru_cache(maxsize=256)
def _free_names(source: str) -> frozenset[str]:
    """The names that `source` reads and never assigns."""
    tree = syntax.parse(source)
    nodes = list(ast.walk(tree)) if tree else []
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return frozenset({node.id for node in names} - bound)


def used_by(
    answers: Iterable[str],
    cells: Sequence[str],
    ignored: Set[str] = frozenset(),
) -> list[int]:
    """The positions of the cells that define a name which the answers use, directly or not.

    They come in the order in which they are found. The `ignored` names are not followed.
    """
    found: list[int] = []
    defined = [syntax.defined_names(cell) for cell in cells]
    followed, sources = set(ignored), list(answers)
    for source in sources:  # which grows as cells are found
        names = _free_names(source) - followed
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


def _union(sets: Iterable[Set[str]]) -> set[str]:
    return set().union(*sets)


class _Uses:
    """Follows names through the student's statements and the course's given ones."""

    def __init__(self, work: Work, given: Iterable[str]) -> None:
        self.given = [each for source in given for each in statements.of(source)]
        # To import again what the course has imported changes nothing.
        again = {each for each in self.given if each.is_import}
        self.cells = {
            piece: [each for each in statements.of(piece.python) if each not in again]
            for piece in work.pieces
        }
        self.all = [*self.given, *(each for cell in self.cells.values() for each in cell)]
        self.mutable = _union(each.binds for each in self.all if each.is_mutable)
        self.modules = _union(each.binds for each in self.all if each.is_import) - _PLOTTING
        self.runs = {piece: self._run_by(cell) for piece, cell in self.cells.items()}

    def _run_by(self, cell: list[Statement]) -> set[Statement]:
        """The cell's own statements, and the functions that they may call."""
        found = {each for each in cell if not each.is_function}
        while True:
            names = _union(each.reads for each in found)
            more = {each for each in self.all if each.is_function and each.binds & names} - found
            if not more:
                return found
            found |= more

    def _shared_by(self, piece: Piece) -> set[str]:
        return self.mutable & _union(s.shares for s in self.cells[piece] if not s.is_function)

    def _changed_by(self, piece: Piece) -> set[str]:
        bound = _union(each.binds for each in self.cells[piece])
        in_place = _union(each.stores | each.mutates & self.mutable for each in self.runs[piece])
        return bound | in_place | self._shared_by(piece)

    def may_do_anything(self, piece: Piece) -> bool:
        return any(
            s.introspects or s.sets_state or s.stores & self.modules for s in self.runs[piece]
        )

    def closure(self, start: Set[Piece], names: Set[str]) -> list[Piece]:
        """These pieces, and each that binds or changes a name in use, in the notebook's order."""
        found, used = set(start), set(names)
        changed = {piece: self._changed_by(piece) for piece in self.cells}
        before = -1
        while before < (before := len(found) + len(used)):
            used |= _union(each.reads for each in self.given if each.binds & used)
            found |= {piece for piece in self.cells if changed[piece] & used}
            for piece in found:
                used |= _union(each.reads for each in self.cells[piece])
                if self._shared_by(piece) & used:  # what it binds may be another name for that
                    used |= _union(each.binds for each in self.cells[piece])
        return [piece for piece in self.cells if piece in found]


def _tested_names(exercise: Exercise, work: Work) -> set[str]:
    """What the starter defines, and the other answers that the tests or the example name."""
    answers = {name for piece in work.pieces for name in piece.graded}
    named = statements.words(" ".join([exercise.example, *(t.source for t in exercise.tests)]))
    return {exercise.name, *syntax.defined_names(exercise.starter), *(answers & named)}


def needed(exercise: Exercise, work: Work, given: Iterable[str] = ()) -> list[Piece]:
    """The exercise's own cell, and every cell that binds or changes a name that it uses."""
    own = {piece for piece in work.pieces if exercise.name in piece.graded}
    return _Uses(work, given).closure(own, _tested_names(exercise, work))


def affecting(exercise: Exercise, work: Work, given: Iterable[str] = ()) -> list[Piece]:
    """The cells that it needs, and those whose effects cannot be told from the names in them."""
    uses = _Uses(work, given)
    start = {p for p in work.pieces if exercise.name in p.graded or uses.may_do_anything(p)}
    found = uses.closure(start, _tested_names(exercise, work))
    if any(each.introspects for piece in found for each in uses.cells[piece]):
        return list(work.pieces)
    return found


def is_untouched(exercise: Exercise, work: Work) -> bool:
    """Whether the starter is all that there is, so that no test need be run."""
    starter, names = comments.code_alone(exercise.starter), syntax.defined_names(exercise.starter)
    return all(
        comments.code_alone(piece.python) == starter
        for piece in work.pieces
        if exercise.name in piece.graded or syntax.defined_names(piece.python) & names
    )

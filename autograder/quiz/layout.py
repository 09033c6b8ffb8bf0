"""Which lines of a program fit on a page."""

import ast
import math
import random
from collections.abc import Iterable

from autograder.quiz.paper import Paper
from autograder.quiz.program import Program, Unfit, free_names, span
from flashcourse.notebook import syntax

# The style sheet in templates/papers.html makes room for this much code, on A4 and on Letter.
COLUMNS = 104
ROWS = 66
CAPTION_ROWS = 4
QUESTION_ROWS = 18


def rows(lines: Iterable[str]) -> int:
    """The height of a listing. A line that is too long wraps between words, and loses some room."""
    wrapped = (
        1 if len(line) <= COLUMNS else math.ceil(len(line) / (COLUMNS - 16)) for line in lines
    )
    return CAPTION_ROWS + sum(wrapped)


def shown(program: Program, rng: random.Random) -> tuple[list[int], tuple[str, ...]]:
    """The lines to print, and the functions that are left out.

    Of a long program, one of the student's own functions is printed, with all that it calls and the
    functions that call it.
    """
    units = program.tree.body
    if rows(program.lines.values()) <= ROWS:
        return list(program.lines), ()

    def own_lines(unit: ast.stmt) -> int:
        return sum(program.is_own(line) for line in span(unit) if line in program.statements)

    def uses(user: ast.stmt, used: ast.stmt) -> bool:
        return bool(free_names(user) & syntax.bound_by(used))

    for focus in sorted(units, key=lambda unit: -own_lines(unit) * rng.uniform(0.5, 1)):
        called, callers = [focus], [focus]
        for unit in called:  # both lists grow
            called += [other for other in units if other not in called and uses(unit, other)]
        for unit in callers:
            callers += [other for other in units if other not in callers and uses(other, unit)]
        left_out = [
            unit
            for unit in units
            if isinstance(unit, ast.FunctionDef) and unit not in (*called, *callers)
        ]
        lines = [line for unit in units if unit not in left_out for line in span(unit)]
        if own_lines(focus) and rows(program.lines[line] for line in lines) <= ROWS:
            return lines, tuple(unit.name for unit in left_out)
    raise Unfit("is too long to print")


def on_first_page(paper: Paper) -> int:
    """How many questions fit under the code. The others go on the second page."""
    used = sum(rows(text for _, text in listing.lines) for listing in paper.listings)
    return min(2, (ROWS - used) // QUESTION_ROWS)

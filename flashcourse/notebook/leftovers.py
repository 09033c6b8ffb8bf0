"""Find what an old given cell defined, today's do not, and the student's code still uses."""

import re
from collections.abc import Sequence

from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import GIVEN_PREFIX
from flashcourse.notebook.reading import Cell

_HEADING = "# The course no longer defines these, and your code uses them."


def _is_given(cell: Cell) -> bool:
    is_locked = cell.nbgrader.get("locked") and not cell.nbgrader.get("grade")
    return cell.kind == "code" and bool(is_locked or cell.source.startswith(GIVEN_PREFIX))


def of(old: Cell, own: Sequence[Cell], today: Sequence[Cell]) -> str:
    """The statements of `old` that the cells `own` need, as a cell's text. Empty if there are none."""
    if not _is_given(old) or not (tree := syntax.parse(old.source)):
        return ""
    given = {name for c in today if _is_given(c) for name in syntax.defined_names(c.source)}
    code = "\n".join(cell.source for cell in own if cell.kind == "code")
    lines, kept = old.source.split("\n"), []
    for statement in reversed(tree.body):
        if (syntax.bound_by(statement) - given) & set(re.findall(r"\w+", code)):
            first = min(n.lineno for n in [statement, *getattr(statement, "decorator_list", ())])
            kept.append("\n".join(lines[first - 1 : statement.end_lineno]))
            code += f"\n{kept[-1]}"
    return "\n".join([_HEADING, *reversed(kept)]) if kept else ""

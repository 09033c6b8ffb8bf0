"""Pick the student's own code out of a notebook, whatever has happened to its cells."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from flashcourse.notebook import renames, stamps, statements, syntax
from flashcourse.notebook.assignment import (
    DEBUG_PREFIX,
    GIVEN_PREFIX,
    TEST_PREFIX,
    Assignment,
    Exercise,
)
from flashcourse.notebook.reading import Cell, Unreadable

_RETURN = re.compile(r"^    return\b", re.MULTILINE)


class UnknownNotebook(Unreadable):
    """The file is a valid notebook, but has no work for this course in it."""


@dataclass(frozen=True)
class Piece:
    """One cell of the student's code, or several that were split and are joined again."""

    number: int
    """Position in the notebook, from 1."""
    text: str
    """The code as the student wrote it."""
    answer_cell: str = ""
    """The exercise whose answer cell this is, where the metadata says so."""
    graded: tuple[str, ...] = ()
    """The exercises for which this piece's definition is the one that counts."""

    @property
    def python(self) -> str:
        """What is run. A notebook that was never updated may have old names for our modules."""
        return syntax.to_python(renames.rewrite(self.text))

    @property
    def is_starter(self) -> bool:
        """Whether the starter's TODO is still where the work should be."""
        before, stub, _ = self.text.rpartition("raise NotImplementedError")
        todo = before.rstrip().rpartition("\n")[2].lstrip().startswith("# TODO")
        return bool(stub) and todo and not _RETURN.search(before.rpartition("\ndef ")[2])


@dataclass(frozen=True)
class Work:
    pieces: tuple[Piece, ...]
    notes: tuple[str, ...] = ()
    checked_at: dict[str, int] = field(default_factory=dict)
    """For each exercise, the position of its last check. Cells below it cannot disturb the answer."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The modules and data that came with the notebook, by their paths from its folder."""


def recognise(cells: Sequence[Cell], assignments: Sequence[Assignment]) -> Assignment:
    """The assignment that these cells are, judged by cell ids and by the functions defined."""
    seen = {cell.name for cell in cells}
    for cell in cells:
        if cell.kind == "code" and not syntax.is_demo(cell.source):
            seen |= syntax.defined_names(syntax.to_python(cell.source))
    labelled = {cell.name for cell in cells if cell.nbgrader}

    def likeness(assignment: Assignment) -> tuple[int, int, int]:
        names = assignment.exercises.keys()
        tests = {test.id for test in assignment.tests}
        return len(names & labelled), len(names & seen), len(tests & labelled)

    best, *others = sorted(assignments, key=likeness, reverse=True)
    if not any(likeness(best)):
        raise UnknownNotebook(
            "is not a notebook of this course: it has none of the course's exercises"
        )
    if others and likeness(others[0]) == likeness(best):
        raise Unreadable(f"could be either {best.name} or {others[0].name}")
    return best


def pick(cells: Sequence[Cell], assignment: Assignment) -> Work:
    """The answer cells and the cells that the student added, with a note for each repair."""
    notes: list[str] = []
    pieces = _join_splits(_own_code(cells, assignment, notes), assignment, notes)
    if not any(cell.nbgrader for cell in cells):
        notes.append("The cell metadata was missing; answers were found by their function names.")
    checked_at = {e.name: _last_check(e, cells) for e in assignment.exercises.values()}
    for exercise, last_check in checked_at.items():
        chosen = _choose(exercise, pieces, cells, last_check, notes)
        if chosen is None and not assignment.exercises[exercise].is_drill:
            notes.append(f"No cell defines {exercise}; it counts as not started.")
        pieces = [replace(p, graded=(*p.graded, exercise)) if p is chosen else p for p in pieces]
    notes += [
        f"Cell {piece.number} has magics or shell commands; the Python around them was run."
        for piece in pieces
        if syntax.to_python(piece.text).split() != piece.text.split()
    ]
    return Work(tuple(pieces), tuple(notes), checked_at)


def _last_check(exercise: Exercise, cells: Sequence[Cell]) -> int:
    test_ids = {test.id for test in exercise.tests}
    headers = tuple(f"{TEST_PREFIX} {test_id} " for test_id in test_ids)
    return max(
        (n for n, c in enumerate(cells, 1) if c.name in test_ids or c.source.startswith(headers)),
        default=len(cells),
    )


def _own_code(cells: Sequence[Cell], assignment: Assignment, notes: list[str]) -> list[Piece]:
    test_ids = {test.id for test in assignment.tests}
    course_code = [*assignment.given.values(), *assignment.ungraded]
    unchanged = {syntax.fingerprint(source) for source in course_code}
    pieces = []
    for number, cell in enumerate(cells, start=1):
        answer_cell = cell.name if cell.name in assignment.exercises else ""
        text = cell.source
        if cell.kind != "code":
            if not (answer_cell and answer_cell in syntax.defined_names(text)):
                continue
            notes.append(
                f"The answer cell for {answer_cell} was not a code cell; it was run as one."
            )
        if not text.strip() or syntax.is_demo(text) or syntax.fingerprint(text) in unchanged:
            continue
        if not answer_cell and (text.startswith(DEBUG_PREFIX) or "flashcourse.debug." in text):
            text = _without_debugging(text)
            # Only a definition that has been added to our cell can matter to an answer.
            if cell.source.startswith(DEBUG_PREFIX):
                text = _additions(text, assignment)
            if not text:
                continue
        locked = cell.name in test_ids or cell.name in assignment.given
        if not answer_cell and (locked or text.startswith((GIVEN_PREFIX, TEST_PREFIX))):
            text = _additions(text, assignment)
            if not text:
                continue
            if not stamps.has_its_checksum(cell):  # or else they are an older lesson's own
                notes.append(
                    f"Cell {number} is the course's; only the definitions added to it were run."
                )
        pieces.append(Piece(number, text, answer_cell))
    return pieces


def _without_debugging(source: str) -> str:
    """A cell without the statements that take up a failing case, or use what came of one."""
    cell, from_the_case = statements.of(syntax.to_python(source)), set[str]()
    kept = []
    for each in cell:
        debugs = "flashcourse.debug." in each.code or each.reads & from_the_case
        if debugs and not each.is_function and syntax.parse(each.code):
            from_the_case |= each.binds
        else:
            kept.append(each.code)
    return source if len(kept) == len(cell) else "\n".join(kept)


def _additions(source: str, assignment: Assignment) -> str:
    """Imports, functions and constants typed into a locked cell, which some editors allow."""
    python = syntax.to_python(source)
    tree = syntax.parse(python)
    ours = set().union(*map(syntax.defined_names, assignment.given.values()))
    theirs = []
    for node in tree.body if tree else []:
        is_definition = isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.Assign)
        if is_definition and syntax.bound_by(node) - ours:
            segment = ast.get_source_segment(python, node) or ""
            if not any(segment in test.source for test in assignment.tests):
                theirs.append(ast.unparse(node))
    return "\n".join(theirs)


def _join_splits(pieces: list[Piece], assignment: Assignment, notes: list[str]) -> list[Piece]:
    """Join a cell to the one before it when it only makes sense as its continuation."""
    joined: list[Piece] = []
    for piece in pieces:
        if joined and _continues(joined[-1], piece, assignment):
            first = joined.pop()
            notes.append(f"Cell {piece.number} continues cell {first.number}; they were joined.")
            piece = replace(first, text=f"{first.text}\n{piece.text}")
        joined.append(piece)
    return joined


def _continues(first: Piece, second: Piece, assignment: Assignment) -> bool:
    if syntax.parse(first.python) is not None:
        if syntax.parse(second.text) is not None:
            return False
        indented_answer = syntax.defined_names(second.python) & assignment.exercises.keys()
        if indented_answer:
            return False
    together = f"{first.text}\n{second.text}"
    # A cell cut right after a block's opening line becomes valid only with a later part.
    return any(
        syntax.parse(together + ending) is not None for ending in ("", "\n" + " " * 40 + "pass")
    )


def _choose(
    exercise: str, pieces: list[Piece], cells: Sequence[Cell], last_check: int, notes: list[str]
) -> Piece | None:
    """The definition that the student's own checks saw: the last one that was worked on."""
    broken = {p for p in pieces if syntax.parse(p.python) is None}
    own = [p for p in pieces if p.answer_cell == exercise]
    found = [
        p for p in pieces if exercise in syntax.defined_names(p.python) or p in broken and p in own
    ]
    if not found:
        return own[-1] if own else None
    started = [p for p in found if not p.is_starter] or found
    # An added cell that is not Python is a draft. The answer cell counts however it is broken.
    candidates = [p for p in started if p not in broken or p in own] or started
    # An added cell below the checks is an experiment, unless it is the only work there is.
    tested = [p for p in candidates if p.number <= last_check or p in own]
    chosen = (tested or candidates)[-1]
    if len(found) > 1:
        times = "twice" if len(found) == 2 else f"{len(found)} times"
        which = "the last one" if chosen is found[-1] else f"the one in cell {chosen.number}"
        notes.append(f"The answer cell for {exercise} appeared {times}; {which} was used.")
    elif chosen.answer_cell != exercise and any(cell.nbgrader for cell in cells):
        notes.append(f"{exercise} was not in its answer cell; cell {chosen.number} was used.")
    return chosen

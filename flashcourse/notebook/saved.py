"""Load the reader's own answer from a notebook that they have saved."""

from pathlib import Path
from typing import Any

from flashcourse.core.checking import NotStarted
from flashcourse.notebook.assignment import holding, released
from flashcourse.notebook.namespace import Namespace
from flashcourse.notebook.picking import pick
from flashcourse.notebook.reading import Unreadable, read_cells
from flashcourse.notebook.syntax import parse


def answer(exercise: str) -> Any:
    """The function `exercise`, as saved in its notebook in this folder."""
    assignment = holding(exercise, released())
    name = f"{assignment.name}.ipynb"
    # In an nbgrader course each notebook has a folder of its own.
    files = [path for path in (Path(name), Path("..", assignment.name, name)) if path.exists()]
    absent = "" if files else f" There is no such file in {Path.cwd()}, so copy yours there."
    missing = NotStarted(
        exercise,
        f"This demo uses your answer from {name}. Solve it in that notebook, and save.{absent}",
    )
    try:
        pieces = pick(read_cells(files[0]), assignment).pieces if files else ()
    except Unreadable:
        raise missing from None
    chosen = [piece for piece in pieces if exercise in piece.graded]
    if not chosen or chosen[0].is_starter or parse(chosen[0].python) is None:
        raise missing
    notebook = Namespace()
    for cell, source in assignment.given.items():
        notebook.define(f"<{name}: {cell}>", source)
    for piece in (*pieces, *chosen):
        notebook.define(f"<{name}: cell {piece.number}>", piece.python)
    if exercise not in notebook.namespace:
        raise missing
    return notebook.namespace[exercise]

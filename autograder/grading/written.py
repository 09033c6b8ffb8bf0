"""Find what a student wrote for the questions that a person marks."""

import re
from collections.abc import Sequence
from itertools import takewhile

from flashcourse.notebook.assignment import Question, without_secrets
from flashcourse.notebook.reading import Cell

_SOLUTION = re.compile(r"[^\n]*BEGIN SOLUTION.*?END SOLUTION[^\n]*", re.DOTALL)
_POINTS = re.compile(r" \([\d.]+ points?\)")
_STUB = re.compile(
    r"YOUR ANSWER HERE|# YOUR CODE HERE|# TODO: replace.*|raise NotImplementedError.*"
)


def _words(text: str) -> str:
    """A question's points may have changed since the notebook was handed out."""
    return _POINTS.sub("", " ".join(text.split()))


def own_prose(cells: Sequence[Cell], source: Sequence[Cell]) -> list[Cell]:
    """The text cells that the student added."""
    return [cell for cell in _added(cells, source) if cell.kind != "code"]


def answer(question: Question, cells: Sequence[Cell], source: Sequence[Cell]) -> list[Cell]:
    """Empty only if there is surely nothing to mark: in doubt, a person looks."""
    if question.is_task:
        return own_prose(cells, source)
    added = [cell for cell in _added(cells, source) if _STUB.sub("", cell.source).strip()]
    places = [i for i, cell in enumerate(cells) if cell.name == question.id]
    prompts = {cell.id for cell in source if cell.id and cell.source == question.prompt}
    asked_at = [
        i for i, cell in enumerate(cells) if cell.id in prompts or _is_prompt(cell, question)
    ]
    if not (places or asked_at):  # a notebook from before the question, or one that has lost it
        return [cell for cell in added if cell.kind != "code"]

    def is_theirs(cell: Cell) -> bool:
        return cell in added or not cell.source.strip()

    first, last = min(places or asked_at), max(places or asked_at)
    above = list(takewhile(is_theirs, reversed(cells[:first])))[::-1] if places else []
    below = list(takewhile(is_theirs, cells[last + 1 :]))
    filled = [cells[i] for i in places if _is_filled(cells[i], question, source)]
    if found := [cell for cell in (*above, *filled, *below) if cell.source.strip()]:
        return found
    # The answer cell is blank, so the answer may be anywhere from the question on.
    texts = {cell.id: _words(cell.source) for cell in source if cell.id and cell.kind != "code"}

    def is_written_in(cell: Cell) -> bool:
        ours, now = texts.get(cell.id, ""), _words(cell.source)
        is_ours = ours and not cell.nbgrader.get("solution")
        return bool(is_ours) and now != ours and (cell.id in prompts or ours in now)

    rest = cells[min(asked_at or places) :]
    return [cell for cell in rest if cell in added or is_written_in(cell)]


def _added(cells: Sequence[Cell], source: Sequence[Cell]) -> list[Cell]:
    """The cells of any kind that are not the course's."""
    texts = {"", *(_words(without_secrets(cell.source)) for cell in source)}
    names = {name for cell in source for name in (cell.id, cell.name) if name}
    return [cell for cell in cells if cell.name not in names and _words(cell.source) not in texts]


def _is_prompt(cell: Cell, question: Question) -> bool:
    """By its heading, which lasts where an editor has dropped the ids."""
    return cell.source.startswith(f"### Question: `{question.id}`")


def _is_filled(cell: Cell, question: Question, source: Sequence[Cell]) -> bool:
    ours = next(cell for cell in source if cell.name == question.id)
    given = _SOLUTION.sub("", ours.source).splitlines() if _SOLUTION.search(ours.source) else []
    own = (line for line in cell.source.splitlines() if line not in given)
    return any(_STUB.sub("", line).strip() for line in own)

"""Carry a reader's quiz reply, guess, opened hints and earlier code over to a cell's new version."""

import re
from typing import Any

from flashcourse.notebook import folds
from flashcourse.notebook.reading import Cell, mapping

_THE_COURSES = ("example", "seconds", "within", "predict")


def of(cell: Cell) -> dict[str, Any]:
    """What the panel has stored in a cell's settings."""
    return {name: value for name, value in cell.settings.items() if name not in _THE_COURSES}


def question_in(cell: Cell) -> str:
    """The words of a quiz or a prediction, on one line."""
    quiz = folds.quiz_in(cell)
    # A translated prediction begins with another word in bold.
    text = quiz.question if quiz else re.split(r"(?m)^\*\*[^*\n]+:\*\*", cell.source)[-1]
    return " ".join(re.sub(r"</?abbr\b[^>]*>|\*\*", "", text).split())


def carried(old: Cell, new: Cell) -> dict[str, Any] | None:
    """None if they would not mean the same in `new`, which is in the language of `old`."""
    stored = of(old)
    if old.source == new.source:
        return stored
    if "guess" in stored and not folds.is_prediction(new):
        return None
    if "reply" in stored:
        reply = mapping(stored["reply"])
        given = _same_reply(reply.get("given"), folds.quiz_in(old), folds.quiz_in(new))
        return None if given is None else stored | {"reply": reply | {"given": given}}
    return stored


def _same_reply(given: object, old: folds.Quiz | None, new: folds.Quiz | None) -> object:
    """A reply is the text of a number, or the positions of the chosen options."""
    if not (old and new) or old.kind != new.kind:
        return None
    if old.kind == "number":
        before, after = ([o.value for o in quiz.options if o.right] for quiz in (old, new))
        return given if before == after else None
    if not isinstance(given, list) or any(n not in range(len(old.options)) for n in given):
        return None
    places = [_place_of(int(n), old, new) for n in given]
    return None if None in places else places


def _place_of(position: int, old: folds.Quiz, new: folds.Quiz) -> int | None:
    """Where an option is now: under its label, or reworded in the same position."""
    option = old.options[position]
    before, after = ([each.label for each in quiz.options] for quiz in (old, new))
    if option.label in after:
        place = after.index(option.label)
    elif len(before) == len(after) and after[position] not in before:
        place = position
    else:
        return None
    same_numbers = re.findall(r"\d+", option.label) == re.findall(r"\d+", after[place])
    return place if same_numbers and new.options[place].right == option.right else None

"""A lesson's quizzes and predictions, and the keys under which a browser stores the replies.

A key changes with its question's wording. The first site stored a reply without its question, so
its questions are in early_questions.json, which never changes.
"""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autograder.formats import storage
from flashcourse.notebook import folds, replies
from flashcourse.notebook.reading import Cell

_SAME_QUESTION = 0.25
"""The share of their words that two wordings have in common."""


@dataclass(frozen=True)
class Question:
    key: str
    text: str
    labels: tuple[str, ...] = ()
    """Of a quiz's options. A prediction has none."""
    right: tuple[bool, ...] = ()

    @property
    def kind(self) -> str:
        return "quiz" if self.labels else "guess"


def in_cells(cells: Sequence[Cell]) -> Iterator[tuple[int, Question]]:
    for at, cell in enumerate(cells):
        if quiz := folds.quiz_in(cell):
            options = [(option.label, option.right) for option in quiz.options]
            key = storage.digest((" ".join(quiz.question.split()), options))[:12]
            labels, right = zip(*options, strict=True)
            yield at, Question(key, replies.question_in(cell), labels, right)
        elif folds.is_prediction(cell):
            key = storage.digest(folds.PREDICT.split(cell.source)[-1].split())[:12]
            yield at, Question(key, replies.question_in(cell))


@functools.cache
def early(lesson: str) -> tuple[Question, ...]:
    stored = json.loads(Path(__file__).with_name("early_questions.json").read_bytes())
    rows = stored.get(lesson, ())
    return tuple(Question(key, text, *map(tuple, options)) for key, text, *options in rows)


def _has_the_same_options(old: Question, new: Question) -> bool:
    """Whether a reply, which gives positions, would mean the same."""
    return old.right == new.right and all(
        before == after
        or before not in new.labels
        and re.findall(r"\d+", before) == re.findall(r"\d+", after)
        for before, after in zip(old.labels, new.labels, strict=True)
    )


def _likeness(old: Question, new: Question) -> float:
    if not _has_the_same_options(old, new):
        return 0
    first, second = (
        set(re.findall(r"\w+", " ".join((each.text, *each.labels)).lower())) for each in (old, new)
    )
    return len(first & second) / max(len(first | second), 1)


def earlier_keys(lesson: str, today: Sequence[Question]) -> dict[str, str]:
    """For each question that has been reworded, the key of its first wording."""
    kept = {each.key for each in early(lesson)} & {each.key for each in today}
    pairs = [(_likeness(old, new), old.key, new.key) for old in early(lesson) for new in today]
    found: dict[str, str] = {}
    for likeness, old, new in sorted(pairs, reverse=True):
        if likeness >= _SAME_QUESTION and not {old, new} & {*kept, *found, *found.values()}:
            found[new] = old
    return found

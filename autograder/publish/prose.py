"""Expand the short forms in a lesson's Markdown: glossary terms, hints and quizzes.

All three become plain HTML, so they work with no kernel, no script and no network.
"""

import html
import re

from autograder.formats.errors import Refused
from flashcourse.frontend.languages.tooltips import expand
from flashcourse.notebook.folds import CURTAIN, HINT, RESET, RIGHT, WRONG, quantity

_OPTION = re.compile(r"^- \[([ x])\] ", re.MULTILINE)


class BuildError(Refused):
    """A mistake in a lesson's source."""


def tooltips(text: str) -> str:
    """`[[term]]` and `[[term|words shown]]` become words with the definition as a tooltip."""
    try:
        return expand(text)
    except LookupError as error:
        raise BuildError(str(error)) from None


def _fold(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body.strip()}\n\n</details>"


def hints(text: str, exercise: str) -> str:
    """A numbered list becomes folds, each inside the last, followed by how to start over."""
    steps = re.split(r"^\d+\. ", text, flags=re.MULTILINE)[1:]
    if len(steps) < 2:
        raise BuildError(f"{exercise} needs a numbered list of at least two hints")
    folded = ""
    for number, step in reversed(list(enumerate(steps, start=1))):
        body = re.sub(r"^ {3}", "", step, flags=re.MULTILINE).strip()
        folded = _fold(HINT.format(number=number, count=len(steps)), f"{body}\n\n{folded}")
    return f"{CURTAIN}{folded}\n\n{_fold('Start over', RESET.format(exercise=exercise))}"


def quiz(text: str, within: object = None) -> str:
    """A question, then `- [x] option :: why` lines, become options that open to explain."""
    question, *parts = _OPTION.split(text)
    marks, options = parts[::2], parts[1::2]
    if "x" not in marks or not all("::" in option for option in options):
        raise BuildError(f"a quiz needs an [x], and a `:: reason` for each option: {question[:60]}")
    pairs = [[" ".join(part.split()) for part in option.split("::", 1)] for option in options]
    if within is not None:
        _require_numbers([label for label, _ in pairs], marks, within, question[:60])
    folds = []
    for mark, (label, reason) in zip(marks, pairs, strict=True):
        verdict = RIGHT if mark == "x" else WRONG
        folds.append(_fold(html.escape(label), f"> **{verdict}** {reason}"))
    return CURTAIN + "\n\n".join([question.strip(), *folds])


def _require_numbers(labels: list[str], marks: list[str], within: object, question: str) -> None:
    numbers = [number for label in labels if (number := quantity(label))]
    if len(numbers) < len(labels) or len({unit for _, unit in numbers}) > 1:
        raise BuildError(f"with `within`, each option is a number, in one unit: {question}")
    if not isinstance(within, int | float) or within < 0 or marks.count("x") > 1:
        raise BuildError(f"a number needs one [x], and a `within` of 0 or more: {question}")
    right = numbers[marks.index("x")][0]
    if sum(abs(value - right) <= within for value, _ in numbers) > 1:
        raise BuildError(f"a wrong option is within {within:g} of the right one: {question}")

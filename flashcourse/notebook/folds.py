"""Read hints and quizzes back from the folds that show them in any editor."""

import html
import re
from dataclasses import dataclass

from flashcourse.notebook.reading import Cell

CURTAIN = (
    "<!-- The answers are further down. Press Shift+Enter to close this cell unread."
    + "\n" * 40
    + "-->\n\n"
)
"""A cell of folds begins with this, so that a double click shows none of the answers."""

HINT = "Hint {number} of {count}"
RESET = (
    "Type `%%reset_answer {exercise}` as the first line of the answer cell and run it. "
    "The starter comes back, and what you had is kept in the folder `saved_answers`."
)
RIGHT, WRONG = "✓ Right.", "✗ No."
PREDICT = re.compile(r"^\*\*Predict:\*\*", re.MULTILINE)

_COMMENT = re.compile(r"\A\s*<!--.*?-->", re.DOTALL)
_FOLD = re.compile(r"<details><summary>.*?</summary>|</details>")
_OPTION = re.compile(
    r"<details><summary>([^\n]*)</summary>\s*> \*\*([✓✗])[^*]*\*\*(.*?)</details>", re.DOTALL
)
_QUANTITY = re.compile(r"([-−]?\d+(?:[.,]\d+)?)(?:\s+|(?=%)|$)(\D*)")


@dataclass(frozen=True)
class Option:
    label: str
    """Plain text."""
    right: bool
    reason: str
    value: float | None = None


@dataclass(frozen=True)
class Quiz:
    kind: str
    """"single", "multiple" or "number". The wrong options of a number are its known mistakes."""
    question: str
    options: tuple[Option, ...]
    within: float = 0
    unit: str = ""


def without_curtain(text: str) -> str:
    return _COMMENT.sub("", text)


def is_prediction(cell: Cell) -> bool:
    """A translated one is marked in its settings."""
    asks = PREDICT.search(cell.source) or cell.settings.get("predict")
    return cell.kind == "markdown" and bool(asks)


def hints_in(text: str, exercise: str) -> tuple[str, ...]:
    """The exercise's hints, if `text` holds them. The last fold is no hint: it says how to reset."""
    parts = _FOLD.split(text)[1:] if f"%%reset_answer {exercise}`" in text else []
    return tuple(part.strip() for part in parts if part.strip())[:-1]


def quantity(label: str) -> tuple[float, str] | None:
    """The number and the unit in a label such as "3.2 GB"."""
    match = _QUANTITY.fullmatch(label)
    return (float(match[1].replace(",", ".").replace("−", "-")), match[2]) if match else None


def quiz_in(cell: Cell) -> Quiz | None:
    found = [
        (html.unescape(label), sign == "✓", reason.strip())
        for label, sign, reason in _OPTION.findall(cell.source)
    ]
    rights = sum(right for _, right, _ in found)
    if cell.kind != "markdown" or not rights:
        return None
    question = without_curtain(cell.source).partition("<details>")[0].strip()
    within = cell.settings.get("within")
    numbers = [number for label, *_ in found if (number := quantity(label))]
    if isinstance(within, int | float) and rights == 1 and len(numbers) == len(found):
        options = [Option(*each, value) for each, (value, _) in zip(found, numbers, strict=True)]
        unit = next(unit for each, (_, unit) in zip(options, numbers, strict=True) if each.right)
        return Quiz("number", question, tuple(options), within, unit)
    kind = "single" if rights == 1 else "multiple"
    return Quiz(kind, question, tuple(Option(*each) for each in found))

"""The `%%reset_answer` cell magic: put the starter back, and keep a copy of what it replaces."""

import itertools
from pathlib import Path
from typing import Any

from flashcourse.core import paths
from flashcourse.core.checking import CheckFailed
from flashcourse.core.speech import say
from flashcourse.notebook import comments, syntax
from flashcourse.notebook.assignment import holding, released

SAVED = Path(paths.SAVED_ANSWERS)


def save_copy(exercise: str, source: str, beside: Path = Path()) -> Path:
    """Write `source` to a new file; an earlier copy is never replaced."""
    (beside / SAVED).mkdir(exist_ok=True)
    names = (beside / SAVED / f"{exercise}_{number}.py" for number in itertools.count(1))
    path = next(name for name in names if not name.exists())
    with path.open("x", encoding="utf-8") as file:
        file.write(source)
    return path


def with_a_body(lines: list[str]) -> list[str]:
    """IPython refuses a cell magic that has nothing below it."""
    return [*lines, "\n"] if len(lines) == 1 and lines[0].startswith("%%reset_answer") else lines


def run(shell: Any, line: str, cell: str | None) -> None:
    exercise = line.strip()
    try:
        starter = comments.rewrite(holding(exercise, released()).exercises[exercise].starter, say)
    except LookupError as error:
        usage = "Write the exercise's name after it, as in: %%reset_answer flash_attention"
        raise CheckFailed(f"nothing was reset. {error}", usage) from None
    defined = syntax.defined_names(syntax.to_python(cell or ""))
    others = [name for each in released() for name in each.exercises if name in defined]
    if others and exercise not in others:
        advice = f"This cell holds {others[0]}. To reset that, write: %%reset_answer {others[0]}"
        raise CheckFailed(f"nothing was reset, since this is not the cell of {exercise}", advice)
    if cell is None:
        # With one % the rest of the cell is not passed to us, so it cannot be saved or replaced.
        shell.set_next_input(starter)
        print(say(f"The starter of {exercise} is in a new cell below."))
        return
    try:
        kept = f" What you had is saved in {save_copy(exercise, cell)}" if cell.strip() else ""
    except OSError as error:
        raise CheckFailed(f"nothing was reset, since no copy could be saved: {error}") from None
    shell.set_next_input(starter, replace=True)
    shell.user_ns.pop(exercise, None)  # or its checks would go on passing
    print(say(f"{exercise} is back at its starter.{kept}"))

"""The files that a student sends, made from the course's released and source notebooks."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.oracle.world import QUESTION, Files, Work

Cell = dict[str, Any]


def name_of(cell: Cell) -> str:
    return cell["metadata"].get("nbgrader", {}).get("grade_id", "")


def find(cells: list[Cell], name: str) -> Cell:
    return next(cell for cell in cells if name_of(cell) == name)


def text_of(cell: Cell) -> str:
    return "".join(cell["source"])


def deserved(answer: str) -> str:
    """The mark that a marker gives, on reading this."""
    match = re.search(r"deserves (\d)", answer)
    return match[1] if match else ""


def edited(notebook: bytes, change: Callable[[list[Cell]], object]) -> bytes:
    content = json.loads(notebook)
    change(content["cells"])
    return json.dumps(content, indent=1).encode()


def files_of(work: Work, course: Path) -> Files:
    path = f"{work.notebook}/{work.notebook}.ipynb"
    solved = json.loads((course / "source" / path).read_bytes())["cells"]

    def fill(cells: list[Cell]) -> None:
        for exercise in work.solved:
            answer = text_of(find(solved, exercise))
            find(cells, exercise)["source"] = re.sub(r".*(BEGIN|END) SOLUTION.*\n?", "", answer)
        if work.prose is not None:
            find(cells, QUESTION)["source"] = f"This answer deserves {work.prose}."

    return {f"{work.notebook}.ipynb": edited((course / "release" / path).read_bytes(), fill)}

"""Tell the course's text from a student's, in a notebook of any age.

A notebook's metadata holds its stamp: a digest of each cell as the course wrote it. So the lessons
can change freely, and no history of them is kept. The two releases that had no stamps are the
exception: theirs are in early_stamps.json, which never changes.
"""

import functools
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from flashcourse.core.version import __version__
from flashcourse.notebook.reading import Cell, Document, mapping

Stamp = dict[str, str]
"""The digest of each cell, by its id."""

# The notebooks for Colab have their links to other notebooks rewritten, in one of these two ways.
_LINK = re.compile(r"\[([^\[\]]*)\]\([^()\s]*\.ipynb[^()\s]*\)| \(`[\w.-]+\.ipynb`\)")


def digest(kind: str, source: str) -> str:
    """Spacing does not count, since editors change it."""
    words = _LINK.sub(r"\1", source).split()
    return hashlib.sha256(" ".join([kind, *words]).encode()).hexdigest()[:12]


def of_cells(cells: Iterable[Cell]) -> Stamp:
    return {cell.id: digest(cell.kind, cell.source) for cell in cells}


def settings(notebook: Document) -> dict[str, Any]:
    """The course's own part of a notebook's metadata."""
    return mapping(mapping(notebook.get("metadata")).get("flashcourse"))


def parse(stored: object) -> Stamp:
    return {cell: str(value) for cell, value in mapping(stored).items()}


def read(notebook: Document) -> Stamp:
    """Empty if the notebook has none."""
    return parse(settings(notebook).get("stamp"))


def write(notebook: Document, stamp: Stamp) -> None:
    ours = settings(notebook) | {"stamp": stamp, "version": __version__}
    notebook["metadata"] = mapping(notebook.get("metadata")) | {"flashcourse": ours}


def is_from_a_later_version(notebook: Document) -> bool:
    theirs, ours = (
        [int(number) for number in re.findall(r"\d{1,9}", str(version))[:3]]
        for version in (settings(notebook).get("version"), __version__)
    )
    return theirs > ours


@functools.cache
def _early() -> dict[str, list[Stamp]]:
    return dict(json.loads(Path(__file__).with_name("early_stamps.json").read_bytes()))


def likeliest(lesson: str, cells: Iterable[Cell], others: Iterable[Stamp]) -> Stamp:
    """For a notebook with no stamp: the one, early or among `others`, that fits its cells best."""
    present = {digest(cell.kind, cell.source) for cell in cells}

    def fit(stamp: Stamp) -> tuple[int, int]:
        return len(present.intersection(stamp.values())), -len(stamp)

    return max([*others, *_early().get(lesson, [])], key=fit, default={})


def checksum(cell: Cell) -> str:
    """nbgrader's checksum of a cell. Students have no nbgrader to ask."""
    flags = cell.nbgrader
    grade, solution = bool(flags.get("grade")), bool(flags.get("solution"))
    locked = not solution and (grade or bool(flags.get("locked")))
    parts = [cell.source, cell.kind, grade, solution, locked, cell.name]
    if grade and isinstance(points := flags.get("points"), int | float):
        parts.append(f"{points}.0" if isinstance(points, int) else points)
    text = "".join(map(str, parts))
    return hashlib.md5(text.encode(errors="replace"), usedforsecurity=False).hexdigest()


def has_its_checksum(cell: Cell) -> bool:
    """Whether a cell is as nbgrader released it."""
    return cell.nbgrader.get("checksum") == checksum(cell)

"""Tell what a file is from what is in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from autograder.formats.files import File, is_zip, looks_like_work, unpack, unreadable
from flashcourse.notebook.assignment import Assignment
from flashcourse.notebook.picking import UnknownNotebook, recognise
from flashcourse.notebook.reading import Cell, Unreadable, parse_cells

_NUMBERED = re.compile(r"(?:-| ?\()(\d{1,9})\)?\.ipynb$")


@dataclass(frozen=True)
class Content:
    file: File
    notebook: str | None
    """For a file with a problem, a guess from its name or from what is left of it."""
    problem: str = ""
    may_be_work: bool = True
    """False for a PDF, a picture or a scratch notebook, which matter only if nothing else came."""
    untouched: bool = False
    cells: Sequence[Cell] = ()


def examine(file: File, assignments: Sequence[Assignment]) -> Iterator[Content]:
    """One content for a file, or one for each file in a ZIP."""
    try:
        members = unpack(file) if is_zip(file.parts[-1]) else [file]
    except Unreadable as error:
        members = [unreadable(file, str(error))]
    return (examine_one(member, assignments) for member in members)


def examine_one(file: File, assignments: Sequence[Assignment]) -> Content:
    data = b""
    try:
        data = file.read()
        cells = parse_cells(data)
        assignment = recognise(cells, assignments)
    except UnknownNotebook as error:
        return Content(file, None, f"The file {file} {error}.", may_be_work=False)
    except Unreadable as error:
        guess = _guess(file, data, assignments)
        return Content(file, guess, f"The file {file} {error}.", looks_like_work(file, data))
    answers = [cell for cell in cells if cell.name in assignment.exercises]
    untouched = bool(answers) and all(
        "raise NotImplementedError" in cell.source for cell in answers
    )
    return Content(file, assignment.name, untouched=untouched, cells=cells)


class Naming(IntEnum):
    """Of several files for one notebook, handed in together, the best named one is meant."""

    COPY = 0
    OTHER = 1
    RIGHT = 2


def naming(path: str, notebook: str) -> Naming:
    stem = _NUMBERED.sub("", path.lower()).removesuffix(".ipynb").rpartition("/")[2]
    if re.search(r"(?<![a-z])(copy|backup|old)\d*$|(?<![a-z])copy[ _]of", stem):
        return Naming.COPY
    right = stem.endswith(notebook.lower()) or stem.rpartition("_")[2] == notebook.partition("_")[0]
    return Naming.RIGHT if right else Naming.OTHER


def upload_number(path: str) -> int:
    """What an LMS or a browser adds to a name that it has seen before."""
    match = _NUMBERED.search(path)
    return int(match[1]) if match else 0


def _guess(file: File, data: bytes, assignments: Sequence[Assignment]) -> str | None:
    labels = {label.decode() for label in re.findall(rb'"grade_id":\s*"(\w+)"', data)}
    by_label = [a.name for a in assignments if labels & a.exercises.keys()]
    by_name = [a.name for a in assignments if a.name.lower() in str(file).lower()]
    guesses = by_label or by_name
    return guesses[0] if len(guesses) == 1 else None

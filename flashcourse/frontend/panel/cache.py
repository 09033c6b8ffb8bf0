"""A cache of verdicts, each stored under a digest of everything that it depends on.

So a verdict is found again after a restart or an undo, and never for code that has changed.
"""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from flashcourse.core import digests, files
from flashcourse.notebook.assignment import Assignment, Exercise
from flashcourse.notebook.dependence import affecting
from flashcourse.notebook.picking import Work

FOLDER = ".flashcourse-verdicts"
MAX_FILES = 1000

Marks = list[dict[str, Any]]
"""One exercise's marks, as the panel gets them."""


def key(assignment: Assignment, exercise: Exercise, work: Work) -> str:
    """A digest of the tests and of the code that the verdicts depend on. The panel calls it `basis`."""
    last_check = work.checked_at[exercise.name]
    pieces = affecting(exercise, work, assignment.given.values())
    code = [(piece.text, piece.graded, piece.number <= last_check) for piece in pieces]
    facts = (digests.of_checks(), assignment.given, exercise.tests, code)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def load(folder: Path, digest: str) -> Marks | None:
    try:
        marks = json.loads((folder / FOLDER / f"{digest}.json").read_bytes())
    except (OSError, ValueError):
        return None
    return marks if isinstance(marks, list) else None


def save(folder: Path, digest: str, marks: Marks) -> None:
    """In a folder that cannot be written, the checks are simply run again."""
    with contextlib.suppress(OSError):
        files.write(folder / FOLDER / f"{digest}.json", json.dumps(marks), durable=False)
        by_age = sorted((folder / FOLDER).iterdir(), key=lambda file: file.stat().st_mtime)
        for old in by_age[:-MAX_FILES]:
            old.unlink()

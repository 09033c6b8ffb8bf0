"""Verdicts that have been given, filed under a digest of all that they depend on.

So a verdict is found again after a restart or an undo, and never for code that has changed.
"""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from flashcourse.core import digests, files
from flashcourse.notebook.assignment import Assignment, Exercise
from flashcourse.notebook.dependence import bearing_on
from flashcourse.notebook.picking import Work

FOLDER = ".flashcourse-verdicts"
MAX_FILES = 1000

Told = list[dict[str, Any]]
"""One exercise's marks, as the panel gets them."""


def basis(assignment: Assignment, exercise: Exercise, work: Work) -> str:
    last_check = work.checked_at[exercise.name]
    code = [(p.text, p.graded, p.number <= last_check) for p in bearing_on(exercise, work)]
    facts = (digests.of_checks(), assignment.given, exercise.tests, code)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def recall(folder: Path, key: str) -> Told | None:
    try:
        marks = json.loads((folder / FOLDER / f"{key}.json").read_bytes())
    except (OSError, ValueError):
        return None
    return marks if isinstance(marks, list) else None


def keep(folder: Path, key: str, marks: Told) -> None:
    """In a folder that cannot be written, the checks are simply run again."""
    with contextlib.suppress(OSError):
        files.write(folder / FOLDER / f"{key}.json", json.dumps(marks), durable=False)
        by_age = sorted((folder / FOLDER).iterdir(), key=lambda file: file.stat().st_mtime)
        for old in by_age[:-MAX_FILES]:
            old.unlink()

"""The folder in which a student works."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flashcourse.cli import lessons
from flashcourse.cli.lessons import Lesson
from flashcourse.core import files, paths
from flashcourse.frontend import languages
from flashcourse.frontend.panel import cache
from flashcourse.notebook import stamps
from flashcourse.notebook.reading import Unreadable, mapping

# By file name, a digest of each notebook as it was copied. Also the "language" and the "stamps".
_RECORD = ".flashcourse.json"
# Where version 0.1 put the new copy of a notebook that had work in it.
_UPDATED = "updated"

Say = Callable[[str], None]


@dataclass
class Summary:
    copied: int = 0
    updated: int = 0
    kept: int = 0


def _digest(file: Path) -> str:
    """Empty for what cannot be read."""
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return ""


def _record(folder: Path) -> dict[str, Any]:
    try:
        return mapping(json.loads((folder / _RECORD).read_bytes()))
    except (OSError, ValueError, RecursionError):
        return {}


def language_of(folder: Path) -> str:
    """The language that was last asked for, if the course still has it."""
    chosen = str(_record(folder).get("language"))
    return chosen if chosen in languages.available() else languages.ENGLISH


def update(folder: Path, language: str, say: Say) -> Summary:
    """Copy the notebooks that `folder` lacks, and give the others today's text."""
    record, summary = _record(folder), Summary()
    installed = {file.name: Lesson(file.stem) for file in sorted(paths.NOTEBOOKS.glob("*.ipynb"))}
    fresh = {name: lesson.in_language(language) for name, lesson in installed.items()}
    folder.mkdir(parents=True, exist_ok=True)
    for remark in _empty_updated(folder, record, installed, language):
        say(remark)
    noted = mapping(record.get("stamps"))
    record = {name: record[name] for name in installed if name in record}
    for name, lesson in installed.items():
        file, content = folder / name, lessons.to_bytes(fresh[name])
        digest = hashlib.sha256(content).hexdigest()
        if _digest(file) == digest:
            summary.kept += 1
        elif not file.exists() or _digest(file) == record.get(name):
            files.write(file, content)
            summary.copied += 1
        elif _report(lessons.update(file, lesson, language, stamps.parse(noted.get(name))), say):
            summary.updated += 1
        else:
            summary.kept += 1
            continue
        noted[name] = stamps.read(fresh[name])
        if _digest(file) == digest:
            record[name] = digest
    for file in sorted(folder.glob("*.ipynb")):
        if file.name not in installed:
            with contextlib.suppress(Unreadable):  # a file that is not ours may be anything
                _report(lessons.update_any(file), say)
    record |= {"language": language, "stamps": noted}
    files.write(folder / _RECORD, json.dumps(record, sort_keys=True))
    return summary


def _report(outcome: lessons.Outcome, say: Say) -> bool:
    for remark in outcome.remarks:
        say(remark)
    return outcome.changed


def _empty_updated(
    folder: Path, record: dict[str, Any], installed: dict[str, Lesson], language: str
) -> Iterator[str]:
    """Move up what the student has put in `updated/`. A folder of their own by that name stays."""
    old = folder / _UPDATED
    noted = any(name.startswith(f"{_UPDATED}/") for name in record)
    if old.is_symlink() or not old.is_dir():
        return
    if not noted and not any((old / name).exists() for name in installed):
        return
    shutil.rmtree(old / cache.FOLDER, ignore_errors=True)
    # The notebooks go last, so that a run that follows a kill still knows the folder.
    for entry in sorted(old.iterdir(), key=lambda entry: (entry.name in installed, entry.name)):
        if _digest(entry) == record.get(f"{_UPDATED}/{entry.name}"):
            entry.unlink()
            continue
        is_copy = entry.name in (paths.SAVED_ANSWERS, ".ipynb_checkpoints")
        target = _free_name(
            folder / paths.SAVED_ANSWERS / _UPDATED if is_copy else folder, entry, installed
        )
        target.parent.mkdir(parents=True, exist_ok=True)
        entry.rename(target)
        if not is_copy:
            yield f"{entry} is now {target}."
        if entry.name in installed:
            yield from lessons.update(target, installed[entry.name], language).remarks
            yield f"If your latest work is in {target.name}, rename it to {entry.name}."
    old.rmdir()


def _free_name(folder: Path, entry: Path, reserved: Container[str]) -> Path:
    numbered = (f"{entry.stem}_{_UPDATED}_{n}{entry.suffix}" for n in itertools.count(1))
    names = (name for name in itertools.chain([entry.name], numbered) if name not in reserved)
    return next(folder / name for name in names if not os.path.lexists(folder / name))

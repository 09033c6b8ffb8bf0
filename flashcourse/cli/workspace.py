"""The folder in which a student works."""

import hashlib
import json
from pathlib import Path

from flashcourse.core import files, paths
from flashcourse.frontend import languages
from flashcourse.notebook.reading import Unreadable, parse_cells, read_cells

# What each notebook was when it was copied, which tells an untouched one from one with work in it.
_LEDGER = ".flashcourse.json"
_LANGUAGE = "language"  # the one key in it that names no file
UPDATES = "updated"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _ledger(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _LEDGER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def language_of(folder: Path) -> str:
    """The one that was last asked for, if the course still has it."""
    chosen = str(_ledger(folder).get(_LANGUAGE))
    return chosen if chosen in languages.available() else languages.ENGLISH


def _in_language(notebook: Path, language: str) -> bytes:
    if language == languages.ENGLISH:
        return notebook.read_bytes()
    import nbformat

    translated = languages.translate_lesson(notebook.stem, nbformat.read(notebook, 4), language)
    return f"{nbformat.writes(translated)}\n".encode()


def _was_only_opened(file: Path, original: bytes) -> bool:
    """JupyterLab saves a notebook that was merely looked at. Guesses and quizzes are in the settings."""
    try:
        present, handed_out = (
            [(cell.kind, cell.source, cell.settings, cell.outputs) for cell in cells]
            for cells in (read_cells(file), parse_cells(original))
        )
    except Unreadable:
        return False
    return present == handed_out


def copy_notebooks(folder: Path, language: str = languages.ENGLISH) -> dict[str, list[str]]:
    """Bring `folder` up to date without touching work. Returns the file names by what was done.

    "copied" were missing or untouched. "kept" were left alone. "outdated" were left alone too, but the
    course has changed since, and "untranslated" are in another language. Both have a fresh copy in the
    folder UPDATES.
    """
    ledger = _ledger(folder)
    done: dict[str, list[str]] = {"copied": [], "kept": [], "outdated": [], "untranslated": []}
    fresh = {each: _in_language(each, language) for each in sorted(paths.NOTEBOOKS.glob("*.ipynb"))}
    folder.mkdir(parents=True, exist_ok=True)
    for notebook, new in fresh.items():
        name = notebook.name
        own = languages.of_file(folder / name) if (folder / name).exists() else language
        current = {_digest(new), _digest(notebook.read_bytes())}
        if own != language and own in (languages.ENGLISH, *languages.available()):
            current.add(_digest(original := _in_language(notebook, own)))
            if _was_only_opened(folder / name, original):
                ledger[name] = _digest((folder / name).read_bytes())
        if _place(folder, name, new, ledger, current):
            outcome = "copied"
        elif own != language and any(languages.covers(notebook.stem, l) for l in (own, language)):
            outcome = "untranslated"
        else:
            outcome = "kept" if str(ledger.get(name, _digest(new))) in current else "outdated"
        if outcome in ("outdated", "untranslated"):
            _place(folder, f"{UPDATES}/{name}", new, ledger, current)
        done[outcome].append(name)
    files.write(folder / _LEDGER, json.dumps(ledger | {_LANGUAGE: language}, indent=1))
    return done


def _place(folder: Path, name: str, new: bytes, ledger: dict[str, str], current: set[str]) -> bool:
    """Write the file if it is missing, or is another version or translation that nobody has changed."""
    target = folder / name
    if target.exists():
        present = _digest(target.read_bytes())
        if present in current:
            ledger[name] = present
        if present == _digest(new) or present != ledger.get(name):
            return False
    files.write(target, new)
    ledger[name] = _digest(new)
    return True

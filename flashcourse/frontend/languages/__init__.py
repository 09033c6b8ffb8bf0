"""Translations of the course, from the gettext catalogues in data/. What one lacks stays English."""

import copy
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from flashcourse.frontend.languages import entries, paragraphs, tooltips
from flashcourse.frontend.languages.entries import NoTranslation
from flashcourse.notebook import stamps
from flashcourse.notebook.folds import PREDICT

if TYPE_CHECKING:
    from nbformat import NotebookNode

ENGLISH = "en"
CREDIT = (
    "*A language model translated this page from English. "
    "Code, plots and the checks' messages stay in English.*"
)


def available() -> dict[str, str]:
    """Each language's own name for itself, by its code. English is not among them."""
    return {code: entries.native_name(code) for code in entries.files()}


def require(language: str) -> None:
    if language != ENGLISH and language not in entries.files():
        choices = [f"{code} ({name})" for code, name in available().items()]
        raise NoTranslation(
            f"the course has no language {language!r}. "
            f"It has {', '.join([f'{ENGLISH} (English)', *choices])}."
        )


def labels(language: str) -> dict[str, str]:
    """The words of the panel, the pictures and the site, by their English."""
    return entries.usable(language).labels


def gettext(language: str) -> Callable[[str], str]:
    """Bind the result to `_`, since the catalogue is made from the calls of that name."""
    known = labels(language)
    return lambda english: known.get(english, english)


def covers(stem: str, language: str) -> bool:
    """Whether that lesson's prose has been translated, at least in part."""
    return stem in entries.usable(language).lessons


def text(english: str, language: str) -> str:
    """Translate a title, a time or one paragraph."""
    return _paragraph(english, language) or english


def _paragraph(english: str, language: str) -> str | None:
    known = entries.usable(language).paragraphs
    key, values = paragraphs.key(english)
    if key not in known:
        return None
    translated = known[key].format(**values) if values else known[key]
    return tooltips.expand(translated, functools.partial(tooltips.in_language, language, known))


def of(notebook: object) -> str:
    """The language that a notebook is marked with."""
    match notebook:
        case {"metadata": {"flashcourse": {"language": str(language)}}}:
            return language
    return ENGLISH


def of_file(notebook: Path) -> str:
    try:
        return of(json.loads(notebook.read_bytes()))
    except (OSError, ValueError, RecursionError):
        return ENGLISH


def marked(notebook: "NotebookNode", language: str) -> "NotebookNode":
    """A copy with the same prose, whose panel speaks `language`."""
    require(language)
    notebook = copy.deepcopy(notebook)
    if language != of(notebook):
        settings = notebook.metadata.get("flashcourse", {})
        notebook.metadata["flashcourse"] = {**settings, "language": language}
    return notebook


def translate(notebook: "NotebookNode", language: str) -> "NotebookNode":
    """A copy of a built notebook, with the same cells. Raises NoTranslation."""
    notebook = marked(notebook, language)
    cells, changed = paragraphs.prose_cells(notebook), False
    for cell in cells:
        english = cell.source
        cell.source = paragraphs.rewrite(english, lambda each: _paragraph(each, language))
        changed |= cell.source != english
        if PREDICT.search(english) and cell.source != english:
            cell.metadata["flashcourse"] = {**cell.metadata.get("flashcourse", {}), "predict": True}
    if changed:
        title, _, rest = cells[0].source.partition("\n\n")
        cells[0].source = f"{title}\n\n{text(CREDIT, language)}\n\n{rest}".rstrip()
        if stamp := stamps.read(notebook):
            translated = {cell.id: stamps.digest(cell.cell_type, cell.source) for cell in cells}
            stamps.write(notebook, stamp | translated)
    return notebook


def translate_lesson(stem: str, notebook: "NotebookNode", language: str) -> "NotebookNode":
    """A lesson with no translation is only marked. Otherwise stray headings would be translated."""
    return (translate if covers(stem, language) else marked)(notebook, language)

"""Translations of the course, from the gettext catalogues in data/. What one lacks stays English."""

import copy
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from flashcourse.core import speech
from flashcourse.frontend.languages import entries, paragraphs, tooltips
from flashcourse.frontend.languages.entries import NoTranslation
from flashcourse.frontend.languages.messages import Translator
from flashcourse.notebook import comments, stamps
from flashcourse.notebook.folds import PREDICT
from flashcourse.notebook.reading import Cell

if TYPE_CHECKING:
    from nbformat import NotebookNode

ENGLISH = "en"
CREDIT = (
    "*A language model translated this page from English. "
    "The code of the demos, and what they print, stays in English.*"
)
NOT_TRANSLATED = "*This notebook has not been translated. Its text and its checks are in English.*"
_BEGIN = "flashcourse.begin()"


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
    """The words of the panel, the pictures and the site, by their English, and their `@language`."""
    known = entries.usable(language).labels
    return known and known | {"@language": language}


def gettext(language: str) -> Callable[[str], str]:
    """Bind the result to `_`, since the catalogue is made from the calls of that name."""
    known = labels(language)
    return lambda english: known.get(english, english)


def covers(stem: str, language: str) -> bool:
    """Whether that lesson's prose has been translated, at least in part."""
    return stem in entries.usable(language).lessons


def for_messages(stem: str, language: str) -> speech.Say:
    """In a lesson with no translation they all stay in English. Otherwise the shared ones would not."""
    return Translator(entries.usable(language).messages) if covers(stem, language) else str


def speak(language: str) -> None:
    """Translate what this kernel's checks and plots show."""
    known = entries.usable(language)
    speech.use(Translator(known.messages), Translator(known.plots, keeps_names=False))


def text(english: str, language: str) -> str:
    """Translate a title, a time or one paragraph."""
    return _paragraph(english, language) or english


def prose(english: str, language: str) -> str:
    """Translate Markdown, paragraph by paragraph."""
    return paragraphs.rewrite(english, lambda each: _paragraph(each, language))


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


def of_bytes(notebook: bytes) -> str:
    try:
        return of(json.loads(notebook))
    except (ValueError, RecursionError):
        return ENGLISH


def of_file(notebook: Path) -> str:
    try:
        return of_bytes(notebook.read_bytes())
    except OSError:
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
        cell.source = prose(english, language)
        changed |= cell.source != english
        if PREDICT.search(english) and cell.source != english:
            cell.metadata["flashcourse"] = {**cell.metadata.get("flashcourse", {}), "predict": True}
    if changed:
        _put_under_the_title(cells[0], text(CREDIT, language))
        cells += _translate_code(notebook, language)
        if stamp := stamps.read(notebook):
            translated = {cell.id: stamps.digest(cell.cell_type, cell.source) for cell in cells}
            stamps.write(notebook, stamp | translated)
    return notebook


def _put_under_the_title(cell: "NotebookNode", notice: str) -> None:
    title, _, rest = cell.source.partition("\n\n")
    cell.source = f"{title}\n\n{notice}\n\n{rest}".rstrip()


def _translate_code(notebook: "NotebookNode", language: str) -> list["NotebookNode"]:
    """Translate the starters' comments, and name the language in the set-up. Returns the changed cells."""
    say, changed = Translator(entries.usable(language).messages), []
    for cell in notebook.cells:
        flags, english = cell.metadata.get("nbgrader", {}), cell.source
        if cell.cell_type != "code" or flags.get("grade"):
            continue
        if flags.get("solution"):
            cell.source = comments.rewrite(english, say)
        elif flags.get("locked"):
            cell.source = english.replace(_BEGIN, f'flashcourse.begin(language="{language}")')
        if cell.source != english:
            changed.append(cell)
            if "checksum" in flags:
                flags["checksum"] = stamps.checksum(
                    Cell("code", cell.source, cell.id, cell.metadata)
                )
    return changed


def with_notice(stem: str, notebook: "NotebookNode", language: str) -> "NotebookNode":
    """As `translate_lesson`, but a lesson with no translation says so."""
    notebook = translate_lesson(stem, notebook, language)
    if not covers(stem, language):
        for cell in paragraphs.prose_cells(notebook)[:1]:
            _put_under_the_title(cell, text(NOT_TRANSLATED, language))
    return notebook


def translate_lesson(stem: str, notebook: "NotebookNode", language: str) -> "NotebookNode":
    """A lesson with no translation is only marked. Otherwise stray headings would be translated."""
    return (translate if covers(stem, language) else marked)(notebook, language)

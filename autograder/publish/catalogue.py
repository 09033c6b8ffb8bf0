"""The English that a translation needs, and bringing a catalogue up to date with it."""

import io
from collections.abc import Iterator

from babel import Locale, UnknownLocaleError
from babel.messages import Catalog
from babel.messages.extract import extract_from_file
from babel.messages.pofile import write_po
from nbformat import NotebookNode

from autograder.publish import notebooks, shown_text
from autograder.publish.shown_text import Entry
from flashcourse import start_page
from flashcourse.core import files, paths
from flashcourse.frontend import glossary, languages
from flashcourse.frontend.languages import entries, paragraphs
from flashcourse.frontend.languages.entries import LABEL, NoTranslation
from flashcourse.notebook.contents import ROUTES, route_of, title_and_time_in

_ROOT = paths.PACKAGE.parent
_TRANSLATED = "The core"  # the route whose lessons a catalogue holds
_START_PAGE = "flashcourse/start_page.py"
# Where labels are, how Babel reads them, and the name of the call.
_LABELS = (
    ("web/src/**/*.ts", "javascript", "t"),
    ("autograder/**/*.html", "jinja2.ext:babel_extract", "_"),
    ("autograder/**/*.py", "python", "_"),
    (_START_PAGE, "python", "_"),
)
_OPTIONS = {"parse_template_string": True, "jsx": False, "silent": "false"}


def _msgids(prose: str) -> list[str]:
    return [paragraphs.key(piece)[0] for piece in paragraphs.pieces(prose)]


def of_lesson(notebook: NotebookNode, file: str) -> Iterator[Entry]:
    """Its paragraphs, and the words of its starters, checks and plots."""
    for cell in paragraphs.prose_cells(notebook):
        yield from ((english, None, file) for english in _msgids(cell.source))
    yield from shown_text.of_lesson(notebooks.cells_of(notebook), file)


def around_lessons() -> Iterator[Entry]:
    """All that belongs to no one lesson."""
    routes = [words for route, (_, about) in ROUTES.items() for words in (route, about)]
    notices = languages.CREDIT, languages.NOT_TRANSLATED
    for english in (*notices, *_msgids(start_page.WELCOME), *routes):
        yield english, None, _START_PAGE
    for term in glossary.terms().values():
        yield term.definition, None, "data/glossary.toml"
    yield from shown_text.in_every_lesson()
    for pattern, method, call in _LABELS:
        for file in sorted(_ROOT.glob(pattern)):
            if f"{call}(".encode() in file.read_bytes():
                for _, label, *_ in extract_from_file(method, file, {call: None}, options=_OPTIONS):
                    yield str(label), LABEL, file.relative_to(_ROOT).as_posix()


def _template() -> Catalog:
    template = Catalog()
    for lesson in notebooks.lessons():
        notebook = notebooks.source_notebook(lesson)
        if route_of(lesson.stem) == _TRANSLATED:
            for english, context, file in of_lesson(notebook, f"solutions/{lesson.name}"):
                template.add(english, context=context, locations=[(file, 0)])
        for english in filter(None, title_and_time_in(notebook.cells[0].source)):
            template.add(english, locations=[(_START_PAGE, 0)])
    for english, context, file in around_lessons():
        template.add(english, context=context, locations=[(file, 0)])
    return template


def _empty(language: str) -> Catalog:
    try:
        locale = Locale.parse(language)
    except (ValueError, UnknownLocaleError):
        raise NoTranslation(f"{language!r} is not a language's code, such as de or zh.") from None
    header = f"# FlashCourse in {locale.english_name}. See docs/translation.md."
    return Catalog(locale, header_comment=header, project="FlashCourse", fuzzy=False)


def update(language: str) -> str:
    """An entry whose English has changed keeps its translation, marked fuzzy, so it is not shown."""
    file = paths.DATA / f"{language}.po"
    catalogue = entries.read(file) if file.exists() else _empty(language)
    catalogue.update(_template(), update_creation_date=False)
    for entry in catalogue:
        entry.flags &= {"fuzzy"}  # Babel takes "25% slower" for a format
    written = io.BytesIO()
    write_po(written, catalogue, width=100, ignore_obsolete=True, include_lineno=False)
    files.write(file, written.getvalue())
    missing = sum(not entries.is_current(entry) for entry in catalogue if entry.id)
    return f"{file.name}: {len(catalogue)} entries, {missing} to translate."

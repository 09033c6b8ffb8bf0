"""Cut a built cell into the pieces that a catalogue translates, and put translations in their place.

A piece is a heading, a paragraph, a list item, a table, a displayed formula or the title of a fold.
"""

import html
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from flashcourse.frontend.languages import tooltips
from flashcourse.notebook import folds

if TYPE_CHECKING:
    from nbformat import NotebookNode

Lookup = Callable[[str], str | None]
"""A piece's translation, or None to leave it as it is."""

# These recur with different values, and are translated once.
_FORMS = {
    form: re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>\\w+)", re.escape(form)))
    for form in (folds.HINT, folds.RESET, "Exercise: `{exercise}`")
}
_IN_HTML = re.compile(r"(?<=<summary>).*?(?=</summary>)|(?<=<!-- )[^\n]+(?=\n)")
_VERDICT = re.compile(rf"(\*\*(?:{folds.RIGHT}|{folds.WRONG})\*\*) (.*)", re.DOTALL)
_NO_WORDS = re.compile(r"`[^`]*`|\$\$.*?\$\$|\$[^$]*\$", re.DOTALL)


def prose_cells(notebook: "NotebookNode") -> list["NotebookNode"]:
    """The text cells to translate. Those that nbgrader names are left out, as it has their checksums."""
    return [c for c in notebook.cells if c.cell_type == "markdown" and "nbgrader" not in c.metadata]


def key(piece: str) -> tuple[str, dict[str, str]]:
    """A piece's msgid, which does not depend on line breaks, and the values to fill in."""
    short = tooltips.shorten(piece).strip()
    if short.startswith(("|", "$$")):
        return short, {}
    short = " ".join(short.split())
    matches = ((form, pattern.fullmatch(short)) for form, pattern in _FORMS.items())
    return next(((form, match.groupdict()) for form, match in matches if match), (short, {}))


def rewrite(source: str, lookup: Lookup) -> str:
    from markdown_it import MarkdownIt

    def in_html(match: re.Match[str]) -> str:
        translated = lookup(html.unescape(match[0]))
        return html.escape(translated) if translated else match[0]

    lines = source.split("\n")
    for token in MarkdownIt("commonmark").disable("lheading").parse(source):
        if token.type not in ("inline", "html_block") or not token.map:
            continue
        start, end = token.map
        if token.type == "html_block":
            lines[start:end] = _IN_HTML.sub(in_html, "\n".join(lines[start:end])).split("\n")
        elif translated := _inline(token.content, lookup):
            # What goes before it is the mark of a heading, a list or a quotation.
            mark = lines[start].rpartition(token.content.partition("\n")[0])[0]
            indented = translated.replace("\n", "\n" + re.sub(r"[^>]", " ", mark))
            lines[start:end] = [mark + indented, *["\0"] * (end - start - 1)]
    return "\n".join(line for line in lines if line != "\0")


def _inline(content: str, lookup: Lookup) -> str | None:
    if option := _VERDICT.fullmatch(content):
        return " ".join(lookup(part) or part for part in option.groups())
    return lookup(content)


def pieces(source: str) -> list[str]:
    """The pieces that have something to translate: a word, or a decimal point."""
    found: list[str] = []
    rewrite(source, found.append)
    return [
        piece
        for piece in found
        if re.search(r"[A-Za-z]|\d\.\d", _NO_WORDS.sub("", piece)) or "\\text{" in piece
    ]

"""Glossary terms: `[[term|words]]` in a lesson's source and in a catalogue, and HTML in a notebook."""

import html
import re
from collections.abc import Callable, Mapping

from flashcourse.frontend import glossary
from flashcourse.frontend.glossary import GlossaryTerm

_SHORT = re.compile(r"(`[^`]*`)|\[\[([A-Za-z][^\]|]*)(?:\|([^\]]+))?\]\]")
_EXPANDED = re.compile(r'<abbr title="([^"]*)">(.*?)</abbr>', re.DOTALL)


def in_english(term: GlossaryTerm) -> str:
    return f"{term.definition} ({term.ru} · {term.zh})"


def in_language(language: str, known: Mapping[str, str], term: GlossaryTerm) -> str:
    names = filter(None, [getattr(term, language, ""), term.en])
    return f"{known.get(term.definition, term.definition)} ({' · '.join(names)})"


def expand(text: str, title: Callable[[GlossaryTerm], str] = in_english) -> str:
    """Raises LookupError for a term that the glossary lacks."""

    def tooltip(match: re.Match[str]) -> str:
        code, name, shown = match.groups()
        if code:
            return code
        term = glossary.terms().get(" ".join(name.lower().split()))
        if term is None:
            raise LookupError(f"[[{name}]] is not in data/glossary.toml")
        return f'<abbr title="{html.escape(title(term))}">{shown or name}</abbr>'

    return _SHORT.sub(tooltip, text)


def _term(match: re.Match[str]) -> GlossaryTerm | None:
    title = html.unescape(match[1])
    return next((term for term in glossary.terms().values() if in_english(term) == title), None)


def shorten(text: str) -> str:
    def short(match: re.Match[str]) -> str:
        term, shown = _term(match), " ".join(match[2].split())
        if term is None:
            return match[0]
        return f"[[{shown}]]" if shown.lower() == term.en.lower() else f"[[{term.en}|{shown}]]"

    return _EXPANDED.sub(short, text)

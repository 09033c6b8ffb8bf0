"""The glossary, which feeds the lessons' tooltips and the docs page."""

import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass

from flashcourse.core import paths


@dataclass(frozen=True)
class GlossaryTerm:
    en: str
    ru: str
    zh: str
    definition: str


@functools.cache
def terms() -> dict[str, GlossaryTerm]:
    """Every term, by its lower-case English name."""
    table = tomllib.loads((paths.DATA / "glossary.toml").read_text(encoding="utf-8"))
    return {name.lower(): GlossaryTerm(en=name, **fields) for name, fields in table.items()}


def page(in_russian: Mapping[str, str]) -> str:
    """docs/glossary.md. `in_russian` has the catalogue's definitions, by their English."""
    rows = [
        f"| {t.en} | {t.ru} | {t.zh} | {t.definition} | {in_russian.get(t.definition, '')} |"
        for _, t in sorted(terms().items())
    ]
    head = [
        "# Glossary",
        "",
        "Generated from `data/glossary.toml` and `data/ru.po` by `make notebooks`. The Russian and",
        "the Chinese are model-written.",
        "",
        "| English | Русский | 中文 | Meaning | Значение |",
        "|---|---|---|---|---|",
    ]
    return "\n".join([*head, *rows, ""])

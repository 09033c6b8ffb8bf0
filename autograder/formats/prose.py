"""Anybody's Markdown and formulas, as HTML that runs nothing and fetches nothing."""

import functools
import html
import re
from typing import Any

import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin

from autograder.formats import formulas

# A student's text is set outside the sandbox, so what it can cost is bounded. Past that, it is text.
MAX_CHARS = 20_000
MAX_FORMULA_CHARS = 1_000
_DEFINES_A_MACRO = re.compile(r"\\(?:[egx]?def|\w*command|let|futurelet)(?![a-zA-Z])")

_TAGS = """
    a blockquote br code div em h1 h2 h3 h4 h5 h6 hr li ol p pre s span strong table tbody td th
    thead tr ul math menclose mfrac mi mn mo mover mpadded mphantom mroot mrow mspace msqrt mstyle
    msub msubsup msup mtable mtd mtext mtr munder munderover
"""
_MATHML_ATTRIBUTES = """
    accent accentunder columnalign display displaystyle fence linethickness lspace mathvariant
    maxsize minsize rspace scriptlevel separator stretchy
"""
_SANITISER = nh3.Cleaner(
    tags=set(_TAGS.split()),
    clean_content_tags={"annotation"},
    attributes={"a": {"href"}, "ol": {"start"}, "*": set(_MATHML_ATTRIBUTES.split())},
    url_schemes={"http", "https"},
    url_relative="deny",
)


def _formula(latex: str, options: dict[str, Any]) -> str:
    try:
        if len(latex) <= MAX_FORMULA_CHARS and not _DEFINES_A_MACRO.search(latex):
            return formulas.typeset(latex, bool(options.get("display_mode", True)), "mathml")
    except ValueError:
        pass  # its source still says what was meant
    return f"<code>{html.escape(latex)}</code>"


# HTML in the text is shown as text. A picture would be fetched, so it is only named.
_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True})
_MARKDOWN.enable(["table", "strikethrough"])
_MARKDOWN.add_render_rule(
    "image", lambda _, tokens, i, *rest: html.escape(f"(picture: {tokens[i].attrs['src'][:80]})")
)
_MARKDOWN.use(dollarmath_plugin, renderer=_formula, double_inline=True, allow_labels=False)
_MARKDOWN.use(amsmath_plugin, renderer=lambda latex: _formula(latex, {}))


@functools.lru_cache(maxsize=256)
def to_html(markdown: str) -> Markup:
    if len(markdown) > MAX_CHARS:
        return Markup("<pre>{}</pre>").format(markdown)
    return Markup(_SANITISER.clean(_MARKDOWN.render(markdown)).strip())

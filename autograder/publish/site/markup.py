"""Markdown, formulas and code, as HTML that needs no script."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from autograder.formats import formulas
from autograder.publish.prose import BuildError

_SHORT_FORMULA = 22


def formula(latex: str, display: bool) -> str:
    try:
        return formulas.typeset(latex, display)
    except ValueError as error:
        raise BuildError(f"the formula ${latex}$ cannot be set: {error}") from None


def _displayed(latex: str, _options: object = None) -> str:
    """Formulas that stand side by side can go one below the other on a phone."""
    parts = [part for part in latex.split(r"\qquad") if part.strip()]
    if re.search(r"\\(begin|left|tag)\b", latex) or any(
        p.count("{") != p.count("}") for p in parts
    ):
        parts = [latex]
    return f'<span class="formulas">{" ".join(formula(part, True) for part in parts)}</span>'


def _inline(_renderer: object, tokens: Sequence[Token], at: int, *_: object) -> str:
    """A short one is kept whole, with the stop after it, which could otherwise begin a line."""
    latex, stop = tokens[at].content.strip(), ""
    if len(re.sub(r"\\[a-z]+", "x", latex)) > _SHORT_FORMULA:
        return formula(latex, False)
    for after in tokens[at + 1 : at + 2]:
        if after.type == "text":
            rest = after.content.lstrip(".,;:!?)")
            stop, after.content = after.content.removesuffix(rest), rest
    return f'<span class="whole">{formula(latex, False)}{stop}</span>'


def _fenced(source: str, language: str, _attributes: str) -> str:
    return code(source) if language == "python" else ""


_MARKDOWN = MarkdownIt("commonmark", {"highlight": _fenced}).enable("table")
_MARKDOWN.use(dollarmath_plugin, renderer=_displayed, double_inline=True, allow_labels=False)
_MARKDOWN.add_render_rule("math_inline", _inline)
_MARKDOWN.use(amsmath_plugin, renderer=_displayed)


def prose(source: str) -> str:
    page = _MARKDOWN.render(source)
    return page.replace("<table>", '<div class="wide"><table>').replace(
        "</table>", "</table></div>"
    )


def code(source: str) -> Markup:
    spans = highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)).rstrip("\n")
    return Markup(f'<pre class="code" tabindex="0" lang="en">{spans}</pre>')

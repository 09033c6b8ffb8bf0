"""What the search looks through: the words that a page shows before any guess is made."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_FORMULA = re.compile(r'<span class="katex">(?=<span class="katex-mathml">)')
_MATHML = re.compile(r"<math\b.*?</math>", re.DOTALL)
_SOURCE = re.compile(r"<annotation\b.*?</annotation>|</?semantics>| xmlns=\"[^\"]*\"", re.DOTALL)
_STACKED = re.compile(r"<m(sub|sup|frac|sqrt|root|under|over|table)")
_OPERATOR = re.compile(r"<mo>([^<(\[\])/|]+)</mo>")
_BLOCK_END = re.compile(r"</(p|li|td|th|h\d|div|pre)>")
_FIRST_MARK = 0xE000
"""In a passage's text, this character of the private use area stands for its first formula."""


def _end_of_element(page: str, start: int) -> int:
    opening = re.compile(r"<(\w+)").search(page, start)
    depth = 0
    for tag in re.compile(rf"<(/?){opening[1]}\b[^>]*>").finditer(page, start) if opening else ():
        depth += -1 if tag[1] else 1
        if not depth:
            return tag.end()
    return len(page)


def without_first_block(page: str) -> str:
    """That is what a prediction hides."""
    return page[_end_of_element(page, 0) :]


def _pieces(page: str) -> Iterator[tuple[str, str]]:
    """The HTML before each formula, and the formula as MathML."""
    at = 0
    while found := _FORMULA.search(page, at):
        mathml = _MATHML.search(page, found.end())
        yield page[at : found.start()], _SOURCE.sub("", mathml[0]) if mathml else ""
        at = _end_of_element(page, found.start())
    yield page[at:], ""


def _words(page: str) -> str:
    spaced = _BLOCK_END.sub(" ", page)
    return " ".join(html.unescape(re.sub("<[^>]*>|[\u200b\u2061]", "", spaced)).split())


def _in_a_line(mathml: str) -> str:
    marked = re.sub(r"<msup>(<m[in]>[^<]*</m[in]>)", r"\1^", mathml)
    marked = re.sub(r"<msub>(<m[in]>[^<]*</m[in]>)", r"\1_", marked)
    return _OPERATOR.sub(lambda sign: "" if sign[1] == "\u2061" else f" {sign[1]} ", marked)


def plain(page: str) -> str:
    """For a heading, whose formulas must be text too."""
    return _words("".join(text + _in_a_line(mathml) for text, mathml in _pieces(page)))


@dataclass
class Passage:
    text: str = ""
    formulas: list[str] = field(default_factory=list)

    def add(self, page: str) -> None:
        parts = [html.escape(self.text), " "]
        for text, mathml in _pieces(page):
            if 'display="block"' in mathml:
                parts += [text, " … "]
            elif _STACKED.search(mathml):
                parts += [text, chr(_FIRST_MARK + len(self.formulas))]
                self.formulas.append(mathml)
            else:
                parts += [text, _in_a_line(mathml.replace(' separator="true">,', ">, "))]
        self.text = re.sub("…( …)+", "…", _words("".join(parts)).replace(" , ", ", "))

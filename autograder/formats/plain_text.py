"""The words of a text file or an HTML page, with no markup."""

import json
import re
from html.parser import HTMLParser

_BLOCKS = {"br", "div", "h1", "h2", "h3", "h4", "h5", "h6", "li", "p", "pre", "tr"}
_UNSEEN = {"script", "style", "title"}


def decoded(data: bytes) -> str:
    """UTF-8, or the UTF-16 that Windows editors write. A local code page loses only its accents."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.encode(errors="replace").decode().replace("\r\n", "\n")


class _Words(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._is_seen = True

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_seen = tag not in _UNSEEN
        values = dict(attrs)
        if tag in _BLOCKS:
            self.parts.append("\n")
        elif tag == "img":  # an LMS's formula is a picture, with its LaTeX as the alternative text
            self.parts.append(f"(picture: {values.get('alt') or 'see it in the LMS'})")
        elif tag == "a" and values.get("href"):
            self.parts.append(f"(link: {values['href']}) ")
        elif tag in ("sup", "sub", "td"):
            self.parts.append({"sup": "^", "sub": "_", "td": " "}[tag])

    def handle_endtag(self, tag: str) -> None:
        self._is_seen = True
        if tag in _BLOCKS:
            self.parts.append("\n")

    def handle_data(self, data: str) -> None:
        if self._is_seen:
            self.parts.append(data)


def of_html(page: str) -> str:
    words = _Words()
    try:
        words.feed(page)
        words.close()
    except AssertionError:  # as the parser reports a malformed declaration
        return page
    return re.sub(r"\n\s*\n", "\n\n", "".join(words.parts)).strip()

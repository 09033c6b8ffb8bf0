"""The comments and one-line docstrings of a starter, which a translation replaces."""

import re
from collections.abc import Callable

from flashcourse.notebook import syntax

_WORDS = re.compile(r'(?m)^( *# )(.+)()$|^( +""")(.+)(""")$')
_BREAKS_THE_CODE = re.compile(r'["\\\n\r]')


def rewrite(starter: str, say: Callable[[str], str | None]) -> str:
    """The same code on the same lines."""

    def replace(match: re.Match[str]) -> str:
        opening, words, closing = (part for part in match.groups() if part is not None)
        said = say(words)
        return opening + said + closing if said and not _BREAKS_THE_CODE.search(said) else match[0]

    return _WORDS.sub(replace, starter)


def code_alone(source: str) -> str:
    """A text that is equal for a starter in any language."""
    return syntax.fingerprint(rewrite(source, lambda words: "."))

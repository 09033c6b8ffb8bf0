"""What a translation must keep of its English."""

import re
from collections import Counter

_KEPT = re.compile(
    r"""
      `[^`]*`                                   # code
    | (?P<formula>\$\$.*?\$\$|\$[^$]*\$)
    | \]\([^)]*\)                               # a link's address
    | \[\[(?P<term>[^\]|]*)\|? | \]\]
    | \{[^{}]*\} | %\(\w+\)s                    # placeholders
    | </?[a-z][^>]*> | \*\* | [|$`{}] | \n\n    # markup
    | \bTODO\b                                  # by which a starter is known
    | [A-Za-z]\w*_\w+                           # a name in plain text
    | (?P<number>\d+(?:[.,]\d+|[\u00a0\u202f]\d{3}\b)*)(?!-D)   # but "1-D" is a word
    """,
    re.DOTALL | re.VERBOSE,
)
_WORDS_IN_A_FORMULA = re.compile(r"\\text\{[^{}]*\}")


def _kept(text: str, is_english: bool) -> Counter[str]:
    found: Counter[str] = Counter()
    for match in _KEPT.finditer(text):
        piece = match[0]
        if match["formula"]:
            piece = " ".join(_WORDS_IN_A_FORMULA.sub(r"\\text{}", piece).split())
        elif match["term"]:
            piece = f"[[{match['term'].lower()}"
        elif match["number"]:
            piece = "".join(piece.split()).replace(",", "" if is_english else ".")
        found[piece] += 1
    return found


def differences(english: str, translated: str) -> str:
    """What the translation lacks or adds. Decimal commas and a translated `\\text{}` are allowed."""
    wanted, present = _kept(english, True), _kept(translated, False)
    sides = (("lacks", wanted - present), ("adds", present - wanted))
    return " and ".join(
        f"{verb} {', '.join(each.strip() or 'a blank line' for each in pieces)}"
        for verb, pieces in sides
        if pieces
    )

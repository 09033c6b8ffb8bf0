"""Tell whether a text that the course shows is wholly in Russian."""

import re

from flashcourse.frontend import languages

# Names of arguments, functions, types and products, which Russian keeps.
_NAMES = re.compile(
    "acc|apply|autograd|backward|causal|ctx|d[KOPQSVv]|exp|False|flash|FlashAttention|float|FLOP|forward"
    "|GPT|HBM|gradcheck|inf|len|list|log|naive|NaN|nan|None|NumPy|Python|rows|SRAM|sum|tee|TODO|torch|True|vs|xs"
)
_CODE = re.compile(
    r"""(?mx) `[^`]*` | <\w+> | \w+(?==) | \w+[_.]\w[\w.]* | \b(?:b?float|bf)\d+ | \b\w+Error\b
    | (?<=Error:).* | ^\s*│.* | ^\s*Строка\ \d+,\ в\ .*"""
)


def english_in(text, names=()):
    """The Latin words that are not code, a name, a student's line or an exception's own text."""
    words = set(re.findall(r"\b[A-Za-z]{2,}\b", _CODE.sub(" ", text)))
    return sorted(word for word in words - {*names} if not _NAMES.fullmatch(word))


def shown(verdict, stem):
    return verdict.text(languages.for_messages(stem, "ru"))

"""Translate a finished English message, by finding the sentences of the source that made it.

An entry is a sentence or a phrase, with `{placeholders}`. It fits a text only if each value is
itself an entry, or is data. So a sentence is translated whole, or stays in English.
"""

import functools
import re
from collections.abc import Mapping, Sequence

VERBATIM = re.compile(r"(: +\{(error|msg|reason|source|text)|\{file|`\{\w+)\d*\}")
"""A placeholder that holds someone else's words: an exception's, a line of code, a name."""
PLACEHOLDER = re.compile(r"\{(\w+)\}")
# NumPy prints [1. 3. nan], which is not three sentences.
SENTENCE_END = re.compile(r"((?<=[.?!]) +(?=[A-Za-z`{])(?!nan\b|inf\b))")

_PROSE = re.compile(r"\w (?!nan\b|inf\b)[a-z]{2,}\b(?!=)")
_REPR = re.compile(r"""['"<{].{0,59}""", re.DOTALL)  # as `kind_of` cuts it
_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")
_WORD = re.compile("[A-Za-z][a-z]{2,}")
_LIST = re.compile(r"(, and |, |: )")
# A student's process can choose what a message holds, so the work on one is bounded.
_MAX_CHARS, _MAX_DEPTH = 4000, 5


def _values(literals: Sequence[str], text: str) -> list[str] | None:
    """What stands between these parts of the text, if it has them all in order."""
    first, *middle, last = literals
    if not (text.startswith(first) and text[len(first) :].endswith(last)):
        return None
    rest, values = text[len(first) : len(text) - len(last)], []
    for literal in middle:
        if literal not in rest:
            return None
        value, _, rest = rest.partition(literal) if literal else ("", "", rest)
        values.append(value)
    return [*values, rest]


def _priority(template: str) -> tuple[int, bool, int]:
    """The opening decides, since the rest may be a student's exception, which can look like anything."""
    literals = PLACEHOLDER.split(template)[::2]
    return len(literals[0]), bool(VERBATIM.search(template)), len("".join(literals))


class Translator:
    def __init__(self, entries: Mapping[str, str], keeps_names: bool = True) -> None:
        """With `keeps_names`, a value of one word is never translated: a student may have chosen it."""
        self._keeps_names = keeps_names
        self._plain = {k: v for k, v in entries.items() if not PLACEHOLDER.search(k)}
        templates = sorted(
            (k for k in entries if k not in self._plain), key=_priority, reverse=True
        )
        self._templates = [(PLACEHOLDER.split(k), entries[k]) for k in templates]
        self._phrase = functools.lru_cache(maxsize=4096)(self._find)

    def __call__(self, text: str) -> str:
        if len(text) > _MAX_CHARS or not (self._plain or self._templates):
            return text
        if whole := self._phrase(text, _MAX_DEPTH):
            return whole
        if "\n" in text:
            return "\n".join(map(self, text.split("\n")))
        return "".join(self._phrase(part, _MAX_DEPTH) or part for part in SENTENCE_END.split(text))

    def _find(self, text: str, depth: int) -> str | None:
        if _THOUSANDS.fullmatch(text):  # many languages read that comma as a decimal point
            return text.replace(",", "\N{NO-BREAK SPACE}")
        if text in self._plain or not depth or not text.strip():
            return self._plain.get(text)
        for parts, translated in self._templates:
            if filled := self._filled(parts, translated, text, depth - 1):
                return filled
        return None if SENTENCE_END.search(text) else self._joined(text, depth - 1)

    def _filled(self, parts: list[str], translated: str, text: str, depth: int) -> str | None:
        values = _values(parts[::2], text)
        if values is None:
            return None
        has_one_word = len(" ".join(parts[::2]).split()) == 1
        if self._keeps_names and has_one_word and any(map(_WORD.fullmatch, values)):
            return None  # "it hangs" is a new message, and not "it {how}" with a name
        said = {}
        for before, name, value in zip(parts[::2], parts[1::2], values, strict=False):
            is_theirs = VERBATIM.search(f"{before}{{{name}}}")
            if (told := value if is_theirs else self._value(value, depth)) is None:
                return None
            said[name] = told
        return PLACEHOLDER.sub(lambda match: said[match[1]], translated)

    def _value(self, value: str, depth: int) -> str | None:
        if _REPR.fullmatch(value) or (self._keeps_names and value.isidentifier()):
            return value
        is_data = not (_PROSE.search(value) or SENTENCE_END.search(value))
        return self._phrase(value, depth) or (value if is_data else None)

    def _joined(self, text: str, depth: int) -> str | None:
        """The checks also add a full stop, put a rung's "when ..." after a rule, and make lists."""
        if text.endswith(".") and (clause := self._phrase(text[:-1], depth)):
            return f"{clause}."
        if items := self._listed(text, depth):
            return items
        for space in re.finditer(" ", text):
            ending = self._plain.get(text[space.end() :])
            if ending and (rule := self._phrase(text[: space.start()], depth)):
                return f"{rule} {ending}"
        return None

    def _listed(self, text: str, depth: int) -> str | None:
        parts = _LIST.split(text)
        if len(parts) == 1:
            return None
        said = [self._value(part, depth) for part in parts[::2]]
        if None in said or said == parts[::2]:
            return None
        gaps = [gap.replace("and ", "") for gap in parts[1::2]]
        return "".join(f"{part}{gap}" for part, gap in zip(said, [*gaps, ""], strict=True))

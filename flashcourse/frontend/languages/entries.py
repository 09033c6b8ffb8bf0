"""Read a catalogue, and keep the entries that are current and complete."""

import functools
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from flashcourse.core import paths
from flashcourse.frontend.languages.fidelity import differences

if TYPE_CHECKING:
    from babel.messages import Catalog, Message

LABEL, MESSAGE, PLOT = "label", "message", "plot"
"""The contexts of entries. A paragraph has none, and a starter's comment counts as a message."""


class NoTranslation(ValueError):
    """The language is unknown, or its catalogue cannot be read."""


@dataclass(frozen=True)
class Translations:
    labels: dict[str, str] = field(default_factory=dict)
    paragraphs: dict[str, str] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    plots: dict[str, str] = field(default_factory=dict)
    lessons: set[str] = field(default_factory=set)

    def of(self, context: str | None) -> dict[str, str]:
        by_context = {LABEL: self.labels, MESSAGE: self.messages, PLOT: self.plots}
        return by_context.get(context or "", self.paragraphs)


def files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(paths.DATA.glob("*.po"))}


def native_name(language: str) -> str:
    from babel import Locale, UnknownLocaleError

    try:
        name = Locale.parse(language).get_display_name() or language
    except (ValueError, UnknownLocaleError):
        return language
    return name[0].upper() + name[1:]


def read(file: Path) -> "Catalog":
    from babel.messages.pofile import PoFileError, read_po

    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
        return read_po(lines, abort_invalid=True)
    except UnicodeError:
        raise NoTranslation(f"{file} must be saved as UTF-8.") from None
    except (PoFileError, ValueError) as error:
        raise NoTranslation(f"{file} is not a gettext catalogue: {error}") from None


def is_current(entry: "Message | None") -> bool:
    return bool(entry and entry.id and entry.string and not entry.fuzzy)


def usable(language: str) -> Translations:
    file = files().get(language)
    return _usable(file, file.stat().st_mtime_ns) if file else Translations()


@functools.cache
def _usable(file: Path, _version: int) -> Translations:
    found = Translations()
    for entry in filter(is_current, read(file)):
        english, translated = str(entry.id), str(entry.string)
        if not differences(english, translated):
            found.of(entry.context)[english] = translated
            # "Summary" is in every lesson, and says nothing about any.
            if len(entry.locations) == 1 and not entry.context:
                found.lessons.add(PurePosixPath(entry.locations[0][0]).stem)
    return found

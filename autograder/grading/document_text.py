"""What a marker can read in a file that is no notebook."""

import functools
import re
from pathlib import Path, PurePosixPath

from autograder.course.received import Handin
from autograder.formats import plain_text, storage
from autograder.formats.files import PAGES, TEXTS
from autograder.lms import systems
from flashcourse.core import paths

_HANDOUT_README = Path(__file__).parents[1] / "publish" / "bundles" / "templates" / "README.md.in"
_WRITTEN_BY_PROGRAMS = re.compile(
    r"(?:.*\.(?:egg|dist)-info/.*|(?:.*/)?"
    r"(?:requirements[\w-]*|constraints|licen[cs]e[\w-]*|timestamp|submission_secret)\.(?:txt|md))",
    re.IGNORECASE,
)


def text_of(handin: Handin, data: bytes) -> str | None:
    """None for a file that is not text, such as a scan."""
    suffix = PurePosixPath(handin.file).suffix.lower()
    if suffix in PAGES:
        return plain_text.of_html(plain_text.decoded(data))
    if suffix in TEXTS:
        return systems.of(handin).typed_in(handin, plain_text.decoded(data)).strip()
    return None


def digest_of(handin: Handin, data: bytes) -> str:
    """Equal for two documents that say the same. Empty for one that can hold no written answer."""
    name = systems.of(handin).own_path(handin)
    if not data or _WRITTEN_BY_PROGRAMS.fullmatch(name):
        return ""
    text = text_of(handin, data)
    if text is None:
        return handin.digest
    return storage.digest(text.encode()) if text and text not in _handed_out() else ""


@functools.cache
def _handed_out() -> set[str]:
    """The texts in the students' folder, which come back when the whole folder is handed in."""
    files = (_HANDOUT_README, *paths.DATA.glob("*.md"))
    return {plain_text.decoded(file.read_bytes()).strip() for file in files}

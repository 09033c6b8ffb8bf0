"""Tell a kernel's author's own lines from those of the libraries under them."""

import sys
from types import FrameType

from flashcourse.core.attempt import is_authors
from flashcourse.core.verdict import Line


def authors_line() -> Line | None:
    """The innermost running line that belongs to no library."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_authors(frame):
        frame = frame.f_back
    return frame and Line.of(frame.f_code, frame.f_lineno)

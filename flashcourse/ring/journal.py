"""A rank's running report to its launcher: lines of JSON in a file, which outlive a crash."""

import json
import os
import sysconfig
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

from flashcourse.core import paths
from flashcourse.core.attempt import is_student_frame
from flashcourse.core.verdict import Line

JOINING, RETURNED, STILL = "is joining the ring", "has returned", "is making no progress"
"""What a rank can be doing, besides waiting for a message."""

_LIBRARIES = (str(paths.PACKAGE), "<frozen", *map(sysconfig.get_path, ("stdlib", "purelib")))


class Writer:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)

    def write(self, kind: str, **fields: object) -> None:
        """One write for each entry, so that two threads' entries never interleave."""
        os.write(self._file, json.dumps({"kind": kind, **fields}).encode() + b"\n")


class Reader:
    def __init__(self, path: Path) -> None:
        path.touch()
        self._path, self._position = path, 0

    def read_new(self) -> list[dict[str, Any]]:
        with self._path.open("rb") as file:
            file.seek(self._position)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._position += len(whole + newline)
        return [json.loads(line) for line in whole.splitlines()]


def student_line(frame: FrameType | None) -> Line | None:
    """The innermost line of the student's own code on a stack."""
    for outer, number in traceback.walk_stack(frame) if frame else ():
        code = outer.f_code
        if code.co_filename.startswith(str(paths.PACKAGE / "ring" / "rank.py")):
            break  # beyond it lies the stack of the process that this one was forked from
        if is_student_frame(outer) or not code.co_filename.startswith(_LIBRARIES):
            return Line.of(code, number)
    return None

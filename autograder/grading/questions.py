"""Something that waits for the instructor, with the commands that settle it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from autograder.course.listed import Key

Command = tuple[str, ...]
"""A `flashgrade` command and what follows COURSE. Capitals are for the reader to fill."""


@dataclass(frozen=True)
class Question:
    text: str
    commands: tuple[Command, ...] = ()
    """Any one of these settles it."""
    student: str = ""
    notebook: str | None = None
    holds: Mapping[Key, tuple[Command, ...]] = field(default_factory=dict)
    """The scores that wait for the answer, each with any commands that settle it alone."""
    about: frozenset[str] = frozenset()
    """The ids of the files and worksheet rows that it leaves open."""
    to_be_marked: bool = False
    """Routine: there is one for each written answer."""


def spelt_out(command: Command, course: Path) -> str:
    verb, *rest = command
    return shlex.join(["flashgrade", verb, str(course), *rest])

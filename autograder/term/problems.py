"""Something that waits for the instructor, with the commands that settle it."""

import shlex
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Problem:
    student: str
    notebook: str | None
    text: str
    cures: tuple[tuple[str, ...], ...] = ()
    """Each is a `flashgrade` command and what follows COURSE. Capitals are for the reader to fill."""
    to_be_marked: bool = False
    """Routine: there is one for each written answer."""

    def commands(self, course: Path) -> list[str]:
        return [shlex.join(["flashgrade", verb, str(course), *rest]) for verb, *rest in self.cures]

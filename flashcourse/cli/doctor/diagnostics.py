"""One line of the doctor's report, and running a program to get one."""

from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from flashcourse.core import subprocesses

Health = Literal["ok", "optional", "broken"]
REINSTALL = "Run `make env` in the course's folder, or install the course again with pip."


@dataclass(frozen=True)
class Diagnostic:
    subject: str
    state: Health
    detail: str
    fix: str = ""


def version(package: str) -> str:
    """A package's version, or an empty string if it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def output(*command: str, seconds: float = 30) -> tuple[bool, str]:
    """Run a program. Return whether it succeeded, and its output."""
    try:
        finished = subprocesses.run(command, seconds)
    except OSError as error:
        return False, error.strerror or str(error)
    if finished.status is None:
        return False, f"it did not answer in {seconds:g} s"
    return finished.status == 0, finished.output

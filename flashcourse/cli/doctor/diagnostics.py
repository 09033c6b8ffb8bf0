"""One line of the doctor's report, and running a program to get one."""

import subprocess
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

Health = Literal["ok", "optional", "broken"]
REINSTALL = "Run `make env` in the course's folder, or install the course again with pip."


@dataclass(frozen=True)
class Diagnostic:
    subject: str
    state: Health
    detail: str
    cure: str = ""


def version(package: str) -> str:
    """Empty if it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def output(*command: str, seconds: float = 30) -> tuple[bool, str]:
    """Whether a program succeeded, and what it said."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return False, f"it did not answer in {seconds:g} s"
    except OSError as error:
        return False, error.strerror or str(error)
    return done.returncode == 0, (done.stdout + done.stderr * bool(done.returncode)).strip()

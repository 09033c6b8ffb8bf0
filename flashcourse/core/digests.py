"""A digest of all the installed code and data that a verdict can depend on."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from flashcourse.core import paths

# These draw, translate or show what was found, and cannot change it.
_PRESENTATION = (
    *("cli/", "plots/", "start_page.py"),
    *("frontend/glossary.py", "frontend/jupyter/", "frontend/languages/"),
)
_SHOWN_DATA = ("*.po", "*.md", "glossary.toml", "step_times.json")


def of_files(files: Iterable[Path]) -> str:
    """One digest of the files' names and contents, whichever folders they are installed in."""
    lines = (f"{file.name} {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files)
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


@functools.cache
def of_checks() -> str:
    code = [
        file
        for file in paths.PACKAGE.rglob("*.py")
        if not file.relative_to(paths.PACKAGE).as_posix().startswith(_PRESENTATION)
    ]
    data = [file for file in paths.DATA.glob("*.*") if not any(map(file.match, _SHOWN_DATA))]
    return of_files({*code, *data})  # in a wheel, the data lies inside the package

"""The students' copy: a folder that installs and runs by itself, with no answer or hidden test."""

import json
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from nbformat import NotebookNode

import flashcourse
from autograder.formats import storage
from autograder.formats.errors import Refused
from autograder.publish import notebooks
from autograder.publish.bundles import contents
from flashcourse import step_times

_FOR_GRADING_ONLY = {
    "chardet",
    "dateparser",
    "jupytext",
    "mdit-py-plugins",
    "nbclient",
    "nbgrader",
    "nh3",
    "pooch",
    "quickjs-ng",
    "rapidfuzz",
    "sqlalchemy",
    "wheel",
}


def _recording(times: Path) -> str:
    try:
        return step_times.load(times).text()
    except OSError as error:
        raise Refused(f"Cannot read {times}: {error.strerror}.") from None
    except ValueError as error:
        raise Refused(str(error)) from None


def write(out: Path, sources: Mapping[str, NotebookNode], times: Path | None = None) -> None:
    """`times` is a recording of notebook 12's steps, to take the place of the course's own."""
    contents.require_empty(out)
    package = metadata.distribution("flashcourse")
    required = {
        re.split(r"[^\w-]", line)[0]: line
        for line in package.requires or ()
        if "extra ==" not in line
    }
    required = {name: line for name, line in required.items() if name not in _FOR_GRADING_ONLY}
    project = contents.template("pyproject.toml.in")
    project = project.replace("@VERSION@", flashcourse.__version__)
    project = project.replace("@REQUIRES@", json.dumps(list(required.values()), indent=2))
    files: dict[str, str | bytes] = {
        **contents.student_package(),
        "pyproject.toml": project,
        "constraints.txt": contents.pins(required),
        "Makefile": contents.template("Makefile.in"),
        "README.md": contents.template("README.md.in"),
        "LICENSE": package.read_text("licenses/LICENSE") or "",
    }
    if times:
        files[f"data/{step_times.NAME}"] = _recording(times)
    for name, source in sources.items():
        files[f"notebooks/{name}.ipynb"] = notebooks.to_text(notebooks.student_notebook(source))
    for name, content in files.items():
        storage.write(out / name, content)

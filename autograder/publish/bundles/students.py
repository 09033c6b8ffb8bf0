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

FOLDER = "FlashCourse"
"""What the ZIP unpacks to."""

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


def files_of(sources: Mapping[str, NotebookNode], times: Path | None = None) -> contents.Files:
    """`times` is a recording of notebook 12's steps, to take the place of the course's own."""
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
    for name in ("devcontainer.json", "setup.sh"):
        files[f".devcontainer/{name}"] = contents.template(f"devcontainer/{name}")
    if times:
        files[f"data/{step_times.NAME}"] = _recording(times)
    for name, source in sources.items():
        files[f"notebooks/{name}.ipynb"] = notebooks.to_text(notebooks.student_notebook(source))
    return {name: c.encode() if isinstance(c, str) else c for name, c in files.items()}


def as_zip(sources: Mapping[str, NotebookNode]) -> bytes:
    """With an empty `work/`, for the notebooks that a reader brings from the site."""
    files = files_of(sources) | {"work/": b""}
    return contents.zipped({f"{FOLDER}/{name}": content for name, content in files.items()})


def write(out: Path, sources: Mapping[str, NotebookNode], times: Path | None = None) -> None:
    contents.require_empty(out)
    for name, content in files_of(sources, times).items():
        storage.write(out / name, content)

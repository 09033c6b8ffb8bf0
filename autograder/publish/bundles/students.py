"""The students' copy: a folder that installs and runs by itself, with no answer or hidden test."""

import json
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from nbformat import NotebookNode

import flashcourse
from autograder.formats import storage
from autograder.publish import notebooks
from autograder.publish.bundles import contents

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


def write(out: Path, sources: Mapping[str, NotebookNode]) -> None:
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
    for name, source in sources.items():
        files[f"notebooks/{name}.ipynb"] = notebooks.to_text(notebooks.student_notebook(source))
    for name, content in files.items():
        storage.write(out / name, content)

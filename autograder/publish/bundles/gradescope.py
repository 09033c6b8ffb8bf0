"""A Gradescope autograder ZIP. It holds the hidden tests, but no answers."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from nbformat import NotebookNode

from autograder.formats import storage
from autograder.formats.words import Say
from autograder.publish import notebooks
from autograder.publish.bundles import contents
from flashcourse.notebook.assignment import from_cells

_ALWAYS = ("numpy", "psutil", "cloudpickle", "threadpoolctl", "ipython")
_SCRIPTS = ("setup.sh", "run_autograder")


def _announce_questions(name: str, notebook: NotebookNode, say: Say) -> None:
    assignment = from_cells(name, notebooks.cells_of(notebook))
    if by_hand := {
        question.id: assignment.points[question.id] for question in assignment.questions
    }:
        say(
            f"{name} has written questions, which the autograder cannot mark: {', '.join(by_hand)}. "
            f"It gives {assignment.total_points - sum(by_hand.values()):g} of the "
            f"{assignment.total_points:g} points. In Gradescope, turn on manual grading, and add "
            f"the other {sum(by_hand.values()):g} to the outline."
        )


def write(out: Path, sources: Mapping[str, NotebookNode], say: Say) -> None:
    files = contents.student_package() | contents.folder(Path(__file__).parents[2], "autograder")
    code = ""
    for name, source in sources.items():
        tests = notebooks.student_notebook(source, keep_hidden_tests=True)
        files[f"tests/{name}.ipynb"] = notebooks.to_text(tests).encode()
        _announce_questions(name, tests, say)
        code += "".join(cell.source for cell in tests.cells if "nbgrader" in cell.metadata)
    heavy = [package for package in ("torch", "triton") if package in code]
    files["requirements.txt"] = contents.pins([*_ALWAYS, *heavy]).encode()
    files |= {script: contents.template(script).encode() for script in _SCRIPTS}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o100755 if name in _SCRIPTS else 0o100644) << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    storage.write(out, buffer.getvalue())

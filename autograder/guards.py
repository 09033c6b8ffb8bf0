"""Keep nbgrader's own tools from leaking hidden tests, sending old scores, or running student code.

A course's nbgrader_config.py names these classes. Where they cannot be imported, the tool stops.
"""

import subprocess
import sys
from typing import Any

from nbconvert.exporters import NotebookExporter
from nbformat import NotebookNode
from nbformat.v4 import new_output
from nbgrader.converters import NbGraderException
from nbgrader.exchange.default import ExchangeReleaseFeedback
from nbgrader.preprocessors import NbGraderPreprocessor

from autograder.reports.formgrader import FOR_MARKERS
from flashcourse.notebook.assignment import without_secrets


class AnnouncedAutograde(NotebookExporter):
    """nbgrader makes its exporter before it runs or deletes anything."""

    def __init__(self, **options: Any) -> None:
        from nbgrader.apps.api import NbGraderAPI

        converter = options["parent"]
        risk = "nbgrader's Autograde runs student code outside the sandbox, with your own rights."
        if isinstance(converter.parent, NbGraderAPI):
            message = f"{risk} Nothing was run. Use `flashgrade grade {converter.coursedir.root}`."
            converter.log.error(message)
            raise NbGraderException(message)
        converter.log.warning(f"{risk} `flashgrade grade` does not.")
        super().__init__(**options)


class WithoutSecrets(NbGraderPreprocessor):
    """A traceback quotes the test that failed, and its message may quote a hidden input."""

    def preprocess(self, notebook: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        notebook.cells = [
            c for c in notebook.cells if FOR_MARKERS not in c.metadata.get("tags", ())
        ]
        return super().preprocess(notebook, resources)

    def preprocess_cell(
        self, cell: NotebookNode, resources: Any, index: int
    ) -> tuple[NotebookNode, Any]:
        if (visible := without_secrets(cell.source)) != cell.source.rstrip():
            cell.source = visible
            if cell.cell_type == "code":
                failed = any(output.output_type == "error" for output in cell.outputs)
                text = "This test fails." if failed else "This test passes."
                cell.outputs = [new_output("stream", name="stdout", text=text)]
        return cell, resources


class ReleaseCurrentFeedback(ExchangeReleaseFeedback):
    """Marks typed in Formgrader reach the pages only through a `flashgrade` command."""

    def init_src(self) -> None:
        # In a process of its own, since this one may be JupyterLab's server.
        command = [sys.executable, "-m", "autograder", "refresh", self.coursedir.root]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            self.fail(f"Nothing was released, since the pages may be out of date. {done.stderr}")
        super().init_src()

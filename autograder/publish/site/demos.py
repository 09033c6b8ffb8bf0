"""Run the lessons' demos on the reference answers, for what they draw and print."""

import copy
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import nbclient
import nbformat
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from autograder.formats import storage
from autograder.publish import notebooks
from autograder.publish.prose import BuildError
from flashcourse.frontend import languages

Outputs = dict[int, list[NotebookNode]]
"""By the position of the cell."""

LEFT_OUT = "[a line of the reference answer]"
_SHORTEST_SECRET = 16
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
# A plot's title states its finding, which makes it the text for those who cannot see the plot.
_PREAMBLE = """\
%matplotlib inline
%config InlineBackend.figure_formats = ["retina"]
get_ipython().display_formatter.formatters["text/plain"].for_type_by_name(
    "matplotlib.figure", "Figure", lambda figure, printer, _: printer.text(figure.get_suptitle())
)"""


def _lines(notebook: NotebookNode) -> set[str]:
    lines = (
        line.partition("  #")[0] for cell in notebook.cells for line in cell.source.split("\n")
    )
    return {" ".join(line.split()) for line in lines}


def secret_lines(sources: Iterable[NotebookNode]) -> set[str]:
    """The lines of answers and hidden tests that students are given nowhere."""
    whole, public = set[str](), set[str]()
    for source in sources:
        whole |= _lines(source)
        public |= _lines(notebooks.student_notebook(source))
    given = "\n".join(public)
    return {line for line in whole - public if len(line) >= _SHORTEST_SECRET and line not in given}


def _without(secrets: set[str], text: str) -> str:
    """Some demos quote the lines of a kernel."""
    lines = _COLOURS.sub("", text).split("\n")
    tells = (any(secret in " ".join(line.split()) for secret in secrets) for line in lines)
    return "\n".join(LEFT_OUT if told else line for line, told in zip(lines, tells, strict=True))


def _run(name: str, source: NotebookNode, folder: str) -> Outputs:
    notebook = copy.deepcopy(source)
    for cell in notebook.cells:
        flags = cell.metadata.get("nbgrader", {})
        if cell.cell_type == "code":
            cell.outputs = []
            if flags.get("grade") and not flags.get("solution"):
                cell.source = ""
    notebook.cells.insert(0, nbformat.v4.new_code_cell(_PREAMBLE))
    resources = {"metadata": {"path": folder}}
    try:
        nbclient.NotebookClient(
            notebook,
            timeout=900,
            kernel_name="python3",
            allow_errors=True,
            resources=resources,
            extra_arguments=["--log-level=ERROR"],
        ).execute()
    except (CellTimeoutError, DeadKernelError) as error:
        reason = str(error).partition("\n")[0]
        raise BuildError(f"The demos of {name} did not run to their end: {reason}") from None
    cells = enumerate(notebook.cells[1:])
    return {i: c.outputs for i, c in cells if c.get("outputs") and "nbgrader" not in c.metadata}


def _fit_to_show(outputs: list[NotebookNode], secrets: set[str]) -> list[NotebookNode]:
    shown = [each for each in outputs if each.get("name") != "stderr"]
    for output in shown:
        if "text" in output:
            output.text = _without(secrets, output.text)
        for kind, content in output.get("data", {}).items():
            if kind.startswith("text/"):
                output.data[kind] = _without(secrets, content)
    return shown


def run(sources: Mapping[str, NotebookNode], say: Callable[[str], None]) -> dict[str, Outputs]:
    """By the lesson's name. A translated lesson is run again for its plots, as `language/name`."""
    # A demo may load an answer from the file of an earlier lesson, which this course may lack.
    others = [lesson for lesson in notebooks.lessons() if lesson.stem not in sources]
    every = {lesson.stem: notebooks.source_notebook(lesson) for lesson in others} | dict(sources)
    secrets, found = secret_lines(every.values()), dict[str, Outputs]()
    translated = {
        f"{language}/{name}": languages.translate(source, language)
        for language in languages.available()
        for name, source in sources.items()
        if languages.covers(name, language)
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, source in every.items():
            storage.write(Path(folder, f"{name}.ipynb"), notebooks.to_text(source), durable=False)
        for name, source in (dict(sources) | translated).items():
            say(f"Running the demos of {name}")
            found[name] = {}
            for at, outputs in _run(name, source, folder).items():
                if errors := [each.ename for each in outputs if each.output_type == "error"]:
                    say(
                        f"Cell {at + 1} of {name} raised {errors[0]}. The site shows only its code."
                    )
                else:
                    found[name][at] = _fit_to_show(outputs, secrets)
    return found

"""Notebooks for a borrowed machine, such as Colab's, and the wheel that their first cell installs."""

import copy
import io
import re
import string
import tempfile
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import nbformat
from nbformat import NotebookNode
from wheel.wheelfile import WheelFile

from autograder.formats import storage
from autograder.formats.errors import Refused
from autograder.publish import notebooks
from autograder.publish.bundles import addresses, contents
from autograder.publish.site import runtime
from flashcourse import __version__, hosted
from flashcourse.core import paths
from flashcourse.notebook.assignment import from_cells

# With no versions, so that pip only adds what is missing. torch, Triton and Jupyter are the host's.
_REQUIRES = (
    *("babel", "cloudpickle", "filelock", "matplotlib", "numpy"),
    *("nvidia-ml-py", "psutil", "rich", "threadpoolctl", "typer"),
)
_LINK = re.compile(r"\[([^\]]*)\]\(([\w.-]+)\.ipynb(#[^)\s]*)?\)")


def _wheel(released: Mapping[str, NotebookNode]) -> tuple[str, bytes]:
    ours = metadata.distribution("flashcourse")
    stem, requires = (
        f"flashcourse-{__version__}",
        "".join(f"Requires-Dist: {r}\n" for r in _REQUIRES),
    )
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: flashcourse\nVersion: {__version__}\n"
        f"Requires-Python: {ours.metadata['Requires-Python']}\n{requires}",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: flashgrade\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nflashcourse = flashcourse.cli:app\n",
        "LICENSE": ours.read_text("licenses/LICENSE") or "",
    }
    texts = {name: notebooks.to_text(notebook) for name, notebook in released.items()}
    with zipfile.ZipFile(io.BytesIO(runtime.package(texts))) as package:
        members = {name: package.read(name) for name in package.namelist()}
    # `flashcourse start` imports these. Nothing is registered with the host's Jupyter.
    members |= contents.folder(paths.PACKAGE / "frontend/jupyter", "flashcourse/frontend/jupyter")
    members |= {f"{stem}.dist-info/{name}": text.encode() for name, text in about.items()}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{stem}-py3-none-any.whl")
        with WheelFile(path, "w") as wheel:  # which adds the RECORD as it closes
            for name, content in members.items():
                wheel.writestr(name, content)
        return path.name, path.read_bytes()


def _package_url(location: str, wheel: str) -> str:
    if location.startswith("/"):
        location = PurePosixPath(location).as_uri()
    url = addresses.checked("--package-at", location, ("https", "http", "file"))
    parts = urlsplit(url)
    if unquote(parts.path).endswith(f"/{wheel}"):
        return url
    if parts.query or parts.fragment or parts.path.endswith((".whl", ".zip", ".git")):
        raise Refused(
            f"--package-at must name a folder, or the file {wheel} in it: pip goes by that name. "
            f"{location} is neither."
        )
    return f"{url.rstrip('/')}/{wheel}"


def _for_a_host(
    name: str, released: NotebookNode, package: str, links: Mapping[str, str]
) -> NotebookNode:
    def relink(link: re.Match[str]) -> str:
        text, target = link[1], link[2]
        return f"[{text}]({links[target]})" if target in links else f"{text} (`{target}.ipynb`)"

    notebook = copy.deepcopy(released)
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and "nbgrader" not in cell.metadata:
            cell.source = _LINK.sub(relink, cell.source)
    # The grader runs only the top-level imports and definitions of a given cell, and this has none.
    install = string.Template(contents.template("install_cell.py.in"))
    source = install.substitute(package=repr(package), name=repr(name)).rstrip()
    notebook.cells.insert(0, nbformat.v4.new_code_cell(source, id="install-the-course"))
    if hosted.uses_a_gpu(from_cells(name, notebooks.cells_of(released))):
        notebook.metadata.accelerator = "GPU"
    return notebook


def write(
    out: Path, sources: Mapping[str, NotebookNode], package_at: str, notebooks_at: str
) -> str:
    """Returns what the publisher must do next."""
    if not package_at.strip():
        raise Refused(
            "Say where the notebooks will find the package that this writes, as in: "
            "--package-at https://example.org/course"
        )
    links = addresses.of_notebooks(notebooks_at, sources)
    contents.require_empty(out)
    released = {name: notebooks.student_notebook(source) for name, source in sources.items()}
    wheel, content = _wheel(released)
    package = _package_url(package_at.strip(), wheel)
    storage.write(out / wheel, content)
    for name, notebook in released.items():
        text = notebooks.to_text(_for_a_host(name, notebook, package, links))
        storage.write(out / f"{name}.ipynb", text)
    return f"Put {out / wheel} at {package}, where the notebooks look for it."

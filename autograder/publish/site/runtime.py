"""The Python that the site runs in a browser: Pyodide, NumPy's wheel and the students' package."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import pooch

from autograder.formats.errors import Refused
from autograder.publish.bundles import contents
from flashcourse.core import paths
from flashcourse.frontend.panel import wording

PYODIDE, NUMPY = "314.0.7", "2.6.0rc1"
_PYTHON, _PLATFORM = "3.14", "pyemscripten_2026_0_wasm32"
_TARBALL = f"pyodide-{PYODIDE}.tgz"
NUMPY_WHEEL = f"numpy-{NUMPY}-cp314-cp314-{_PLATFORM}.whl"
_SHA256 = {
    _TARBALL: "66b7949e5a0cba2250b586d7e368bf12fb482800748d182c4618254b685ffaa0",
    NUMPY_WHEEL: "e716de8a724cf127b8a0accf200d13cc1f985021dfa99894085ea60c16755da8",
}
_FOR_A_WORKER = (
    "pyodide.mjs",
    "pyodide.asm.mjs",
    "pyodide.asm.wasm",
    "python_stdlib.zip",
    "pyodide-lock.json",
)
# Pyodide's tarball holds no licence file.
_NOTICE = f"""\
The files in this folder are unchanged copies.

Pyodide {PYODIDE} is under the Mozilla Public License 2.0, https://mozilla.org/MPL/2.0/.
Its source is at https://github.com/pyodide/pyodide.

It contains Python {_PYTHON}, copyright (c) 2001 Python Software Foundation, all rights reserved,
under the PSF License, https://docs.python.org/{_PYTHON}/license.html,
and Emscripten's runtime, under the MIT License, https://github.com/emscripten-core/emscripten.

NumPy {NUMPY} is under the licences in LICENSE-numpy.txt and in its wheel.
"""


def _download(tool: list[str], name: str, target: str) -> None:
    """Run a package manager's own client, which knows the user's registry, proxy and certificates."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(tool, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise OSError("\n".join(done.stderr.strip().splitlines()[-6:]))
        shutil.copyfile(Path(folder, name), target)


def _from_npm(name: str, target: str, _: object) -> None:
    if npm := shutil.which("npm"):
        _download([npm, "pack", "--ignore-scripts", f"pyodide@{PYODIDE}"], name, target)
        return
    chosen = os.environ.get("NPM_CONFIG_REGISTRY") or os.environ.get("npm_config_registry")  # noqa: SIM112
    registry = (chosen or "https://registry.npmjs.org").rstrip("/")
    pooch.HTTPDownloader()(f"{registry}/pyodide/-/{name}", target, None)


def _from_pip(name: str, target: str, _: object) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    wanted = ["--python-version", _PYTHON, "--platform", _PLATFORM, f"numpy=={NUMPY}"]
    _download(pip + wanted, name, target)


def _fetch(name: str, downloader: Callable[[str, str, object], None]) -> Path:
    cache = pooch.os_cache("flashcourse")
    pooch.get_logger().setLevel("WARNING")
    by_hand = f"Try again, or put a copy with the SHA-256 {_SHA256[name]} in {cache}."
    try:
        return Path(pooch.retrieve(name, _SHA256[name], name, cache, downloader=downloader))
    except OSError as error:
        raise Refused(
            f"The site needs {name}, which was not fetched:\n{error}\n{by_hand}"
        ) from None
    except ValueError:
        raise Refused(
            f"The site needs {name}, but the file that came has another hash. {by_hand}"
        ) from None


def files() -> dict[str, bytes]:
    """Pyodide, NumPy's wheel and their licences, by name. Only the first call needs a network."""
    found = {"LICENSE.txt": _NOTICE.encode()}
    with tarfile.open(_fetch(_TARBALL, _from_npm)) as tarball:
        for name in _FOR_A_WORKER:
            member = tarball.extractfile(f"package/{name}")
            assert member is not None
            found[name] = member.read()
    wheel = _fetch(NUMPY_WHEEL, _from_pip)
    licence = zipfile.Path(wheel, f"numpy-{NUMPY}.dist-info/licenses/LICENSE.txt")
    return found | {NUMPY_WHEEL: wheel.read_bytes(), "LICENSE-numpy.txt": licence.read_bytes()}


def package(notebooks: Mapping[str, str]) -> bytes:
    """A ZIP of `flashcourse` as a wheel lays it out, with these students' notebooks, by stem.

    The same files give the same bytes, so that a browser can keep its copy.
    """
    code = contents.folder(paths.PACKAGE, "flashcourse")
    members = {
        name: content
        for name, content in code.items()
        if not name.startswith("flashcourse/frontend/jupyter/")
    }
    members |= contents.folder(paths.DATA, "flashcourse/_data")
    members[f"flashcourse/_data/{wording.SNAPSHOT}"] = wording.snapshot()
    for stem, text in notebooks.items():
        members[f"flashcourse/_notebooks/{stem}.ipynb"] = text.encode()
    return contents.zipped(members)

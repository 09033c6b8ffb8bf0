"""Pyodide under Node, with the files that the site ships and through the entry that it calls."""

import json
import shutil
import subprocess

import pytest

from autograder.publish import notebooks
from autograder.publish.site import runtime
from tests.support import course

NEEDS_NODE = pytest.mark.skipif(not shutil.which("node"), reason="needs node on PATH")
_DRIVER = f"""
import {{ readFileSync }} from "node:fs";
import {{ loadPyodide }} from "./pyodide.mjs";

const python = await loadPyodide({{ stdout: console.error }});
const extractDir = python.runPython("import site; site.getsitepackages()[0]");
for (const name of ["{runtime.NUMPY_WHEEL}", "package.zip"])
  python.unpackArchive(new Uint8Array(readFileSync(name)), "zip", {{ extractDir }});
const serve = python.pyimport("flashcourse.frontend.panel.browser").serve;
for (const request of JSON.parse(readFileSync("requests.json", "utf8"))) {{
  const events = [];
  serve(JSON.stringify(request), (event) => events.push(JSON.parse(event)));
  console.log(JSON.stringify(events));
}}
"""


def install(folder, stems):
    released = {stem: notebooks.to_text(course.student_notebook(stem)) for stem in stems}
    files = runtime.files() | {"package.zip": runtime.package(released)}
    for name, content in (files | {"driver.mjs": _DRIVER.encode()}).items():
        (folder / name).write_bytes(content)
    return folder


def serve(folder, requests):
    """Each request's events, all from one Python, as on a page that stays open."""
    (folder / "requests.json").write_text(json.dumps(requests), encoding="utf-8")
    node = subprocess.run(
        ["node", "driver.mjs"], cwd=folder, capture_output=True, encoding="utf-8", timeout=1200
    )
    assert node.returncode == 0, node.stderr[-3000:]
    return [json.loads(line) for line in node.stdout.splitlines()]

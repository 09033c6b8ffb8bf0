"""The dev container's files. Docker is not run: its set-up meets programs that only note their calls."""

import json
import os
import shutil
import sys

import pytest

from autograder.publish.bundles import students
from tests.support.installing import run
from tests.support.instructor import write_tree
from tests.support.paths import ROOT

FOLDER = ROOT / ".devcontainer"


def test_the_bundle_has_the_repositorys_container():
    bundled = {n: c for n, c in students.files_of({}).items() if n.startswith(".devcontainer/")}
    assert bundled == {f".devcontainer/{f.name}": f.read_bytes() for f in FOLDER.iterdir()}
    settings = json.loads(bundled[".devcontainer/devcontainer.json"])
    assert settings["postCreateCommand"].split()[-1] in bundled


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
@pytest.mark.parametrize(("pip_status", "codespace"), [(0, ""), (1, "my-space")])
def test_its_set_up_tries_the_cpu_build_of_torch_and_then_runs_make(
    pip_status, codespace, tmp_path
):
    shutil.copy(FOLDER / "setup.sh", tmp_path)
    for name, status in {"bin/python3": 0, "bin/make": 0, ".venv/bin/python": pip_status}.items():
        write_tree(tmp_path, {name: f'#!/bin/sh\necho {name} "$@" >> log\nexit {status}\n'})
        (tmp_path / name).chmod(0o755)
    place = {"CODESPACE_NAME": codespace, "GITHUB_CODESPACES_PORT_FORWARDING_DOMAIN": "example.org"}
    run("sh", "setup.sh", cwd=tmp_path, PATH=f"{tmp_path}/bin:{os.environ['PATH']}", **place)
    venv, torch, make = (tmp_path / "log").read_text().splitlines()
    assert (venv, make) == ("bin/python3 -m venv .venv", "bin/make env")
    assert "-c constraints.txt torch" in torch and torch.endswith("/whl/cpu")
    written = [json.loads(file.read_text()) for file in tmp_path.glob(".venv/etc/jupyter/*")]
    origins = [each["ServerApp"]["allow_origin"] for each in written]
    assert origins == (["https://my-space-8888.example.org"] if codespace else [])

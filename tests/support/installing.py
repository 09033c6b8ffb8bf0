"""Build the wheel, and install it in a new environment that cannot see the checkout."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import time

from tests.support.paths import ROOT

UNSET = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
CLEAN = {name: value for name, value in os.environ.items() if name not in UNSET}


def run(*command, cwd, check=True, **variables):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=CLEAN | variables, capture_output=True, text=True
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(what, folder, borrow):
    """A new environment. With `borrow`, dependencies come from this one, whose .pth files are not read."""
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    python = folder / "env" / "bin" / "python"
    options = ["--no-deps"] if borrow else ["-c", ROOT / "constraints.txt"]
    options.append("--no-compile")  # little of it is ever imported
    run(sys.executable, "-m", "pip", "--python", python, "install", *options, what, cwd=folder)
    if borrow:
        (next(folder.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(
            sysconfig.get_path("purelib")
        )
    assert str(folder) in run(
        python, "-c", "import flashcourse; print(flashcourse.__file__)", cwd=folder
    )
    return python.parent


def lending_python(folder):
    """A Python whose `-m venv` makes environments that borrow this one's packages."""
    python = folder / "python"
    python.write_text(
        f'#!/bin/sh\n{sys.executable} "$@" || exit\n[ "$2" = venv ] || exit 0\n'
        f'cd "$3"/lib/*/site-packages && echo {sysconfig.get_path("purelib")} > borrowed.pth\n'
    )
    python.chmod(0o755)
    return python


@contextlib.contextmanager
def make_lab(bundle):
    """Run `make lab` in a students' bundle, and yield JupyterLab's address and token."""
    scratch = bundle.parent
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    environment = CLEAN | dict.fromkeys(places, str(scratch))
    settings = {
        "ServerApp": {"ip": "127.0.0.1", "port": 0},
        "LabApp": {
            "open_browser": False,
            "news_url": None,
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        },
    }
    (scratch / "jupyter_lab_config.json").write_text(json.dumps(settings))
    command, log = ["make", "lab", f"PYTHON={lending_python(scratch)}"], scratch / "make.log"
    with log.open("w") as output:
        make = subprocess.Popen(
            command,
            cwd=bundle,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        address = re.compile(r"(http://127\.0\.0\.1:[1-9]\d*)/\S*token=(\w+)\s")
        for _ in range(3000):
            if found := address.search(log.read_text()):
                break
            assert make.poll() is None, log.read_text()
            time.sleep(0.2)
        assert found, log.read_text()
        yield found.groups()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(make.pid, signal.SIGTERM)
        make.wait(60)


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))

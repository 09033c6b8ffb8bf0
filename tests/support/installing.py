"""Build the wheel, and install it in a new environment that cannot see the checkout."""

import os
import subprocess
import sys
import sysconfig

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


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))

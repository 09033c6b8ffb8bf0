"""Run one of `trials` in a process of its own, under a deadline."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from typing import Any

from flashcourse.core import paths

ANSWER = "answer: "


def run(name: str, *arguments: str, seconds: float, **variables: str) -> dict[str, Any]:
    """Its answer, which has the key "error" if it failed, hung or crashed."""
    path = os.pathsep.join(filter(None, [str(paths.PACKAGE.parent), os.getenv("PYTHONPATH")]))
    command = [sys.executable, "-P", "-m", "flashcourse.cli.doctor.trials", name, *arguments]
    environment = os.environ | {"PYTHONPATH": path, "TRITON_INTERPRET": "0"} | variables
    # A file and not a pipe, which a process that is stuck in the driver would keep open.
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        )
        try:
            ending = f"its process ended with status {process.wait(seconds)}"
        except subprocess.TimeoutExpired:
            ending = f"no result after {seconds:g} s"
        finally:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
        log.seek(0)
        lines = log.read().decode(errors="replace").strip().splitlines()
    for line in lines:
        if line.startswith(ANSWER):
            return dict(json.loads(line.removeprefix(ANSWER)))
    return {"error": ": ".join([ending, *(line[:300] for line in lines[-1:])])}

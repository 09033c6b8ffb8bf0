"""Run one of `trials` in a process of its own, within a time limit."""

import json
from typing import Any

from flashcourse.core import subprocesses

ANSWER = "answer: "


def run(name: str, *arguments: str, seconds: float, **variables: str) -> dict[str, Any]:
    """The trial's answer, which has the key "error" if it failed, hung or crashed."""
    finished = subprocesses.run(
        subprocesses.python("-m", "flashcourse.cli.doctor.trials", name, *arguments),
        seconds,
        subprocesses.environment(None, TRITON_INTERPRET="0", **variables),
    )
    for line in finished.output.splitlines():
        if line.startswith(ANSWER):
            return dict(json.loads(line.removeprefix(ANSWER)))
    if finished.status is None:
        ending = f"no result after {seconds:g} s"
    else:
        ending = f"its process ended with status {finished.status}"
    return {"error": f"{ending}: {finished.last_line}" if finished.output else ending}

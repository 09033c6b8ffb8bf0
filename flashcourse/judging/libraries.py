"""The rule that an answer computes with NumPy and the standard library alone."""

from typing import Any

from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed
from flashcourse.judging.fairness import Skipped
from flashcourse.probes import frames

# Printing and the course's own data are not arithmetic.
_ALLOWED = {"numpy", "IPython", "ipykernel", "flashcourse"}
_NUMPY_ONLY = "The contract allows NumPy and the standard library only."


def _others(answer: Answer, *args: Any) -> str:
    return ", ".join(sorted(set(run(answer, frames.libraries, *args)) - _ALLOWED))


def require_numpy_only(answer: Answer, *args: Any) -> None:
    if others := _others(answer, *args):
        raise CheckFailed(f"it uses {others}", _NUMPY_ONLY)


def require_no_library(answer: Answer, *args: Any) -> None:
    """For a spec's algorithm: the probes see only NumPy, so another library would hide the method."""
    if others := _others(answer, *args):
        raise Skipped(f"it uses {others}", "", _NUMPY_ONLY)

"""Trace an answer under one `choice`, which holds the keywords of `workbench.choosing.chosen`."""

from collections.abc import Callable
from typing import Any

from flashcourse import workbench
from flashcourse.probes import kernels


def traced(answer: Callable[..., Any], choice: dict[str, Any], /, *args: Any) -> tuple[Any, Any]:
    """What `kernels.traced` gives, and the constants of the configurations that were on offer."""
    workbench.start()
    with workbench.choosing.chosen(**choice) as offered:
        return kernels.traced(answer, *args), offered


def most_read(answer: Callable[..., Any], choice: dict[str, Any], /, *args: Any) -> int:
    """The most elements of the first argument that one program loads."""
    workbench.start()
    with workbench.choosing.chosen(**choice):
        return max(workbench.tiles.elements_read(workbench.tracer.trace(answer, *args), 0))

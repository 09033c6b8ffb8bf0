"""Trace an answer whose autotuned kernel is made to use one chosen configuration."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from flashcourse import workbench
from flashcourse.probes import kernels


@contextlib.contextmanager
def pinned(constants: str) -> Iterator[list[str]]:
    """Use the configuration with these constants, such as "ROWS=64", or else the first.

    Yields a list, which is filled with the constants of the configurations that were on offer.
    """
    workbench.start()
    from flashcourse.workbench.internals import autotuning

    offered: list[str] = []

    def launch(tuned: autotuning.TunedLaunch) -> Any:
        choices = tuned.configurations()
        offered.extend(choice.constants for choice in choices)
        return tuned.launch(next((c for c in choices if c.constants == constants), choices[0]))

    with autotuning.tuned_by(launch):
        yield offered


def traced(answer: Callable[..., Any], constants: str, /, *args: Any) -> tuple[Any, list[str]]:
    """What `kernels.traced` gives under that configuration, and the configurations on offer."""
    with pinned(constants) as offered:
        return kernels.traced(answer, *args), offered

"""Decide which configuration an autotuned kernel takes on the CPU, where nothing can be timed."""

import contextlib
from collections.abc import Iterator
from typing import Any

from flashcourse.workbench import launching
from flashcourse.workbench.internals import autotuning
from flashcourse.workbench.internals.autotuning import TunedLaunch


@contextlib.contextmanager
def chosen(first_call: bool = False, **constants: Any) -> Iterator[list[str]]:
    """Let the configuration with these constants win. A kernel that has none takes its first.

    With `first_call`, Triton's autotuner launches it twice before that, as if to time it.
    Yields a list, which is filled with the constants of the configurations that were on offer.
    """
    launching.install()
    offered: list[str] = []

    def launch(tuned: TunedLaunch) -> Any:
        choices = tuned.configurations()
        offered.extend(choice.constants for choice in choices)
        matching = (c for c in choices if constants.items() <= c.config.kwargs.items())
        winner = next(matching, choices[0])
        timed = first_call and tuned.is_timed
        return tuned.launch_after_timing(winner) if timed else tuned.launch(winner)

    with autotuning.tuned_by(launch):
        yield offered

"""Run an autotuned kernel under every configuration. On a GPU, any of them could be chosen."""

from collections.abc import Callable
from typing import Any, TypeVar

from flashcourse.workbench import launching
from flashcourse.workbench.internals import autotuning
from flashcourse.workbench.internals.autotuning import TunedLaunch

T = TypeVar("T")


def results(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> dict[str, T]:
    """Call `function` on CPU tensors once for each configuration that pruning leaves, by its name.

    If it launches several autotuned kernels, the nth call gives each kernel its nth configuration.
    """
    launching.install()
    found: dict[str, T] = {}
    taken: dict[str, None] = {}
    number, count = 0, 1

    def choose(tuned: TunedLaunch) -> Any:
        nonlocal count
        offered = tuned.configurations()
        count, chosen = max(count, len(offered)), offered[number % len(offered)]
        taken[str(chosen)] = None
        return tuned.launch(chosen)

    while number < count:
        taken.clear()
        with autotuning.tuned_by(choose):
            result = function(*args, **kwargs)
        found["; ".join(taken) or "no autotuned kernel"] = result
        number += 1
    return found

"""See what an autotuned kernel would choose among, and how it is launched under each choice."""

from collections.abc import Callable
from typing import Any

from flashcourse import workbench


def _settings(configuration: Any) -> dict[str, Any]:
    config = configuration.config
    return config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}


def choices(answer: Callable[[], Any], /, *args: Any, **kwargs: Any) -> dict[str, Any] | None:
    """What the kernel that `answer()` returns would time, for these arguments. Nothing is run."""
    workbench.start()
    from flashcourse.workbench.internals import autotuning

    seen: list[dict[str, Any]] = []

    def note(tuned: autotuning.TunedLaunch) -> None:
        try:
            kept = tuned.configurations()
        except Exception as error:
            if type(error).__name__ != "AutotunerError":  # which says that none was kept
                raise
            kept = []
        lists = {"all": tuned.unpruned, "kept": kept}
        seen.append({name: list(map(_settings, some)) for name, some in lists.items()})
        seen[-1]["key"] = tuned.key

    with autotuning.tuned_by(note), workbench.launching.handled_by(lambda call: None):
        if (kernel := answer()) is not None:
            kernel[(1,)](*args, **kwargs)
    return seen[0] if seen else None


def launches(answer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, list[Any]]:
    """For each configuration, the grid and the integer arguments of each launch. Nothing is run."""
    workbench.start()

    def run() -> list[Any]:
        calls: list[Any] = []
        with workbench.launching.handled_by(calls.append):
            answer(*args, **kwargs)
        return [
            (call.programs(), {k: x for k, x in call.arguments().items() if isinstance(x, int)})
            for call in calls
        ]

    return workbench.configurations.results(run)


def results(answer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    workbench.start()
    return workbench.configurations.results(answer, *args, **kwargs)

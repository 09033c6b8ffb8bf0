"""Choose among an autotuned kernel's configurations, as tuning on some GPU might."""

from dataclasses import dataclass, field
from typing import Any

from flashcourse.workbench.internals import autotuning
from flashcourse.workbench.internals.autotuning import Configuration, TunedLaunch

Named = tuple[str, str]
"""A kernel's name, and the constants of one of its configurations."""


@dataclass
class Chooser:
    """A strategy for `autotuning.tuned_by`, for one case. It notes what there was, and what it took."""

    number: int = 0
    """Which set of constants each kernel is to have, counted round."""
    after_timing: bool = False
    offered: dict[Named, None] = field(default_factory=dict)
    taken: dict[Named, None] = field(default_factory=dict)
    skipped: set[Named] = field(default_factory=set)
    """Those that Triton's autotuner would pass over."""
    timed: bool = False
    """Whether some kernel has several configurations, and so is launched again and again at first."""

    def __call__(self, tuned: TunedLaunch) -> Any:
        distinct: dict[Named, Configuration] = {}
        for configuration in tuned.configurations():
            distinct.setdefault((tuned.name, configuration.constants), configuration)
        self.offered |= dict.fromkeys(distinct)
        self.timed |= tuned.is_timed
        names = list(distinct)
        first = self.number % len(names)
        names = names[first:] + names[:first]
        left = [distinct[name] for name in names if name not in self.skipped]

        def launch(configuration: Configuration) -> Any:
            name = tuned.name, configuration.constants
            self.taken[name] = None
            try:
                if self.after_timing and tuned.is_timed:
                    return tuned.launch_after_timing(configuration)
                return tuned.launch(configuration)
            except Exception as error:
                if autotuning.is_static_assertion(error):
                    self.skipped.add(name)
                    del self.taken[name]
                raise

        return autotuning.first_that_runs(launch, left or [distinct[names[0]]])

    def in_words(self) -> str:
        return "; ".join(
            f"{kernel} with {constants}" for kernel, constants in self.taken if constants
        )

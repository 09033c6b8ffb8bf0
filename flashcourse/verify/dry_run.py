"""See which launches a function makes, without running them."""

import contextlib
import copy
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

from flashcourse.core.attempt import attempt
from flashcourse.gpus import Gpu
from flashcourse.verify import deadline
from flashcourse.verify.report import Launcher
from flashcourse.workbench import compiler, launching, simulation
from flashcourse.workbench.compiler import Build, Demand, WillNotCompile
from flashcourse.workbench.internals import autotuning
from flashcourse.workbench.internals.autotuning import Configuration, TunedLaunch
from flashcourse.workbench.internals.launches import Call
from flashcourse.workbench.internals.layout import Descriptor

_SECONDS = 60


@contextlib.contextmanager
def _without_reproducers() -> Iterator[None]:
    """When a compiler pass fails, Triton prints the whole module, unless it has a file for it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, {"TRITON_REPRODUCER_PATH": f"{folder}/module"} | os.environ),
    ):
        yield


class Planned(NamedTuple):
    call: Call
    programs: tuple[int, ...]
    configuration: Configuration | None

    @property
    def label(self) -> str:
        return str(self.configuration or "")

    @property
    def named(self) -> tuple[str, str]:
        """As a `Chooser` names it."""
        return self.call.name, self.configuration.constants if self.configuration else ""

    def constants(self) -> str:
        """The kernel and its compile-time arguments, which tell one build from another."""
        fixed = [p.name for p in self.call.kernel.params if p.is_constexpr]
        arguments = self.call.arguments()
        return f"{self.call.name}({', '.join(repr(arguments[name]) for name in fixed)})"

    def compiled(self, gpu: Gpu, whole: bool = False) -> Demand | Build | WillNotCompile:
        """Only the `whole` of compiling runs the assembler, which doubles its time."""
        try:
            with _without_reproducers():
                return (compiler.build_of if whole else compiler.demand_of)(self.call, gpu.arch)
        except WillNotCompile as refusal:
            return refusal


def _kept(value: Any) -> Any:
    """A configuration's hook may change a descriptor's block before the next launch."""
    return copy.copy(value) if isinstance(value, Descriptor) else value


def launches(
    function: Launcher, arguments: Sequence[Any], options: Mapping[str, Any], gpu: Gpu
) -> list[Planned]:
    """One for each configuration. Outputs stay unwritten, so an error only ends the list early."""
    planned: list[Planned] = []
    current: list[Configuration | None] = [None]

    def record(call: Call) -> None:
        kwargs = {name: _kept(value) for name, value in call.kwargs.items()}
        kept = Call(call.kernel, call.grid, tuple(map(_kept, call.args)), kwargs)
        planned.append(Planned(kept, call.programs(), current[0]))

    def each_configuration(tuned: TunedLaunch) -> Any:
        result = None
        for configuration in tuned.configurations():
            current[0] = configuration
            with contextlib.suppress(Exception):
                result = tuned.launch(configuration)
        current[0] = None
        return result

    def call() -> None:
        with deadline.within(_SECONDS):
            function(*arguments, **options)

    with (
        simulation.running(gpu),
        autotuning.tuned_by(each_configuration),
        launching.handled_by(record),
    ):
        attempt(call)
    return planned

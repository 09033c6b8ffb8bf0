"""Launch an autotuned kernel on the CPU, where nothing can be timed, with a chosen configuration."""

import contextlib
import copy
import functools
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from flashcourse.workbench.internals.layout import find

_Autotuner = find("runtime.autotuner:Autotuner")
_tune = _Autotuner.run
_CHOSEN = "flashcourse_chosen"


@dataclass(frozen=True)
class Configuration:
    config: Any
    """A `triton.Config`."""

    @property
    def constants(self) -> str:
        """All of it that can change a kernel's values."""
        return ", ".join(f"{name}={value}" for name, value in self.config.kwargs.items())

    def __str__(self) -> str:
        options = f"num_warps={self.config.num_warps}, num_stages={self.config.num_stages}"
        return ", ".join(filter(None, [self.constants, options]))


@dataclass(frozen=True)
class TunedLaunch:
    """`kernel[grid](*args, **kwargs)`, for a kernel under `triton.autotune` or a subclass of it."""

    tuner: Any
    run: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.tuner.base_fn.__name__)

    @property
    def is_timed(self) -> bool:
        return len(self.tuner.configs) > 1

    @property
    def key(self) -> list[str]:
        """The names of the arguments whose values decide when to time again."""
        return list(self.tuner.keys)

    @property
    def unpruned(self) -> list[Configuration]:
        return list(map(Configuration, self.tuner.configs))

    def configurations(self) -> list[Configuration]:
        """Those that the author's own pruning leaves for these arguments."""
        tuner = copy.copy(self.tuner)
        tuner.nargs = dict(zip(tuner.arg_names, self.args, strict=False))
        configs = tuner.prune_configs(self.kwargs) if self.is_timed else tuner.configs
        return list(map(Configuration, configs))

    def launch(self, configuration: Configuration) -> Any:
        return self.run(self._with(configuration.config), *self.args, **self.kwargs)

    def launch_after_timing(self, configuration: Configuration) -> Any:
        """As on a first call: Triton's own tuning launches it twice, with its hooks, and then for real."""

        def time_once(call: Callable[[], Any], quantiles: Any) -> list[float]:
            call()
            return [1.0] * len(quantiles)

        tuner = self._with(configuration.config, copy.copy(configuration.config))
        vars(tuner).update(cache={}, cache_results=False, do_bench=time_once)
        tuner._bench = functools.partial(_Autotuner._bench, tuner)
        return _tune(tuner, *self.args, **self.kwargs)

    def _with(self, *configs: Any) -> Any:
        tuner = copy.copy(self.tuner)
        vars(tuner).update({_CHOSEN: True, "early_config_prune": None, "perf_model": None})
        tuner.configs = list(configs)
        self.tuner.best_config = configs[0]
        return tuner


def _comes_from(error: BaseException, kind: str) -> bool:
    links = [error]
    while (cause := links[-1].__cause__ or links[-1].__context__) and cause not in links:
        links.append(cause)
    return any(isinstance(link, find(kind)) for link in links)


def skips(error: BaseException) -> bool:
    """Whether Triton's autotuner passes over a configuration with this compiler error."""
    return is_static_assertion(error) or _comes_from(error, "runtime.errors:PTXASError")


def is_static_assertion(error: BaseException) -> bool:
    """Whether a `tl.static_assert` failed, in the interpreter or in the compiler."""
    if _comes_from(error, "compiler.errors:CompileTimeAssertionFailure"):
        return True
    last = traceback.extract_tb(error.__traceback__)[-1]
    return isinstance(error, AssertionError) and "static_assert" in f"{last.name} {last.line}"


def first_that_runs(
    launch: Callable[[Configuration], Any], configurations: list[Configuration]
) -> Any:
    """As Triton's autotuner does, pass over a configuration that fails a static assertion."""
    *earlier, last = configurations
    for configuration in earlier:
        try:
            return launch(configuration)
        except Exception as error:
            if not is_static_assertion(error):
                raise
    return launch(last)


Strategy = Callable[[TunedLaunch], Any]
_strategies: list[Strategy] = [lambda tuned: first_that_runs(tuned.launch, tuned.configurations())]


def divert_tuning(on_cpu: Callable[[tuple[Any, ...]], bool], kind: Any = _Autotuner) -> None:
    """Also for the subclasses that libraries write, whether they are defined yet or not."""
    if usual := vars(kind).get("run"):

        @functools.wraps(usual)
        def run(self: Any, *args: Any, **kwargs: Any) -> Any:
            if hasattr(self, _CHOSEN) or not on_cpu((*args, *kwargs.values())):
                return usual(self, *args, **kwargs)
            return _strategies[-1](TunedLaunch(self, usual, args, kwargs))

        kind.run = run
    for subclass in kind.__subclasses__():
        divert_tuning(on_cpu, subclass)
    if kind is _Autotuner:
        kind.__init_subclass__ = classmethod(lambda subclass: divert_tuning(on_cpu, subclass))


@contextlib.contextmanager
def tuned_by(strategy: Strategy) -> Iterator[None]:
    _strategies.append(strategy)
    try:
        yield
    finally:
        _strategies.pop()

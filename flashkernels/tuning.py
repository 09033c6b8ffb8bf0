"""Choose a kernel's configuration by timing the candidates on this GPU, once for each kind of call.

Triton's autotuner does the timing, and keeps it in Triton's cache on disk.
"""

import contextlib
import contextvars
import hashlib
import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
import triton
import triton.testing
from triton.runtime.errors import PTXASError

from .gpus import INTERPRETER, Gpu
from .tilings import Tiling

WARM_UP_MS, TIMING_MS = 5, 25
FULL_WAVES = 4
"""With this many programs for each SM, the idle SMs at the end of a launch matter little."""


class Choice(NamedTuple):
    config: triton.Config
    milliseconds: float


choices: dict[int, Choice] = {}


def allowed(gpu: Gpu, tilings: Sequence[Tiling], deterministic: bool) -> Sequence[Tiling]:
    """All the candidates, or the first where none is to be timed."""
    off = deterministic or gpu is INTERPRETER or os.environ.get("FLASHCOURSE_AUTOTUNE") == "0"
    return tilings[:1] if off else tilings


def may_time() -> bool:
    """Timing waits for the GPU, which a CUDA graph's capture forbids."""
    return not torch.cuda.is_current_stream_capturing()


def rounded(length: int) -> int:
    """Up to a power of 4, from 64 to 16,384."""
    return 4 ** min(max((length - 1).bit_length() + 1, 6) // 2, 7)


def fill_class(gpu: Gpu, programs: int) -> int:
    """Whether the grid leaves SMs idle, fills them for a few waves, or for many."""
    return (programs >= gpu.sms) + (programs >= FULL_WAVES * gpu.sms)


def key(gpu: Gpu, *kind: Hashable) -> int:
    """Launches with one key share a choice.

    It is a number because the autotuner is keyed by a kernel's arguments, and a string among them
    would have the kernel compiled again for each key. One bit is set, so that it is always an int64.
    """
    digest = hashlib.sha256(repr((gpu.name, kind)).encode()).digest()
    return int.from_bytes(digest[:7]) | 1 << 56


def _milliseconds(call: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    return triton.testing.do_bench(call, WARM_UP_MS, TIMING_MS, quantiles=quantiles)


def _compile_together(
    kernel: Any, grid: Any, configs: list[triton.Config], arguments: dict[str, Any]
) -> None:
    """The autotuner would compile them one after another, at seconds each."""
    with (
        contextlib.suppress(PTXASError),  # the autotuner passes over such a candidate
        ThreadPoolExecutor(len(configs)) as pool,
        triton.AsyncCompileMode(pool),
    ):
        for config in configs:
            kernel.run(grid=grid, warmup=True, **arguments, **config.all_kwargs())


def choose(
    kernel: Any,
    grid: Any,
    configs: list[triton.Config],
    arguments: dict[str, Any],
    typical: dict[str, Any],
) -> None:
    """Launch `kernel` with the fastest of `configs`, and remember that one.

    While the candidates are timed, `typical` takes the place of some of the arguments.
    """
    swapped: dict[str, Any] = {}

    def time(call: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        swapped.update(typical)
        try:
            return _milliseconds(call, quantiles)
        finally:
            swapped.clear()

    def argument(name: str) -> Callable[[Any], Any]:
        return lambda _: swapped.get(name, arguments[name])

    # After an error or Ctrl-C, Triton would leave its mode switched on in our own context.
    contextvars.copy_context().run(_compile_together, kernel, grid, configs, arguments)
    swapping = triton.heuristics({name: argument(name) for name in typical})(kernel)
    tuner = triton.autotune(configs, ["tuning_key"], do_bench=time, cache_results=True)(swapping)
    tuner[grid](**arguments)
    # A simulated GPU times nothing, and `flashcourse verify` then tries every configuration.
    if timings := getattr(tuner, "configs_timings", None):
        median = min(quantiles[0] for quantiles in timings.values())
        choices[arguments["tuning_key"]] = Choice(tuner.best_config, median)

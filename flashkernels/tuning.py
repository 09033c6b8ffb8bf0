"""Choose a kernel's tiling by timing the candidates on this card, once.

Triton's autotuner does the timing, and keeps it in Triton's cache on disk. Later calls go straight to
the kernel, since at a few thousand rows the host's microseconds can outlast the card's.
"""

import contextvars
import functools
import os
import zlib
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import triton
import triton.testing
from torch import Tensor

from .cards import card_of
from .tilings import Tiling

WARM_UP_MS, TIMING_MS = 5, 25

_chosen: dict[tuple[Any, int], dict[str, Any]] = {}


@functools.lru_cache(maxsize=1024)
def key(device: torch.device, kind: Hashable, *lengths: int) -> int:
    """Calls with one key share a choice. Lengths go by powers of 4, from 64 to 16,384.

    It is a number because the autotuner is keyed by a kernel's arguments, and a string among them
    would have the kernel compiled again for each length.
    """
    buckets = [min(max((n - 1).bit_length() + 1, 6) // 2, 7) for n in lengths]
    return zlib.crc32(repr((card_of(device).name, kind, buckets)).encode()) >> 1


@functools.cache
def _config(tiling: Tiling) -> triton.Config:
    constants = {"BLOCK_Q": tiling.block_q, "BLOCK_K": tiling.block_k}
    constants |= {"DESCRIBED": True} if tiling.described else {}
    constants |= {"SPECIALISED": True} if tiling.specialised else {}
    return triton.Config(constants, num_warps=tiling.warps, num_stages=tiling.stages)


def _may_time(q: Tensor) -> bool:
    """Timing waits for the card, which a CUDA graph's capture forbids."""
    return q.is_cuda and not torch.cuda.is_current_stream_capturing()


def _milliseconds(call: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    return triton.testing.do_bench(call, WARM_UP_MS, TIMING_MS, quantiles=quantiles)


def _compile_together(kernel: Any, grid: Any, configs: list[Any], arguments: dict) -> None:
    """The autotuner would compile them one after another, at seconds each."""
    with ThreadPoolExecutor(len(configs)) as pool, triton.AsyncCompileMode(pool):
        for config in configs:
            kernel.run(grid=grid, warmup=True, **arguments, **config.all_kwargs())


def launch(
    kernel: Any, grid: Any, tilings: Sequence[Tiling], tuning_key: int, **arguments: Any
) -> None:
    """Run `kernel` with the fastest of `tilings`, or with the first where none may be timed."""
    arguments["tuning_key"] = tuning_key
    fixed = (
        len(tilings) == 1
        or os.environ.get("FLASHCOURSE_AUTOTUNE") == "0"
        or torch.are_deterministic_algorithms_enabled()
    )
    options = None if fixed else _chosen.get((kernel, tuning_key))
    if options or fixed or not _may_time(arguments["Q"]):
        kernel[grid](**arguments, **options or _config(tilings[0]).all_kwargs())
        return
    configs = list(map(_config, tilings))
    # After an error or Ctrl-C, Triton would leave its mode switched on in our own context.
    contextvars.copy_context().run(_compile_together, kernel, grid, configs, arguments)
    tune = triton.autotune(configs, ["tuning_key"], do_bench=_milliseconds, cache_results=True)
    tuner = tune(kernel)
    tuner[grid](**arguments)
    _chosen[kernel, tuning_key] = tuner.best_config.all_kwargs()

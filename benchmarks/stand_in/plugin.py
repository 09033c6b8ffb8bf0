"""A pytest plugin that runs GPU tests over the stand-in driver, with every value zero.

    pytest -p benchmarks.stand_in.plugin --stand-in=H100 tests/gpu

A test that launches no Triton kernel fails, unless it is marked `gpu(no_stand_in="the reason")`.
"""

import argparse
import contextlib
import functools
import math
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest
import torch
from triton.runtime.autotuner import Autotuner

from benchmarks import stand_in
from benchmarks.stand_in import library, zeros
from flashcourse import gpus, workbench
from flashcourse.workbench.internals import simulated_torch
from flashcourse.workbench.internals.layout import replaced
from flashcourse.workbench.internals.simulated_torch import StandIn

# FlashCourse's own code sees the real torch. It takes any name but "cpu" for a GPU's.
_LEASED = "cpu:0"


def _graphs() -> dict[str, Any]:
    """For `torch.cuda`. A capture launches its kernels once, and a replay does nothing."""
    capturing = []

    @contextlib.contextmanager
    def graph(*args: Any, **kwargs: Any) -> Iterator[None]:
        capturing.append(True)
        try:
            yield
        finally:
            capturing.pop()

    return {
        "CUDAGraph": lambda: StandIn(what="a CUDA graph", replay=lambda: None),
        "graph": graph,
        "is_current_stream_capturing": lambda: bool(capturing),
    }


def _strict(bench: Callable[..., list[float]]) -> Callable[..., list[float]]:
    """The autotuner silently passes over a configuration that does not fit or does not compile."""

    @functools.wraps(bench)
    def strict(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> list[float]:
        timings = bench(tuner, *args, config=config, **kwargs)
        if math.inf in timings:
            pytest.fail(f"{tuner.base_fn.__name__} cannot run on this GPU with {config}")
        return timings

    return strict


@contextlib.contextmanager
def _as_on(gpu: gpus.Gpu) -> Iterator[None]:
    def card(alone: bool = False) -> contextlib.nullcontext[str]:
        return contextlib.nullcontext(_LEASED)

    with stand_in.driver(gpu.name):
        workbench.start()
        with (
            zeros.installed(),
            replaced(Autotuner, _bench=_strict(Autotuner._bench)),
            replaced(workbench, start=lambda: "cuda", card=card),
            replaced(torch.cuda, get_device_name=lambda device=None: f"a stand-in {gpu.name}"),
            simulated_torch.installed(lambda: gpu, **_graphs()),
        ):
            yield


def _share(text: str) -> slice:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with I below N, such as 0/4, not {text!r}")
    return slice(int(match[1]), None, int(match[2]))


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("the stand-in driver")
    group.addoption("--stand-in", default="H100", metavar="GPU", help="a name in data/gpus.toml")
    group.addoption(
        "--share", type=_share, default="0/1", metavar="I/N", help="run every Nth test, from test I"
    )


def pytest_configure(config: pytest.Config) -> None:
    try:
        gpu = gpus.gpu(config.getoption("stand_in"))
    except ValueError as error:
        raise pytest.UsageError(f"--stand-in: {error}") from None
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(_as_on(gpu))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        for mark in item.iter_markers("gpu"):
            if reason := mark.kwargs.get("no_stand_in"):
                item.add_marker(pytest.mark.skip(reason=f"needs a real GPU: {reason}"))
    items[:] = items[config.getoption("share")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    before = library.count()
    yield
    if library.count() == before:
        pytest.fail('It launched no Triton kernel. If it has none, mark it gpu(no_stand_in="why").')

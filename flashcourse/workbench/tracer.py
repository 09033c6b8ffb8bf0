"""Call a function that launches kernels on CPU tensors, and record all that it does."""

from collections.abc import Callable
from typing import Any

import torch

from flashcourse.core.attempt import Stub, describe
from flashcourse.workbench import launching
from flashcourse.workbench.host import HostWatcher
from flashcourse.workbench.internals.launches import Call
from flashcourse.workbench.memory import Memory
from flashcourse.workbench.provenance import NonFinite
from flashcourse.workbench.records import Hazard, Launch, Output, Trace
from flashcourse.workbench.watching import LaunchWatcher, TraceOptions


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Trace a call. An access out of bounds raises OutOfBounds; other hazards are listed in the trace."""
    return trace_with(
        TraceOptions(follower=NonFinite(), counts_operations=True), function, *args, **kwargs
    )


def tensors_in(result: Any) -> list[torch.Tensor | None]:
    """The returned values, with None in place of each that is not a tensor on the CPU."""
    parts = result if isinstance(result, tuple | list) else [result]
    return [x if isinstance(x, torch.Tensor) and x.is_cpu else None for x in parts]


def is_finite(result: Any) -> bool:
    return all(x is None or bool(x.double().isfinite().all()) for x in tensors_in(result))


def trace_with(
    tracing: TraceOptions, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Trace:
    memory = Memory()
    launches: list[Launch] = []
    hazards: list[Hazard] = []
    undefined: dict[Hazard, None] = {}
    unfinished: dict[str, Stub | None] = {}
    for number, value in enumerate((*args, *kwargs.values())):
        if isinstance(value, torch.Tensor):
            if not value.is_cpu:
                raise ValueError("only CPU tensors can be traced: call .cpu() on the inputs")
            memory.buffer(value).origins.add(number)

    def launch(call: Call) -> None:
        watcher = LaunchWatcher(call.name, memory, tracing)
        try:
            launching.interpret(call, watcher, tracing.follower)
        except NotImplementedError as error:
            if error.args or not tracing.keep_going:  # the starter's has no text
                raise
            unfinished[call.name] = describe(error)["stub"]
        launches.append(watcher.launch)
        hazards.extend(watcher.hazards.values())
        undefined.update(watcher.undefined_loads)

    with launching.handled_by(launch), HostWatcher(memory) as host:
        result = function(*args, **kwargs)
    outputs = [
        None if x is None else Output(~memory.has_value(x), frozenset(memory.buffer(x).origins))
        for x in tensors_in(result)
    ]
    follower = tracing.follower
    if isinstance(follower, NonFinite):
        has_nan = any(x is not None and bool(x.double().isnan().any()) for x in tensors_in(result))
        hazards += filter(None, [] if is_finite(result) else [follower.behind(has_nan)])
    elif follower:
        hazards += follower.found[:1]
    return Trace(
        result,
        launches,
        outputs,
        hazards,
        host.arithmetic,
        memory.new_bytes,
        unfinished,
        [*undefined],
        [x for x in args if isinstance(x, torch.Tensor)],
    )

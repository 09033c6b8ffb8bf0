"""Trace or compile the Triton kernels that an answer launches."""

import copy
import inspect
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from flashcourse import workbench
from flashcourse.core import wire
from flashcourse.core.calls import passes_arguments_on

# Far above any offset within a tile, and small enough to allocate.
FAR_STRIDE = 2**16


def _rerun(answer: Callable[..., Any], args: Any, kwargs: Any, fill: float = 0, **how: Any) -> Any:
    tracing = workbench.watching.TraceOptions(fill, keep_going=True, **how)
    return workbench.tracer.trace_with(tracing, answer, *copy.deepcopy(args), **kwargs)


def _undefined(answer: Callable[..., Any], args: Any, kwargs: Any, trace: Any) -> list[Any]:
    """The first load whose undefined lanes change the result. A maximum may pass over a NaN."""

    def matters(**how: Any) -> bool:
        try:
            return wire.encode(_rerun(answer, args, kwargs, **how).result) != wire.encode(
                trace.result
            )
        except workbench.watching.OutOfBounds:
            return True

    fills = (math.nan, math.inf, -math.inf) if trace.undefined_loads else ()
    fill = next((fill for fill in fills if matters(fill=fill)), None)
    if fill is None or matters():  # the second is for results that differ from run to run
        return []
    culprits = (load for load in trace.undefined_loads if matters(fill=fill, fill_at=load.line))
    return [next(culprits, trace.undefined_loads[0])]


@passes_arguments_on
def traced(answer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The fields of `judging.kernel_rules.Observation`. Undefined lanes hold 0 in its values."""
    workbench.start()
    given = copy.deepcopy(args)
    tracing = workbench.watching.TraceOptions(fill=0.0, keep_going=True)
    trace = workbench.tracer.trace_with(tracing, answer, *args, **kwargs)
    hazards = trace.hazards
    if not trace.unfinished:
        if not workbench.tracer.is_finite(trace.result):
            hazards = _rerun(
                answer, given, kwargs, follower=workbench.provenance.NonFinite()
            ).hazards
        hazards += _undefined(answer, given, kwargs, trace)
    names = [*inspect.signature(answer).parameters, *["tensor"] * len(args)]
    programs = [program for launch in trace.launches for program in launch.programs]
    products = [product for program in programs for product in program.products]
    stores = [[a for a in program.accesses if a.kind != "load"] for program in programs]
    return {
        "result": trace.result,
        "changed": [
            names[i] for i, old in enumerate(given) if wire.encode(args[i]) != wire.encode(old)
        ],
        "launches": len(trace.launches),
        "unfinished": trace.unfinished,
        "unwritten": [None if out is None else out.unwritten for out in trace.outputs],
        "from_inputs": [out is not None and bool(out.origins) for out in trace.outputs],
        "torch_arithmetic": trace.torch_arithmetic,
        "hazards": [(hazard.kind, hazard.text, hazard.line) for hazard in hazards],
        "allocated_bytes": trace.allocated_bytes,
        "largest_written": max(
            (launch.written(name) for launch in trace.launches for name in launch.positions),
            default=0,
        ),
        "largest_source": max(
            (
                launch.positions[a.argument].size
                for launch in trace.launches
                for program in launch.programs
                for a in program.accesses
                if a.kind == "load"
            ),
            default=0,
        ),
        "largest_load": max(
            (len(a.elements) for p in programs for a in p.accesses if a.kind == "load"), default=0
        ),
        "most_stored": max((sum(len(a.elements) for a in row) for row in stores), default=0),
        "flops": trace.flops,
        "products": list(dict.fromkeys((p.shape, p.tf32, p.line) for p in products)),
        "operands": sorted({product.operands for product in products}),
        "positive_products": [p.line for p in products if p.least > 0],
    }


def wraps(answer: Callable[..., Any], limit: int, /, *args: Any, **kwargs: Any) -> Any:
    """The line of a 32-bit offset that reaches `limit`. If that is 0, the rows are spread out."""
    workbench.start()
    if not limit:
        args = tuple(
            workbench.layouts.with_row_stride(x, FAR_STRIDE) if x.ndim % 2 == 0 else x for x in args
        )
    follower = workbench.provenance.NarrowOffsets(limit or FAR_STRIDE)
    tracing = workbench.watching.TraceOptions(fill=0.0, follower=follower, keep_going=True)
    workbench.tracer.trace_with(tracing, answer, *args, **kwargs)
    return follower.found[0].line if follower.found else None


def compiled(answer: Callable[..., Any], arch: str, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Each kernel's shared memory in bytes, or the lines that say why one does not compile."""
    workbench.start()
    try:
        demands = workbench.compiler.demands(arch, answer, *args, **kwargs)
    except workbench.compiler.WillNotCompile as error:
        return {"refusal": error.args, "kernels": []}
    return {"refusal": (), "kernels": demands}


@passes_arguments_on
def counted(answer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The fields of `checks.attention_kernels.counts.Counts`, for a call on q, k and v."""
    workbench.start()
    tracing = workbench.watching.TraceOptions(fill=0.0, keep_going=True, counts_operations=True)
    trace = workbench.tracer.trace_with(tracing, answer, *args, **kwargs)
    programs = [p for launch in trace.launches for p in workbench.tiles.in_starting_order(launch)]
    rows_axis = -2 if args[0].ndim == 4 else 0
    operations = Counter((o.name, o.shape, o.line) for p in programs for o in p.operations)
    rows_read = workbench.tiles.elements_read(trace, 0)
    return {
        "tiles": workbench.tiles.visited(trace, rows_axis),
        "idle_products": sum(
            len(p.products) for p, n in zip(programs, rows_read, strict=True) if not n
        ),
        "operations": [(*operation, count) for operation, count in operations.items()],
        "products": [product.shape for program in programs for product in program.products],
        "keys_read": workbench.tiles.elements_read(trace, 1),
    }


def built(answer: Callable[..., Any], arch: str, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Like `compiled`, with the registers and the loops, which take longer to find."""
    workbench.start()
    try:
        builds = workbench.compiler.build(arch, answer, *args, **kwargs)
    except workbench.compiler.WillNotCompile as error:
        return {"refusal": error.args, "kernels": []}
    facts = [vars(b) | {"loops": [loop.opcodes for loop in b.loops]} for b in builds]
    return {"refusal": (), "kernels": facts}

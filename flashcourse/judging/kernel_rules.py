"""The rules that every Triton exercise shares, judged from a trace and from the compiler."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from flashcourse import gpus
from flashcourse.core.answer import Answer
from flashcourse.core.attempt import Stub
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, Crashed, NotStarted
from flashcourse.core.results import kind_of
from flashcourse.core.verdict import Line
from flashcourse.gpus import Gpu
from flashcourse.judging.diagnosis import Wrong
from flashcourse.judging.fairness import CHANGED_INPUT, Skipped
from flashcourse.probes import kernels
from flashcourse.workbench import error_hints
from flashcourse.workbench.compiler import Build, Demand

TARGET_GPUS = ("A100", "RTX 4080", "H100")
COMPILES = "it compiles for sm_80, sm_89 and sm_90"
FITS = f"{COMPILES}, and fits"
SMALLEST_TILE, LARGEST_TILE = 16, 128

_KERNELS_ONLY = (
    "Kernels must do the arithmetic; torch may only allocate, fill, view, copy and cast."
)
_ZEROS = "Allocate it with zeros, not `empty`."
_RACE = (
    "The interpreter runs programs one by one, but a GPU runs them at the same time. Let only "
    "one program write each element, or update the element only with tl.atomic_add."
)
UNWRITTEN_HINT = (
    "Does the grid cover the whole output? `triton.cdiv` rounds up. Does every program store its "
    "own part, with a mask that is false only outside the tensor?"
)
_TORCH_PRODUCTS = re.compile("mm$|matmul|softmax|attention|logsumexp")
WRAP_HINT = (
    "A 32-bit offset overflows at 2³¹ elements. Convert the index with `.to(tl.int64)` before "
    "multiplying."
)

Cause = tuple[str, Line | None]
"""With the line that it points at, if there is one."""


@dataclass(frozen=True)
class Observation:
    """What `probes.kernels.traced` saw of one call."""

    result: Any
    changed: list[str]
    launches: int
    unfinished: dict[str, Stub | None]
    unwritten: list[np.ndarray | None]
    from_inputs: list[bool]
    torch_arithmetic: list[tuple[str, Line]]
    hazards: list[tuple[str, str, Line]]
    allocated_bytes: int
    largest_written: int
    """The most elements of one tensor that one launch wrote."""
    largest_source: int
    """The size of the largest tensor that was loaded from."""
    largest_load: int
    most_stored: int
    """The most elements that one program stored."""
    flops: int
    products: list[tuple[tuple[int, int, int], bool, Line]]
    operands: list[str]
    """The dtypes that its products took, as in `records.Product`."""
    positive_products: list[Line]


def observe(answer: Answer, *args: Any, **kwargs: Any) -> Observation:
    return Observation(**run(answer, kernels.traced, *args, **kwargs))


def require_kernels(seen: Observation, partial: bool = False) -> None:
    """Kernels did the main work. With `partial`, some of them may still hold their TODO."""
    if seen.unfinished and (not partial or len(seen.unfinished) == seen.launches):
        raise _not_started(seen)
    for operation, line in seen.torch_arithmetic:
        if not seen.launches or _TORCH_PRODUCTS.search(operation):
            raise Skipped(
                f"it computes with torch (`{operation}`)", "", _KERNELS_ONLY, lines=[line]
            )
    if not seen.launches:
        launch = "A launch looks like `kernel[grid](...)`."
        raise CheckFailed("it launches no kernel", f"{launch} {_KERNELS_ONLY}")


def _not_started(seen: Observation) -> NotStarted:
    waiting = ", ".join(seen.unfinished)
    cause = f"Replace the TODO in {waiting}, run that cell, then run this one again."
    return NotStarted(cause=cause, stub=next(iter(seen.unfinished.values())))


def torch_arithmetic(seen: Observation) -> Iterator[Wrong]:
    for operation, line in seen.torch_arithmetic[:1]:
        wrong = Wrong(f"it computes with torch (`{operation}`)", _KERNELS_ONLY, lines=[line])
        yield wrong.named("torch", anywhere=True)


def faults(seen: Observation) -> Iterator[Wrong]:
    """The faults that the values in the interpreter do not show, apart from races."""
    if seen.changed:
        rule = f"it changed its input {', '.join(seen.changed)}"
        cause = "Inputs must be left unchanged. Does a store use the wrong pointer?"
        yield Wrong(rule, cause).named(CHANGED_INPUT, anywhere=True)
    for kind, text, line in seen.hazards:
        if kind in ("logic", "undefined"):
            rule = f"{text}, and they reach an output" if kind == "undefined" else text
            yield Wrong(rule, error_hints.of("", text, []), lines=[line]).named(kind, anywhere=True)


def races(seen: Observation) -> Iterator[Wrong]:
    for kind, text, line in seen.hazards:
        if kind in ("race", "unset"):
            rule, cause = (f"there is a {text}", _RACE) if kind == "race" else (text, _ZEROS)
            yield Wrong(rule, cause, lines=[line]).named(kind, anywhere=True)


def require_no_hazard(seen: Observation, case: object) -> None:
    for race in races(seen):
        raise race.amend(case=str(case))


def explained(crash: Crashed) -> CheckFailed:
    """A crash, without the line of the launch, and with a hint for that error if there is one."""
    *outer, innermost = crash.verdict.lines or [None]
    lines = [line for line in outer if line and "](" not in line.source]
    lines += filter(None, [innermost])
    hint = crash.verdict.cause or error_hints.of(crash.kind, crash.text, lines)
    if crash.kind == "OutOfBounds":
        return Wrong("it goes out of bounds", f"Its {crash.text}.", hint, lines=lines).on(crash.run)
    return crash.amend(cause=hint, lines=tuple(lines))


def as_tensor(value: Any, name: str, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise Wrong(f"{name} should be a tensor, but is {kind_of(value)}")
    if value.shape != tuple(shape):
        raise Wrong(f"{name} has shape {tuple(value.shape)}, but should have {tuple(shape)}")
    if value.dtype != dtype:
        raise Wrong(f"{name} is {value.dtype}, but should be {dtype}")
    return value


def require_written(
    seen: Observation, position: int, name: str, got: torch.Tensor, advice: str = ""
) -> None:
    holes = seen.unwritten[position]
    if seen.unfinished and (got.isnan().all() or holes is not None and holes.any()):
        raise _not_started(seen)
    if holes is not None and holes.any():
        first = tuple(map(int, np.argwhere(holes)[0]))
        raise Wrong(
            f"{name} is never written" if holes.all() else f"part of {name} is never written",
            f"Elements with no value: {holes.sum():,} of {holes.size:,}. The first is at {first}.",
            advice,
        )


def require_derived(seen: Observation, position: int, name: str) -> None:
    if not seen.from_inputs[position]:
        raise Wrong(
            f"{name} does not come from the inputs through a kernel",
            f"No program both loads an input and stores to this output. {_KERNELS_ONLY}",
        ).named(anywhere=True)


def first_non_finite(seen: Observation) -> Cause:
    found = (
        (f"{t[0].upper()}{t[1:]}.", at) for kind, t, at in seen.hazards if kind == "non-finite"
    )
    return next(found, ("", None))


def wrapping(answer: Answer, limit: int, *args: Any, **kwargs: Any) -> Line | None:
    """See `probes.kernels.wraps`."""
    line = run(answer, kernels.wraps, limit, *args, **kwargs)
    return line and Line(int(line[0]), str(line[1]), str(line[2]))


def unset_cause(seen: Observation) -> Cause | None:
    causes = ((f"Its {text}. {_ZEROS}", at) for kind, text, at in seen.hazards if kind == "unset")
    return next(causes, None)


def precision_cause(seen: Observation, dtype: torch.dtype) -> Cause:
    """Why a result is nearly right."""
    lines = [line for _, tf32, line in seen.products if tf32]
    if lines and dtype == torch.float32:
        cause = "By default tl.dot rounds float32 to TF32, with 10 bits of mantissa."
        return f'{cause} Pass input_precision="ieee".', lines[0]
    cause = (
        "The error is small, so check the precision: keep every running sum in float32 until the "
        "store."
    )
    return cause, None


def require_tile_sizes(seen: Observation, case: object = None) -> None:
    for shape, _, line in seen.products:
        if min(shape) < SMALLEST_TILE or max(shape) > LARGEST_TILE:
            raise CheckFailed(
                f"it multiplies blocks of {shape[0]}×{shape[1]} and {shape[1]}×{shape[2]}",
                f"Every side of a tile must be from {SMALLEST_TILE} to {LARGEST_TILE}.",
                lines=[line],
            )


def require_products(seen: Observation, needed_flops: int) -> None:
    if seen.flops < needed_flops:
        raise CheckFailed(
            "its matrix products are not all done by tl.dot",
            f"They need {needed_flops:,} FLOP, but tl.dot did {seen.flops:,}.",
            "Only tl.dot uses the tensor cores.",
        )


def require_compiles(answer: Answer, *args: Any, **kwargs: Any) -> None:
    for name in TARGET_GPUS:
        require_compiles_for(gpus.gpu(name), answer, *args, **kwargs)


def compiled(gpu: Gpu, answer: Answer, *args: Any, **kwargs: Any) -> list[Demand]:
    """The kernels must compile, but need not fit."""
    report = run(answer, kernels.compiled, gpu.arch, *args, **kwargs)
    return [Demand(*facts) for facts in accepted(report)]


def require_compiles_for(gpu: Gpu, answer: Answer, *args: Any, **kwargs: Any) -> list[Demand]:
    demands = compiled(gpu, answer, *args, **kwargs)
    for demand in demands:
        require_fits(gpu, demand)
    return demands


def accepted(report: Mapping[str, Any]) -> list[Any]:
    """The kernels in a probe's report on compiling."""
    if report["refusal"]:
        raise CheckFailed(*report["refusal"])
    if not report["kernels"]:
        raise CheckFailed("it launches no kernel on large inputs", _KERNELS_ONLY)
    return report["kernels"]


def is_compile_error(failure: CheckFailed) -> bool:
    return "does not compile" in failure.verdict.rule


def require_fits(gpu: Gpu, built: Build | Demand) -> None:
    if built.shared_bytes > gpu.shared_bytes:
        raise CheckFailed(
            f"{built.kernel} would not launch on the {gpu.name} ({gpu.arch})",
            f"It needs {built.shared_bytes / 1024:.0f} KiB of shared memory, but that GPU gives a "
            f"program {gpu.shared_bytes // 1024} KiB at most.",
            f"Use smaller tiles, or lower num_stages (now {built.stages}). Software pipelining "
            "keeps the prefetched blocks in shared memory, so more stages need more of it.",
        )

"""Compile a function's kernels for a GPU that is not here, and report their needs and their code."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from flashcourse import gpus
from flashcourse.workbench import (
    Unavailable,
    assembly,
    launching,
    listing_parsers,
    residency,
    simulation,
)
from flashcourse.workbench.internals import compiling
from flashcourse.workbench.internals.launches import Call
from flashcourse.workbench.listings import Code

T = TypeVar("T")
TARGETS = ("sm_80", "sm_89", "sm_90")

_IN_PLAIN_WORDS = {
    r"(?m)^print\(": (
        "Python's print works only in the interpreter. Remove it, or use tl.device_print."
    ),
    "[Ll]oop-carried|initial value for": (
        "A variable must keep one type and one shape through a loop. Give it both before the loop, "
        "with tl.zeros or tl.full, and cast what you assign to it."
    ),
    "AST node type: (Break|Continue)|`return` statements inside": (
        "A compiled loop cannot be left early. Put the condition into the loop's bounds, or an `if`."
    ),
    "Cannot access global variable": (
        "A kernel cannot read an ordinary global. Pass it as an argument, or wrap it in tl.constexpr."
    ),
    "Unsupported function referenced": (
        "A kernel can call only `tl` functions, and helpers that are decorated with @triton.jit."
    ),
    "Boolean value of Tensor": "`if` needs one value. To choose element by element, use tl.where.",
    "must be real number": (
        "Python's math module cannot work on a value that is known only when the kernel runs. Use "
        "the `tl` function, or compute it in the launcher."
    ),
    "Input shapes should have": (
        "In tl.dot, the side that the two blocks share must be at least 16, or 32 for 8-bit values."
    ),
    "must be of type tl.constexpr|must have type `constexpr": (
        "A block's shape is fixed when compiling. Annotate a size with `: tl.constexpr`, and write "
        "`start + tl.arange(0, BLOCK)` rather than a range that begins at `start`."
    ),
    "is not defined": (
        "A name that is first set inside an `if` or a loop does not exist after it. Set it before."
    ),
    "Mismatched type for|Then branch|then block": (
        "Both branches of an `if` must leave a variable with the same type and shape."
    ),
}


class WillNotCompile(Exception):
    """The arguments are lines: what failed, where, the compiler's words, and what they mean."""

    def __str__(self) -> str:
        return "\n  ".join(self.args)


@dataclass(frozen=True)
class Build:
    kernel: str
    arch: str
    shared_bytes: int
    registers: int
    """Registers for each thread. The hardware's limit is 255."""
    spilled_bytes: int
    """The size of each thread's stack, which holds what did not fit in registers."""
    matrix_instruction: str
    """One of "mma", "wgmma" and "tcgen05", or empty if the tensor cores are not used."""
    warps: int
    stages: int
    loops: tuple[assembly.Loop, ...] = field(default=(), repr=False)
    """The loops that use the tensor cores, shortest first."""
    serialised: bool = False
    """Whether ptxas made each `wgmma` wait for the one before it, so that none overlap."""
    tensor_memory_columns: int = 0
    """Where `tcgen05` keeps its accumulators. A program may have 512."""

    @property
    def resident(self) -> residency.Residency:
        return residency.admit(gpus.sm(self.arch), self.registers, self.shared_bytes, self.warps)

    @property
    def fits(self) -> bool:
        return self.shared_bytes <= shared_limit_bytes(self.arch)


def shared_limit_bytes(arch: str) -> int:
    """The most shared memory that one program may have."""
    return gpus.of_arch(arch).shared_bytes


class Demand(NamedTuple):
    """What decides whether a kernel can be launched."""

    kernel: str
    shared_bytes: int
    stages: int
    copies_asynchronously: bool


def build(arch: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Build]:
    """Call `function` on CPU tensors, compiling each kernel that it launches and running none.

    The function runs on a simulated GPU of that architecture, and chooses its tiles for that one.
    """
    return _each_launch(build_of, arch, lambda: function(*args, **kwargs))


def demands(arch: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Demand]:
    """Like `build`, but quicker, since it does not count registers."""
    return _each_launch(demand_of, arch, lambda: function(*args, **kwargs))


def code(arch: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Code]:
    """Like `build`, but gives each kernel's IR, PTX and SASS, tied to the lines of its source."""

    def texts(call: Call, arch: str) -> tuple[str, str, str, str, str]:
        return call.name, arch, *_compiled(compiling.texts, call, arch)

    launched = _each_launch(texts, arch, lambda: function(*args, **kwargs))
    return [listing_parsers.read(*each) for each in launched]


def demand_of(call: Call, arch: str) -> Demand:
    return Demand(call.name, *_compiled(compiling.shared_memory, call, arch))


def _each_launch(make: Callable[[Call, str], T], arch: str, run: Callable[[], Any]) -> list[T]:
    compiling.require_compiler()
    made: list[T] = []
    with (
        simulation.running(gpus.of_arch(arch)),
        launching.handled_by(lambda call: made.append(make(call, arch))),
    ):
        run()
    return list(dict.fromkeys(made))


def _compiled(compile_: Callable[[Call, int], T], call: Call, arch: str) -> T:
    try:
        with warnings.catch_warnings(action="ignore"):  # each build would repeat them
            return compile_(call, gpus.capability(arch))
    except (Unavailable, OSError):  # the machine's fault, not the kernel's
        raise
    except Exception as error:
        message, line = compiling.error_report(error)
        if "NotImplementedError" in line + message:
            raise NotImplementedError from None
        words = f"{message}\n{line}"
        meaning = [text for sign, text in _IN_PLAIN_WORDS.items() if re.search(sign, words)]
        raise WillNotCompile(
            f"{call.name} does not compile for {arch}",
            *([f"At:  {line}"] if line else []),
            f"The compiler says: {' '.join(message.split())[:300]}",
            *meaning[:1],
        ) from None


def build_of(call: Call, arch: str) -> Build:
    binary = _compiled(compiling.compile_for, call, arch)
    instruction = re.search(r"\b(tcgen05(?=\.mma)|wgmma(?=\.mma_async)|mma(?=\.sync))", binary.ptx)
    return Build(
        call.name,
        arch,
        binary.shared_bytes,
        binary.registers,
        binary.stack_bytes,
        instruction[1] if instruction else "",
        binary.warps,
        binary.stages,
        assembly.loops(binary.listing),
        binary.serialised,
        binary.tensor_memory_columns,
    )


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def table(builds: Iterable[Build]) -> str:
    rows = [("kernel", "target", "shared KiB", "registers", "spilled B", "tensor cores")]
    for built in builds:
        shared = f"{built.shared_bytes / 1024:.0f} of {shared_limit_bytes(built.arch) // 1024}"
        rows.append(
            (
                built.kernel,
                built.arch,
                shared if built.fits else f"too much: {shared}",
                str(built.registers),
                str(built.spilled_bytes),
                "wgmma, serialised" if built.serialised else built.matrix_instruction or "unused",
            )
        )
    return aligned(rows)


def loop_table(builds: Mapping[str, Build]) -> str:
    """A table of each named build's shortest loop, its resources, and how many blocks share an SM."""
    rows = [["", "loop instructions", "async copies", "loop spills", "registers", "shared KiB"]]
    rows[0].append("blocks on an SM (limit)")
    for name, built in builds.items():
        counts = [(len(loop), loop.async_copies, loop.spills) for loop in built.loops[:1]]
        needs = built.registers, round(built.shared_bytes / 1024), built.resident
        rows.append([name, *map(str, counts[0] if counts else "---"), *map(str, needs)])
    return aligned(rows)

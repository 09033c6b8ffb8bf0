"""What a trace holds."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from flashcourse.core.attempt import Stub
from flashcourse.core.verdict import Line
from flashcourse.core.words import counted


@dataclass(frozen=True)
class Access:
    kind: str
    """One of "load", "store" and "atomic"."""
    argument: str
    """The kernel's name for the pointer."""
    elements: np.ndarray
    """Positions in the argument's storage. Masked ones are left out."""
    n_bytes: int
    guard: str = ""
    """What keeps it in bounds: "mask", "descriptor" (or block pointer), or nothing."""
    after: int = 0
    """How many products its program had computed before this access."""


class Operation(NamedTuple):
    """An operation on a block: "exp", "exp2", "scale" (multiply or divide) or "choose" (`tl.where`)."""

    name: str
    shape: tuple[int, ...]
    after: int
    line: Line | None


@dataclass(frozen=True)
class Product:
    """One `tl.dot`."""

    shape: tuple[int, int, int]
    """Rows, inner length, columns."""
    flops: int
    operands: str
    """Their dtype by its name in Triton, such as "fp16", or else "tf32"."""
    least: float
    """The smallest entry of the product, from which chosen inputs can tell its position."""
    line: Line | None

    @property
    def tf32(self) -> bool:
        return self.operands == "tf32"


@dataclass
class Program:
    index: tuple[int, ...]
    accesses: list[Access] = field(default_factory=list)
    products: list[Product] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    """Empty unless the trace was asked to count them."""

    @property
    def n_bytes(self) -> int:
        return sum(access.n_bytes for access in self.accesses)

    @property
    def flops(self) -> int:
        return sum(product.flops for product in self.products)


@dataclass
class Launch:
    kernel: str
    programs: list[Program] = field(default_factory=list)
    positions: dict[str, np.ndarray] = field(default_factory=dict)
    """For each tensor argument, in its shape, where each element is in its storage."""
    storages: dict[str, int] = field(default_factory=dict)
    """For each tensor argument, the address of its storage."""

    @property
    def n_bytes(self) -> int:
        return sum(program.n_bytes for program in self.programs)

    @property
    def flops(self) -> int:
        return sum(program.flops for program in self.programs)

    def written(self, argument: str) -> int:
        """How many different elements of an argument were written."""
        accesses = (a for program in self.programs for a in program.accesses if a.kind != "load")
        parts = [access.elements for access in accesses if access.argument == argument]
        return len(np.unique(np.concatenate(parts))) if parts else 0


@dataclass(frozen=True)
class Hazard:
    """Something that the interpreter lets pass, and a GPU would not."""

    kind: str
    """One of "race", "barrier", "unset", "undefined", "logic", "non-finite" and "wrap"."""
    text: str
    line: Line | None


@dataclass(frozen=True)
class Output:
    """What is known of a returned tensor, apart from its values."""

    unwritten: np.ndarray
    """True for each element that was never given a value."""
    origins: frozenset[int]
    """The positions of the call's arguments whose data can have reached it."""


@dataclass
class Trace:
    result: Any
    launches: list[Launch]
    outputs: list[Output | None]
    hazards: list[Hazard]
    torch_arithmetic: list[tuple[str, Line | None]]
    """Each torch operation that computed on the data, with the line that asked for it."""
    allocated_bytes: int
    """The size of the tensors that the call made, or wrote to."""
    unfinished: dict[str, Stub | None]
    """Kernels that raised NotImplementedError, and were passed over."""
    undefined_loads: list[Hazard]
    """The loads that left lanes undefined, whether or not those reached an output."""
    inputs: list[Any]
    """The call's own tensors."""

    @property
    def n_bytes(self) -> int:
        """The bytes that kernels loaded and stored, as if there were no cache."""
        return sum(launch.n_bytes for launch in self.launches)

    @property
    def flops(self) -> int:
        """The FLOP in `tl.dot` only, which is how attention's work is usually counted."""
        return sum(launch.flops for launch in self.launches)

    def __str__(self) -> str:
        lines = [
            f"{launch.kernel}: {counted(len(launch.programs), 'program')}, "
            f"{counted(launch.n_bytes, 'byte')}, {launch.flops:,} FLOP in tl.dot"
            for launch in self.launches
        ]
        lines += [f"{hazard.text}\n  {hazard.line}" for hazard in self.hazards]
        lines += [
            f"Output {number}: no value was written to "
            f"{counted(int(output.unwritten.sum()), 'element')}"
            for number, output in enumerate(self.outputs)
            if output is not None and output.unwritten.any()
        ]
        lines += [f"torch computed `{name}`\n  {line}" for name, line in self.torch_arithmetic]
        return "\n".join(lines) or "No kernel was launched."

"""Watch one interpreted launch: stop accesses out of bounds, find races, and count the rest.

A kernel sees each tensor argument at an invented address, a terabyte from the next. So a stray
pointer still tells which argument it came from, and cannot land in a neighbour by chance.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from flashcourse.core.verdict import Line
from flashcourse.core.words import counted
from flashcourse.workbench.lines import authors_line
from flashcourse.workbench.memory import Buffer, Memory, positions
from flashcourse.workbench.provenance import Follower
from flashcourse.workbench.records import Access, Hazard, Launch, Operation, Product, Program

_SPACING_BITS = 40
_RECENT_STORES = 32
_NOBODY, _SEVERAL = -1, -2
_VERBS = {"load": "reads", "store": "writes", "atomic": "atomically updates"}
_CLASHES = {"load": ("store", "atomic"), "store": tuple(_VERBS), "atomic": ("store", "load")}


class OutOfBounds(IndexError):
    """An access outside its tensor. It is raised before memory is touched."""


@dataclass(frozen=True)
class TraceOptions:
    """How a launch is to be watched."""

    fill: float = math.nan
    """What undefined lanes hold."""
    fill_at: Line | None = None
    """With a line, only the lanes that it loads hold `fill`. The others are 0."""
    follower: Follower | None = None
    keep_going: bool = False
    """Whether an unwritten kernel, or `and` applied to a block, is recorded instead of raising."""
    counts_operations: bool = False


@dataclass(frozen=True)
class _Argument:
    name: str
    tensor: torch.Tensor
    buffer: Buffer
    inside: np.ndarray
    """For each element of the storage, whether it is one of this tensor's."""


class LaunchWatcher:
    def __init__(self, kernel: str, memory: Memory, tracing: TraceOptions) -> None:
        self.launch = Launch(kernel)
        self.hazards: dict[tuple[str, str], Hazard] = {}
        self.undefined_loads: dict[Hazard, None] = {}
        self._memory, self._tracing = memory, tracing
        self._arguments: list[_Argument] = []
        self._users: dict[tuple[Buffer, str], np.ndarray] = {}
        self._origins: set[int] = set()
        self._guard = ""
        self._unsynchronised: dict[Buffer, list[np.ndarray]] = {}
        """The addresses of each store since this program's last barrier, with -1 where masked."""
        self.counts_operations = tracing.counts_operations

    def place(self, name: str, tensor: torch.Tensor) -> int:
        if not tensor.is_cpu:
            raise ValueError(f"{name} is on {tensor.device}, but other arguments are on the CPU")
        buffer = self._memory.buffer(tensor)
        inside = np.zeros(len(buffer.flags(tensor.itemsize)), bool)
        self.launch.positions[name] = positions(tensor)
        inside[self.launch.positions[name]] = True
        self.launch.storages[name] = buffer.storage.data_ptr()
        self._arguments.append(_Argument(name, tensor, buffer, inside))
        start = int(tensor.storage_offset()) * tensor.itemsize
        return (len(self._arguments) << _SPACING_BITS) + start

    def begin(self, program: tuple[int, ...]) -> None:
        self.launch.programs.append(Program(program))
        self._origins = set()
        self.barrier()

    def barrier(self) -> None:
        self._unsynchronised.clear()

    def multiplied(self, product: np.ndarray, inner: int, operands: str) -> None:
        shape, flops = (product.shape[-2], inner, product.shape[-1]), 2 * product.size * inner
        record = Product(shape, flops, operands, float(product.min()), authors_line())
        self.launch.programs[-1].products.append(record)

    def operated(self, name: str, shape: tuple[int, ...]) -> None:
        program = self.launch.programs[-1]
        program.operations.append(Operation(name, shape, len(program.products), authors_line()))

    def undefined(self, bounded: bool) -> tuple[float, Hazard]:
        load = "a block pointer with no padding" if bounded else "a masked load with no `other`"
        hazard = Hazard("undefined", f"{load} leaves lanes undefined", authors_line())
        self.undefined_loads[hazard] = None
        chosen = self._tracing.fill_at in (None, hazard.line)
        return self._tracing.fill if chosen else 0.0, hazard

    def misused(self, error: Exception) -> None:
        if not self._tracing.keep_going:
            raise error
        self.hazards.setdefault(("logic", ""), Hazard("logic", str(error), authors_line()))

    def access(
        self, kind: str, addresses: np.ndarray, mask: np.ndarray, width: int, guard: str
    ) -> np.ndarray:
        self._guard = guard
        addresses = addresses.astype(np.int64)
        mask = np.broadcast_to(mask.astype(bool), addresses.shape)
        owners = (addresses + (1 << _SPACING_BITS - 1)) >> _SPACING_BITS
        real, pending = np.zeros_like(addresses), mask
        while pending.any():  # more than once only if `tl.where` has mixed two tensors' pointers
            owner = int(owners.flat[pending.argmax()])
            if not 1 <= owner <= len(self._arguments):
                raise OutOfBounds(f"{self._who()} {_VERBS[kind]} far outside all of its tensors")
            argument, mine = self._arguments[owner - 1], pending & (owners == owner)
            offsets = addresses[mine] - (owner << _SPACING_BITS)
            self._record(kind, argument, offsets, width)
            real[mine] = offsets + argument.buffer.storage.data_ptr()
            self._find_missing_barrier(kind, argument, real, mine)
            pending = pending & ~mine
        return real.view(np.uint64)

    def _who(self, number: int = -1) -> str:
        return f"program {self.launch.programs[number].index}"

    def _record(self, kind: str, argument: _Argument, offsets: np.ndarray, width: int) -> None:
        size = argument.tensor.itemsize
        elements = offsets // size
        if width > size:  # through a pointer that was cast to a wider type
            elements = (elements[:, None] + np.arange(width // size)).ravel()
        self._require_inside(kind, argument, elements)
        has_value = argument.buffer.flags(size)
        if kind == "atomic" and not has_value[elements].all():
            text = (
                f"{self._who()} {_VERBS[kind]} elements of {argument.name} that hold no value yet"
            )
            self._note("unset", argument, text)
        self._find_races(kind, argument, elements)
        if kind != "store":
            self._origins |= argument.buffer.origins
        if kind != "load":
            has_value[elements] = True
            argument.buffer.origins |= self._origins
            argument.buffer.is_new = True
        # An atomic update both reads and writes.
        n_bytes = len(offsets) * width * (2 if kind == "atomic" else 1)
        program, touched = self.launch.programs[-1], elements.astype(np.int32)
        access = Access(kind, argument.name, touched, n_bytes, self._guard, len(program.products))
        program.accesses.append(access)

    def _require_inside(self, kind: str, argument: _Argument, elements: np.ndarray) -> None:
        before, after = elements < 0, elements >= len(argument.inside)
        if before.any():
            stray, where = before, "before the start"
        elif after.any():
            stray, where = after, "past the end"
        else:
            stray, where = ~argument.inside[elements], "in memory that is not part"
        if count := int(stray.sum()):
            tensor = argument.tensor
            verb = _VERBS[kind]
            if self._guard == "descriptor":
                verb = f"through a block pointer or descriptor {verb}"
            raise OutOfBounds(
                f"{self._who()} {verb} {counted(count, 'element')} {where} of "
                f"{argument.name}, which has shape {tuple(tensor.shape)} and strides {tensor.stride()}"
            )

    def _find_races(self, kind: str, argument: _Argument, elements: np.ndarray) -> None:
        """Programs run in no fixed order, so any two that share an element, one writing, race."""
        me = len(self.launch.programs) - 1
        first_bytes = elements * argument.tensor.itemsize
        for other_kind in _CLASHES[kind]:
            users = self._users.get((argument.buffer, other_kind))
            others = np.empty(0, int) if users is None else users[first_bytes]
            others = others[(others != _NOBODY) & (others != me)]
            if len(others):
                other = "another program" if others[0] == _SEVERAL else self._who(others[0])
                text = (
                    f"race on {argument.name}: {self._who()} {_VERBS[kind]} elements that "
                    f"{other} {_VERBS[other_kind]}"
                )
                self._note("race", argument, text)
        key = (argument.buffer, kind)
        if key not in self._users:
            self._users[key] = np.full(len(argument.buffer.has_value), _NOBODY, np.int32)
        previous = self._users[key][first_bytes]
        alone = (previous == _NOBODY) | (previous == me)
        self._users[key][first_bytes] = np.where(alone, me, _SEVERAL)

    def _find_missing_barrier(
        self, kind: str, argument: _Argument, addresses: np.ndarray, active: np.ndarray
    ) -> None:
        """Threads share a block out by position, so only the same position is surely the same thread."""
        if kind == "store":
            stores = self._unsynchronised.setdefault(argument.buffer, [])
            stores.append(np.where(active, addresses, -1).squeeze())
        elif kind == "load" and argument.buffer in self._unsynchronised:
            loaded = np.where(active, addresses, -2).squeeze()
            for stored in self._unsynchronised[argument.buffer][-_RECENT_STORES:]:
                shared = np.isin(loaded, stored)
                if shared.any() and (
                    stored.shape != loaded.shape or (stored != loaded)[shared].any()
                ):
                    text = (
                        f"{self._who()} loads elements of {argument.name} that other threads of it "
                        "stored, with no barrier between"
                    )
                    self._note("barrier", argument, text)

    def _note(self, kind: str, argument: _Argument, text: str) -> None:
        if (kind, argument.name) not in self.hazards:
            self.hazards[kind, argument.name] = Hazard(kind, text, authors_line())

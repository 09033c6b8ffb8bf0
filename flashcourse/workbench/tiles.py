"""Read the tiles of a forward attention kernel from its trace, and assign its programs to SMs."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from flashcourse.workbench.memory import positions
from flashcourse.workbench.records import Access, Launch, Program, Trace


class Visit(NamedTuple):
    """One iteration of a program's loop. Rows and keys are those that it loaded, so a tail is shorter."""

    program: int
    head: tuple[int, ...]
    """The index of its queries along the other axes."""
    rows: tuple[int, int]
    keys: tuple[int, int]
    """`rows` and `keys` each give the first index, and one past the last."""
    masked_loads: bool
    masked_scores: bool
    described: bool
    """Whether its keys and values were loaded through a TMA descriptor or a block pointer."""

    @property
    def masked(self) -> bool:
        return self.masked_loads or self.masked_scores


def in_starting_order(launch: Launch) -> list[Program]:
    """A GPU tends to start programs by their ids, with axis 0 changing fastest."""
    return sorted(launch.programs, key=lambda program: program.index[::-1])


class _Rows:
    """Tells which loads took rows of one of the call's tensors, however the kernel addressed them."""

    def __init__(self, tensor: Tensor, axis: int) -> None:
        self._storage = tensor.untyped_storage()
        self._shape, self._axis = tuple(tensor.shape), axis % tensor.ndim
        self._places = np.full(self._storage.nbytes() // tensor.itemsize, -1)
        self._places[positions(tensor).ravel()] = np.arange(tensor.numel())

    def loads(self, launch: Launch, program: Program) -> list[Access]:
        return [
            access
            for access in program.accesses
            if access.kind == "load"
            and launch.storages[access.argument] == self._storage.data_ptr()
            and self._places[access.elements[0]] >= 0
        ]

    def _index(self, load: Access) -> tuple[np.ndarray, ...]:
        places = self._places[load.elements]
        return np.unravel_index(places[places >= 0], self._shape)

    def span(self, load: Access) -> tuple[int, int]:
        rows = self._index(load)[self._axis]
        return int(rows.min()), int(rows.max()) + 1

    def head(self, load: Access) -> tuple[int, ...]:
        others = enumerate(self._index(load)[:-1])
        return tuple(int(index[0]) for axis, index in others if axis != self._axis)


def _programs(trace: Trace) -> Iterator[tuple[Launch, Program]]:
    return ((launch, each) for launch in trace.launches for each in in_starting_order(launch))


def visited(trace: Trace, axis: int = -2) -> list[Visit]:
    """The tiles visited by a call whose first tensors are q, k and v, with rows along `axis`.

    Loads from a copy of them are not seen.
    """
    q, k, v = (_Rows(tensor, axis) for tensor in trace.inputs[:3])
    found = []
    for number, (launch, program) in enumerate(_programs(trace)):
        queries, values = q.loads(launch, program), v.loads(launch, program)
        masked_values = {v.span(load) for load in values if load.guard == "mask"}
        # Scores are masked after an iteration's first product. One choice for each row is no such mask.
        choices = {
            operation.after - 1
            for operation in program.operations
            if operation.name == "choose" and math.prod(operation.shape[1:]) > 1
        }
        for key in k.loads(launch, program):
            for query in [load for load in queries if load.after <= key.after][-1:]:
                keys = k.span(key)
                masks = key.guard == "mask" or keys in masked_values, key.after in choices
                described = key.guard == "descriptor" and all(x.guard == key.guard for x in values)
                found.append(Visit(number, q.head(query), q.span(query), keys, *masks, described))
    return found


def elements_read(trace: Trace, position: int) -> list[int]:
    """How many elements each program loaded from the call's tensor at this position."""
    rows = _Rows(trace.inputs[position], 0)
    return [sum(len(load.elements) for load in rows.loads(*pair)) for pair in _programs(trace)]


class Placement(NamedTuple):
    """Where and when a program runs. Time is counted in tiles."""

    sm: int
    start: int
    stop: int


def schedule(work: Sequence[int], sms: int) -> list[Placement]:
    """A model: each program in order goes to the SM that is free first, and has it to itself."""
    free, placements = [(0, sm) for sm in range(sms)], []
    for amount in work:
        start, sm = free[0]
        heapq.heapreplace(free, (start + amount, sm))
        placements.append(Placement(sm, start, start + amount))
    return placements


def work_of(tiles: Sequence[Visit]) -> list[int]:
    """The number of tiles of each program that has any, in starting order."""
    return [len(list(own)) for _, own in itertools.groupby(tiles, lambda tile: tile.program)]


def idle_share(work: Sequence[int], sms: int) -> float:
    """The share of the SMs' time that is idle, from the first program's start to the last one's end."""
    return 1 - sum(work) / (sms * max(placement.stop for placement in schedule(work, sms)))

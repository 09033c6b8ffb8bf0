"""How many of a kernel's programs share an SM, found by admitting them until something runs out."""

import itertools
from typing import NamedTuple

from flashcourse.gpus import Sm

# An SM is four quarters, each with its own registers, and a warp lives in one of them.
_QUARTERS = 4
_REGISTER_UNIT, _SHARED_UNIT = 256, 128


class Residency(NamedTuple):
    blocks: int
    limited_by: tuple[str, ...]
    """The resources that one more block would run out of."""

    def __str__(self) -> str:
        return f"{self.blocks} ({' and '.join(self.limited_by)})"


def _in_units(amount: int, unit: int) -> int:
    return amount + -amount % unit


def admit(sm: Sm, registers: int, shared_bytes: int, warps: int) -> Residency:
    free = [sm.registers // _QUARTERS] * _QUARTERS
    for wanted in itertools.count(1):
        for _ in range(warps):
            free[free.index(max(free))] -= _in_units(32 * registers, _REGISTER_UNIT)
        shared = wanted * _in_units(shared_bytes + sm.reserved_bytes, _SHARED_UNIT)
        lacking = {
            "registers": min(free) < 0,
            "shared memory": shared > sm.shared_bytes,
            "warps": wanted * warps > sm.warps,
            "blocks": wanted > sm.blocks,
        }
        if any(lacking.values()):
            break
    return Residency(wanted - 1, tuple(name for name, lacks in lacking.items() if lacks))

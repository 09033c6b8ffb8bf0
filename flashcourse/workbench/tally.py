"""Count a causal forward kernel's work, from its trace and its compiled loops.

The counts let two versions be compared. Everything here is a count. None of it is a speed.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from flashcourse.workbench import assembly, compiler, tiles, tracer
from flashcourse.workbench.watching import TraceOptions

HEADS, LENGTH, TOY_SMS = 2, 768, 4


@dataclass(frozen=True)
class Tally:
    build: compiler.Build
    tiles: list[tiles.Visit]
    intensity: float
    """FLOP that the problem needs, for each byte that was asked for."""
    head_dim: int

    @property
    def setting(self) -> str:
        return f"{self.build.arch}, {HEADS} heads, T={LENGTH}, d={self.head_dim}, float16, causal"

    @property
    def lacks_masked_loop(self) -> bool:
        """The compiler turns a loop of one iteration into straight code, which is not counted."""
        return len(self.build.loops) == 1 and 0 < self.masked_share < 1

    @property
    def mix(self) -> dict[str, float]:
        """The loops' instructions, over all threads, for each score that the problem needs.

        So a wasted tile or product raises it. A masked tile is taken to run the longest loop, and
        any other the shortest.
        """
        issued: Counter[str] = Counter()
        for tile in self.tiles if self.build.loops else ():
            issued.update(self.build.loops[-1 if tile.masked else 0].mix)
        threads = 32 * self.build.warps
        return {kind: issued[kind] * threads / _needed_scores() for kind in assembly.KINDS}

    @property
    def instructions(self) -> float:
        return sum(self.mix.values())

    @property
    def masked_share(self) -> float:
        return sum(tile.masked for tile in self.tiles) / len(self.tiles)

    @property
    def work(self) -> list[int]:
        return tiles.work_of(self.tiles)

    @property
    def idle_share(self) -> float:
        return tiles.idle_share(self.work, TOY_SMS)


def _needed_scores() -> int:
    return HEADS * LENGTH * (LENGTH + 1) // 2


def of(launcher: Callable[..., Any], arch: str = "sm_89", d: int = 64, **tuning: int) -> Tally:
    """Trace and compile `launcher(q, k, v, causal=True, **tuning)`, and count its work."""
    q, k, v = (torch.zeros(1, HEADS, LENGTH, d, dtype=torch.float16) for _ in range(3))
    trace = tracer.trace_with(
        TraceOptions(counts_operations=True), launcher, q, k, v, causal=True, **tuning
    )
    if not (visited := tiles.visited(trace)):
        raise ValueError("no kernel loaded rows of q and then of k, so there are no tiles to count")
    builds = compiler.build(arch, launcher, q, k, v, causal=True, **tuning)
    build = max(builds, key=lambda built: len(built.loops))
    return Tally(build, visited, 4 * d * _needed_scores() / trace.n_bytes, d)


def table(tallies: Mapping[str, Tally]) -> str:
    return compiler.loop_table({name: tally.build for name, tally in tallies.items()})

"""Inputs for a ring, and running an answer on them with few launches."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flashcourse import dense
from flashcourse.checks.ring import probe
from flashcourse.core import calls
from flashcourse.core.answer import Answer, Invocation
from flashcourse.core.checking import NotStarted
from flashcourse.core.verdict import Verdict
from flashcourse.judging.diagnosis import Wrong

Record = dict[str, Any]
"""What `probe.run` saw of one rank."""


@dataclass(frozen=True)
class Shards:
    sizes: tuple[int, ...]
    """The number of rows on each rank."""
    causal: bool = False
    seed: int = 0
    shuffled: bool = False
    d: int = 0
    dtype: str = "float64"
    weigh: bool = False
    """Whether to record the peak of memory, and nothing else."""

    @functools.cached_property
    def inputs(self) -> dict[str, Any]:
        rng, T = np.random.default_rng([self.seed, *self.sizes]), sum(self.sizes)
        order = rng.permutation(T) if self.shuffled else np.arange(T)
        positions = [sorted(part.tolist()) for part in np.split(order, np.cumsum(self.sizes)[:-1])]
        shape = 3, 2 + self.seed % 2, T, self.d or 4 + self.seed % 5
        Q, K, V = rng.standard_normal(shape).astype(self.dtype)
        return {"Q": Q, "K": K, "V": V, "positions": positions, "causal": self.causal}

    @functools.cached_property
    def expected(self) -> list[dict[str, np.ndarray]]:
        """For each rank."""
        arrays = (self.inputs[name].astype(float) for name in "QKV")
        heads = [dense.attention(Q, K, V, self.causal) for Q, K, V in zip(*arrays, strict=True)]
        O, L = (np.stack(part) for part in zip(*heads, strict=True))
        return [{"O": O[:, rows], "L": L[:, rows]} for rows in self.inputs["positions"]]

    def __str__(self) -> str:
        order = ", positions interleaved" if self.shuffled else ""
        mask = "causal" if self.causal else "no mask"
        return f"shard lengths {', '.join(map(str, self.sizes))}{order}, {mask}"

    def shard_bytes(self, rank: int) -> int:
        return 2 * self.inputs["K"][:, : self.sizes[rank]].nbytes


class Runs:
    """A launch also runs the planned cases that have the same number of ranks."""

    def __init__(self, answer: Answer, planned: Sequence[Shards]) -> None:
        self._answer, self._planned = answer, planned
        self._ends: dict[Shards, dict[str, Any]] = answer.once(Runs, dict)

    def records(self, case: Shards) -> list[Record]:
        if case not in self._ends:
            alike = (c for c in self._planned if len(c.sizes) == len(case.sizes))
            group = [c for c in dict.fromkeys([case, *alike]) if c not in self._ends]
            ends = calls.run(
                self._answer, probe.run, [c.inputs | {"weigh": c.weigh} for c in group]
            )
            self._ends.update(zip(group, ends, strict=False))
        end = self._ends[case]
        if "stub" in end:
            raise NotStarted(stub=end["stub"])
        expected = {name: [part[name] for part in case.expected] for name in "OL"}
        printed = str(end["printed"])
        self._answer.latest = Invocation(
            self._answer.function, probe.show, (), case.inputs, expected, printed
        )
        if "failure" in end:
            raise Wrong.of(Verdict.from_json(end["failure"])).named(anywhere=True)
        return end["records"]

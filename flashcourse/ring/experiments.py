"""The measurements behind notebook 08's plots, each taken inside the ranks."""

import functools
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from flashcourse.lab import profiles
from flashcourse.lab.devices import Device
from flashcourse.ring import messages, rank, ranks, shards

HEADS, HEAD_DIM = 2, 64


@dataclass(frozen=True)
class RankUsage:
    """One rank's part in one pass, with HEADS heads of HEAD_DIM in float32."""

    peak_bytes: int
    """This includes its own q, k and v."""
    sent_bytes: int
    scores: list[int]
    """How many scores it computed at each call of `attend`."""


def _inputs(rows: int) -> list[Tensor]:
    return [torch.randn(HEADS, rows, HEAD_DIM, device=ranks.device()) for _ in range(3)]


def _one_pass(
    answer: Callable[..., Any], merge: Callable[..., Any], layout: Sequence[Any], causal: bool
) -> RankUsage:
    positions = [torch.tensor([int(i) for i in part]) for part in layout]
    inputs = _inputs(len(positions[dist.get_rank()]))
    scores: list[int] = []

    def attend(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        scores.append(shards.scores_computed(*args, **kwargs))
        return shards.attend(*args, **kwargs)

    def call() -> None:
        scores.clear()  # of the warm-up
        messages.history.clear()
        answer(*inputs, positions, attend, merge, causal=causal)
        messages.settle()  # a request that outlives the profiler can abort the process

    extra_bytes = profiles.peak_bytes(call, rank.device)
    return RankUsage(
        peak_bytes=extra_bytes + sum(tensor.nbytes for tensor in inputs),
        sent_bytes=sum(m.n_bytes for m in messages.history if m.kind == "send"),
        scores=scores,
    )


def passes(
    answer: Callable[..., Any],
    merge: Callable[..., Any],
    layouts: Iterable[Sequence[Any]],
    devices: Sequence[Device],
    causal: bool = False,
) -> list[list[RankUsage]]:
    """Measure the student's ring attention on each layout, a list of each rank's positions."""
    jobs = [functools.partial(_one_pass, answer, merge, layout, causal) for layout in layouts]
    return ranks.run_each(jobs, devices)


def _time_on_all_ranks(action: Callable[[], object]) -> float:
    """The best of five times. The ranks start each round together."""
    rounds = []
    for _ in range(5):
        dist.all_reduce(torch.zeros(1, device=ranks.device()))
        rank.device.synchronize()
        began = time.perf_counter()
        action()
        rank.device.synchronize()
        rounds.append(time.perf_counter() - began)
    return min(rounds)


def _step_ratio(rows: int) -> float:
    q, k, v = _inputs(rows)
    shard, size, me = torch.stack([k, v]).flatten(), dist.get_world_size(), dist.get_rank()
    incoming = torch.empty_like(shard)
    to, of = ([len(shard) * (r == (me + step) % size) for r in range(size)] for step in (1, -1))
    transfer = _time_on_all_ranks(lambda: dist.all_to_all_single(incoming, shard, of, to))
    return _time_on_all_ranks(lambda: shards.attend(q, k, v)) / transfer


def step_ratios(lengths: Sequence[int], devices: Sequence[Device]) -> dict[int, float]:
    """For each shard length, the time to attend to a shard over the time to pass it on."""
    found = ranks.run_each([functools.partial(_step_ratio, n) for n in lengths], devices)
    return dict(zip(lengths, map(statistics.median, found), strict=True))

"""A small serving engine: continuous batching and chunked prefill, over a paged KV cache."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashcourse.workbench import reference

Kernel = Callable[..., Tensor]
"""It is called as `paged_attention.attention` is."""
Forward = Callable[[Tensor, Tensor, Callable[..., Tensor]], Tensor]
"""From N tokens, their positions and an attention function, to logits of shape (N, vocabulary).

Each layer calls `attention(layer, q, k, v, **options)`, on tensors of shape (N, heads, d).
"""


@dataclass
class Request:
    tokens: list[int]
    """The prompt, followed by the tokens that have been generated."""
    wanted: int
    """How many tokens to generate."""
    arrives: int = 0
    """The first step that it can join."""
    cached: int = 0
    pages: list[int] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)
    """Those from which each generated token was chosen."""

    @property
    def is_done(self) -> bool:
        return len(self.logits) == self.wanted


class Chunk(NamedTuple):
    """The tokens of one request that one step processes."""

    request: int
    start: int
    stop: int
    decodes: bool


def schedule(requests: Sequence[Request], step: int, budget: int) -> list[Chunk]:
    """Decoding requests come first. Prompts share what is left of the budget, in their order."""
    waiting = [(i, r) for i, r in enumerate(requests) if r.arrives <= step and not r.is_done]
    chunks = []
    for number, request in sorted(waiting, key=lambda each: not each[1].logits):
        if count := min(len(request.tokens) - request.cached, budget):
            start = request.cached
            chunks.append(Chunk(number, start, start + count, bool(request.logits)))
            budget -= count
    return chunks


class PagedCache:
    """The keys and values of every layer. All layers use one block table."""

    def __init__(self, kernel: Kernel, pages: int, page: int, device: str) -> None:
        self._kernel, self._shape, self._device = kernel, (pages, page), device
        self._free = list(range(pages))
        self._layers: dict[int, Tensor] = {}

    def release(self, request: Request) -> None:
        """The pages keep their old contents, and are the next to be given out."""
        self._free += request.pages
        request.pages = []

    def attention(self, batch: Sequence[tuple[Request, Chunk]]) -> Callable[..., Tensor]:
        """Give the requests the pages that this step needs, and return its attention function."""
        page = self._shape[1]
        for request, chunk in batch:
            while len(request.pages) * page < chunk.stop:
                request.pages.append(self._free.pop())
        widest = max(len(request.pages) for request, _ in batch)
        table, cu_seqlens, lengths = (
            torch.tensor(x, dtype=torch.int32, device=self._device)
            for x in (
                [r.pages + [-1] * (widest - len(r.pages)) for r, _ in batch],
                [0, *itertools.accumulate(chunk.stop - chunk.start for _, chunk in batch)],
                [chunk.stop for _, chunk in batch],
            )
        )
        places = [
            torch.stack(reference.slots(row, chunk.stop, page))[:, chunk.start :]
            for row, (_, chunk) in zip(table, batch, strict=True)
        ]
        pages, slots = torch.cat(places, 1)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
            if layer not in self._layers:
                self._layers[layer] = k.new_zeros(2, *self._shape, *k.shape[1:])
            k_cache, v_cache = self._layers[layer]
            k_cache[pages, slots], v_cache[pages, slots] = k, v
            q = q.clone(memory_format=torch.contiguous_format)
            return self._kernel(q, k_cache, v_cache, table, cu_seqlens, lengths, **options)

        return attend


@torch.no_grad()
def serve(
    forward: Forward,
    kernel: Kernel,
    requests: Sequence[Request],
    budget: int,
    device: str = "cpu",
    page: int = 4,
) -> list[list[Chunk]]:
    """Extend each request with its likeliest tokens. Returns the chunks of each step.

    A step processes at most `budget` tokens, with one call of the kernel in each layer.
    """
    if budget < 1 or not all(request.tokens and request.wanted > 0 for request in requests):
        raise ValueError("the budget must be positive, and each request needs a prompt and a reply")
    pages = sum(-(-(len(r.tokens) + r.wanted) // page) for r in requests)
    cache = PagedCache(kernel, pages, page, device)
    steps: list[list[Chunk]] = []
    while not all(request.is_done for request in requests):
        steps.append(schedule(requests, len(steps), budget))
        if batch := [(requests[chunk.request], chunk) for chunk in steps[-1]]:
            _run_step(forward, cache, batch, device)
    return steps


def _run_step(
    forward: Forward, cache: PagedCache, batch: Sequence[tuple[Request, Chunk]], device: str
) -> None:
    tokens = [token for r, chunk in batch for token in r.tokens[chunk.start : chunk.stop]]
    positions = [p for _, chunk in batch for p in range(chunk.start, chunk.stop)]
    inputs = torch.tensor([tokens, positions], device=device)
    logits = forward(inputs[0], inputs[1], cache.attention(batch))
    own_logits = logits.split([chunk.stop - chunk.start for _, chunk in batch])
    for (request, chunk), own in zip(batch, own_logits, strict=True):
        request.cached = chunk.stop
        if request.cached == len(request.tokens):
            request.logits.append(own[-1])
            request.tokens.append(int(own[-1].argmax()))
        if request.is_done:
            cache.release(request)

"""Lay a workload's tensors out as the kernels for packed sequences and paged caches expect them."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from flashcourse.lab.interface import Attention
from flashcourse.lab.workloads import Workload

PAGE_TOKENS = 256
"""The smallest page that FlashAttention-2 takes."""


class PagedCache(NamedTuple):
    k: Tensor
    v: Tensor
    """Both are (pages, PAGE_TOKENS, H_kv, d)."""
    block_table: Tensor
    lengths: Tensor


def paged(k: Tensor, v: Tensor) -> PagedCache:
    """Copy k and v into a paged cache, with the pages in a random order."""
    B, H, T, d = k.shape
    pages = -(-T // PAGE_TOKENS)
    table = torch.randperm(B * pages, device=k.device).view(B, pages)
    tokens = torch.arange(T, device=k.device)
    caches = [x.new_zeros(B * pages, PAGE_TOKENS, H, d) for x in (k, v)]
    for cache, x in zip(caches, (k, v), strict=True):
        cache[table[:, tokens // PAGE_TOKENS], tokens % PAGE_TOKENS] = x.transpose(1, 2)
    return PagedCache(caches[0], caches[1], table.int(), table.new_full([B], T).int())


def cu_seqlens(workload: Workload, device: torch.device) -> Tensor:
    ends = itertools.accumulate(workload.sequences * workload.B, initial=0)
    return torch.tensor(list(ends), dtype=torch.int32, device=device)


def on_packed_rows(attend: Callable[..., Tensor]) -> Attention:
    """Adapt a function on (B·T, H, d). A packed workload already has that layout, so nothing is copied."""

    def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        o = attend(*(x.transpose(1, 2).flatten(0, 1) for x in (q, k, v)), causal=causal)
        return o.unflatten(0, (len(q), -1)).transpose(1, 2)

    return attention

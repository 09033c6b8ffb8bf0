"""The attention of a serving step in plain PyTorch: what notebook 14's kernel has to compute."""

import itertools

import torch
from torch import Tensor

from flashcourse.workbench import reference


def scores(q: Tensor, k: Tensor, scale: float | None = None) -> Tensor:
    """q has shape (H, n, d), and k has shape (KV heads, T, d)."""
    k = k.repeat_interleave(len(q) // len(k), 0)
    return q @ k.mT * (scale or q.shape[-1] ** -0.5)


def capped(s: Tensor, softcap: float | None) -> Tensor:
    return softcap * torch.tanh(s / softcap) if softcap else s


def average(s: Tensor, v: Tensor, mask: Tensor, sinks: Tensor | None = None) -> Tensor:
    """The values, weighted by the softmax of the scores that the mask allows and of any sink."""
    s = s.masked_fill(~mask.to(s.device), -torch.inf)
    if sinks is not None:
        s = torch.cat([s, sinks.to(s.dtype)[:, None, None].expand(-1, s.shape[1], 1)], -1)
    return s.softmax(-1)[..., : v.shape[1]] @ v.repeat_interleave(len(s) // len(v), 0)


def attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    cu_seqlens: Tensor,
    lengths: Tensor,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """It gathers each sequence's pages, and computes all of that sequence's scores at once."""
    spans, outputs = itertools.pairwise(cu_seqlens.tolist()), []
    for (start, stop), pages, T in zip(spans, block_table, lengths.tolist(), strict=True):
        mask = reference.allowed(stop - start, T, window or 0).to(q.device)
        seen = mask.any(0)  # the pages of the other keys may have been freed
        page, slot = (index[seen] for index in reference.slots(pages, T, k_cache.shape[1]))
        k, v = (cache[page, slot].transpose(0, 1) for cache in (k_cache, v_cache))
        s = capped(scores(q[start:stop].transpose(0, 1), k, scale), softcap)
        outputs.append(average(s, v, mask[:, seen], sinks).transpose(0, 1))
    return torch.cat(outputs)

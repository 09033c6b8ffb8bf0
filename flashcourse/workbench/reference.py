"""Attention and its variants by plain PyTorch, and how close a kernel has to come to them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flashcourse.workbench.tolerance import allowed_error

Attention = Callable[..., Any]


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> tuple[Tensor, Tensor]:
    """By ordinary PyTorch. Neighbours share a KV head, and the last query sees the last key."""
    if q.shape[1] != k.shape[1]:
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if causal:
        future = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1 + k.shape[2] - q.shape[2])
        scores = scores.masked_fill(future, -torch.inf)
    return scores.softmax(-1) @ v, scores.detach().logsumexp(-1)


def plain(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    do: Tensor | None,
    causal: bool,
    function: Attention = attention,
) -> dict[str, Tensor]:
    """Its results in the inputs' dtype, with the gradients unless `do` is None."""
    with torch.enable_grad():
        q, k, v = (x.detach().requires_grad_(do is not None) for x in (q, k, v))
        o, lse = function(q, k, v, causal)
        # Given `do` itself, torch would import sympy to compare its shape, which takes a second.
        gradients = () if do is None else torch.autograd.grad((o * do).sum(), (q, k, v))
    named = zip(("dq", "dk", "dv"), gradients, strict=False)
    return {"o": o.detach(), "lse": lse.detach(), **dict(named)}


def allowed_errors(
    exact: dict[str, Tensor], rounded: dict[str, Tensor], q: Tensor, k: Tensor, largest_lse: float
) -> dict[str, float]:
    """For each output. Attention rounds twice, at its weights and at its result."""
    # An error in dS reaches dq multiplied by K, and dk by Q, even where their true terms cancel.
    carried = {"dq": k, "dk": q}
    allowed = {}
    for name, values in exact.items():
        size = 1.0 if name == "lse" else max(1.0, float(values.abs().max()))
        gain = float(carried[name].abs().max()) / q.shape[-1] ** 0.5 if name in carried else 0.0
        amplified = max(size, gain) * (1 + largest_lse)  # a score's rounding grows with the score
        allowed[name] = allowed_error(values, rounded[name], q.dtype, 2 * size, 2 * amplified)
    return allowed


def expected(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    do: Tensor | None,
    causal: bool,
    function: Attention = attention,
) -> tuple[dict[str, Tensor], dict[str, float]]:
    """The float64 results, and the largest error allowed in each."""
    wide_do = None if do is None else do.double()
    exact = plain(q.double(), k.double(), v.double(), wide_do, causal, function)
    rounded = plain(q, k, v, do, causal, function)
    return exact, allowed_errors(exact, rounded, q, k, float(exact["lse"].abs().max()))


def backward_arguments(
    q: Tensor, k: Tensor, v: Tensor, do: Tensor, causal: bool
) -> tuple[Tensor, ...]:
    """What a backward kernel is given: the forward pass's results, between v and do."""
    o, lse = attention(q.double(), k.double(), v.double(), causal)
    return q, k, v, o.to(q.dtype), lse.float(), do


def slots(pages: Tensor, length: int, page: int) -> tuple[Tensor, Tensor]:
    """An index into a cache, for a sequence's first positions."""
    positions = torch.arange(length, device=pages.device)
    return pages[positions // page].long(), positions % page


def allowed(queries: int, keys: int, window: int = 0) -> Tensor:
    """Which keys each query sees. The last query is at the last key's position."""
    back = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    return (back >= 0) & (back < (window or keys))


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    """On tensors of shape (..., heads, rows, d), in which neighbours share a KV head."""
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~mask.to(q.device), -torch.inf)
    return scores.softmax(-1) @ v


def batched(q: Tensor, k: Tensor, v: Tensor, window: int = 0) -> Tensor:
    """This, `packed` and `paged` are always causal."""
    return attend(q, k, v, allowed(q.shape[2], k.shape[2], window))


def same_sequence(cu_seqlens: Tensor) -> Tensor:
    owner = torch.repeat_interleave(cu_seqlens.diff().cpu())
    return owner[:, None] == owner


def packed(q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, longest: int = 0) -> Tensor:
    mask = allowed(len(q), len(q)) & same_sequence(cu_seqlens)
    return attend(q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1), mask).transpose(0, 1)


def paged(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor, splits: int = 0
) -> Tensor:
    rows = []
    for query, pages, T in zip(q, table, lengths.tolist(), strict=True):
        k, v = (x[slots(pages, T, x.shape[1])].transpose(0, 1) for x in (k_cache, v_cache))
        rows.append(attend(query[:, None], k, v, allowed(1, T))[:, 0])
    return torch.stack(rows)

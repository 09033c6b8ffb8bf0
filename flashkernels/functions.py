"""Attention on a batch, on packed sequences, and on a paged cache.

All take fp16, bf16 or fp32, any strides, and head dimensions that are multiples of 8 up to 256. That of
v may differ. H is a multiple of H_kv, and neighbouring query heads share a KV head. They share these options:

window      Implies the causal mask. Position i sees the keys j with i - window < j ≤ i.
scale       1/√d unless it is given.
softcap     A scaled score s becomes softcap · tanh(s / softcap).
sinks       For each query head, one more logit in every row's softmax, with no value.
return_lse  Also return each row's natural logsumexp, in float32, in the shape of q without its last axis.

A query that sees no key gets zeros.
"""

from typing import Any

import torch
from torch import Tensor

from . import inputs, operators


def _autocast_dtype(q: Tensor) -> torch.dtype | None:
    device = "cuda" if q.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _autocast(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """As for SDPA, autocast leaves float64 alone."""
    if (dtype := _autocast_dtype(q)) is not None:
        q, k, v = (x.to(dtype) if x.dtype in inputs.DTYPES else x for x in (q, k, v))
    return q, k, v


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    *,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    key_mask: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """softmax(scale · q kᵀ) v, for q of (B, H, Tq, d), k of (B, H_kv, Tk, d) and v of (B, H_kv, Tk, dv).

    Under the causal mask the last query sees the last key. `key_mask`, of shape (B, Tk), is False for
    the keys that no query sees, such as padding. They still count as positions.
    """
    inputs.check_are_tensors("q k v sinks key_mask", 3, q, k, v, sinks, key_mask)
    options = inputs.options(window, scale, softcap)
    rest = inputs.flag(causal), *options, None, sinks, key_mask, None, None
    return operators.attend(*_autocast(q, k, v), rest, return_lse)


def packed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens: Tensor,
    causal: bool = False,
    *,
    cu_seqlens_k: Tensor | None = None,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    return_lse: bool = False,
    max_seqlen: int | None = None,
) -> Any:
    """Attention within each of some sequences that lie end to end, in q of shape (T, H, d).

    Sequence s has the rows from cu_seqlens[s] to cu_seqlens[s + 1], and may be empty. Its keys have the
    same rows, or those that `cu_seqlens_k` gives. Any rows after the last boundary, such as padding,
    are one more sequence. `max_seqlen` only guides the tuning.
    """
    tensors = q, k, v, cu_seqlens, cu_seqlens_k, sinks
    inputs.check_are_tensors("q k v cu_seqlens cu_seqlens_k sinks", 4, *tensors)
    options = *inputs.options(window, scale, softcap), inputs.count("max_seqlen", max_seqlen)
    rest = inputs.flag(causal), *options, sinks, None, cu_seqlens, cu_seqlens_k
    found = operators.attend(*_autocast(q, k, v), rest, return_lse)
    return (found[0], found[1].T) if return_lse else found


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    cu_seqlens_q: Tensor | None,
    splits: int | None = None,
    *,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Causal attention with no gradient: q is (T, H, d), and the caches (pages, page_size, H_kv, d).

    Sequence b has lengths[b] keys, and key j lies in the page block_table[b, j // page_size]. Its last
    positions have queries: the rows from cu_seqlens_q[b] to cu_seqlens_q[b + 1], or with None the row b.
    Rows after the last boundary get zeros. By default there are as many `splits` as will fill the GPU.
    """
    tensors = k_cache, v_cache, block_table, lengths, cu_seqlens_q
    names = "q k_cache v_cache block_table lengths cu_seqlens_q sinks"
    inputs.check_are_tensors(names, 5, q, *tensors, sinks)
    options = inputs.count("splits", splits), *inputs.options(window, scale, softcap)
    if _autocast_dtype(q) is not None:
        q = q.to(k_cache.dtype)  # to cast the cache would copy all of it
    found = operators.attend_to_pages(q, *tensors, *options, sinks, bool(return_lse))
    return tuple(found) if return_lse else found[0]


def paged_decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    splits: int | None = None,
    *,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`paged_attention` with one query for each sequence: q is (B, H, d)."""
    return paged_attention(
        q, k_cache, v_cache, block_table, lengths, None, splits,
        window=window, scale=scale, softcap=softcap, sinks=sinks, return_lse=return_lse,
    )  # fmt: skip

"""The tuned kernels: attention on a batch, on packed sequences, and on a paged cache.

All take fp16, bf16 or fp32, any strides, and d of 16, 32, 64 or 128. H is a multiple of H_kv, and
neighbouring query heads share a KV head. The scale is 1/√d unless it is given.
"""

from torch import Tensor

from . import inputs, operators
from .inputs import DTYPES, WIDTHS

__all__ = ["DTYPES", "WIDTHS", "attention", "packed_attention", "paged_decode"]


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    *,
    window: int | None = None,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale · q kᵀ) v, for q of shape (B, H, Tq, d), and k and v of (B, H_kv, Tk, d).

    Under the causal mask the last query sees the last key. With a window, which implies that mask,
    position i sees the keys j with i - window < j ≤ i.
    """
    inputs.check_tensors(q, k, v, ("B", "H", "Tq", "d"), ("B", "H_kv", "Tk", "d"))
    inputs.check_count("window", window)
    inputs.check_scale(scale)
    if (causal or window is not None) and q.shape[2] > k.shape[2]:
        raise ValueError(
            f"under the causal mask, {q.shape[2]} queries need at least as many keys, not "
            f"{k.shape[2]}: the first queries would see none"
        )
    return operators.attention(q, k, v, bool(causal), window, scale)[0]


def packed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens: Tensor,
    causal: bool = False,
    *,
    window: int | None = None,
    scale: float | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Attention within each of some sequences that lie end to end, in q of shape (T, H, d).

    Sequence s has the rows from cu_seqlens[s] to cu_seqlens[s + 1], and may be empty. Any rows after
    the last boundary, such as padding, are one more sequence. `max_seqlen` only guides the tuning.
    """
    inputs.check_tensors(q, k, v, ("T", "H", "d"), ("T", "H_kv", "d"))
    inputs.check_indices("cu_seqlens", cu_seqlens, q, "sequences + 1")
    inputs.check_count("window", window)
    inputs.check_count("max_seqlen", max_seqlen)
    inputs.check_scale(scale)
    options = bool(causal), window, scale, max_seqlen
    return operators.packed_attention(q, k, v, cu_seqlens, *options)[0]


def paged_decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    splits: int | None = None,
    *,
    scale: float | None = None,
) -> Tensor:
    """One step of decoding, with no gradient: q is (B, H, d), the caches (pages, page_size, H_kv, d).

    Sequence b has lengths[b] keys, and key j lies in the page block_table[b, j // page_size]. A
    sequence with no keys gets zeros. By default there are as many `splits` as will fill the card.
    """
    inputs.check_tensors(q, k_cache, v_cache, ("B", "H", "d"), ("pages", "page_size", "H_kv", "d"))
    inputs.check_indices("block_table", block_table, q, "B", "most pages")
    inputs.check_indices("lengths", lengths, q, "B")
    inputs.check_count("splits", splits)
    inputs.check_scale(scale)
    tensors = q.detach(), k_cache.detach(), v_cache.detach()
    return operators.paged_decode(*tensors, block_table, lengths, splits, scale)

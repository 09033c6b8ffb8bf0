"""Stand-ins for FlashAttention-2, -3 and -4, which need a GPU. They compute with plain PyTorch.

The files, the leading parameters, the layouts and what is returned follow these sources in
github.com/Dao-AILab/flash-attention:

2  flash_attn/__init__.py at 01afd16d, and flash_attn/flash_attn_interface.py at 00530025
3  hopper/flash_attn_interface.py at 01afd16d. Older installs have it only as a top-level module.
4  flash_attn/cute/interface.py at 002bed7e. Its pyproject.toml, at 00469573, installs the package
   flash_attn.cute and no flash_attn/__init__.py.
"""

import itertools

import torch

FILES = {
    "2": ("flash_attn/__init__.py", 2),
    "3": ("flash_attn_3/flash_attn_interface.py", 3),
    "3, top level": ("flash_attn_interface.py", 3),
    "4": ("flash_attn/cute/__init__.py", 4),
}


def _attend(q, k, v, causal, window_size, endless=-1):
    """On (..., T, H, d). Query i sees keys i - left to i + right inclusive, aligned bottom right."""
    assert all(x.stride(-1) == 1 for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[-2] // x.shape[-2], -2) for x in (k, v))
    scores = torch.einsum("...ihd,...jhd->...hij", q, k) / q.shape[-1] ** 0.5
    Tq, Tk = scores.shape[-2:]
    left, right = (torch.inf if side == endless else side for side in window_size)
    ahead = torch.arange(Tk) - torch.arange(Tk - Tq, Tk)[:, None]
    scores = scores.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -torch.inf)
    return torch.einsum("...hij,...jhd->...ihd", scores.softmax(-1), v)


def _varlen(q, k, v, cu_q, cu_k, max_q, max_k, *mask):
    assert q.ndim == 3 and cu_q.dtype == cu_k.dtype == torch.int32
    assert cu_q.diff().max() <= max_q and cu_k.diff().max() <= max_k
    spans = zip(itertools.pairwise(cu_q), itertools.pairwise(cu_k), strict=True)
    return torch.cat([_attend(q[a:b], k[c:e], v[c:e], *mask) for (a, b), (c, e) in spans])


def _paged(q, k_cache, v_cache, lengths, table, *mask):
    assert q.ndim == 4 and lengths.dtype == table.dtype == torch.int32
    k, v = (cache[table].flatten(1, 2) for cache in (k_cache, v_cache))
    return torch.stack([_attend(q[b], k[b, :n], v[b, :n], *mask) for b, n in enumerate(lengths)])


# fmt: off
def _second():
    def flash_attn_func(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1)):
        return _attend(q, k, v, causal, window_size)

    def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1)):
        return _varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, causal, window_size)

    def flash_attn_with_kvcache(q, k_cache, v_cache, k=None, v=None, rotary_cos=None, rotary_sin=None, cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, block_table=None, softmax_scale=None, causal=False, window_size=(-1, -1)):
        assert k_cache.shape[1] % 256 == 0
        return _paged(q, k_cache, v_cache, cache_seqlens, block_table, causal, window_size)

    return locals()


def _third():
    def flash_attn_func(q, k, v, softmax_scale=None, causal=False, qv=None, q_descale=None, k_descale=None, v_descale=None, window_size=(-1, -1)):
        return _attend(q, k, v, causal, window_size)

    def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, seqused_q=None, seqused_k=None, softmax_scale=None, causal=False, qv=None, q_descale=None, k_descale=None, v_descale=None, window_size=(-1, -1)):
        return _varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, causal, window_size)

    def flash_attn_with_kvcache(q, k_cache, v_cache, k=None, v=None, qv=None, rotary_cos=None, rotary_sin=None, cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, page_table=None, *, causal=False, window_size=(-1, -1)):
        return _paged(q, k_cache, v_cache, cache_seqlens, page_table, causal, window_size)

    return locals()


def _fourth():
    """It has no flash_attn_with_kvcache, None is an endless window, and it returns (out, lse)."""

    def flash_attn_func(q, k, v, qv=None, gather_kv_indices=None, softmax_scale=None, causal=False, window_size=(None, None)):
        return _attend(q, k, v, causal, window_size, None), None

    def flash_attn_varlen_func(q, k, v, qv=None, cu_seqlens_q=None, cu_seqlens_k=None, max_seqlen_q=None, max_seqlen_k=None, min_seqlen_k=None, seqused_q=None, seqused_k=None, gather_kv_indices=None, page_table=None, softmax_scale=None, causal=False, window_size=(None, None)):
        assert qv is None
        if page_table is not None:
            return _paged(q, k, v, seqused_k, page_table, causal, window_size, None), None
        return _varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, causal, window_size, None), None

    return locals()


# fmt: on
RELEASES = {2: _second(), 3: _third(), 4: _fourth()}

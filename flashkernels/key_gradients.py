"""The backward kernel whose programs each own a block of keys.

It sums dK and dV over the queries, in four products. Given DQ_SUM, it adds to dQ with a fifth.
"""

import triton
import triton.language as tl

from .bands import loop_bounds, query_band, tile_start, unpadded, visible
from .blocks import add_to_rows, describing, load_rows, padded, row_offset, store_rows
from .problems import UNSPECIALISED
from .programs import locate
from .sequences import KEYS, QUERIES, nan_if_invalid, streamed_rows
from .softmax import capped


@triton.jit
def _sum_over_queries(
    dk, dv, k, v, keys, kept, n_k, q_view, do_view, DQ_SUM, dq_strides, LSE_LOG2, DELTA, band,
    window, scale_log2, tanh_scale,
    D: tl.constexpr, DV: tl.constexpr, BLOCK_Q: tl.constexpr, CAUSAL: tl.constexpr,
    MASKED: tl.constexpr, DESCRIBED: tl.constexpr, DROPS_KEYS: tl.constexpr,
):  # fmt: skip
    """Tiles are keys × queries, so that P and dS enter their products without a transpose."""
    _, _, batch, head, first_q, n_q = q_view
    low, high = loop_bounds(band, MASKED)
    for count in range(low, high, BLOCK_Q):
        start = tile_start(band, count, BLOCK_Q, MASKED)
        rows = start + tl.arange(0, BLOCK_Q)
        q = load_rows(q_view, start, BLOCK_Q, D, MASKED, DESCRIBED)
        do = load_rows(do_view, start, BLOCK_Q, DV, MASKED, DESCRIBED)
        if MASKED:  # a row past the end gets dO = 0 and D = 0, so it adds nothing
            lse_log2 = tl.load(LSE_LOG2 + rows, mask=rows < n_q, other=0.0)
            delta = tl.load(DELTA + rows, mask=rows < n_q, other=0.0)
        else:
            lse_log2, delta = tl.load(LSE_LOG2 + rows), tl.load(DELTA + rows)
        s = capped(tl.dot(k, tl.trans(q), input_precision="ieee"), tanh_scale)
        p = tl.exp2(s * scale_log2 - lse_log2[None, :])
        if MASKED and CAUSAL:
            positions = rows + (n_k - n_q)
            p = tl.where(visible(positions[None, :], keys[:, None], n_k, window, CAUSAL), p, 0.0)
        if DROPS_KEYS:
            p = tl.where(kept[:, None], p, 0.0)
        dv = tl.dot(p.to(do.dtype), do, dv, input_precision="ieee")
        ds = p * (tl.dot(v, tl.trans(do), input_precision="ieee") - delta[None, :])
        if tanh_scale is not None:
            ds *= 1 - s * s
        ds = ds.to(q.dtype)
        dk = tl.dot(ds, q, dk, input_precision="ieee")
        if DQ_SUM is not None:
            dq = tl.dot(tl.trans(ds), k, input_precision="ieee")
            add_to_rows((DQ_SUM, dq_strides, batch, head, first_q, n_q), start, dq, D)
    return dk, dv


@describing(Q="BLOCK_Q", DO="BLOCK_Q")
@triton.jit(do_not_specialize=UNSPECIALISED)
def dkdv_kernel(
    Q, K, V, DO, DQ_SUM, DK, DV_OUT, LSE_LOG2, DELTA, KEY_MASK, BOUNDS,
    q_strides, k_strides, v_strides, do_strides, dq_strides, dk_strides, dv_strides, mask_strides,
    boundaries, H, group, Tq, Tk, window, scale, scale_log2, tanh_scale, together, tuning_key,
    D: tl.constexpr, DV: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr,
    BLOCK_K: tl.constexpr, DESCRIBED: tl.constexpr,
):  # fmt: skip
    batch, kv_head, sequence, first_k, n_k, start = locate(
        BOUNDS, boundaries, H // group, Tk, together, BLOCK_K, False, KEYS
    )
    if BOUNDS is not None and start >= n_k:
        return
    first_q, n_q = streamed_rows(BOUNDS, sequence, Tq, QUERIES)
    k_view = K, k_strides, batch, kv_head, first_k, n_k
    k = load_rows(k_view, start, BLOCK_K, D, True, False)
    v = load_rows((V, v_strides, batch, kv_head, first_k, n_k), start, BLOCK_K, DV, True, False)
    keys = start + tl.arange(0, BLOCK_K)
    kept = keys < n_k if KEY_MASK is None else unpadded(KEY_MASK, mask_strides, k_view, keys)
    # The weight of a key past the end can overflow. That spoils only rows of dK and dV that are not
    # stored, but it would reach dQ.
    DROPS_KEYS: tl.constexpr = KEY_MASK is not None or (DQ_SUM is not None and not CAUSAL)
    band = query_band(start, n_q, n_k, window, BLOCK_Q, BLOCK_K, CAUSAL)
    dk = tl.zeros([BLOCK_K, padded(D)], tl.float32)
    dv = tl.zeros([BLOCK_K, padded(DV)], tl.float32)
    for member in range(group):
        head = kv_head * group + member
        q_view = Q, q_strides, batch, head, first_q, n_q
        do_view = DO, do_strides, batch, head, first_q, n_q
        offset = row_offset(batch, head, first_q, H, Tq)
        for masked in tl.static_range(2):
            dk, dv = _sum_over_queries(
                dk, dv, k, v, keys, kept, n_k, q_view, do_view, DQ_SUM, dq_strides,
                LSE_LOG2 + offset, DELTA + offset, band, window, scale_log2, tanh_scale,
                D, DV, BLOCK_Q, CAUSAL, masked, DESCRIBED, DROPS_KEYS,
            )  # fmt: skip
    dk, dv = nan_if_invalid(BOUNDS, dk * scale), nan_if_invalid(BOUNDS, dv)
    store_rows((DK, dk_strides, batch, kv_head, first_k, n_k), start, dk, D)
    store_rows((DV_OUT, dv_strides, batch, kv_head, first_k, n_k), start, dv, DV)

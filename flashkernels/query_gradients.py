"""The backward kernels whose programs each own a block of queries.

Either `dq_kernel` or `prepare_kernel` runs first. Each stores D = rowsum(dO∘O) - dL, and the logsumexp
L in base 2, which takes a multiplication out of the loop of `dkdv_kernel`.
"""

import triton
import triton.language as tl

from .bands import key_band, loop_bounds, tile_start, unpadded, visible
from .blocks import describing, load_rows, padded, row_offset, store_rows
from .problems import UNSPECIALISED
from .programs import locate
from .sequences import KEYS, QUERIES, nan_if_invalid, streamed_rows
from .softmax import LOG2_E, capped


@triton.jit
def _store_row_terms(do, o, LSE, DLSE, LSE_LOG2, DELTA, offsets, inside):
    delta = tl.sum(do.to(tl.float32) * o.to(tl.float32), axis=1)
    if DLSE is not None:
        delta -= tl.load(DLSE + offsets, mask=inside, other=0.0)
    lse_log2 = tl.load(LSE + offsets, mask=inside, other=0.0) * LOG2_E
    tl.store(DELTA + offsets, delta, mask=inside)
    tl.store(LSE_LOG2 + offsets, lse_log2, mask=inside)
    return lse_log2, delta


@triton.jit
def _sum_over_keys(
    dq, q, do, lse_log2, delta, positions, k_view, v_view, KEY_MASK, mask_strides, band, window,
    scale_log2, tanh_scale,
    D: tl.constexpr, DV: tl.constexpr, BLOCK_K: tl.constexpr, CAUSAL: tl.constexpr,
    MASKED: tl.constexpr, DESCRIBED: tl.constexpr,
):  # fmt: skip
    low, high = loop_bounds(band, MASKED)
    for count in range(low, high, BLOCK_K):
        start = tile_start(band, count, BLOCK_K, MASKED)
        keys = start + tl.arange(0, BLOCK_K)
        k = load_rows(k_view, start, BLOCK_K, D, MASKED, DESCRIBED)
        v = load_rows(v_view, start, BLOCK_K, DV, MASKED, DESCRIBED)
        s = capped(tl.dot(q, tl.trans(k), input_precision="ieee"), tanh_scale)
        p = tl.exp2(s * scale_log2 - lse_log2[:, None])
        if MASKED:
            seen = visible(positions[:, None], keys[None, :], k_view[5], window, CAUSAL)
            p = tl.where(seen, p, 0.0)
        if KEY_MASK is not None:
            p = tl.where(unpadded(KEY_MASK, mask_strides, k_view, keys)[None, :], p, 0.0)
        ds = p * (tl.dot(do, tl.trans(v), input_precision="ieee") - delta[:, None])
        if tanh_scale is not None:
            ds *= 1 - s * s
        dq = tl.dot(ds.to(k.dtype), k, dq, input_precision="ieee")
    return dq


@describing(K="BLOCK_K", V="BLOCK_K")
@triton.jit(do_not_specialize=UNSPECIALISED)
def dq_kernel(
    Q, K, V, DO, O, DQ, LSE, DLSE, LSE_LOG2, DELTA, KEY_MASK, BOUNDS,
    q_strides, k_strides, v_strides, do_strides, o_strides, dq_strides, mask_strides,
    boundaries, H, group, Tq, Tk, window, scale, scale_log2, tanh_scale, together, tuning_key,
    D: tl.constexpr, DV: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr,
    BLOCK_K: tl.constexpr, DESCRIBED: tl.constexpr,
):  # fmt: skip
    batch, head, sequence, first_q, n_q, start = locate(
        BOUNDS, boundaries, H, Tq, together, BLOCK_Q, CAUSAL, QUERIES
    )
    if BOUNDS is not None and start >= n_q:
        return
    first_k, n_k = streamed_rows(BOUNDS, sequence, Tk, KEYS)
    k_view = K, k_strides, batch, head // group, first_k, n_k
    v_view = V, v_strides, batch, head // group, first_k, n_k
    q = load_rows((Q, q_strides, batch, head, first_q, n_q), start, BLOCK_Q, D, True, False)
    do = load_rows((DO, do_strides, batch, head, first_q, n_q), start, BLOCK_Q, DV, True, False)
    o = load_rows((O, o_strides, batch, head, first_q, n_q), start, BLOCK_Q, DV, True, False)
    rows = start + tl.arange(0, BLOCK_Q)
    offsets = row_offset(batch, head, first_q, H, Tq) + rows
    lse_log2, delta = _store_row_terms(do, o, LSE, DLSE, LSE_LOG2, DELTA, offsets, rows < n_q)
    band = key_band(start, n_q, n_k, window, BLOCK_Q, BLOCK_K, CAUSAL)
    dq = tl.zeros([BLOCK_Q, padded(D)], tl.float32)
    for masked in tl.static_range(2):
        dq = _sum_over_keys(
            dq, q, do, lse_log2, delta, rows + (n_k - n_q), k_view, v_view, KEY_MASK, mask_strides,
            band, window, scale_log2, tanh_scale, D, DV, BLOCK_K, CAUSAL, masked, DESCRIBED,
        )  # fmt: skip
    dq = nan_if_invalid(BOUNDS, dq * scale)
    store_rows((DQ, dq_strides, batch, head, first_q, n_q), start, dq, D)


@triton.jit(do_not_specialize=("H", "tuning_key"))
def prepare_kernel(
    DO, O, DQ_SUM, LSE, DLSE, LSE_LOG2, DELTA, do_strides, o_strides, dq_strides, H, Tq, tuning_key,
    D: tl.constexpr, DV: tl.constexpr, BLOCK_Q: tl.constexpr,
):  # fmt: skip
    """Before `dkdv_kernel` adds to dQ. It also zeroes the float32 sum."""
    batch, head, _, _, _, start = locate(None, 0, H, Tq, 1, BLOCK_Q, False, QUERIES)
    do = load_rows((DO, do_strides, batch, head, 0, Tq), start, BLOCK_Q, DV, True, False)
    o = load_rows((O, o_strides, batch, head, 0, Tq), start, BLOCK_Q, DV, True, False)
    rows = start + tl.arange(0, BLOCK_Q)
    offsets = row_offset(batch, head, 0, H, Tq) + rows
    _store_row_terms(do, o, LSE, DLSE, LSE_LOG2, DELTA, offsets, rows < Tq)
    zeros = tl.zeros([BLOCK_Q, padded(D)], tl.float32)
    store_rows((DQ_SUM, dq_strides, batch, head, 0, Tq), start, zeros, D)


@triton.jit(do_not_specialize=("H", "tuning_key"))
def finish_kernel(
    DQ_SUM, DQ, BOUNDS, dq_strides, H, Tq, scale, tuning_key,
    D: tl.constexpr, BLOCK_Q: tl.constexpr,
):  # fmt: skip
    """After `dkdv_kernel` has added to dQ: scale the sum, and round it to the inputs' dtype."""
    batch, head, _, _, _, start = locate(None, 0, H, Tq, 1, BLOCK_Q, False, QUERIES)
    dq = load_rows((DQ_SUM, dq_strides, batch, head, 0, Tq), start, BLOCK_Q, D, True, False)
    dq = nan_if_invalid(BOUNDS, dq * scale)
    store_rows((DQ, dq_strides, batch, head, 0, Tq), start, dq, D)

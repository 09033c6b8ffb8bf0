"""The backward pass, in two kernels so that every gradient has one writer and repeats bit for bit.

The dQ kernel runs first. It also stores D = rowsum(dO∘O), which saves a launch and a read of dO, and
the logsumexp in base 2, which takes a multiplication out of the other kernel's loop.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tuning
from .bands import key_band, loop_bounds, query_band, tile_start, visible
from .blocks import LOG2_E, describing, load_rows, row_offset, store_rows, strides_of
from .problems import UNSPECIALISED, pose
from .programs import grid, heads_together, locate
from .tilings import Tiling


@triton.jit
def _sum_over_keys(
    dq, q, do, lse_log2, delta, positions, k_view, v_view, band, window, scale_log2,
    BLOCK_K: tl.constexpr, CAUSAL: tl.constexpr, MASKED: tl.constexpr, DESCRIBED: tl.constexpr,
):  # fmt: skip
    low, high = loop_bounds(band, MASKED)
    for count in range(low, high, BLOCK_K):
        start = tile_start(band, count, BLOCK_K, MASKED)
        k = load_rows(k_view, start, BLOCK_K, q.shape[1], MASKED, DESCRIBED)
        v = load_rows(v_view, start, BLOCK_K, q.shape[1], MASKED, DESCRIBED)
        s = tl.dot(q, tl.trans(k), input_precision="ieee")
        p = tl.exp2(s * scale_log2 - lse_log2[:, None])
        if MASKED:
            keys = start + tl.arange(0, BLOCK_K)
            seen = visible(positions[:, None], keys[None, :], k_view[5], window, CAUSAL)
            p = tl.where(seen, p, 0.0)
        ds = p * (tl.dot(do, tl.trans(v), input_precision="ieee") - delta[:, None])
        dq = tl.dot(ds.to(k.dtype), k, dq, input_precision="ieee")
    return dq


@describing(Q="BLOCK_Q", K="BLOCK_K", V="BLOCK_K", DO="BLOCK_Q", DQ="BLOCK_Q")
@triton.jit(do_not_specialize=UNSPECIALISED)
def dq_kernel(
    Q, K, V, DO, O, DQ, LSE, LSE_LOG2, DELTA, CU_SEQLENS,
    q_strides, k_strides, v_strides, do_strides, o_strides, dq_strides,
    boundaries, H, group, Tq, Tk, window, scale, together, tuning_key,
    D: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
    DESCRIBED: tl.constexpr = False,
):  # fmt: skip
    batch, head, first, n_q, start = locate(
        CU_SEQLENS, boundaries, H, Tq, together, BLOCK_Q, CAUSAL
    )
    n_k = Tk if CU_SEQLENS is None else n_q
    if CU_SEQLENS is not None and start >= n_q:
        return
    k_view = K, k_strides, batch, head // group, first, n_k
    v_view = V, v_strides, batch, head // group, first, n_k
    q = load_rows((Q, q_strides, batch, head, first, n_q), start, BLOCK_Q, D, True, DESCRIBED)
    do = load_rows((DO, do_strides, batch, head, first, n_q), start, BLOCK_Q, D, True, DESCRIBED)
    o = load_rows((O, o_strides, batch, head, first, n_q), start, BLOCK_Q, D, True, False)
    rows = start + tl.arange(0, BLOCK_Q)
    offsets = row_offset(batch, head, first, H, Tq) + rows
    delta = tl.sum(do.to(tl.float32) * o.to(tl.float32), axis=1)
    lse_log2 = tl.load(LSE + offsets, mask=rows < n_q, other=0.0) * LOG2_E
    tl.store(DELTA + offsets, delta, mask=rows < n_q)
    tl.store(LSE_LOG2 + offsets, lse_log2, mask=rows < n_q)
    band = key_band(start, n_q, n_k, window, BLOCK_Q, BLOCK_K, CAUSAL)
    dq = tl.zeros([BLOCK_Q, D], tl.float32)
    for masked in tl.static_range(2):
        dq = _sum_over_keys(
            dq, q, do, lse_log2, delta, rows + (n_k - n_q), k_view, v_view, band, window,
            scale * LOG2_E, BLOCK_K, CAUSAL, masked, DESCRIBED,
        )  # fmt: skip
    store_rows((DQ, dq_strides, batch, head, first, n_q), start, dq * scale, DESCRIBED)


@triton.jit
def _sum_over_queries(
    dk, dv, k, v, keys, n_k, q_view, do_view, LSE_LOG2, DELTA, band, window, scale_log2,
    BLOCK_Q: tl.constexpr, CAUSAL: tl.constexpr, MASKED: tl.constexpr, DESCRIBED: tl.constexpr,
):  # fmt: skip
    """Tiles are keys × queries, so that P and dS enter their products without a transpose."""
    n_q = q_view[5]
    low, high = loop_bounds(band, MASKED)
    for count in range(low, high, BLOCK_Q):
        start = tile_start(band, count, BLOCK_Q, MASKED)
        rows = start + tl.arange(0, BLOCK_Q)
        q = load_rows(q_view, start, BLOCK_Q, k.shape[1], MASKED, DESCRIBED)
        do = load_rows(do_view, start, BLOCK_Q, k.shape[1], MASKED, DESCRIBED)
        if MASKED:  # a row past the end gets dO = 0 and D = 0, so it adds nothing
            lse_log2 = tl.load(LSE_LOG2 + rows, mask=rows < n_q, other=0.0)
            delta = tl.load(DELTA + rows, mask=rows < n_q, other=0.0)
        else:
            lse_log2, delta = tl.load(LSE_LOG2 + rows), tl.load(DELTA + rows)
        s = tl.dot(k, tl.trans(q), input_precision="ieee")
        p = tl.exp2(s * scale_log2 - lse_log2[None, :])
        if MASKED and CAUSAL:
            positions = rows + (n_k - n_q)
            p = tl.where(visible(positions[None, :], keys[:, None], n_k, window, CAUSAL), p, 0.0)
        dv = tl.dot(p.to(do.dtype), do, dv, input_precision="ieee")
        ds = p * (tl.dot(v, tl.trans(do), input_precision="ieee") - delta[None, :])
        dk = tl.dot(ds.to(q.dtype), q, dk, input_precision="ieee")
    return dk, dv


@describing(Q="BLOCK_Q", K="BLOCK_K", V="BLOCK_K", DO="BLOCK_Q", DK="BLOCK_K", DV="BLOCK_K")
@triton.jit(do_not_specialize=UNSPECIALISED)
def dkdv_kernel(
    Q, K, V, DO, DK, DV, LSE_LOG2, DELTA, CU_SEQLENS,
    q_strides, k_strides, v_strides, do_strides, out_strides,
    boundaries, H, group, Tq, Tk, window, scale, together, tuning_key,
    D: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
    DESCRIBED: tl.constexpr = False,
):  # fmt: skip
    batch, kv_head, first, n_k, start = locate(
        CU_SEQLENS, boundaries, H // group, Tk, together, BLOCK_K, False
    )
    n_q = Tq if CU_SEQLENS is None else n_k
    if CU_SEQLENS is not None and start >= n_k:
        return
    k = load_rows((K, k_strides, batch, kv_head, first, n_k), start, BLOCK_K, D, True, DESCRIBED)
    v = load_rows((V, v_strides, batch, kv_head, first, n_k), start, BLOCK_K, D, True, DESCRIBED)
    keys = start + tl.arange(0, BLOCK_K)
    band = query_band(start, n_q, n_k, window, BLOCK_Q, BLOCK_K, CAUSAL)
    dk = tl.zeros([BLOCK_K, D], tl.float32)
    dv = tl.zeros([BLOCK_K, D], tl.float32)
    for member in range(group):
        head = kv_head * group + member
        q_view = Q, q_strides, batch, head, first, n_q
        do_view = DO, do_strides, batch, head, first, n_q
        offset = row_offset(batch, head, first, H, Tq)
        for masked in tl.static_range(2):
            dk, dv = _sum_over_queries(
                dk, dv, k, v, keys, n_k, q_view, do_view, LSE_LOG2 + offset, DELTA + offset,
                band, window, scale * LOG2_E, BLOCK_Q, CAUSAL, masked, DESCRIBED,
            )  # fmt: skip
    store_rows((DK, out_strides, batch, kv_head, first, n_k), start, dk * scale, DESCRIBED)
    store_rows((DV, out_strides, batch, kv_head, first, n_k), start, dv, DESCRIBED)


def backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    o: Tensor,
    lse: Tensor,
    do: Tensor,
    causal: bool = False,
    arch: int | None = None,
    *,
    window: int | None = None,
    scale: float | None = None,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    dq_tiling: Tiling | None = None,
    dkdv_tiling: Tiling | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of q, k and v. The options are those of `forward`."""
    # The gradient of a sum arrives with strides of 0. One copy beats unvectorised loads in a loop.
    do = do if do.stride(3) == 1 else do.contiguous()
    scale = q.shape[3] ** -0.5 if scale is None else scale
    problem = pose(q, k, v, causal, arch, window, scale, cu_seqlens, max_seqlen, do)
    lse = lse.contiguous()
    dq, dk, dv = map(problem.new_like, (q, k, v))
    shared = problem.arguments | {"DO": do, "do_strides": strides_of(do)}
    shared |= {"LSE_LOG2": torch.empty_like(lse), "DELTA": torch.empty_like(lse)}
    tuning.launch(
        dq_kernel, grid(q, cu_seqlens, "BLOCK_Q"),
        (dq_tiling,) if dq_tiling else problem.candidates.dq, problem.tuning_key,
        **shared, O=o, LSE=lse, DQ=dq, o_strides=o.stride(), dq_strides=dq.stride(),
        together=heads_together(q, k),
    )  # fmt: skip
    tuning.launch(
        dkdv_kernel, grid(k, cu_seqlens, "BLOCK_K"),
        (dkdv_tiling,) if dkdv_tiling else problem.candidates.dkdv, problem.tuning_key,
        **shared, DK=dk, DV=dv, out_strides=dk.stride(), together=heads_together(k, q),
    )  # fmt: skip
    return dq, dk, dv

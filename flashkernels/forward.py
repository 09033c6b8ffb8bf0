"""The forward pass: one program for each block of queries."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tuning
from .bands import key_band, loop_bounds, tile_start, visible
from .blocks import LN_2, LOG2_E, describing, load_rows, row_offset, store_rows
from .problems import UNSPECIALISED, pose
from .programs import grid, heads_together, locate
from .softmax import LOWEST, weigh, with_positive_scale
from .tilings import Tiling


@triton.jit
def _absorb_keys(
    m, l, acc, q, positions, k_view, v_view, band, window, scale_log2,
    BLOCK_K: tl.constexpr, CAUSAL: tl.constexpr, MASKED: tl.constexpr, DESCRIBED: tl.constexpr,
    SPECIALISED: tl.constexpr,
):  # fmt: skip
    low, high = loop_bounds(band, MASKED)
    for count in tl.range(low, high, BLOCK_K, warp_specialize=SPECIALISED):
        start = tile_start(band, count, BLOCK_K, MASKED)
        k = load_rows(k_view, start, BLOCK_K, q.shape[1], MASKED, DESCRIBED)
        s = tl.dot(q, tl.trans(k), input_precision="ieee")
        if MASKED:
            keys = start + tl.arange(0, BLOCK_K)
            seen = visible(positions[:, None], keys[None, :], k_view[5], window, CAUSAL)
            s = tl.where(seen, s, float("-inf"))
        m, l, p, alpha = weigh(m, l, s, scale_log2)
        v = load_rows(v_view, start, BLOCK_K, q.shape[1], MASKED, DESCRIBED)
        acc = tl.dot(p.to(v.dtype), v, acc * alpha, input_precision="ieee")
    return m, l, acc


@describing(Q="BLOCK_Q", K="BLOCK_K", V="BLOCK_K", O="BLOCK_Q")
@triton.jit(do_not_specialize=UNSPECIALISED)
def forward_kernel(
    Q, K, V, O, LSE, CU_SEQLENS, q_strides, k_strides, v_strides, o_strides,
    boundaries, H, group, Tq, Tk, window, scale, together, tuning_key,
    D: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
    DESCRIBED: tl.constexpr = False, SPECIALISED: tl.constexpr = False,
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
    rows = start + tl.arange(0, BLOCK_Q)
    band = key_band(start, n_q, n_k, window, BLOCK_Q, BLOCK_K, CAUSAL)
    m = tl.full([BLOCK_Q], LOWEST, tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, D], tl.float32)
    for masked in tl.static_range(2):
        m, l, acc = _absorb_keys(
            m, l, acc, q, rows + (n_k - n_q), k_view, v_view, band, window, scale * LOG2_E,
            BLOCK_K, CAUSAL, masked, DESCRIBED, SPECIALISED,
        )  # fmt: skip
    l = tl.where(rows < n_q, l, 1.0)  # a row past the end may have no key in its window
    store_rows((O, o_strides, batch, head, first, n_q), start, acc * (1 / l)[:, None], DESCRIBED)
    LSE += row_offset(batch, head, first, H, Tq)
    tl.store(LSE + rows, (m + tl.log2(l)) * LN_2, mask=rows < n_q)


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    arch: int | None = None,
    *,
    window: int | None = None,
    scale: float | None = None,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    tiling: Tiling | None = None,
) -> tuple[Tensor, Tensor]:
    """The output, and each row's natural logsumexp. The arguments are not checked.

    `arch` overrides the device's own, and `tiling` the autotuner. With `cu_seqlens`, B is 1.
    """
    q, scale = with_positive_scale(q, q.shape[3] ** -0.5 if scale is None else scale)
    problem = pose(q, k, v, causal, arch, window, scale, cu_seqlens, max_seqlen)
    o, lse = problem.new_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)
    tuning.launch(
        forward_kernel, grid(q, cu_seqlens, "BLOCK_Q"),
        (tiling,) if tiling else problem.candidates.forward, problem.tuning_key,
        **problem.arguments, O=o, LSE=lse, o_strides=o.stride(), together=heads_together(q, k),
    )  # fmt: skip
    return o, lse

"""The forward pass: one program for each block of queries."""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tuning
from .bands import key_band, loop_bounds, tile_start, unpadded, visible
from .blocks import describing, load_rows, padded, row_offset, store_rows
from .launches import Launch
from .layouts import Key, keys_of
from .problems import UNSPECIALISED, Problem
from .programs import locate
from .sequences import KEYS, QUERIES, nan_if_invalid, streamed_rows
from .softmax import LOWEST, SMALLEST_SCALE, capped, normalise, weigh, with_positive_scale
from .tilings import Tiling


@triton.jit
def _absorb_keys(
    m, l, acc, q, positions, k_view, v_view, KEY_MASK, mask_strides, band, window,
    scale_log2, tanh_scale,
    D: tl.constexpr, DV: tl.constexpr, BLOCK_K: tl.constexpr, CAUSAL: tl.constexpr,
    MASKED: tl.constexpr, DESCRIBED: tl.constexpr, SPECIALISED: tl.constexpr,
):  # fmt: skip
    low, high = loop_bounds(band, MASKED)
    for count in tl.range(low, high, BLOCK_K, warp_specialize=SPECIALISED):
        start = tile_start(band, count, BLOCK_K, MASKED)
        keys = start + tl.arange(0, BLOCK_K)
        k = load_rows(k_view, start, BLOCK_K, D, MASKED, DESCRIBED)
        s = capped(tl.dot(q, tl.trans(k), input_precision="ieee"), tanh_scale)
        if MASKED:
            seen = visible(positions[:, None], keys[None, :], k_view[5], window, CAUSAL)
            s = tl.where(seen, s, float("-inf"))
        if KEY_MASK is not None:
            s = tl.where(unpadded(KEY_MASK, mask_strides, k_view, keys)[None, :], s, float("-inf"))
        m, l, p, alpha = weigh(m, l, s, scale_log2)
        v = load_rows(v_view, start, BLOCK_K, DV, MASKED, DESCRIBED)
        acc = tl.dot(p.to(v.dtype), v, acc * alpha, input_precision="ieee")
    return m, l, acc


@describing(Q="BLOCK_Q", K="BLOCK_K", V="BLOCK_K")
@triton.jit(do_not_specialize=UNSPECIALISED)
def forward_kernel(
    Q, K, V, O, LSE, SINKS, KEY_MASK, BOUNDS, q_strides, k_strides, v_strides, o_strides,
    mask_strides, boundaries, H, group, Tq, Tk, window, scale_log2, tanh_scale, together, tuning_key,
    D: tl.constexpr, DV: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr,
    BLOCK_K: tl.constexpr, DESCRIBED: tl.constexpr, SPECIALISED: tl.constexpr,
):  # fmt: skip
    batch, head, sequence, first_q, n_q, start = locate(
        BOUNDS, boundaries, H, Tq, together, BLOCK_Q, CAUSAL, QUERIES
    )
    if BOUNDS is not None and start >= n_q:
        return
    first_k, n_k = streamed_rows(BOUNDS, sequence, Tk, KEYS)
    k_view = K, k_strides, batch, head // group, first_k, n_k
    v_view = V, v_strides, batch, head // group, first_k, n_k
    q = load_rows((Q, q_strides, batch, head, first_q, n_q), start, BLOCK_Q, D, True, DESCRIBED)
    rows = start + tl.arange(0, BLOCK_Q)
    band = key_band(start, n_q, n_k, window, BLOCK_Q, BLOCK_K, CAUSAL)
    m = tl.full([BLOCK_Q], LOWEST, tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, padded(DV)], tl.float32)
    for masked in tl.static_range(2):
        m, l, acc = _absorb_keys(
            m, l, acc, q, rows + (n_k - n_q), k_view, v_view, KEY_MASK, mask_strides, band, window,
            scale_log2, tanh_scale, D, DV, BLOCK_K, CAUSAL, masked, DESCRIBED, SPECIALISED,
        )  # fmt: skip
    o, lse = normalise(m, nan_if_invalid(BOUNDS, l), acc, SINKS, head)
    store_rows((O, o_strides, batch, head, first_q, n_q), start, o, DV)
    tl.store(LSE + row_offset(batch, head, first_q, H, Tq) + rows, lse, mask=rows < n_q)


@functools.lru_cache(maxsize=256)
def _plan(
    options: tuple[Any, ...], keys: tuple[Key | None, ...], tiling: Tiling | None
) -> tuple[Problem, Launch]:
    problem = Problem(options, keys)
    tilings = (tiling,) if tiling else problem.candidates.forward
    o_strides = problem.o.batched.strides
    return problem, problem.launch(
        "forward", forward_kernel, "BLOCK_Q", tilings, o_strides=o_strides
    )


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    max_seqlen: int | None = None,
    sinks: Tensor | None = None,
    key_mask: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    *,
    arch: int | None = None,
    tiling: Tiling | None = None,
) -> tuple[Tensor, Tensor]:
    """The output, and the natural logsumexp, of shape (B, H, Tq) or for packed sequences (H, T).

    `arch` overrides the GPU's own, and `tiling` the autotuner.
    """
    if scale is not None and scale < SMALLEST_SCALE:
        q, scale = with_positive_scale(q, scale)
    if sinks is not None:
        sinks = sinks.contiguous()
    deterministic = torch.are_deterministic_algorithms_enabled()
    max_seqlen = max_seqlen and tuning.rounded(max_seqlen)
    options = causal, window, scale, softcap, max_seqlen, arch, deterministic
    keys = keys_of(q, k, v, sinks, key_mask, cu_seqlens, cu_seqlens_k)
    problem, launch = _plan(options, keys, tiling)
    o, lse = q.new_empty(problem.o.shape), q.new_empty(problem.lse_shape, dtype=torch.float32)
    with torch.cuda.device_of(q):  # Triton launches on the current device, wherever q is
        bounds = None
        if problem.bounds and cu_seqlens is not None:
            bounds = problem.bounds(cu_seqlens, cu_seqlens_k)
        launch(q, k, v, o, lse, sinks, key_mask, bounds)
    return o, lse

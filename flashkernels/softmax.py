"""The online softmax in base 2, with a soft cap and a sink."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

LOG2_E = tl.constexpr(math.log2(math.e))
LN_2 = tl.constexpr(math.log(2))
# A running maximum starts here. From -inf, a row whose first tile is all masked would get inf - inf.
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
SMALLEST_SCALE = torch.finfo(torch.float32).tiny


def with_positive_scale(q: Tensor, scale: float) -> tuple[Tensor, float]:
    """The same scores. `weigh` scales after the mask and the maximum, so its scale must be over 0."""
    return (q * 0, 1.0) if abs(scale) < SMALLEST_SCALE else (-q, -scale)


def scales(scale: float, softcap: float | None) -> dict[str, float | None]:
    """A logit in base 2 is `scale_log2 * capped(q·k, tanh_scale)`."""
    return {
        "scale_log2": (softcap or scale) * math.log2(math.e),
        "tanh_scale": scale / softcap if softcap else None,
    }


@triton.jit
def capped(s, tanh_scale):
    """tanh(s * tanh_scale), or s itself where there is no soft cap.

    The GPU's own tanh is good to 11 bits, and the cap multiplies that error. The formula with an
    exponential cancels near 0, so there the Taylor series takes over.
    """
    if tanh_scale is not None:
        x = s * tanh_scale
        e = tl.exp2(tl.abs(x) * (-2 * LOG2_E))
        far = (1 - e) / (1 + e)
        square = tl.minimum(x * x, 1 / 16)
        near = x + x * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
        s = tl.where(tl.abs(x) < 1 / 4, near, tl.where(x < 0, -far, far))
    return s


@triton.jit
def weigh(m, l, s, scale_log2):
    """The new maximum and sum, a tile's weights, and the factor for what was summed before."""
    # Scaling the maximum, not the tile, leaves one fused multiply-add for each score.
    m_new = tl.maximum(m, tl.max(s, axis=1) * scale_log2)
    p = tl.exp2(s * scale_log2 - m_new[:, None])
    alpha = tl.exp2(m - m_new)
    return m_new, alpha * l + tl.sum(p, axis=1), p, alpha[:, None]


@triton.jit
def normalise(m, l, acc, SINKS, heads):
    """The output and the natural logsumexp. A row that saw nothing gets zeros and -inf.

    A head's sink is one more logit, whose value is zero.
    """
    if SINKS is not None:
        sink = tl.load(SINKS + heads).to(tl.float32) * LOG2_E
        m_new = tl.maximum(m, sink)
        alpha = tl.exp2(m - m_new)
        m, l, acc = m_new, alpha * l + tl.exp2(sink - m_new), acc * alpha[:, None]
    empty = l == 0
    l = tl.where(empty, 1.0, l)
    return acc * (1 / l)[:, None], tl.where(empty, float("-inf"), (m + tl.log2(l)) * LN_2)

"""The online softmax, in base 2, for the forward pass and for decoding."""

import torch
import triton
import triton.language as tl
from torch import Tensor

# A running maximum starts here. From -inf, a row whose first tile is all masked would get inf - inf.
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
_SMALLEST_SCALE = torch.finfo(torch.float32).tiny


def with_positive_scale(q: Tensor, scale: float) -> tuple[Tensor, float]:
    """The same scores. `weigh` scales after the mask and the maximum, so its scale must be over 0."""
    if abs(scale) < _SMALLEST_SCALE:
        return q * 0, 1.0
    return (q, scale) if scale > 0 else (-q, -scale)


@triton.jit
def weigh(m, l, s, scale_log2):
    """The new maximum and sum, a tile's weights, and the factor for what was summed before."""
    # Scaling the maximum, not the tile, leaves one fused multiply-add for each score.
    m_new = tl.maximum(m, tl.max(s, axis=1) * scale_log2)
    p = tl.exp2(s * scale_log2 - m_new[:, None])
    alpha = tl.exp2(m - m_new)
    return m_new, alpha * l + tl.sum(p, axis=1), p, alpha[:, None]

"""What the forward pass and the two backward kernels have in common, on the host."""

from typing import Any, NamedTuple

from torch import Tensor

from . import tuning
from .blocks import describable, strides_of
from .tilings import Candidates, candidates

UNSPECIALISED = ("boundaries", "H", "window", "together", "tuning_key")
"""Triton would otherwise compile again when one of these is 1, or a multiple of 16."""


class Posed(NamedTuple):
    arguments: dict[str, Any]
    """Those that all three kernels take."""
    candidates: Candidates
    tuning_key: int

    def new_like(self, x: Tensor) -> Tensor:
        """Contiguous as (B, H, T, d), or as (T, H, d) for packed sequences."""
        if self.arguments["CU_SEQLENS"] is None:
            return x.new_empty(x.shape)
        B, H, T, d = x.shape
        return x.new_empty((B, T, H, d)).transpose(1, 2)


def pose(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    arch: int | None,
    window: int | None,
    scale: float,
    cu_seqlens: Tensor | None,
    max_seqlen: int | None,
    *also_streamed: Tensor,
) -> Posed:
    (_, H, Tq, d), (_, kv_heads, Tk, _) = q.shape, k.shape
    causal, packed = bool(causal) or window is not None, cu_seqlens is not None
    if window is not None and window >= Tk:
        window = None
    # A descriptor pads at the end of the tensor, so it would reach into the next packed sequence.
    described = not packed and describable(q, k, v, *also_streamed)
    boundaries = 0 if cu_seqlens is None else cu_seqlens.shape[0]
    typical = max_seqlen or Tk // max(boundaries - 1, 1)
    lengths = min(Tq, typical), min(window or Tk, typical)
    kind = q.dtype, d, causal, window is not None, packed, kv_heads < H, described
    arguments = {
        "Q": q, "K": k, "V": v, "CU_SEQLENS": cu_seqlens.contiguous() if packed else None,
        "q_strides": strides_of(q), "k_strides": strides_of(k), "v_strides": strides_of(v),
        "boundaries": boundaries, "H": H, "group": H // kv_heads, "Tq": Tq, "Tk": Tk,
        "window": window, "scale": float(scale), "D": d, "CAUSAL": causal,
    }  # fmt: skip
    return Posed(arguments, candidates(q, arch, described), tuning.key(q.device, kind, *lengths))

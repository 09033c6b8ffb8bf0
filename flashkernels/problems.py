"""What the forward and backward passes work out once for each layout of their inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import gpus, inputs, programs, softmax, tuning
from .launches import Launch
from .layouts import Key, layouts_of
from .sequences import Bounds
from .tilings import Tiling, candidates

UNSPECIALISED = ("boundaries", "H", "window", "together", "tuning_key")
"""Triton would otherwise compile again when one of these is 1, or a multiple of 16."""
TYPICAL_BLOCK = 128


class Options(NamedTuple):
    causal: bool
    window: int | None
    scale: float | None
    softcap: float | None
    max_seqlen: int | None
    arch: int | None
    deterministic: bool


class Problem:
    """`given` has the fields of `Options`.

    `keys` are those of q, k, v, sinks, key_mask, cu_seqlens and cu_seqlens_k, and then of any other
    tensor that a kernel's loop reads.
    """

    def __init__(self, given: tuple[Any, ...], keys: Sequence[Key | None]) -> None:
        options = Options(*given)
        q, k, v, sinks, key_mask, cu_q, cu_k, *others = layouts_of(keys)
        causal = bool(options.causal) or options.window is not None
        inputs.check_attention(q, k, v, causal, sinks, key_mask, cu_q, cu_k)
        self.gpu = gpus.gpu_of(q.device)
        self.o, self.dq, self.dk, self.dv = q.fresh(v.shape[-1]), q.fresh(), k.fresh(), v.fresh()
        self.q, self.k = q, k = q.batched, k.batched
        (B, H, Tq, d), (_, kv_heads, Tk, _), dv = q.shape, k.shape, v.shape[-1]
        self.lse_shape = (B, H, Tq) if cu_q is None else (H, Tq)
        self.bounds = cu_q and Bounds(self.gpu, cu_q, cu_k or cu_q, Tq, Tk)
        self.boundaries = self.bounds.count if self.bounds else 0
        window = options.window if options.window and options.window < Tk else None
        scale = float(d**-0.5 if options.scale is None else options.scale)
        self.scalars = {
            "q_strides": q.streamed_strides(), "k_strides": k.streamed_strides(),
            "v_strides": v.batched.streamed_strides(), "mask_strides": key_mask and key_mask.strides,
            "boundaries": self.boundaries, "H": H, "group": H // kv_heads, "Tq": Tq, "Tk": Tk,
            "window": window, "scale": scale, **softmax.scales(scale, options.softcap),
            "D": d, "DV": dv, "CAUSAL": causal,
        }  # fmt: skip

        # A descriptor pads at the end of the tensor, so it would reach into the next packed sequence.
        described = cu_q is None and all(x.describable for x in (q, k, v, *others))
        self.candidates = candidates(q.dtype, max(d, dv), options.arch or self.gpu.arch, described)
        self._deterministic = options.deterministic
        typical = options.max_seqlen or Tk // max(self.boundaries - 1, 1)
        lengths = min(Tq, typical) if cu_q else Tq, min(window or Tk, typical)
        blocks = B * H * -(-Tq // TYPICAL_BLOCK), B * kv_heads * -(-Tk // TYPICAL_BLOCK)
        features = window, options.softcap, key_mask, cu_q
        self._kind = (
            q.dtype, d, dv, causal, kv_heads < H, described, *(x is not None for x in features),
            *map(tuning.rounded, lengths), *(tuning.fill_class(self.gpu, n) for n in blocks),
        )  # fmt: skip

    def launch(
        self, name: str, kernel: Any, side: str, tilings: Sequence[Tiling], **scalars: Any
    ) -> Launch:
        """For a kernel whose programs each own a block of `side`, BLOCK_Q or BLOCK_K."""
        own, streamed = (self.q, self.k) if side == "BLOCK_Q" else (self.k, self.q)
        scalars |= self.scalars | {"together": programs.heads_together(self.gpu, own, streamed)}
        return Launch(
            kernel,
            programs.grid(own, self.boundaries if "boundaries" in kernel.arg_names else 0, side),
            {name: value for name, value in scalars.items() if name in kernel.arg_names},
            tuning.allowed(self.gpu, tilings, self._deterministic),
            tuning.key(self.gpu, name, *self._kind),
        )

"""Causal attention in plain PyTorch, rounded in several right ways, and with planted bugs."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from flashcourse.workbench.reference import allowed

_TILE = 128


def _neighbours(H: int, kv_heads: int) -> Tensor:
    return torch.arange(H) // (H // kv_heads)


def _unchanged(x: Tensor) -> Tensor:
    return x


@dataclass(frozen=True)
class Attention:
    """With the defaults it rounds as FlashAttention does: the weights once, and the result once."""

    arithmetic: torch.dtype = torch.float32
    normalises_first: bool = False
    """Whether the weights are divided by their sum before they are rounded."""
    shift: Callable[[Tensor], Tensor] = _unchanged
    """From each row's maximum to the value that is subtracted from its scores."""
    kv_head: Callable[[int, int], Tensor] = _neighbours
    mask: Callable[[int, int], Tensor] = allowed
    scale: Callable[[int], float] = lambda d: d**-0.5
    values: Callable[[Tensor], Tensor] = _unchanged
    weights: Callable[[Tensor], Tensor] = _unchanged

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        dtype, heads = q.dtype, self.kv_head(q.shape[1], k.shape[1])
        q, k, v = (x.to(self.arithmetic) for x in (q, k[:, heads], self.values(v)[:, heads]))
        scores = q @ k.mT * self.scale(q.shape[3])
        scores = scores.masked_fill(~self.mask(q.shape[2], k.shape[2]), -torch.inf)
        weights = (scores - self.shift(scores.amax(3, keepdim=True))).exp()
        total = weights.sum(3, keepdim=True)
        if self.normalises_first:
            weights, total = weights / total, torch.ones_like(total)
        return (self.weights(weights).to(dtype).to(v.dtype) @ v / total).to(dtype)


def _rounded_once(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return Attention(torch.float64)(q.double(), k.double(), v.double()).to(q.dtype)


def _stale_maximum(lag: float) -> Attention:
    return Attention(shift=lambda maximum: maximum - lag)


def right(seed: int = 0) -> dict[str, Callable[..., Tensor]]:
    """By how they round. The seed chooses how far a running maximum lags behind the true one."""
    rng = random.Random(seed)
    lags = sorted(round(rng.uniform(0, 5), 2) for _ in range(4))
    return {
        "float64, rounded once": _rounded_once,
        "division at the end": Attention(),
        "division before rounding": Attention(normalises_first=True),
        **{f"subtracts maximum − {lag}": _stale_maximum(lag) for lag in lags},
    }


def _whole_tiles_only(n: int, T: int) -> Tensor:
    return allowed(n, T) & (torch.arange(T) < max(T // _TILE, 1) * _TILE)


class Bug(NamedTuple):
    report: str
    """What a user of this implementation would notice."""
    attention: Attention


PLANTED = {
    1: Bug(
        "The text changes when the server turns on chunked prefill.",
        Attention(mask=lambda n, T: torch.ones(n, T, dtype=torch.bool).tril()),
    ),
    2: Bug(
        "A model with MHA works, and so does one with MQA. A third model writes nonsense.",
        Attention(kv_head=lambda H, kv_heads: torch.arange(H) % kv_heads),
    ),
    3: Bug(
        "Short prompts work, and so do the benchmark's prompts. Most long prompts lose their last words.",
        Attention(mask=_whole_tiles_only),
    ),
    4: Bug(
        "The loss becomes NaN late in training, when attention has grown very sharp.",
        Attention(shift=torch.zeros_like),
    ),
    5: Bug(
        "One head of a trained model gives NaN. Its queries point away from all of its keys.",
        Attention(shift=lambda maximum: maximum.clamp(min=0)),
    ),
    6: Bug(
        "One family of models scores worse than it should. Its heads have an unusual size.",
        Attention(scale=lambda d: (1 << (d - 1).bit_length()) ** -0.5),
    ),
    7: Bug(
        "A model with huge outliers in its activations gives inf or NaN. PyTorch runs it well.",
        Attention(values=Tensor.half),
    ),
    8: Bug(
        "Nothing breaks, but every model is a little less accurate than with other kernels.",
        Attention(weights=lambda weights: weights.to(torch.float8_e4m3fn)),
    ),
}

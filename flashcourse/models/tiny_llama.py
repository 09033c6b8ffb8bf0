"""A small Llama with random weights. It has SmolLM2's heads, and needs only PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

VOCABULARY, LAYERS, HEADS, KV_HEADS, HEAD_DIMENSION = 256, 2, 9, 3, 64
_HIDDEN, _INNER, _ROPE_BASE = HEADS * HEAD_DIMENSION, 256, 100_000


def _normalised(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=1e-5)


def _rotated(x: Tensor, positions: Tensor) -> Tensor:
    half = HEAD_DIMENSION // 2
    angles = positions[:, None, None] * _ROPE_BASE ** -(torch.arange(half, device=x.device) / half)
    a, b, cos, sin = x[..., :half], x[..., half:], angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def _causal_attention(layer: int, *qkv: Tensor) -> Tensor:
    q, k, v = (x.transpose(0, 1)[None] for x in qkv)
    o = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return o[0].transpose(0, 1)


class TinyLlama:
    def __init__(self, device: str) -> None:
        generator = torch.Generator().manual_seed(0)

        def matrix(rows: int, columns: int) -> Tensor:
            return (torch.randn(rows, columns, generator=generator) * rows**-0.5).to(device)

        qkv = (HEADS + 2 * KV_HEADS) * HEAD_DIMENSION
        shapes = (_HIDDEN, qkv), (_HIDDEN, _HIDDEN), (_HIDDEN, 2 * _INNER), (_INNER, _HIDDEN)
        self._layers = [[matrix(*shape) for shape in shapes] for _ in range(LAYERS)]
        self._embeddings, self._head = matrix(VOCABULARY, _HIDDEN), matrix(_HIDDEN, VOCABULARY)

    def forward(
        self, tokens: Tensor, positions: Tensor, attention: Callable[..., Tensor]
    ) -> Tensor:
        x = _normalised(self._embeddings[tokens])
        for layer, (qkv, output, up, down) in enumerate(self._layers):
            heads = (_normalised(x) @ qkv).unflatten(1, (-1, HEAD_DIMENSION))
            q, k, v = heads.split([HEADS, KV_HEADS, KV_HEADS], 1)
            o = attention(layer, _rotated(q, positions), _rotated(k, positions), v)
            x = x + o.flatten(1) @ output
            gate, value = (_normalised(x) @ up).chunk(2, -1)
            x = x + (functional.silu(gate) * value) @ down
        return _normalised(x) @ self._head

    def stock(self, tokens: Tensor) -> Tensor:
        """The logits of one whole sequence, by PyTorch's own attention."""
        positions = torch.arange(len(tokens), device=tokens.device)
        return self.forward(tokens, positions, _causal_attention)

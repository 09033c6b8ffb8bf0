"""The one case type of every attention kernel: a recipe for one call's inputs."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from flashcourse.activations import gpt2_heads
from flashcourse.workbench import reference
from flashcourse.workbench.layouts import BROADCAST, in_words

Shape = tuple[int, int, int, int]
"""(B, H, T, d)."""
Shapes = Iterable[Shape]

EXTREME_SCORE, EXTREME_SCORES = 300.0, ("high", "low", "spread")
_SCORES = {
    "high": f"scores near +{EXTREME_SCORE:.0f}",
    "low": f"scores near -{EXTREME_SCORE:.0f}",
    "spread": "scores spread over hundreds",
    "rising": f"scores near -{EXTREME_SCORE:.0f} for two keys, and then near +{EXTREME_SCORE:.0f}",
    "apart": f"scores near +{EXTREME_SCORE:.0f} and -{EXTREME_SCORE:.0f} in alternate rows",
    "future": "the last key scores 1e8 for the rows before it",
    "flat": "q all zeros",
    "large v": "v near 600",
    "large do": "do near +1200 and then near -1200",
    "real": "GPT-2's activations",
}
_FIRST_KEY = {
    "ahead": "key 0 has the largest score in every row",
    "level": "key 0 has the largest score, 6, in every row",
}


@dataclass(frozen=True)
class Batch:
    """`Batch((40, 7), H=2)` is two sequences, of 40 and 7 keys. A field that is 0 does not apply."""

    lengths: tuple[int, ...]
    H: int = 1
    d: int = 16
    dtype: torch.dtype = torch.float32
    kv_heads: int = 0
    queries: int = 0
    """If there are fewer than keys, they are the last rows."""
    window: int = 0
    splits: int = 0
    page: int = 0
    shuffled: bool = False
    """Whether the pages are in random order, among some that are free."""
    scores: str = ""
    """Empty for ordinary ones, or a key of `_SCORES`."""
    tiles: tuple[int, int] | None = None
    """BLOCK_Q and BLOCK_K, to be passed to the launcher."""
    seed: int = 0
    causal: bool = False
    """Whether the call passes `causal=True`. Some exercises always mask, and have no such option."""
    layout: int = 0
    first_key: str = ""
    """Empty, or a key of `_FIRST_KEY`. With one, no row's running maximum ever grows."""
    dv: int = 0
    """The head dimension of v, if it is not d."""
    keywords: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """A variant's own keyword arguments."""
    label: str = ""
    """Words that are shown with the case, and that a variant's `inputs` can act on."""

    @classmethod
    def of(
        cls, shape: Shape, dtype: torch.dtype = torch.float32, causal: bool = False, **fields: Any
    ) -> Self:
        """Sequences of one length."""
        B, H, T, d = shape
        return cls((T,) * B, H, d, dtype, causal=causal, **fields)

    @property
    def T(self) -> int:
        return max(self.lengths)

    @property
    def shape(self) -> Shape:
        return len(self.lengths), self.H, self.T, self.d

    @property
    def size(self) -> int:
        return self.H * sum(self.lengths)

    @property
    def special(self) -> bool:
        return self.scores not in ("", "flat")

    @property
    def options(self) -> dict[str, Any]:
        """Leaving `causal` out when it is False tries the default too."""
        tiles = dict(zip(("BLOCK_Q", "BLOCK_K"), self.tiles or (), strict=False))
        return ({"causal": True} if self.causal else {}) | dict(self.keywords) | tiles

    def __str__(self) -> str:
        if len({*self.lengths}) == 1:
            parts = ["B={}, H={}, T={}, d={}".format(*self.shape)]
        else:
            parts = [f"lengths {list(self.lengths)}, H={self.H}, d={self.d}"]
        named = ("dv", "kv_heads", "queries", "window", "splits", "page")
        parts += [f"{name}={value}" for name in named if (value := getattr(self, name))]
        parts += [f"{name}={value}" for name, value in self.keywords.items()]
        parts += [
            str(self.dtype).removeprefix("torch."),
            "causal" if self.causal else "",
            "shuffled pages" if self.shuffled else "",
            _SCORES.get(self.scores, ""),
            _FIRST_KEY.get(self.first_key, ""),
            "BLOCK_Q={}, BLOCK_K={}".format(*self.tiles) if self.tiles else "",
            in_words(self.layout),
            self.label,
        ]
        return ", ".join(filter(None, parts))

    def values(self) -> tuple[Tensor, ...]:
        """q, k, v and do, of shape (B, heads, rows, d), as if every sequence were the longest."""
        shape = len(self.lengths), self.H, max(self.T, self.queries), self.d
        rng = np.random.default_rng([self.seed, *shape])
        q, k, v, do = rng.standard_normal((4, *shape))
        if self.dv:
            v, do = rng.standard_normal((2, *shape[:3], self.dv))
        self._make_extreme(q, k, v, do)
        if self.first_key:
            q[..., 1], k[..., 1], k[..., 0, 2:] = 1, 0, 0
            if self.first_key == "ahead":
                q[..., 1] += rng.uniform(0, 0.5, shape[:3])
            if not self.scores:
                k[..., 0, 0] = 0
            k[..., 0, 1] = 6 * np.sqrt(self.d)
        if self.layout == BROADCAST:  # as in multi-query attention, and in the gradient of a sum
            q[:], k[:], v[:], do[:] = q[:1], k[:, :1], v[:, :1], 1
        heads, rows = slice(self.kv_heads or None), slice(-self.queries, None)
        parts = q[:, :, rows], k[:, heads, : self.T], v[:, heads, : self.T], do[:, :, rows]
        return tuple(torch.from_numpy(x).to(self.dtype).contiguous() for x in parts)

    def _make_extreme(self, q: np.ndarray, k: np.ndarray, v: np.ndarray, do: np.ndarray) -> None:
        root = np.sqrt(EXTREME_SCORE * np.sqrt(self.d))
        if self.scores in ("high", "low"):
            q[..., 0], k[..., 0] = root, root if self.scores == "high" else -root
        elif self.scores == "apart":
            q[..., 0], k[..., 0] = root, -root
            q[..., 1::2, 0] = -root
        elif self.scores == "rising":
            q[..., 0], k[..., 0], k[..., :2, 0] = root, root, -root
        elif self.scores == "future":
            q[..., 0], k[..., 0] = 3e4, 0
            q[..., -1, 0], k[..., -1, 0] = 0, 3e4
        elif self.scores == "spread":
            q *= 10
            k *= 10
        elif self.scores == "flat":
            q[:] = 0
        elif self.scores == "large v":
            q /= 1000
            v += 600
        elif self.scores == "large do":  # the first key gets them all, and they cancel in the end
            q[..., 0], k[..., 0], k[..., 0, 0] = 8, 0, 8 * np.sqrt(self.d)
            v /= 16
            do += np.where(np.arange(self.T) < self.T // 2, 1200, -1200)[:, None]
        elif self.scores == "real":
            for i, head in enumerate(gpt2_heads(self.T)[: self.H]):
                q[:, i], k[:, i], v[:, i] = head.Q, head.K, head.V

    def sequences(self) -> list[tuple[Tensor, ...]]:
        """For each, q, k and v, of shape (heads, rows, d)."""
        return [
            (q[:, : self.queries or T], k[:, :T], v[:, :T])
            for T, q, k, v in zip(self.lengths, *self.values()[:3], strict=True)
        ]

    def batched(self) -> list[Any]:
        """q, k and v of shape (B, heads, rows, d), and then any window."""
        q, k, v, _ = self.values()
        return [q, k, v, self.window] if self.window else [q, k, v]

    def packed(self) -> list[Any]:
        """q, k and v of shape (N, H, d), cu_seqlens, and the longest length."""
        joined = (torch.cat(each, 1) for each in zip(*self.sequences(), strict=True))
        tensors = [x.transpose(0, 1).clone(memory_format=torch.contiguous_format) for x in joined]
        starts = torch.tensor([0, *itertools.accumulate(self.lengths)], dtype=torch.int32)
        return [*tensors, starts, self.T]

    def paged(self) -> list[Any]:
        """q, both caches, the block table, the lengths and the splits. Free slots hold NaN."""
        counts = [-(-T // self.page) for T in self.lengths]
        total = max(1, sum(counts)) + (3 if self.shuffled else 0)
        rng = np.random.default_rng([self.seed, total])
        free = iter(rng.permutation(total).tolist() if self.shuffled else range(total))
        shapes = (
            (total, self.page, self.kv_heads or self.H, d) for d in (self.d, self.dv or self.d)
        )
        caches = [torch.full(shape, torch.nan, dtype=self.dtype) for shape in shapes]
        table = torch.full((len(counts), max(1, *counts)), -1, dtype=torch.int32)
        sequences = self.sequences()
        for row, count, (_, *own) in zip(table, counts, sequences, strict=True):
            row[:count] = torch.tensor([next(free) for _ in range(count)])
            for cache, x in zip(caches, own, strict=True):
                cache[reference.slots(row, x.shape[1], self.page)] = x.transpose(0, 1)
        q = torch.stack([q[:, -1] for q, _, _ in sequences])
        return [q, *caches, table, torch.tensor(self.lengths, dtype=torch.int32), self.splits]


def of_shapes(shapes: Shapes, seed: int, causal: Iterable[bool] = (False,)) -> list[Batch]:
    """The shapes are in float32 and float16 by turns."""
    return [
        Batch.of(shape, (torch.float32, torch.float16)[i % 2], masked, seed=seed)
        for i, shape in enumerate(shapes)
        for masked in causal
    ]

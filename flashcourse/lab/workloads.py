"""The sizes at which backends are compared."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from flashcourse.lab.devices import Device

GPU_LENGTHS = (1024, 2048, 4096, 8192, 16384)
CPU_LENGTHS = (128, 256, 512, 1024, 2048)
DTYPES = ("bfloat16", "float16", "float32")
PACKED_CUTS = (0.07, 0.53, 0.69)
"""Where a packed row is cut into sequences, as shares of T. They miss the edges of tiles."""


@dataclass(frozen=True)
class Workload:
    B: int
    H: int
    T: int
    d: int
    dtype: str
    causal: bool = True
    backward: bool = False
    """Whether the backward pass is run after the forward one."""
    kv_heads: int | None = None
    """The number of KV heads. None means H."""
    window: int | None = None
    """A query sees this many keys, of which its own is the last."""
    packed: bool = False
    """Whether each of the B rows holds several sequences, which do not see each other."""
    decode: bool = False
    """Whether there is only the last query, with a cache of T keys."""

    def __post_init__(self) -> None:
        if min(self.shape) < 1:
            raise ValueError(f"B, H, T and d must be positive, not {self.shape}")
        if self.dtype not in DTYPES:
            raise ValueError(f"the dtype must be one of {', '.join(DTYPES)}, not {self.dtype!r}")
        if self.kv_heads is not None and (self.kv_heads < 1 or self.H % self.kv_heads):
            raise ValueError(f"{self.H} heads cannot be shared among {self.kv_heads} KV heads")
        if self.window is not None and (self.window < 1 or not self.causal):
            raise ValueError("a window must hold at least one key, and needs the causal mask")
        if self.decode and (self.backward or self.window or self.packed):
            raise ValueError(
                "decoding cannot be combined with a window, packing or a backward pass"
            )

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.B, self.H, self.T, self.d

    @property
    def group(self) -> int:
        """How many query heads share a KV head."""
        return self.H // (self.kv_heads or self.H)

    @property
    def is_plain(self) -> bool:
        return not (self.group > 1 or self.window or self.packed or self.decode)

    @property
    def sequences(self) -> list[int]:
        """The lengths of the sequences in one row."""
        cuts = {0, self.T, *(int(share * self.T) for share in PACKED_CUTS if self.packed)}
        return [end - start for start, end in itertools.pairwise(sorted(cuts))]

    @property
    def cache_bytes(self) -> int:
        """The size of k and v together."""
        itemsize = getattr(torch, self.dtype).itemsize
        return 2 * self.B * self.H // self.group * self.T * self.d * itemsize

    @property
    def setting(self) -> str:
        """Everything but the length, in words."""
        passes = "forward and backward" if self.backward else "forward"
        parts = ["decoding" if self.decode else passes, f"B={self.B}, H={self.H}"]
        if self.group > 1:
            parts.append(f"H_kv={self.kv_heads}")
        parts += [f"d={self.d}", self.dtype]
        if self.causal and not self.decode:
            parts.append("causal")
        if self.packed:
            parts.append("packed")
        if self.window:
            parts.append(f"window {self.window}")
        return ", ".join(parts)

    def __str__(self) -> str:
        return f"T={self.T}, {self.setting}"

    def mask(self, device: torch.device | str) -> Callable[[Tensor, Tensor], Tensor] | None:
        """A function that says whether queries i see keys j, or None if nothing is masked."""
        if self.decode or not (self.causal or self.packed):
            return None
        causal, window, packed = self.causal, self.window, self.packed
        owner = torch.repeat_interleave(torch.tensor(self.sequences, device=device))

        def visible(i: Tensor, j: Tensor) -> Tensor:
            seen = j <= i if causal else j >= 0
            if window:
                seen = seen & (j > i - window)
            return seen & (owner[i] == owner[j]) if packed else seen

        return visible

    def tensors(self, device: str) -> list[Tensor]:
        """q, k and v, and then the output's gradient if there is a backward pass."""

        def random(heads: int, rows: int) -> Tensor:
            shape = (rows, heads) if self.packed else (heads, rows)
            x = torch.randn(self.B, *shape, self.d, dtype=getattr(torch, self.dtype), device=device)
            return x.transpose(1, 2) if self.packed else x

        queries, keys = (self.H, 1 if self.decode else self.T), (self.H // self.group, self.T)
        made = [random(*sizes) for sizes in (queries, keys, keys, queries)[: 3 + self.backward]]
        for tensor in made[:3]:
            tensor.requires_grad_(self.backward)
        return made


def standard(
    device: Device,
    lengths: Sequence[int] = (),
    head_dims: Sequence[int] = (),
    dtype: str | None = None,
    batch: int | None = None,
    heads: int | None = None,
    causal: bool = True,
    kv_heads: int | None = None,
    window: int | None = None,
    packed: bool = False,
    decode: bool = False,
) -> list[Workload]:
    """The course's sweep at a size that suits `device`. The arguments override its defaults."""
    if device.is_gpu:
        B, H, lengths = 4, 16, lengths or GPU_LENGTHS
        dtypes = ["bfloat16"] if device.has_bf16 else ["float16", "bfloat16"]
    else:
        # Most CPUs have no 2-byte arithmetic, and would be timed converting.
        B, H, lengths, dtypes = 1, 2, lengths or CPU_LENGTHS, ["float32"]
    B, H = B if batch is None else batch, H if heads is None else heads
    passes, variant = (False,) if decode else (False, True), (kv_heads, window, packed, decode)
    grid = itertools.product([dtype] if dtype else dtypes, head_dims or [64], passes, lengths)
    return [Workload(B, H, T, d, kind, causal, backward, *variant) for kind, d, backward, T in grid]


def small(device: Device) -> Workload:
    """A forward pass that every backend on `device` has room for."""
    return standard(device, lengths=[1024])[0]

"""The tile sizes, warps and stages among which the autotuner chooses, for each architecture.

Each list holds FlexAttention's default in torch 2.13. Its first entry is used where nothing is timed,
and was chosen from the compiler's figures (benchmarks/triton_kernels.py), not from timings.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from .cards import card_of


@dataclass(frozen=True)
class Tiling:
    block_q: int
    block_k: int
    warps: int
    stages: int
    described: bool = False
    """Move tiles with the tensor memory accelerator. Before sm_90 Triton could only emulate it."""
    specialised: bool = False
    """Give loading, multiplying and the softmax to warps of their own. Forward pass only."""


class Candidates(NamedTuple):
    forward: tuple[Tiling, ...]
    dq: tuple[Tiling, ...]
    dkdv: tuple[Tiling, ...]


def _tma(*sizes: int, specialised: bool = False) -> Tiling:
    return Tiling(*sizes, described=True, specialised=specialised)


_AMPERE_64 = Candidates(
    (Tiling(128, 64, 4, 3), Tiling(128, 64, 8, 3), Tiling(64, 64, 4, 3)),
    (Tiling(128, 32, 4, 3), Tiling(64, 64, 4, 2)),
    (Tiling(64, 64, 4, 2), Tiling(32, 128, 4, 3)),
)
# By architecture and width. A program owns the longer side of its tile, and streams the other.
_CANDIDATES = {
    (80, 64): _AMPERE_64,
    (80, 128): Candidates(
        (Tiling(128, 64, 8, 3), Tiling(128, 128, 8, 2), Tiling(128, 32, 4, 3)),
        (Tiling(64, 64, 4, 2), Tiling(128, 32, 8, 3), Tiling(128, 64, 8, 3)),
        (Tiling(64, 64, 4, 2), Tiling(32, 128, 8, 3)),
    ),
    (89, 64): _AMPERE_64,
    (89, 128): Candidates(
        (Tiling(128, 64, 8, 3), Tiling(128, 128, 8, 2), Tiling(128, 32, 4, 2)),
        (Tiling(128, 32, 8, 3), Tiling(64, 64, 4, 2)),
        (Tiling(32, 128, 8, 3), Tiling(64, 64, 4, 2)),
    ),
    (90, 64): Candidates(
        (_tma(128, 128, 4, 3), _tma(128, 64, 8, 3), _tma(64, 128, 4, 3)),
        (_tma(64, 64, 4, 3), _tma(128, 64, 8, 3)),
        (_tma(64, 64, 4, 3), _tma(64, 128, 8, 3)),
    ),
    (90, 128): Candidates(
        (_tma(128, 128, 8, 2), _tma(128, 128, 8, 3), _tma(128, 64, 8, 3), _tma(64, 64, 4, 3)),
        (_tma(128, 64, 8, 3), _tma(64, 64, 4, 2)),
        (_tma(64, 128, 8, 3), _tma(64, 64, 4, 2), _tma(32, 128, 8, 3)),
    ),
    (100, 64): Candidates(
        (_tma(128, 64, 4, 3), _tma(128, 128, 4, 3), _tma(128, 128, 4, 2, specialised=True)),
        (_tma(128, 64, 4, 3), _tma(128, 64, 8, 3)),
        (_tma(64, 128, 8, 3), _tma(64, 128, 4, 3)),
    ),
    (100, 128): Candidates(
        (_tma(128, 128, 8, 2), _tma(128, 64, 8, 3), _tma(128, 128, 8, 2, specialised=True)),
        (_tma(128, 64, 8, 3), _tma(128, 64, 4, 3)),
        (_tma(64, 128, 8, 3), _tma(64, 128, 4, 3)),
    ),
    (120, 64): Candidates(
        (_tma(128, 64, 4, 2), Tiling(128, 64, 4, 2), _tma(64, 64, 4, 2)),
        (Tiling(64, 64, 4, 2), _tma(64, 32, 4, 2)),
        (Tiling(64, 64, 4, 2), _tma(32, 128, 8, 2)),
    ),
    (120, 128): Candidates(
        (_tma(128, 64, 8, 2), Tiling(128, 64, 8, 2)),
        (Tiling(128, 32, 8, 2), Tiling(64, 64, 4, 1)),
        (Tiling(32, 128, 8, 2), Tiling(64, 64, 4, 1)),
    ),
}
# Exact fp32 products do not use the tensor cores, and a T4 has only 64 KiB of shared memory.
_SMALL = Candidates((Tiling(32, 32, 4, 1),), (Tiling(32, 16, 4, 1),), (Tiling(16, 32, 4, 1),))
# A tile's rows are the query heads that share a KV head, and tl.dot needs 16 of them.
_DECODING = Tiling(16, 64, 4, 3), Tiling(16, 64, 2, 1), Tiling(16, 32, 4, 5), Tiling(16, 64, 4, 5)
_SMALL_DECODING = (Tiling(16, 32, 4, 1),)


def _family(q: torch.Tensor, arch: int | None) -> int | None:
    """The architecture whose lists apply, or None for the small tiles."""
    arch = arch or card_of(q.device).arch
    if q.dtype == torch.float32 or arch < 80:
        return None
    # The others have no less shared memory than sm_89 and sm_120.
    return arch if arch in (80, 90) else {8: 89, 10: 100}.get(arch // 10, 120)


@functools.cache
def _by_pointers(family: int, width: int) -> Candidates:
    """Specialised warps need descriptors too."""
    lists = (
        dict.fromkeys(replace(tiling, described=False, specialised=False) for tiling in listed)
        for listed in _CANDIDATES[family, width]
    )
    return Candidates(*map(tuple, lists))


def candidates(q: torch.Tensor, arch: int | None = None, describable: bool = True) -> Candidates:
    """Those for `q` on sm_<arch>, by default its own device. CPU tensors get sm_89's."""
    family, width = _family(q, arch), max(64, q.shape[-1])
    if family is None:
        return _SMALL
    return _CANDIDATES[family, width] if describable else _by_pointers(family, width)


def decoding_candidates(q: torch.Tensor, arch: int | None = None) -> tuple[Tiling, ...]:
    return _DECODING if _family(q, arch) else _SMALL_DECODING

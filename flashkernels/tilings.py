"""The tile sizes, warps and stages among which the autotuner chooses, for each architecture.

Up to a head dimension of 128 the lists hold FlexAttention's defaults in torch 2.13, but for one that ptxas
serialises. A list's first entry is used where nothing is timed, and was chosen from the compiler's figures
(benchmarks/triton_kernels.py), not from timings.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch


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

    @property
    def constants(self) -> dict[str, int | bool]:
        """By their names in the kernels."""
        sizes = {"BLOCK_Q": self.block_q, "BLOCK_K": self.block_k}
        return sizes | {"DESCRIBED": self.described, "SPECIALISED": self.specialised}


class Candidates(NamedTuple):
    forward: tuple[Tiling, ...]
    dq: tuple[Tiling, ...]
    dkdv: tuple[Tiling, ...]
    atomic: tuple[Tiling, ...] = ()
    """For the kernel of dK and dV when it also adds to dQ. With none, that method is not tried."""


def _tma(block_q: int, block_k: int, warps: int, stages: int, specialised: bool = False) -> Tiling:
    return Tiling(block_q, block_k, warps, stages, described=True, specialised=specialised)


_AMPERE_64 = Candidates(
    (Tiling(128, 64, 4, 3), Tiling(128, 64, 8, 3), Tiling(64, 64, 4, 3)),
    (Tiling(128, 32, 4, 3), Tiling(64, 64, 4, 2)),
    (Tiling(64, 64, 4, 2), Tiling(32, 128, 4, 3)),
    (Tiling(64, 128, 8, 2), Tiling(32, 128, 4, 2)),
)
_ATOMIC_128 = Tiling(32, 128, 8, 2), Tiling(32, 64, 4, 2)
# What fits in 99 KiB of shared memory.
_LEAN_256 = Candidates(
    (Tiling(64, 32, 4, 2), Tiling(64, 16, 4, 3)),
    (Tiling(64, 16, 4, 2), Tiling(32, 32, 4, 2)),
    (Tiling(16, 64, 8, 2), Tiling(32, 32, 4, 2)),
)
_TMA_256 = Candidates(
    (_tma(128, 64, 8, 2), _tma(64, 32, 4, 3)),
    (_tma(128, 32, 8, 2), _tma(64, 32, 4, 2)),
    (_tma(32, 64, 8, 2), _tma(32, 64, 8, 3)),
)
# By architecture and head dimension. A program owns the longer side of its tile, and streams the other.
_CANDIDATES = {
    (80, 64): _AMPERE_64,
    (80, 128): Candidates(
        (Tiling(128, 64, 8, 3), Tiling(128, 128, 8, 2), Tiling(128, 32, 4, 3)),
        (Tiling(64, 64, 4, 2), Tiling(128, 32, 8, 3), Tiling(128, 64, 8, 3)),
        (Tiling(64, 64, 4, 2), Tiling(32, 128, 8, 3)),
        _ATOMIC_128,
    ),
    (80, 256): _LEAN_256,
    (89, 64): _AMPERE_64,
    (89, 128): Candidates(
        (Tiling(128, 64, 8, 3), Tiling(128, 128, 8, 2), Tiling(128, 32, 4, 2)),
        (Tiling(128, 32, 8, 3), Tiling(64, 64, 4, 2)),
        (Tiling(32, 128, 8, 3), Tiling(64, 64, 4, 2)),
        _ATOMIC_128,
    ),
    (89, 256): _LEAN_256,
    (90, 64): Candidates(
        (_tma(128, 128, 8, 3), _tma(128, 64, 4, 4), _tma(64, 128, 4, 3)),
        (_tma(64, 64, 4, 3), _tma(128, 64, 8, 3)),
        (_tma(64, 64, 4, 3), _tma(64, 128, 8, 3)),
        (_tma(64, 128, 8, 3), _tma(64, 64, 4, 2)),
    ),
    (90, 128): Candidates(
        (_tma(128, 128, 8, 2), _tma(128, 128, 8, 3), _tma(128, 64, 8, 3), _tma(64, 64, 4, 3)),
        (_tma(128, 64, 8, 3), _tma(64, 64, 4, 2)),
        (_tma(64, 128, 8, 3), _tma(64, 64, 4, 2), _tma(32, 128, 8, 3)),
        (_tma(64, 128, 8, 3), _tma(64, 64, 8, 2)),
    ),
    (90, 256): _TMA_256,
    (100, 64): Candidates(
        (_tma(128, 64, 4, 3), _tma(128, 128, 4, 3), _tma(128, 128, 4, 2, specialised=True)),
        (_tma(128, 64, 4, 3), _tma(128, 64, 8, 3)),
        (_tma(64, 128, 8, 3), _tma(64, 128, 4, 3)),
        (_tma(64, 128, 8, 2), _tma(64, 128, 8, 3)),
    ),
    # With a third accumulator, these would need more tensor memory than there is.
    (100, 128): Candidates(
        (_tma(128, 128, 8, 2), _tma(128, 64, 8, 3), _tma(128, 128, 8, 2, specialised=True)),
        (_tma(128, 64, 8, 3), _tma(128, 64, 4, 3)),
        (_tma(64, 128, 8, 3), _tma(64, 128, 4, 3)),
    ),
    (100, 256): _TMA_256,
    (120, 64): Candidates(
        (_tma(128, 64, 4, 2), Tiling(128, 64, 4, 2), _tma(64, 64, 4, 2)),
        (Tiling(64, 64, 4, 2), _tma(64, 32, 4, 2)),
        (Tiling(64, 64, 4, 2), _tma(32, 128, 8, 2)),
        _AMPERE_64.atomic,
    ),
    (120, 128): Candidates(
        (_tma(128, 64, 8, 2), Tiling(128, 64, 8, 2)),
        (Tiling(128, 32, 8, 2), Tiling(64, 64, 4, 1)),
        (Tiling(32, 128, 8, 2), Tiling(64, 64, 4, 1)),
        _ATOMIC_128,
    ),
    (120, 256): _LEAN_256,
}
# Exact fp32 products do not use the tensor cores, and a T4 has only 64 KiB of shared memory.
_SMALL = Candidates((Tiling(32, 32, 4, 1),), (Tiling(32, 16, 4, 1),), (Tiling(16, 32, 4, 1),))
_SMALLEST = (Tiling(16, 16, 4, 1),)
ROW_WISE = Tiling(32, 0, 4, 1), Tiling(64, 0, 8, 1)
"""For the kernels that have no loop."""
# A paged tile's rows are queries times the heads that share a KV head, and an mma takes 16 of them.
_DECODING = Tiling(16, 64, 4, 3), Tiling(16, 64, 2, 1), Tiling(16, 32, 4, 5), Tiling(16, 32, 2, 3)
_WIDE_DECODING = Tiling(16, 32, 4, 3), Tiling(16, 32, 4, 2)
_PREFILL = Tiling(64, 64, 4, 3), Tiling(128, 32, 8, 3)
_WIDE_PREFILL = Tiling(64, 32, 4, 2), Tiling(64, 16, 4, 3)


def _family(dtype: torch.dtype, arch: int) -> int | None:
    """The architecture whose lists apply, or None for the small tiles."""
    if dtype == torch.float32 or arch < 80:
        return None
    # The others have no less shared memory than sm_89 and sm_120.
    return arch if arch in (80, 90) else {8: 89, 10: 100}.get(arch // 10, 120)


@functools.cache
def _by_pointers(listed: Candidates) -> Candidates:
    """Specialised warps need descriptors too."""
    lists = (
        dict.fromkeys(replace(tiling, described=False, specialised=False) for tiling in some)
        for some in listed
    )
    return Candidates(*map(tuple, lists))


def candidates(dtype: torch.dtype, d: int, arch: int, describable: bool = True) -> Candidates:
    """Those for sm_<arch>, where `d` is the larger of the two head dimensions."""
    family = _family(dtype, arch)
    if family is None:
        return _SMALL if d <= 128 else Candidates(_SMALLEST, _SMALLEST, _SMALLEST)
    listed = _CANDIDATES[family, next(size for size in (64, 128, 256) if d <= size)]
    return listed if describable else _by_pointers(listed)


def paged_candidates(dtype: torch.dtype, d: int, arch: int, rows: int) -> tuple[Tiling, ...]:
    """`rows` is a typical sequence's queries, times the heads that share a KV head."""
    if _family(dtype, arch) is None:
        return (Tiling(16, 32, 4, 1),) if d <= 128 else _SMALLEST
    if rows <= 32:
        return _DECODING if d <= 128 else _WIDE_DECODING
    return _PREFILL if d <= 128 else _WIDE_PREFILL

"""The compiler's figures for the tuned kernels. Import it after `workbench.start()`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from flashcourse.workbench import compiler, launching
from flashkernels.backward import backward
from flashkernels.forward import forward
from flashkernels.tilings import Candidates, Tiling, candidates

_SQUARE = Tiling(64, 64, 4, 2)
# FlexAttention's defaults in torch 2.13, by architecture and head dimension: forward, dQ, and dK and dV.
FLEX_TILES = {
    (80, 64): (Tiling(128, 64, 4, 3), _SQUARE, _SQUARE),
    (80, 128): (Tiling(128, 64, 8, 3), _SQUARE, _SQUARE),
    (89, 64): (Tiling(128, 64, 4, 3), _SQUARE, _SQUARE),
    (89, 128): (Tiling(128, 64, 8, 3), _SQUARE, _SQUARE),
    (90, 64): (Tiling(128, 128, 4, 3), Tiling(128, 64, 8, 3), Tiling(64, 128, 8, 3)),
    (90, 128): (Tiling(128, 64, 8, 3), Tiling(128, 64, 8, 3), Tiling(64, 128, 8, 3)),
    (100, 64): (Tiling(128, 128, 4, 3), Tiling(128, 64, 4, 3), Tiling(64, 128, 4, 3)),
    (100, 128): (Tiling(128, 64, 8, 3), Tiling(128, 64, 4, 3), Tiling(64, 128, 4, 3)),
    (120, 64): (Tiling(128, 64, 4, 2), _SQUARE, _SQUARE),
    (120, 128): (Tiling(128, 64, 8, 2), Tiling(64, 64, 4, 1), Tiling(64, 64, 4, 1)),
}


def compiled(
    make: Callable[..., list[Any]],
    arch: int,
    d: int,
    kernel: str,
    tiling: Tiling,
    dtype: torch.dtype = torch.bfloat16,
    kv_heads: int = 2,
    packed: bool = False,
    dv: int | None = None,
    **options: Any,
) -> Any:
    """What `make`, the compiler's `build` or `demands`, says of one kernel under the causal mask.

    `kernel` is a field of `Candidates`.
    """
    T, dv = 2048, dv or d
    shapes = (2, d), (kv_heads, d), (kv_heads, dv), (2, dv)
    q, k, v, o = (
        torch.empty((T, H, n) if packed else (1, H, T, n), dtype=dtype) for H, n in shapes
    )
    options = {"causal": True, "arch": arch} | options
    if packed:
        options["cu_seqlens"] = torch.tensor([0, T], dtype=torch.int32)
    calls: list[Any] = []
    with launching.handled_by(calls.append):
        if kernel == "forward":
            forward(q, k, v, tiling=tiling, **options)
        else:
            options[f"{kernel}_tiling"] = tiling
            backward(q, k, v, o, torch.empty(2, T), o, **options)
    name = "dkdv_kernel" if kernel == "atomic" else f"{kernel}_kernel"
    call = next(call for call in calls if call.name == name)
    (found,) = make(f"sm_{arch}", call.kernel[call.grid], **call.kwargs)
    return found


def _counts(built: Any, tiling: Tiling) -> list[str]:
    loop = built.loops[0]
    tiles = f"{tiling.block_q}×{tiling.block_k}, {tiling.warps}, {tiling.stages}"
    if tiling.described:
        tiles += ", TMA"
    # Each thread runs the loop once for each tile, so this compares tiles of any size, and any warps.
    per_score = len(loop) * 32 * tiling.warps / (tiling.block_q * tiling.block_k)
    needs = loop.spills, built.registers, round(built.shared_bytes / 1024), built.resident.blocks
    return [tiles, f"{per_score:.1f}", *map(str, needs)]


def report() -> bool:
    """Each first candidate, and then our kernel under FlexAttention's tiles if those differ."""
    heading = ["kernel", "target", "d", "whose", "tiles, warps, stages", "instructions a score"]
    rows, met = [[*heading, "loop spills", "registers", "shared KiB", "blocks on an SM"]], True
    for at, kernel in enumerate(Candidates._fields[:3]):
        for (arch, d), flex in FLEX_TILES.items():
            listed = candidates(torch.bfloat16, d, arch)[at]
            ours = listed[0]
            like_flex = (each for each in listed if replace(each, described=False) == flex[at])
            theirs = next(like_flex, replace(flex[at], described=ours.described))
            named = {"both": ours} if ours == theirs else {"ours": ours, "Flex": theirs}
            for whose, tiling in named.items():
                built = compiled(compiler.build, arch, d, kernel, tiling)
                rows.append([kernel, built.arch, str(d), whose, *_counts(built, tiling)])
                met &= built.fits and bool(built.loops[0].async_copies or tiling.stages == 1)
    print("bf16, causal, the loop with no masks. These are counts, and not speed.")
    print(compiler.aligned(rows))
    return met

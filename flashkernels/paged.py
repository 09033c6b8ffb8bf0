"""Launch attention on a paged cache: choose the tiles, and how many ways to split the keys."""

import functools
from typing import Any

import torch
from torch import Tensor

from . import gpus, inputs, softmax, tuning
from .launches import Launch
from .layouts import Key, keys_of, layouts_of
from .paged_kernels import merge_kernel, paged_kernel
from .sequences import Bounds
from .softmax import SMALLEST_SCALE, with_positive_scale
from .tilings import Tiling, paged_candidates

PROGRAMS_PER_SM = 8
FEWEST_KEYS_PER_SPLIT = 256
SPLITS_AT_A_TIME = 16
KEYS_WHEN_TIMED = 8192


def default_splits(programs: int, keys: int, sms: int) -> int:
    """Enough to fill the GPU, while a split of the longest sequence still repays its merging."""
    wanted = -(-PROGRAMS_PER_SM * sms // programs)
    return max(min(wanted, keys // FEWEST_KEYS_PER_SPLIT), 1)


def _full_sequences(length: int, arguments: dict[str, Any]) -> dict[str, Any]:
    """What the candidates are timed on. A server's first call is often a warm-up with no keys."""
    table, lengths = arguments["TABLE"], arguments["LENGTHS"]
    pages = torch.arange(table.numel(), device=table.device) % arguments["n_pages"]
    table = pages.to(table.dtype).view(table.shape[::-1]).T.contiguous()
    lengths = lengths.new_full(lengths.shape, length)
    return {
        "TABLE": table,
        "table_strides": table.stride(),
        "LENGTHS": lengths,
        "lengths_stride": 1,
    }


class Plan:
    """What is worked out once for each layout of the inputs."""

    def __init__(
        self,
        keys: tuple[Key | None, ...],
        splits: int | None,
        window: int | None,
        scale: float | None,
        softcap: float | None,
        arch: int | None,
        tiling: Tiling | None,
        deterministic: bool,
    ) -> None:
        q, k, v, table, lengths, cu_q, sinks = layouts_of(keys)
        inputs.check_paged(q, k, v, table, lengths, cu_q, sinks)
        gpu = gpus.gpu_of(q.device)
        (T, H, d), (n_pages, page, kv_heads, _), dv = q.shape, k.shape, v.shape[3]
        group, sequences, capacity = H // kv_heads, table.shape[0], table.shape[1] * page
        window = window if window and window < capacity else None
        self.is_interpreted = gpu is gpus.INTERPRETER
        self.bounds = cu_q and Bounds(gpu, cu_q, cu_q, T, T)

        def programs(block_q: int) -> int:
            if cu_q is None:
                return T * -(-group // block_q) * kv_heads
            return (T * group // block_q + sequences + 1) * kv_heads

        rows = -(-T * group // sequences)
        tilings = (
            (tiling,) if tiling else paged_candidates(q.dtype, max(d, dv), arch or gpu.arch, rows)
        )
        unsplit, longest = programs(tilings[0].block_q), window or capacity
        # Any more splits than keys would all be empty.
        ways = min(splits or default_splits(unsplit, longest, gpu.sms), capacity)
        self.o_shape, self.lse_shape = (T, H, dv), (T, H)
        self.parts_size = T * H * ways * (dv + 1)
        lse_offset = T * H * ways * dv if ways > 1 else 0
        scalars = {
            "q_strides": q.strides, "k_strides": k.streamed_strides(1),
            "v_strides": v.streamed_strides(1), "table_strides": table.strides,
            "lengths_stride": lengths.strides[0], "lse_offset": lse_offset,
            "boundaries": sequences + 1, "kv_heads": kv_heads, "group": group, "splits": ways,
            "n_pages": n_pages, "capacity": capacity, "window": window,
            **softmax.scales(float(d**-0.5 if scale is None else scale), softcap),
            "D": d, "DV": dv, "PAGE": page,
        }  # fmt: skip
        tuning_key = tuning.key(
            gpu, "paged", tilings, q.dtype, d, dv, page, ways > 1, cu_q is None, softcap is None,
            tuning.rounded(longest // ways), tuning.fill_class(gpu, unsplit * ways),
        )  # fmt: skip
        self.attend = Launch(
            paged_kernel,
            lambda tiles: (programs(tiles["BLOCK_Q"]) * ways,),
            scalars,
            tuning.allowed(gpu, tilings, deterministic),
            tuning_key,
            functools.partial(_full_sequences, min(capacity, max(T, KEYS_WHEN_TIMED))),
        )
        scalars = {"lse_offset": lse_offset, "H": H, "splits": ways, "DV": dv}
        scalars["BLOCK"] = SPLITS_AT_A_TIME
        self.merge = Launch(merge_kernel, lambda _: (T * H,), scalars) if ways > 1 else None


@functools.lru_cache(maxsize=256)
def _plan(return_lse: bool, *arguments: Any) -> Plan:
    """A kernel that stores no logsumexp is compiled apart, so it has a plan of its own."""
    return Plan(*arguments)


def paged(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    cu_seqlens_q: Tensor | None = None,
    splits: int | None = None,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    return_lse: bool = False,
    *,
    arch: int | None = None,
    tiling: Tiling | None = None,
) -> list[Tensor]:
    """The output, and the logsumexp if it is asked for. With no boundaries, each row is a sequence.

    `arch` overrides the GPU's own, and `tiling` the autotuner.
    """
    if scale is not None and scale < SMALLEST_SCALE:
        q, scale = with_positive_scale(q, scale)
    if sinks is not None:
        sinks = sinks.contiguous()
    keys = keys_of(q, k_cache, v_cache, block_table, lengths, cu_seqlens_q, sinks)
    deterministic = torch.are_deterministic_algorithms_enabled()
    plan = _plan(return_lse, keys, splits, window, scale, softcap, arch, tiling, deterministic)
    o = q.new_empty(plan.o_shape)
    lse = q.new_empty(plan.lse_shape, dtype=torch.float32) if return_lse else None
    with torch.cuda.device_of(q):
        bounds = None
        if plan.bounds and cu_seqlens_q is not None:
            bounds = plan.bounds(cu_seqlens_q, None)
        if plan.is_interpreted:
            inputs.check_pages(block_table, lengths, cu_seqlens_q, window, *k_cache.shape[:2])
        if plan.merge is None:
            plan.attend(q, k_cache, v_cache, block_table, lengths, sinks, bounds, o, lse)
        else:
            parts = q.new_empty(plan.parts_size, dtype=torch.float32)
            plan.attend(q, k_cache, v_cache, block_table, lengths, None, bounds, parts, parts)
            plan.merge(parts, sinks, o, lse)
    return [o] if lse is None else [o, lse]

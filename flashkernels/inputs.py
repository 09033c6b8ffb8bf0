"""Refuse what the kernels cannot take, and say why."""

import math

import torch
from torch import Tensor

WIDTHS = (16, 32, 64, 128)
DTYPES = (torch.float16, torch.bfloat16, torch.float32)
Axes = tuple[str, ...]


def _shapes(*tensors: Tensor) -> str:
    return ", ".join(str(tuple(x.shape)) for x in tensors)


def check_tensors(q: Tensor, k: Tensor, v: Tensor, q_axes: Axes, kv_axes: Axes) -> None:
    """Axes of one name must have one size."""
    q_shape, kv_shape = q.shape, k.shape
    fits = len(q_shape) == len(q_axes) and len(kv_shape) == len(kv_axes) and kv_shape == v.shape
    for axis, name in enumerate(q_axes):
        fits = fits and (name not in kv_axes or q_shape[axis] == kv_shape[kv_axes.index(name)])
    if not fits or q.numel() == 0 or k.numel() == 0:
        raise ValueError(
            f"q must have a non-empty shape ({', '.join(q_axes)}), and k and v the shape "
            f"({', '.join(kv_axes)}), not {_shapes(q, k, v)}"
        )
    heads, kv_heads = q_shape[q_axes.index("H")], kv_shape[kv_axes.index("H_kv")]
    if heads % kv_heads:
        raise ValueError(f"{heads} query heads cannot be shared evenly among {kv_heads} KV heads")
    if q.shape[-1] not in WIDTHS:
        raise ValueError(f"d must be one of {WIDTHS}, not {q.shape[-1]}")
    if q.dtype not in DTYPES or not q.dtype == k.dtype == v.dtype:
        raise ValueError(f"q, k and v must share one dtype out of {DTYPES}")
    if not q.device == k.device == v.device:
        raise ValueError("q, k and v must be on one device")


def check_indices(name: str, x: Tensor, q: Tensor, *axes: str) -> None:
    """An axis that is named B must be as long as the first of `q`."""
    if not isinstance(x, Tensor) or x.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"{name} must be a tensor of int32 or int64")
    if x.ndim != len(axes) or x.numel() == 0 or (axes[0] == "B" and x.shape[0] != q.shape[0]):
        raise ValueError(
            f"{name} must have a non-empty shape ({', '.join(axes)}), not {_shapes(x)}"
        )
    if x.device != q.device:
        raise ValueError(f"{name} must be on the device of q, {q.device}, not on {x.device}")


def check_count(name: str, count: int | None) -> None:
    whole = isinstance(count, (int, torch.SymInt)) and not isinstance(count, bool)
    if count is not None and not (whole and count >= 1):
        raise ValueError(f"{name} must be None or a whole number from 1, not {count!r}")


def check_scale(scale: float | None) -> None:
    if scale is not None and not -math.inf < scale < math.inf:
        raise ValueError(f"scale must be None or a finite number, not {scale!r}")


def check_boundaries(cu_seqlens: Tensor, rows: int) -> None:
    """On the CPU alone: reading a GPU's values would make the host wait for it."""
    if cu_seqlens.is_cpu:
        values = cu_seqlens.tolist()
        if values[0] != 0 or values != sorted(values) or values[-1] > rows:
            raise ValueError(f"cu_seqlens must start at 0, never fall, and end by row {rows}")


def check_pages(block_table: Tensor, lengths: Tensor, n_pages: int, page: int) -> None:
    """On the CPU alone, likewise."""
    if lengths.is_cpu:
        for row, length in zip(block_table.tolist(), lengths.tolist(), strict=True):
            if not 0 <= length <= len(row) * page:
                raise ValueError(f"a length must be from 0 to {len(row) * page}, not {length}")
            if not all(0 <= number < n_pages for number in row[: -(-length // page)]):
                raise ValueError(f"block_table names a page outside the cache's {n_pages}")

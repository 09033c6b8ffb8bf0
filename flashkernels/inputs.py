"""Refuse what the kernels cannot take, and say why."""

from numbers import Integral, Real
from typing import Any

import torch
import triton
from torch import Tensor

from .layouts import Layout

LARGEST_HEAD_DIM = 256
# Between these, the kernels' float32 factors neither overflow nor vanish.
LARGEST_FACTOR, SMALLEST_SOFTCAP = 1e30, 1e-6
DTYPES = (torch.float16, torch.bfloat16, torch.float32)
INDEX_DTYPES = (torch.int32, torch.int64)
Axes = tuple[str, ...]
Shaped = Tensor | Layout


def count(name: str, given: Any) -> int | None:
    """A Python int, since NumPy's numbers equal ours in a cache but Triton refuses them."""
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, (Integral, torch.SymInt)) or given < 1:
        raise ValueError(f"{name} must be None or a whole number from 1, not {given!r}")
    return given if isinstance(given, (int, torch.SymInt)) else int(given)  # type: ignore[return-value]


def _number(name: str, given: Any, lowest: float) -> float | None:
    if given is None:
        return None
    if (
        not isinstance(given, (Real, torch.SymFloat))
        or not lowest <= float(given) <= LARGEST_FACTOR
    ):
        raise ValueError(
            f"{name} must be None or a number from {lowest:g} to {LARGEST_FACTOR:g}, not {given!r}"
        )
    return float(given)


def options(window: Any, scale: Any, softcap: Any) -> tuple[int | None, float | None, float | None]:
    """Those that all the functions take, as Python's own numbers."""
    return (
        count("window", window),
        _number("scale", scale, -LARGEST_FACTOR),
        _number("softcap", softcap, SMALLEST_SOFTCAP),
    )


def flag(causal: Any) -> bool:
    if isinstance(causal, Tensor) and causal.ndim:
        raise ValueError(
            "causal must be True or False, not a mask. For padding, `attention` takes a key_mask."
        )
    return bool(causal)


def check_are_tensors(names: str, required: int, *given: Any) -> None:
    """Those after the first `required` may be None."""
    for at, x in enumerate(given):
        if not isinstance(x, Tensor) and (x is not None or at < required):
            raise ValueError(f"{names.split()[at]} must be a tensor, not {type(x).__name__}")


def _shapes(*tensors: Shaped) -> str:
    return ", ".join(str(tuple(x.shape)) for x in tensors)


def _check_heads(q: Shaped, k: Shaped, v: Shaped, q_axes: Axes, k_axes: Axes) -> None:
    """Axes of one name must have one size."""
    fits = len(q.shape) == len(q_axes) and len(k.shape) == len(v.shape) == len(k_axes)
    fits = fits and k.shape[:-1] == v.shape[:-1]
    for axis, name in enumerate(q_axes):
        fits = fits and (name not in k_axes or q.shape[axis] == k.shape[k_axes.index(name)])
    if not fits or any(size == 0 for size in (*q.shape, *k.shape, *v.shape)):
        raise ValueError(
            f"q, k and v must have the non-empty shapes ({', '.join(q_axes)}), "
            f"({', '.join(k_axes)}) and ({', '.join(k_axes[:-1])}, dv), not {_shapes(q, k, v)}"
        )
    heads, kv_heads = q.shape[1], k.shape[k_axes.index("H_kv")]
    if heads % kv_heads:
        raise ValueError(f"{heads} query heads cannot be shared evenly among {kv_heads} KV heads")
    for d in (q.shape[-1], v.shape[-1]):
        if d % 8 or d > LARGEST_HEAD_DIM:
            raise ValueError(
                f"a head dimension must be a multiple of 8 up to {LARGEST_HEAD_DIM}, not {d}"
            )
    if q.dtype not in DTYPES or not q.dtype == k.dtype == v.dtype:
        raise ValueError(
            f"q, k and v must share one dtype out of {DTYPES}, not {q.dtype}, {k.dtype} and {v.dtype}"
        )
    if not q.device == k.device == v.device:
        raise ValueError("q, k and v must be on one device")
    if q.dtype == torch.bfloat16 and triton.knobs.runtime.interpret:
        raise ValueError(
            "Triton's own interpreter gives wrong results in bf16. Unset TRITON_INTERPRET, and call "
            "flashcourse.workbench.start() to interpret the kernels."
        )


def _check_other(
    name: str, x: Shaped | None, q: Shaped, dtypes: tuple[torch.dtype, ...], axes: dict[str, Any]
) -> None:
    """`axes` has each axis's name and size, or None for any size but 0."""
    if x is None:
        return
    if x.dtype not in dtypes:
        raise ValueError(f"{name} must have a dtype out of {dtypes}, not {x.dtype}")
    sizes = zip(x.shape, axes.values(), strict=False)
    if len(x.shape) != len(axes) or not all(n > 0 if m is None else n == m for n, m in sizes):
        wanted = ", ".join(axis if n is None else f"{axis} = {n}" for axis, n in axes.items())
        raise ValueError(f"{name} must have the non-empty shape ({wanted}), not {_shapes(x)}")
    if x.device != q.device:
        raise ValueError(f"{name} must be on the device of q, {q.device}, not on {x.device}")


def check_attention(
    q: Shaped,
    k: Shaped,
    v: Shaped,
    causal: bool,
    sinks: Shaped | None,
    key_mask: Shaped | None,
    cu_q: Shaped | None,
    cu_k: Shaped | None,
) -> None:
    if cu_q is None:
        _check_heads(q, k, v, ("B", "H", "Tq", "d"), ("B", "H_kv", "Tk", "d"))
        _check_other("key_mask", key_mask, q, (torch.bool,), {"B": k.shape[0], "Tk": k.shape[2]})
        if causal and q.shape[2] > k.shape[2]:
            raise ValueError(
                f"under the causal mask, {q.shape[2]} queries need at least as many keys, not "
                f"{k.shape[2]}: the first queries would see none"
            )
    else:
        _check_heads(q, k, v, ("T", "H", "d"), ("T" if cu_k is None else "Tk", "H_kv", "d"))
        _check_other("cu_seqlens", cu_q, q, INDEX_DTYPES, {"sequences + 1": None})
        _check_other("cu_seqlens_k", cu_k, q, INDEX_DTYPES, {"sequences + 1": cu_q.shape[0]})
    _check_other("sinks", sinks, q, DTYPES, {"H": q.shape[1]})


def check_paged(
    q: Shaped,
    k: Shaped,
    v: Shaped,
    table: Shaped,
    lengths: Shaped,
    cu_q: Shaped | None,
    sinks: Shaped | None,
) -> None:
    q_axes = "B" if cu_q is None else "T", "H", "d"
    _check_heads(q, k, v, q_axes, ("pages", "page_size", "H_kv", "d"))
    B = q.shape[0] if cu_q is None else None
    _check_other("block_table", table, q, INDEX_DTYPES, {"B": B, "most pages": None})
    _check_other("lengths", lengths, q, INDEX_DTYPES, {"B": table.shape[0]})
    _check_other("cu_seqlens_q", cu_q, q, INDEX_DTYPES, {"B + 1": table.shape[0] + 1})
    _check_other("sinks", sinks, q, DTYPES, {"H": q.shape[1]})


def check_boundaries(name: str, cu_seqlens: Tensor, rows: int) -> None:
    """For the CPU. Reading a GPU's values would make the host wait, so there the kernels give NaN."""
    values = cu_seqlens.tolist()
    if values[0] != 0 or values != sorted(values) or values[-1] > rows:
        raise ValueError(f"{name} must start at 0, never fall, and end by row {rows}")


def check_pages(
    table: Tensor, lengths: Tensor, cu_q: Tensor | None, window: int | None, n_pages: int, page: int
) -> None:
    """For the CPU, likewise."""
    queries = [1] * len(lengths) if cu_q is None else cu_q.diff().tolist()
    for row, length, n_q in zip(table.tolist(), lengths.tolist(), queries, strict=True):
        if not 0 <= length <= len(row) * page:
            raise ValueError(f"a length must be from 0 to {len(row) * page}, not {length}")
        if 0 < length < n_q:
            raise ValueError(
                f"a sequence has {n_q} queries but a length of {length}: lengths must count the "
                "new tokens, whose keys are in the cache too"
            )
        begin = max(length - n_q - window + 1, 0) if window else 0
        seen = row[begin // page : -(-length // page)] if n_q else []
        if not all(0 <= number < n_pages for number in seen):
            raise ValueError(f"block_table names a page outside the cache's {n_pages}")

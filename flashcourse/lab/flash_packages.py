"""FlashAttention-2, -3 and -4, from their authors' packages, which can be installed side by side.

Arguments after q, k and v go by name, since each release has them in another order.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from flashcourse.lab import layouts
from flashcourse.lab.interface import Attention, Unmeasurable, optional
from flashcourse.lab.workloads import Workload

# Some installs of FlashAttention-3 hold both of its modules, which define the same operators.
_MODULES = {
    2: ["flash_attn"],
    3: ["flash_attn_3.flash_attn_interface", "flash_attn_interface"],
    4: ["flash_attn.cute"],
}


def _function(release: int, name: str) -> Callable[..., Tensor]:
    """A release's function, made to return the output alone. FlashAttention-4 always adds the logsumexp."""

    def output(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        result = function(*args, **kwargs)
        return result[0] if isinstance(result, tuple) else result

    for module in _MODULES[release][:-1]:
        with contextlib.suppress(Unmeasurable):
            return functools.partial(output, optional(module, name))
    return functools.partial(output, optional(_MODULES[release][-1], name))


def _on_tokens_first(function: Callable[..., Tensor], **options: Any) -> Attention:
    def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        # Its layout is (B, T, H, d). It takes any strides but the last, so nothing is copied.
        o = function(*(x.transpose(1, 2) for x in (q, k, v)), causal=causal, **options)
        return o.transpose(1, 2)

    return attention


def plain(release: int) -> Attention:
    return _on_tokens_first(_function(release, "flash_attn_func"))


def _decoding(release: int, cache: layouts.PagedCache) -> Attention:
    if release == 4:
        name, options = "flash_attn_varlen_func", {"seqused_k": cache.lengths}
    else:
        name, options = "flash_attn_with_kvcache", {"cache_seqlens": cache.lengths}
    options["block_table" if release == 2 else "page_table"] = cache.block_table
    step = functools.partial(_function(release, name), **options)
    return lambda q, k, v, causal: step(q.transpose(1, 2), cache.k, cache.v).transpose(1, 2)


def variant(release: int, workload: Workload, k: Tensor, v: Tensor) -> Attention:
    name = "flash_attn_varlen_func" if workload.packed else "flash_attn_func"
    function = _function(release, name)
    if workload.decode:
        return _decoding(release, layouts.paged(k, v))
    # Their window counts the keys before a query's own, and after it.
    options: dict[str, Any] = {"window_size": (workload.window - 1, 0)} if workload.window else {}
    if not workload.packed:
        return _on_tokens_first(function, **options)
    boundaries, longest = layouts.cu_seqlens(workload, k.device), max(workload.sequences)
    options |= {"cu_seqlens_q": boundaries, "cu_seqlens_k": boundaries}
    options |= {"max_seqlen_q": longest, "max_seqlen_k": longest}
    return layouts.on_packed_rows(functools.partial(function, **options))

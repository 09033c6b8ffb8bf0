"""FlexAttention, compiled for each workload's own sizes, with its block mask made beforehand."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flashcourse.lab.interface import Attention
from flashcourse.lab.workloads import Workload


def _compiled() -> Callable[..., Any]:
    from torch.nn.attention.flex_attention import flex_attention  # slow, as it imports the compiler

    # After eight sizes torch.compile would give up, and run a version that forms the whole matrix.
    torch.compiler.reset()
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def _block_mask(visible: Callable[[Tensor, Tensor], Tensor], T: int, device: torch.device) -> Any:
    from torch.nn.attention.flex_attention import create_block_mask

    return create_block_mask(lambda batch, head, i, j: visible(i, j), None, None, T, T, device)


def plain() -> Attention:
    flex, mask = _compiled(), functools.cache(functools.partial(_block_mask, lambda i, j: j <= i))
    return lambda q, k, v, causal: flex(
        q, k, v, block_mask=mask(q.shape[2], q.device) if causal else None
    )


def variant(workload: Workload, k: Tensor, v: Tensor) -> Attention:
    visible = workload.mask(k.device)
    flex, mask = _compiled(), visible and _block_mask(visible, workload.T, k.device)
    return lambda q, k, v, causal: flex(q, k, v, block_mask=mask, enable_gqa=workload.group > 1)

"""The interface of a backend. It holds loaders, since it is loaded in the process that measures it."""

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flashcourse.lab.results import Status
from flashcourse.lab.workloads import Workload

Attention = Callable[..., Tensor]
"""attention(q, k, v, causal) -> o, in the layout (B, H, T, d)."""
Training = Callable[..., Sequence[Tensor]]
"""training(q, k, v, do, causal) -> (o, dq, dk, dv)."""


class Unmeasurable(Exception):
    """A backend cannot be measured, and the reason is recorded as its result."""

    def __init__(self, status: Status, detail: str = "") -> None:
        super().__init__(detail)
        self.status = status


@dataclass(frozen=True)
class Backend:
    name: str
    load: Callable[[], Attention]
    load_training: Callable[[], Training] | None = None
    """This is None when autograd can differentiate the backend."""
    needs_gpu: bool = False
    load_variant: Callable[[Workload, Tensor, Tensor], Attention] | None = None
    """Loads it for a workload that is not plain, given k and v to make masks or pages beforehand."""
    quantisation_error: float = 0.0
    """For a backend that approximates: the relative RMS error that it is allowed beyond rounding."""

    def bind(self, workload: Workload, tensors: Sequence[Tensor]) -> Callable[[], Sequence[Tensor]]:
        """A call that does the workload once, and returns the output and any gradients."""
        load = self.load
        if not workload.is_plain:
            if self.load_variant is None:
                raise Unmeasurable(Status.NO_KERNEL)
            load = functools.partial(self.load_variant, workload, *tensors[1:3])
        if not workload.backward:
            attention = load()
            return lambda: [attention(*tensors, causal=workload.causal)]
        training = self.load_training() if self.load_training else _by_autograd(load())
        return lambda: training(*tensors, causal=workload.causal)


def _by_autograd(attention: Attention) -> Training:
    def training(q: Tensor, k: Tensor, v: Tensor, do: Tensor, causal: bool) -> Sequence[Tensor]:
        o = attention(q, k, v, causal=causal)
        return o, *torch.autograd.grad(o, (q, k, v), do)

    return training


def optional(module: str, name: str) -> Any:
    """Import `module.name` from a package that need not be installed."""
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unmeasurable(Status.NOT_INSTALLED, f"no module named {error.name}") from None
    # FlashAttention-4 installs only flash_attn/cute, which makes an empty package of flash_attn.
    if not hasattr(found, name):
        raise Unmeasurable(Status.NOT_INSTALLED, f"{module} has no {name}")
    return getattr(found, name)

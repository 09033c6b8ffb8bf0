"""The implementations of attention that are compared, behind one signature."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from flashcourse.core.checking import NotStarted
from flashcourse.lab import flash_packages, flex, tuned
from flashcourse.lab.devices import Device
from flashcourse.lab.interface import Attention, Backend, Training, Unmeasurable, optional
from flashcourse.lab.results import Status
from flashcourse.lab.workloads import Workload
from flashcourse.notebook import saved


def _sdpa(kind: str, may_be_causal: bool = True, **options: Any) -> Attention:
    def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        causal = causal and may_be_causal
        with sdpa_kernel(getattr(SDPBackend, kind)):
            return scaled_dot_product_attention(q, k, v, is_causal=causal, **options)

    return attention


def _sdpa_variant(kind: str, workload: Workload, k: Tensor, v: Tensor) -> Attention:
    """A window or packing becomes a T×T mask, which not every backend takes."""
    visible, grouped = workload.mask(k.device), workload.group > 1
    if visible and (workload.window or workload.packed):
        rows = torch.arange(workload.T, device=k.device)
        return _sdpa(kind, False, attn_mask=visible(rows[:, None], rows), enable_gqa=grouped)
    # Under `is_causal` a lone query would be the first, and see only one key.
    return _sdpa(kind, not workload.decode, enable_gqa=grouped)


def _sage() -> Attention:
    function = optional("sageattention", "sageattn")
    return lambda q, k, v, causal: function(q, k, v, is_causal=causal)


def _forward_only() -> Training:
    raise Unmeasurable(Status.FORWARD_ONLY)


def _saved_answer(exercise: str, folder: Path) -> Any:
    try:
        with contextlib.chdir(folder):
            return saved.answer(exercise)
    except (NotStarted, LookupError):
        raise Unmeasurable(Status.UNSOLVED, f"no saved answer to {exercise} in {folder}") from None


def _saved_forward(folder: Path) -> Attention:
    forward = _saved_answer("triton_attention", folder)
    return lambda q, k, v, causal: forward(q, k, v, causal=causal)[0]


def _saved_training(folder: Path) -> Training:
    forward = _saved_answer("triton_attention", folder)
    backward = _saved_answer("triton_attention_backward", folder)

    @torch.no_grad()
    def training(q: Tensor, k: Tensor, v: Tensor, do: Tensor, causal: bool) -> Sequence[Tensor]:
        o, lse = forward(q, k, v, causal=causal)
        return o, *backward(q, k, v, o, lse, do, causal=causal)

    return training


def _with_variants(
    name: str, plain: Any, variant: Any, which: object, needs_gpu: bool = True
) -> Backend:
    load, load_variant = functools.partial(plain, which), functools.partial(variant, which)
    return Backend(name, load, needs_gpu=needs_gpu, load_variant=load_variant)


MATH = _with_variants("math", _sdpa, _sdpa_variant, "MATH", False)
FLASH = _with_variants("flash", _sdpa, _sdpa_variant, "FLASH_ATTENTION", False)
EFFICIENT = _with_variants("efficient", _sdpa, _sdpa_variant, "EFFICIENT_ATTENTION", False)
CUDNN = _with_variants("cuDNN", _sdpa, _sdpa_variant, "CUDNN_ATTENTION", False)
FLASH_ATTN = _with_variants("flash-attn", flash_packages.plain, flash_packages.variant, 2)
FLASH_ATTN_3 = _with_variants("flash-attn-3", flash_packages.plain, flash_packages.variant, 3)
FLASH_ATTN_4 = _with_variants("flash-attn-4", flash_packages.plain, flash_packages.variant, 4)
# It rounds Q and K to INT8, and its later versions round P and V to FP8, which alone costs about 4%.
SAGE = Backend("sage", _sage, _forward_only, needs_gpu=True, quantisation_error=0.08)
TUNED = Backend("tuned", tuned.plain, needs_gpu=True, load_variant=tuned.variant)
# On the CPU it needs a C++ compiler, and has no backward pass.
FLEX = Backend("flex", flex.plain, needs_gpu=True, load_variant=flex.variant)
SDPA = (MATH, FLASH, EFFICIENT, CUDNN)
PACKAGES = (FLASH_ATTN, SAGE, FLASH_ATTN_3, FLASH_ATTN_4)


def yours(folder: Path = Path()) -> Backend:
    """The student's Triton kernels, from the notebooks saved in `folder`."""
    return Backend(
        "yours",
        functools.partial(_saved_forward, folder.resolve()),
        functools.partial(_saved_training, folder.resolve()),
        needs_gpu=True,  # the interpreter's time says nothing about a kernel
    )


def standard(folder: Path = Path()) -> list[Backend]:
    """Every backend. The tuned kernels are left out where they are not installed."""
    return [*SDPA, yours(folder), *([TUNED] if tuned.is_installed() else []), FLEX, *PACKAGES]


def fused(device: Device) -> Backend:
    """SDPA's flash backend, or the efficient one on GPUs older than Ampere, which also lack bf16."""
    return FLASH if device.has_bf16 else EFFICIENT

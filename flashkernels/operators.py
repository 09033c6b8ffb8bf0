"""The kernels as torch.library operators, so that autograd and torch.compile can use them."""

from typing import Any

import torch
from torch import Tensor

from . import inputs
from .backward import backward
from .decoding import decode
from .forward import forward

# `flashcourse bench --tuned` imports this package under a second name, and an operator has one owner.
_NAMESPACE = "flashcourse_" + __name__.rpartition(".")[0].replace(".", "_")


def _one_batch(*packed: Tensor) -> list[Tensor]:
    """(T, H, d) as (1, H, T, d)."""
    return [x.transpose(0, 1).unsqueeze(0) for x in packed]


def _packed(*batches: Tensor) -> tuple[Tensor, ...]:
    return tuple(x[0].transpose(0, 1) for x in batches)


# Each launch is under `device_of`, as Triton launches on the current device wherever the tensors are.
@torch.library.custom_op(f"{_NAMESPACE}::attention", mutates_args=())
def attention(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    with torch.cuda.device_of(q):
        return forward(q, k, v, causal, window=window, scale=scale)


@torch.library.custom_op(f"{_NAMESPACE}::attention_backward", mutates_args=())
def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor,
    causal: bool, window: int | None, scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    with torch.cuda.device_of(q):
        return backward(q, k, v, o, lse, do, causal, window=window, scale=scale)


@torch.library.custom_op(f"{_NAMESPACE}::packed_attention", mutates_args=())
def packed_attention(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor,
    causal: bool, window: int | None, scale: float | None, max_seqlen: int | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    inputs.check_boundaries(cu_seqlens, q.shape[0])
    options = {"window": window, "scale": scale, "cu_seqlens": cu_seqlens, "max_seqlen": max_seqlen}
    with torch.cuda.device_of(q):
        o, lse = forward(*_one_batch(q, k, v), causal, **options)
    return *_packed(o), lse[0]


@torch.library.custom_op(f"{_NAMESPACE}::packed_attention_backward", mutates_args=())
def packed_attention_backward(
    q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor, cu_seqlens: Tensor,
    causal: bool, window: int | None, scale: float | None, max_seqlen: int | None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    options = {"window": window, "scale": scale, "cu_seqlens": cu_seqlens, "max_seqlen": max_seqlen}
    q, k, v, o, do = _one_batch(q, k, v, o, do)
    with torch.cuda.device_of(q):
        return _packed(*backward(q, k, v, o, lse[None], do, causal, **options))


@torch.library.custom_op(f"{_NAMESPACE}::paged_decode", mutates_args=())
def paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, lengths: Tensor,
    splits: int | None, scale: float | None,
) -> Tensor:  # fmt: skip
    inputs.check_pages(block_table, lengths, *k_cache.shape[:2])
    with torch.cuda.device_of(q):
        return decode(q, k_cache, v_cache, block_table, lengths, splits, scale=scale)


@attention.register_fake
def _(q: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)


@packed_attention.register_fake
def _(q: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty((q.shape[1], q.shape[0]), dtype=torch.float32)


@paged_decode.register_fake
def _(q: Tensor, *rest: Any) -> Tensor:
    return q.new_empty(q.shape)


def _differentiate(operator: Any, gradients: Any, tensors: int) -> None:
    """The first `tensors` inputs are q, k, v and any boundaries. The logsumexp has no gradient."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(*inputs[:3], *output, *inputs[3:tensors])
        ctx.options = inputs[tensors:]
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)  # or each step would fill a gradient of lse with zeros

    def differentiate(ctx: Any, do: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        rest = *saved[5:], *ctx.options
        found = [None] * 3 if do is None else gradients(*saved[:5], do, *rest)
        return *found, *[None] * len(rest)

    operator.register_autograd(differentiate, setup_context=save)
    gradients.register_fake(lambda *given: tuple(x.new_empty(x.shape) for x in given[:3]))


_differentiate(attention, attention_backward, tensors=3)
_differentiate(packed_attention, packed_attention_backward, tensors=4)

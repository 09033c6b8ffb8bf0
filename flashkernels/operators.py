"""The kernels as torch.library operators, for torch.compile and whatever else traces a call.

An operator costs the host more time than all the rest of a call. So plain tensors in eager mode go
around it, through an autograd function or straight to the launcher.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from . import inputs
from .backward import backward
from .forward import forward
from .paged import paged

_PLAIN = {Tensor, torch.nn.Parameter, type(None)}


def _is_traced(*tensors: Tensor | None) -> bool:
    """Whether something needs to see the call as an operator, or the tensors may have no memory."""
    return (
        torch.compiler.is_compiling()
        or not _PLAIN.issuperset(map(type, tensors))
        or is_in_torch_dispatch_mode()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state() is not None
        or forward_ad._current_level >= 0
        or tensors[0].is_meta  # type: ignore[union-attr]
    )


def _refuse_other_derivatives(*tensors: Tensor | None) -> None:
    """An operator would drop a tangent in silence."""
    if torch.compiler.is_compiling():
        return
    for x in tensors:
        if x is None or not x.is_floating_point():
            continue
        if forward_ad.unpack_dual(x).tangent is not None:
            raise NotImplementedError("flashkernels has no forward-mode derivative.")
        if x.requires_grad and torch._C._functorch.is_gradtrackingtensor(x):
            raise NotImplementedError(
                "flashkernels cannot be differentiated by torch.func. Use torch.autograd.grad."
            )


@torch.library.custom_op("flashkernels::attention", mutates_args=())
def attention_operator(
    q: Tensor, k: Tensor, v: Tensor,
    causal: bool, window: int | None, scale: float | None, softcap: float | None,
    max_seqlen: int | None,
    sinks: Tensor | None, key_mask: Tensor | None, cu_q: Tensor | None, cu_k: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return forward(q, k, v, causal, window, scale, softcap, max_seqlen, sinks, key_mask, cu_q, cu_k)


@torch.library.custom_op("flashkernels::attention_backward", mutates_args=())
def backward_operator(
    q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor,
    causal: bool, window: int | None, scale: float | None, softcap: float | None,
    max_seqlen: int | None,
    sinks: Tensor | None, key_mask: Tensor | None, cu_q: Tensor | None, cu_k: Tensor | None,
    dlse: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    options = causal, window, scale, softcap, max_seqlen
    return backward(q, k, v, o, lse, do, *options, sinks, key_mask, cu_q, cu_k, dlse)


@torch.library.custom_op("flashkernels::paged_attention", mutates_args=())
def paged_operator(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, cu_q: Tensor | None,
    splits: int | None, window: int | None, scale: float | None, softcap: float | None,
    sinks: Tensor | None, return_lse: bool,
) -> list[Tensor]:  # fmt: skip
    return paged(q, k, v, table, lengths, cu_q, splits, window, scale, softcap, sinks, return_lse)


@attention_operator.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    causal, window, _, _, _, sinks, key_mask, cu_q, cu_k = rest
    inputs.check_attention(q, k, v, causal or window is not None, sinks, key_mask, cu_q, cu_k)
    lse_shape = q.shape[:3] if cu_q is None else (q.shape[1], q.shape[0])
    return q.new_empty((*q.shape[:-1], v.shape[-1])), q.new_empty(lse_shape, dtype=torch.float32)


@backward_operator.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> list[Tensor]:
    *_, sinks, _, _, _, _ = rest
    return [x.new_empty(x.shape) for x in (q, k, v, sinks) if x is not None]


@paged_operator.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> list[Tensor]:
    table, lengths, cu_q, *_, sinks, return_lse = rest
    inputs.check_paged(q, k, v, table, lengths, cu_q, sinks)
    o = q.new_empty((*q.shape[:2], v.shape[3]))
    return [o, q.new_empty(q.shape[:2], dtype=torch.float32)] if return_lse else [o]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[8:])
    ctx.options = inputs[3:8]
    ctx.set_materialize_grads(False)  # or each step would fill a gradient of lse with zeros


def _gradients(ctx: Any, do: Tensor | None, dlse: Tensor | None) -> list[Any]:
    """Those of q, k, v and the sinks."""
    q, k, v, o, lse, sinks, *others = ctx.saved_tensors
    if do is None:
        do = torch.zeros_like(o)
    # With the operator, a second derivative is an error. Without it, it would be silently zero.
    by_operator = torch.is_grad_enabled() or _is_traced(q, do, dlse)
    run: Callable[..., list[Tensor]] = backward_operator if by_operator else backward
    found = run(q, k, v, o, lse, do, *ctx.options, sinks, *others, dlse)
    return [*found, None] if sinks is None else found


def _differentiate(ctx: Any, do: Tensor | None, dlse: Tensor | None) -> tuple[Tensor | None, ...]:
    dq, dk, dv, dsinks = _gradients(ctx, do, dlse)
    return dq, dk, dv, None, None, None, None, None, dsinks, None, None, None


attention_operator.register_autograd(_differentiate, setup_context=_save)


class _Attention(torch.autograd.Function):
    """Autograd spends time on each argument and result, so it is shown as few as may be."""

    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, sinks: Any, rest: Any, return_lse: bool
    ) -> Any:
        output = forward(q, k, v, *rest)
        _save(ctx, (q, k, v, *rest), output)
        return output if return_lse else output[0]

    @staticmethod
    def backward(ctx: Any, do: Tensor | None, dlse: Tensor | None = None) -> Any:
        return *_gradients(ctx, do, dlse), None, None


# `Function.apply` only adds what torch.func needs, and that never gets here.
_apply = super(torch.autograd.Function, _Attention).apply


def attend(q: Tensor, k: Tensor, v: Tensor, rest: tuple[Any, ...], return_lse: bool) -> Any:
    """`forward`, with its gradient. `rest` has all its other arguments, in order."""
    sinks = rest[5]
    learns = q.requires_grad or k.requires_grad or v.requires_grad
    if _is_traced(q, k, v, *rest[5:]):
        _refuse_other_derivatives(q, k, v, sinks)
        output = attention_operator(q, k, v, *rest)
    elif (learns or sinks is not None and sinks.requires_grad) and torch.is_grad_enabled():
        return _apply(q, k, v, sinks, rest, return_lse)
    else:
        output = forward(q, k, v, *rest)
    return output if return_lse else output[0]


def attend_to_pages(*arguments: Any) -> list[Tensor]:
    """`paged`, which has no gradient. Every argument is given, in order."""
    if _is_traced(*arguments[:6], arguments[10]):
        _refuse_other_derivatives(*arguments[:3], arguments[10])
        return paged_operator(*(x.detach() if isinstance(x, Tensor) else x for x in arguments))
    return paged(*arguments)

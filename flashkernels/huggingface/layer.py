"""The function that each attention layer of a model calls."""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..functions import attention, packed_attention
from .errors import unsupported
from .masks import Mask, boundaries

# Models pass every keyword that they get down to the layers. These mean nothing to attention.
IRRELEVANT = frozenset(
    {
        "cache_position",
        "deterministic",
        "labels",
        "logits_to_keep",
        "max_length_k",
        "max_length_q",
        "num_items_in_batch",
        "output_hidden_states",
        "output_router_logits",
        "return_dict",
        "seq_idx",
        "shift_labels",
        "token_type_ids",
        "use_cache",
    }
)


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Mask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    *,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_ids: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    output_attentions: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """From (B, H, T, d) to (B, Tq, H, dv), and no attention weights. `s_aux` is the sinks."""
    if dropout and module.training:
        raise unsupported(
            f"attention dropout, which is {dropout} here and can be set to 0 in the config"
        )
    if output_attentions:
        raise unsupported("output_attentions, since it never forms the weights", '"eager"')
    for name, argument in others.items():
        if argument is not None and name not in IRRELEVANT:
            raise unsupported(f"the argument {name}, which {type(module).__name__} passes to it")

    if attention_mask is None:
        causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
        mask = _implied_mask(causal, sliding_window, query.shape[2], key.shape[2])
    else:  # as in eager attention, a mask overrules is_causal and sliding_window
        mask = _checked_mask(attention_mask, query.shape[2], key.shape[2])
    if mask.filled is not None:
        key, value = key[:, :, : mask.filled], value[:, :, : mask.filled]

    if (cu_seq_lens_q is None) != (cu_seq_lens_k is None):
        raise ValueError("Pass both cu_seq_lens_q and cu_seq_lens_k, or neither.")
    if cu_seq_lens_q is None:
        cu_seq_lens_q = _packing(mask, position_ids, query)
    elif mask.key_mask is not None or query.shape[2] != key.shape[2]:
        raise ValueError(
            "With cu_seq_lens_q, pass no attention_mask and no cache that holds tokens."
        )

    options: dict[str, Any] = {
        "window": mask.window,
        "scale": scaling,
        "softcap": softcap,
        "sinks": s_aux,
    }
    try:
        if cu_seq_lens_q is None:
            key_mask = _on_device_of(query, mask.key_mask)
            o = attention(query, key, value, mask.causal, key_mask=key_mask, **options)
            o = o.transpose(1, 2)
        else:
            q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (query, key, value))
            options["cu_seqlens_k"] = _on_device_of(q, cu_seq_lens_k)
            o = packed_attention(q, k, v, cu_seq_lens_q.to(q.device), mask.causal, **options)
            o = o.unflatten(0, (query.shape[0], query.shape[2]))
    except ValueError as error:
        raise unsupported(f"this call from {type(module).__name__}: {error}") from error
    return o.contiguous(), None


def _implied_mask(causal: bool, window: int | None, queries: int, keys: int) -> Mask:
    if window is not None and not causal:
        raise unsupported("a bidirectional window")
    if causal and queries not in (1, keys):
        raise unsupported("a causal layer that has a cache and no mask")
    return Mask(causal, window)


def _checked_mask(mask: Mask | Tensor, queries: int, keys: int) -> Mask:
    if not isinstance(mask, Mask):
        raise unsupported(f"a ready-made attention mask or bias, here of shape {tuple(mask.shape)}")
    if mask.lengths is not None and mask.lengths != (queries, keys):
        raise unsupported(
            f"a mask of {mask.lengths[0]} queries and {mask.lengths[1]} keys "
            f"for a layer with {queries} and {keys}"
        )
    return mask


def _on_device_of(q: Tensor, x: Tensor | None) -> Tensor | None:
    """A model's layers may lie on several GPUs, and its mask on the first."""
    return None if x is None else x.to(q.device)


def _packing(mask: Mask, position_ids: Tensor | None, query: Tensor) -> Tensor | None:
    """cu_seqlens, if a row of the batch holds several sequences.

    transformers looks for these only when there is no cache, and by default a model makes one. Then
    the first layer looks, and leaves the answer in the mask, so that no other waits for the GPU.
    """
    B, _, T, _ = query.shape
    if mask.may_be_packed and position_ids is not None and position_ids.shape in ((1, T), (B, T)):
        restarts = position_ids == position_ids.amin(1, keepdim=True)
        mask.cu_seqlens, mask.may_be_packed = boundaries(restarts.expand(B, T)), False
    if mask.cu_seqlens is None or guard_or_false(mask.cu_seqlens.shape[0] == B + 1):
        return None
    return mask.cu_seqlens

"""Turn a mask of transformers into the kernels' options, once for all the layers of a forward pass.

transformers gives a mask as a function of (batch, head, query, key), composed from a few closures.
We recognise those and never evaluate them, which would take memory for every query and key.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from transformers import masking_utils

from .errors import unsupported

# What to tell the user about a closure, by the name of the function that made it.
PATTERNS = {
    "chunked_overlay": "chunked attention",
    "sliding_window_bidirectional_overlay": "a bidirectional window",
    "or_masks": "a mask that lets some tokens, such as an image's, see later ones",
}


class NotATensor(ValueError, AttributeError):
    """An AttributeError too, so that `hasattr(mask, "shape")` is False."""


def _not_a_tensor(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotATensor(
        *unsupported("a model that reads or changes its attention mask as a tensor").args
    )


@dataclass
class Mask:
    """What a model hands to its layers in place of a (B, 1, Tq, Tk) tensor."""

    causal: bool
    window: int | None = None
    key_mask: Tensor | None = None
    lengths: tuple[int, int] | None = None  # (Tq, Tk), if it fits no others
    filled: int | None = None  # the keys in use, if a static cache has room for more
    may_be_packed: bool = False  # until the first layer has looked at position_ids
    cu_seqlens: Tensor | None = None  # over the rows of the batch, laid end to end

    # generate() makes a static cache's mask early, and the model asks whether it is still 2-D.
    ndim = 4

    def to(self, *args: Any, **kwargs: Any) -> "Mask":
        """Each layer moves what it needs to its own device."""
        return self

    contiguous = to

    # A model that computes with its mask, to add a bias say, ends in one of these.
    __getattr__ = __getitem__ = __invert__ = __eq__ = __rsub__ = _not_a_tensor
    __torch_function__ = classmethod(_not_a_tensor)


def boundaries(starts: Tensor) -> Tensor:
    """cu_seqlens, from (B, T) flags of the tokens that start a sequence. It waits for the GPU."""
    starts = torch.nn.functional.pad(starts[:, 1:], (1, 0), value=True)
    found = torch.nn.functional.pad(starts.flatten(), (0, 1), value=True).nonzero()[:, 0]
    torch._check(found.shape[0] >= 2)  # torch.compile(fullgraph=True) cannot know it otherwise
    return found.int()


def _opened(function: Callable[..., Any]) -> tuple[str, dict[str, Any]]:
    """The name of the function of transformers that made a closure, and the closure's variables."""
    name = getattr(function, "__qualname__", type(function).__name__)
    if getattr(function, "__module__", None) != masking_utils.__name__:
        raise unsupported(f"the mask function {name}")
    return name.partition(".")[0], dict(inspect.getclosurevars(function).nonlocals)


def _conditions(function: Callable[..., Any]) -> dict[str, Any]:
    """The conditions that a key must meet: any of "causal", "window" and "cu_seqlens"."""
    if function is masking_utils.causal_mask_function:
        return {"causal": True}
    if function is masking_utils.bidirectional_mask_function:
        return {}
    return _conditions_of_closure(function)


@torch.compiler.disable(reason="Dynamo cannot read the variables of a closure.")
def _conditions_of_closure(function: Callable[..., Any]) -> dict[str, Any]:
    maker, held = _opened(function)
    if maker == "and_masks":
        found: dict[str, Any] = {}
        for part in held["mask_functions"]:
            for condition, argument in _conditions(part).items():
                if condition in found:
                    raise unsupported(f"a mask with two conditions of one kind, {condition}")
                found[condition] = argument
        return found
    if maker == "or_masks":
        # Gemma 3 asks that an image's tokens see each other, even in a batch with no image.
        usual, *overlays = held["mask_functions"]
        groups = [_opened(overlay)[1].get("block_sequence_ids") for overlay in overlays]
        if all(ids is not None and (ids < 0).all() for ids in groups):
            return _conditions(usual)
    if maker == "sliding_window_overlay":
        return {"window": held["sliding_window"]}
    if maker == "packed_sequence_mask_function":
        ids = held["packed_sequence_mask"]
        return {"cu_seqlens": boundaries(ids != ids.roll(1, 1))}
    if maker == "remap_positions_for_packed_sequence":
        # Within a packed sequence, positions are as far apart as indices are.
        return _conditions(held["mask_function"])
    raise unsupported(PATTERNS.get(maker, f"the mask function {maker}"))


def describe_mask(
    *,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | Mask | None = None,
    batch_size: int,
    device: torch.device | str = "cpu",
    **hints_for_other_implementations: Any,
) -> Mask:
    """The offsets are the positions of the first query and key. `attention_mask` is 0 at padding."""
    if isinstance(attention_mask, Mask):
        return attention_mask
    conditions = _conditions(mask_function)
    causal, window = "causal" in conditions, conditions.get("window")
    if window is not None and not causal:
        raise unsupported("a window without the causal mask")

    key_mask = None
    if attention_mask is not None:
        if attention_mask.ndim != 2:
            raise unsupported(f"an attention mask of shape {tuple(attention_mask.shape)}")
        key_mask = attention_mask[:, kv_offset : kv_offset + kv_length].expand(batch_size, -1)
        if key_mask.shape[1] < kv_length:
            key_mask = torch.nn.functional.pad(key_mask, (0, kv_length - key_mask.shape[1]))

    lengths = q_length, kv_length
    if "cu_seqlens" in conditions:
        if key_mask is not None or q_length != kv_length:
            raise unsupported("packed sequences with padding, a cache or cross-attention")
        return Mask(causal, window, lengths=lengths, cu_seqlens=conditions["cu_seqlens"])
    if not causal:
        return Mask(False, key_mask=key_mask, lengths=None if key_mask is None else lengths)

    # Our causal mask lets the last query see the last key, but a static cache ends in empty slots.
    filled = q_offset + q_length - kv_offset
    if q_length == 1 and (isinstance(filled, Tensor) or filled != kv_length):
        # Masking them keeps the shapes fixed and the length on the GPU, as a CUDA graph needs.
        j = torch.arange(kv_length, device=device).expand(batch_size, -1)
        seen = j < filled if window is None else (j < filled) & (j >= filled - window)
        return Mask(False, key_mask=seen if key_mask is None else seen & key_mask, lengths=lengths)
    filled = int(filled)
    if not q_length <= filled <= kv_length:
        raise unsupported("a causal mask whose queries are not among its keys")
    if key_mask is not None:
        return Mask(True, window, key_mask[:, :filled], lengths, filled)
    prefill = filled == q_length and q_length > 1
    return Mask(True, window, None, lengths, filled, may_be_packed=prefill)

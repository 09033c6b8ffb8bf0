"""Let a model choose the kernels by name.

transformers takes any name that contains "flash" for Dao's flash-attn. It tries to import that, or
swaps in a kernel from the Hub, and models leave out their masks. So a model that asks for NAME
stores STORED_NAME, which has no lower-case "flash", and prepares its inputs as for eager attention.
"""

from typing import Any

from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from .errors import unsupported
from .layer import attend
from .masks import describe_mask

NAME, STORED_NAME = "flashkernels", "FlashKernels"

_choose_otherwise = PreTrainedModel._check_and_adjust_attn_implementation


def _choose(self: PreTrainedModel, attn_implementation: Any, *args: Any, **kwargs: Any) -> str:
    if attn_implementation in (NAME, STORED_NAME):
        if not self._can_set_attn_implementation():
            raise unsupported(f"{type(self).__name__}, which does not use AttentionInterface")
        attn_implementation = STORED_NAME
    return _choose_otherwise(self, attn_implementation, *args, **kwargs)


def add_implementation() -> None:
    for name in (NAME, STORED_NAME):  # a part of a model may have a config that is never checked
        AttentionInterface.register(name, attend)
        AttentionMaskInterface.register(name, describe_mask)
    PreTrainedModel._check_and_adjust_attn_implementation = _choose  # type: ignore[method-assign]

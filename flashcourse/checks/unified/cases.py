"""A case of notebook 14: the inputs of one step of a server."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from flashcourse.checks.attention_kernels.cases import Batch


@dataclass(frozen=True)
class Step(Batch):
    """`Step((40, 7), new=(1, 7))` has sequences of 40 and 7 keys, with 1 and 7 new tokens."""

    page: int = 16
    new: tuple[int, ...] = ()
    """If it is empty, every token is new."""
    scale: float = 0
    softcap: float = 0
    sinks: tuple[float, ...] = ()
    freed: bool = False
    """Whether the table has lost the pages that lie wholly before every new token's window."""

    @property
    def new_tokens(self) -> tuple[int, ...]:
        return self.new or self.lengths

    @property
    def options(self) -> dict[str, Any]:
        options = {name: x for name in ("scale", "window", "softcap") if (x := getattr(self, name))}
        if self.sinks:
            options["sinks"] = torch.tensor(self.sinks, dtype=torch.float32)
        return options | super().options

    def __str__(self) -> str:
        values = {"scale": self.scale, "softcap": self.softcap, "sinks": list(self.sinks)}
        parts = [
            Batch.__str__(replace(self, label="")),
            f"new tokens {list(self.new)}" if self.new else "",
            *(f"{name}={value}" for name, value in values.items() if value),
            "the pages before the window are freed" if self.freed else "",
            self.label,
        ]
        return ", ".join(filter(None, parts))

    def new_queries(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each sequence, q of shape (H, new tokens, d), and all of its k and v."""
        each = zip(self.sequences(), self.lengths, self.new_tokens, strict=True)
        return [(q[:, T - n :], k, v) for (q, k, v), T, n in each]

    def arguments(self) -> list[Any]:
        """q, both caches, the block table, cu_seqlens and the lengths. Free slots hold NaN."""
        _, k_cache, v_cache, table, lengths, _ = self.paged()
        if self.freed:
            for row, T, n in zip(table, self.lengths, self.new_tokens, strict=True):
                row[: max(0, T - n - self.window + 1) // self.page] = -1
        q = torch.cat([q.transpose(0, 1) for q, _, _ in self.new_queries()])
        starts = torch.tensor([0, *itertools.accumulate(self.new_tokens)], dtype=torch.int32)
        q = q.clone(memory_format=torch.contiguous_format)
        return [q, k_cache, v_cache, table, starts, lengths]

"""The three signatures that `verify` takes: how each is called, and what it should return."""

import inspect
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.verify.report import Launcher, Unusable
from flashcourse.workbench import reference
from flashcourse.workbench.internals.layout import KERNEL_TYPES

NAN_IN_FREE_SLOTS, FULL_TABLE = "NaN in the free slots", "a full block table"
_SPARE_KEYS = 256
_AXES = {"b": "batch", "h": "head", "t": "row", "d": "column"}


@dataclass(frozen=True)
class Case(Batch):
    cache: str = ""
    """NAN_IN_FREE_SLOTS or FULL_TABLE. Usually the table has room, and free slots hold stale values."""

    def __str__(self) -> str:
        return ", ".join(filter(None, [super().__str__(), self.cache]))


class Dense:
    """The subclasses change what they must. Every signature's tensors begin with q, k and v."""

    usage = "f(q, k, v, causal=False), and return o or (o, lse)"
    names: Sequence[str] = ("q", "k", "v")
    has_lse = has_gradients = True

    def __init__(self, layout: str = "bhtd") -> None:
        if sorted(layout) != sorted("bhtd"):
            raise Unusable(f"a layout is an order of the letters b, h, t and d, and not {layout!r}")
        self.layout = layout

    @property
    def axes(self) -> list[str]:
        axes = [_AXES[axis] for axis in self.layout]
        return axes[:3] if self.layout == "bhtd" else axes

    def masks(self, function: Launcher) -> list[bool]:
        """The values of `causal` to try."""
        return [False, True]

    def simplest(self) -> list[dict[str, Any]]:
        """The fields that every case has. The first set that the function takes is used."""
        return [{}]

    def require(self, function: Any, role: str) -> None:
        must = f"It must be callable as {self.usage}."
        if isinstance(function, KERNEL_TYPES) or hasattr(function, "arg_names"):
            raise Unusable(f"{role} is a kernel. Name the Python function that launches it.")
        if not callable(function):
            raise Unusable(f"{role} is a {type(function).__name__}, not a function. {must}")
        try:
            tensors = self.tensors(Case((4,), **self.simplest()[0]))
            inspect.signature(function).bind(*self.names, **self.keywords(function, tensors, False))
        except (TypeError, ValueError) as error:
            raise Unusable(f"{role} has the wrong signature: {error}. {must}") from None

    def call(self, function: Launcher, tensors: Sequence[Tensor], causal: bool) -> Any:
        return function(*tensors[: len(self.names)], **self.keywords(function, tensors, causal))

    def keywords(
        self, function: Launcher, tensors: Sequence[Tensor], causal: bool
    ) -> dict[str, Any]:
        return {"causal": causal}

    def tensors(self, case: Case) -> list[Tensor]:
        return [self.theirs(x).contiguous() for x in case.values()[:3]]

    def output_gradient(self, case: Case) -> Tensor:
        return self.theirs(case.values()[3]).contiguous()

    def unset(self, case: Case) -> list[Tensor]:
        """As `tensors`, for a case so large that its memory is best never touched."""
        shape = [case.shape["bhtd".index(axis)] for axis in self.layout]
        return [torch.empty(shape, dtype=case.dtype)] * 3

    def plain(self, tensors: Sequence[Tensor], causal: bool) -> tuple[Tensor, Tensor]:
        """o, in the function's layout, and lse."""
        q, k, v = map(self.ours, tensors)
        o, lse = reference.attention(q, k, v, causal)
        return self.theirs(o), lse

    def defined(self, o: Tensor, tensors: Sequence[Tensor]) -> Tensor:
        """`o`, with zeros where any value will do."""
        return o

    def theirs(self, x: Any) -> Any:
        """From (B, H, T, d). lse is always (B, H, T)."""
        order = ["bhtd".index(axis) for axis in self.layout]
        if x.ndim != 4:
            return x
        return x.permute(order) if isinstance(x, Tensor) else x.transpose(order)

    def ours(self, x: Tensor) -> Tensor:
        return x.permute([self.layout.index(axis) for axis in "bhtd"])


def _parameters(function: Launcher) -> list[str]:
    return list(inspect.signature(function).parameters)


def _boundaries(lengths: Sequence[int]) -> Tensor:
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def _each_sequence(sequences: Any, causal: bool) -> tuple[Tensor, Tensor]:
    """Attention for each (q, k, v) of shape (rows, heads, d), laid end to end again."""
    outputs, sums = [], []
    for parts in sequences:
        q, k, v = (x.transpose(0, 1)[None] for x in parts)
        if k.numel() and q.numel():
            o, lse = reference.attention(q, k, v, causal)
            sums.append(lse.flatten())
        else:
            o = q.new_zeros(*q.shape[:3], v.shape[3])
        outputs.append(o[0].transpose(0, 1))
    return torch.cat(outputs), torch.cat(sums)


class Varlen(Dense):
    """With no `causal` parameter it is taken to be causal. One named `max_...` gets the longest length."""

    usage = "f(q, k, v, cu_seqlens, causal=False) on (N, H, d), and return o"
    names = ("q", "k", "v", "cu_seqlens")
    has_lse = False
    axes = ["row", "head"]

    def masks(self, function: Launcher) -> list[bool]:
        return [False, True] if "causal" in _parameters(function) else [True]

    def keywords(
        self, function: Launcher, tensors: Sequence[Tensor], causal: bool
    ) -> dict[str, Any]:
        names = _parameters(function)
        longest = [name for name in names if re.match("max_|longest$", name)]
        given: dict[str, Any] = dict.fromkeys(longest, int(tensors[3].diff().max()))
        return given | ({"causal": causal} if "causal" in names else {})

    def tensors(self, case: Case) -> list[Tensor]:
        return case.packed()[:4]

    def output_gradient(self, case: Case) -> Tensor:
        rows = (do[:, :T] for T, do in zip(case.lengths, case.values()[3], strict=True))
        return torch.cat(list(rows), 1).transpose(0, 1).clone(memory_format=torch.contiguous_format)

    def unset(self, case: Case) -> list[Tensor]:
        x = torch.empty(sum(case.lengths), case.H, case.d, dtype=case.dtype)
        return [x, x, x, _boundaries(case.lengths)]

    def plain(self, tensors: Sequence[Tensor], causal: bool) -> tuple[Tensor, Tensor]:
        lengths = tensors[3].diff().tolist()
        return _each_sequence(zip(*(x.split(lengths) for x in tensors[:3]), strict=True), causal)


class Paged(Dense):
    """With a parameter `cu_seqlens_q`, a sequence may have several queries, which are its last rows."""

    usage = "f(q, k_cache, v_cache, block_table, lengths) with q of (B, H, d), and return o"
    names = ("q", "k_cache", "v_cache", "block_table", "lengths")
    has_lse = has_gradients = False
    axes = ["query", "head"]

    def masks(self, function: Launcher) -> list[bool]:
        return [True]

    def simplest(self) -> list[dict[str, Any]]:
        return [{"queries": 1, "page": page} for page in (16, 64, 128, 256, 1)]

    def takes_several_queries(self, function: Launcher) -> bool:
        return "cu_seqlens_q" in _parameters(function)

    def keywords(
        self, function: Launcher, tensors: Sequence[Tensor], causal: bool
    ) -> dict[str, Any]:
        return {"cu_seqlens_q": tensors[5]} if self.takes_several_queries(function) else {}

    def tensors(self, case: Case) -> list[Tensor]:
        _, *caches, table, lengths, _ = case.paged()
        queries = [
            q[:, -min(case.queries, max(T, 1)) :].transpose(0, 1)
            for T, (q, _, _) in zip(case.lengths, case.sequences(), strict=True)
        ]
        if case.cache != NAN_IN_FREE_SLOTS:
            stale = torch.Generator().manual_seed(case.seed)
            noise = [
                4 * torch.randn(x.shape, generator=stale).bfloat16().to(x.dtype) for x in caches
            ]
            caches = [torch.where(x.isnan(), old, x) for x, old in zip(caches, noise, strict=True)]
        # A server's table has room for longer sequences, and 0 in the entries that are not used.
        spare = 0 if case.cache == FULL_TABLE else -(-_SPARE_KEYS // case.page)
        table = torch.nn.functional.pad(table.clamp(min=0), (0, spare))
        q = torch.cat(queries).clone(memory_format=torch.contiguous_format)
        return [q, *caches, table, lengths, _boundaries([len(x) for x in queries])]

    def unset(self, case: Case) -> list[Tensor]:
        B, _, T, d = case.shape
        _, k_cache, v_cache, *_ = self.tensors(replace(case, lengths=(1,)))
        table = torch.zeros(B, -(-T // case.page), dtype=torch.int32)
        lengths = torch.tensor(case.lengths, dtype=torch.int32)
        q = torch.empty(B, case.H, d, dtype=case.dtype)
        return [q, k_cache, v_cache, table, lengths, _boundaries([1] * B)]

    def plain(self, tensors: Sequence[Tensor], causal: bool) -> tuple[Tensor, Tensor]:
        q, k_cache, v_cache, table, lengths, starts = tensors
        each = zip(q.split(starts.diff().tolist()), table, lengths.tolist(), strict=True)
        places = ((rows, reference.slots(pages, T, k_cache.shape[1])) for rows, pages, T in each)
        return _each_sequence(((rows, k_cache[at], v_cache[at]) for rows, at in places), True)

    def defined(self, o: Tensor, tensors: Sequence[Tensor]) -> Tensor:
        """A sequence with no keys has no softmax. Servers use such rows as padding."""
        lengths, starts = tensors[4:6]
        if lengths.all() or not isinstance(o, Tensor) or len(o) != len(tensors[0]):
            return o
        empty = torch.repeat_interleave(lengths == 0, starts.diff())
        return o.masked_fill(empty[:, None, None], 0)


def of(kind: str, layout: str) -> Dense:
    kinds = {"dense": Dense, "varlen": Varlen, "paged": Paged}
    if kind not in kinds:
        raise Unusable(f"a kind is dense, varlen or paged, and not {kind!r}")
    if kind != "dense" and layout != "bhtd":
        raise Unusable(f"a layout applies only to dense tensors, and not to the kind {kind}")
    return kinds[kind](layout)

"""Serve a batch of prompts from GPT-2, through the student's packed prefill and paged decode."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from flashcourse.activations import gpt2_heads
from flashcourse.models import gpt2
from flashcourse.workbench import reference

Kernel = Callable[..., Tensor]
PAGE, SPLITS = 4, 2


class Server:
    """Stands in for the attention of every layer. Each step's tokens come as one row."""

    def __init__(self, prefill: Kernel, decode: Kernel, lengths: Sequence[int], room: int) -> None:
        self._prefill, self._decode, self._lengths = prefill, decode, list(lengths)
        pages = -(-(max(lengths) + room) // PAGE)
        # Pages are interleaved, so that no sequence's pages are neighbours.
        self._table = torch.arange(pages * len(lengths)).view(pages, -1).T.contiguous().int()
        self._caches: list[Tensor] = []
        self._layers: Any = None
        """An iterator over the layers' caches while decoding."""

    def advance(self) -> Tensor:
        """Begin a step of one token for each sequence, and return their positions."""
        positions = torch.tensor(self._lengths)
        self._lengths, self._layers = (positions + 1).tolist(), iter(self._caches)
        return positions

    def __call__(self, *heads: Tensor) -> Tensor:
        q, k, v = (x[0].transpose(0, 1).contiguous() for x in heads)
        table, lengths = self._table.to(q.device), self._lengths
        slots = [reference.slots(row, T, PAGE) for row, T in zip(table, lengths, strict=True)]
        if self._layers is None:
            cache = q.new_zeros(2, table.numel(), PAGE, *q.shape[1:])
            self._caches.append(cache)
            page, slot = map(torch.cat, zip(*slots, strict=True))
            cache[:, page, slot] = torch.stack([k, v])
            o = self._prefill(
                q, k, v, table.new_tensor([0, *itertools.accumulate(lengths)]), max(lengths)
            )
        else:
            cache = next(self._layers)
            page, slot = torch.tensor([(p[-1], s[-1]) for p, s in slots]).T
            cache[:, page, slot] = torch.stack([k, v])
            o = self._decode(q, *cache, table, table.new_tensor(lengths), SPLITS)
        return o.transpose(0, 1)[None]


@torch.no_grad()
def generate(
    prefill: Kernel, decode: Kernel, prompts: Sequence[Tensor], new_tokens: int, name: str
) -> tuple[Tensor, Tensor]:
    """Each prompt's likeliest next tokens, and the logits of the last step."""
    lengths, device = [len(prompt) for prompt in prompts], prompts[0].device
    server = Server(prefill, decode, lengths, new_tokens)
    model = gpt2.load(name, server)[0].to(device)

    def logits(tokens: Tensor, positions: Tensor) -> Tensor:
        return model(tokens[None], position_ids=positions[None].to(device), use_cache=False).logits[
            0
        ]

    last = torch.tensor(lengths).cumsum(0) - 1
    latest = logits(torch.cat([*prompts]), torch.cat([torch.arange(T) for T in lengths]))[last]
    chosen = [latest.argmax(-1)]
    for _ in range(new_tokens - 1):
        latest = logits(chosen[-1], server.advance())
        chosen.append(latest.argmax(-1))
    return torch.stack(chosen, 1), latest


def _on_stored_activations(prefill: Kernel, decode: Kernel, device: str) -> list[str]:
    heads, lengths = gpt2_heads(100), [70, 9, 18]
    q, k, v = (
        torch.stack([torch.from_numpy(getattr(head, x)) for head in heads])[None].float().to(device)
        for x in "QKV"
    )
    outputs = []
    for kernels in ((prefill, decode), (reference.packed, reference.paged)):
        server = Server(kernels[0], kernels[1], lengths, 1)
        first = server(*(x[:, :, : sum(lengths)] for x in (q, k, v)))
        server.advance()
        outputs.append((first, server(*(x[:, :, sum(lengths) :] for x in (q, k, v)))))
    return list(map(gpt2.difference, ("prefill", "decode"), *outputs))


@torch.no_grad()
def compare(
    prefill: Kernel,
    decode: Kernel,
    prompts: Sequence[str],
    new_tokens: int,
    name: str = gpt2.DISTILLED,
    device: str = "cpu",
) -> str:
    """A report against the stock model, which takes one prompt at a time and keeps no cache."""
    if not prompts or not all(prompts) or new_tokens < 1:
        raise ValueError(
            "give at least one prompt, none of them empty, and ask for at least one token"
        )
    try:
        stock, tokenizer = gpt2.load(name, None)
    except gpt2.NoModel as reason:
        instead = "Instead, your kernels are compared with PyTorch on four stored heads of GPT-2:"
        return "\n".join([str(reason), instead, *_on_stored_activations(prefill, decode, device)])
    given = [tokenizer(text, return_tensors="pt").input_ids[0].to(device) for text in prompts]
    yours, logits = generate(prefill, decode, given, new_tokens, name)
    whole = [gpt2.extend(stock.to(device), tokens[None], new_tokens) for tokens in given]
    lines = []
    for text, tokens, new, right in zip(prompts, given, yours, whole, strict=True):
        its_own = right[0, len(tokens) :]
        verdict = "the same" if new.equal(its_own) else repr(tokenizer.decode(its_own))
        lines.append(f"{text!r} → {tokenizer.decode(new)!r} (the stock model: {verdict})")
    its_logits = torch.cat([stock(tokens[:, :-1]).logits[:, -1] for tokens in whole])
    return "\n".join([*lines, gpt2.difference("last logits", logits, its_logits)])

"""Serve open models through the student's kernel, and compare them with their own attention."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashcourse.models import engine
from flashcourse.models.gpt2 import NoModel, quiet
from flashcourse.models.tiny_llama import TinyLlama

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
TOLERANCE = 1e-3
"""For the logits in float32, as a share of the largest one."""

_REGISTERED = "readers_unified_kernel"
_OPTIONS = {"scaling": "scale", "sliding_window": "window", "softcap": "softcap", "s_aux": "sinks"}
"""From transformers' names to the kernel's."""

# Large weights, a short window and a low cap make each feature change the logits.
_SMALL = {
    **{"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2},
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
}
FAMILIES: Mapping[str, tuple[str, Mapping[str, Any]]] = {
    "Phi-3": ("phi3", {"hidden_size": 192, "num_attention_heads": 2}),
    "Mistral": ("mistral", {"sliding_window": 5}),
    "Gemma 2": (
        "gemma2",
        {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 5}
        | {"attn_logit_softcapping": 2.0},
    ),
    "gpt-oss": (
        "gpt_oss",
        {"head_dim": 64, "sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 1},
    ),
}


class Prompt(NamedTuple):
    text: str
    new_tokens: int
    arrives: int = 0
    """The first step that it can join."""


@dataclass(frozen=True)
class Model:
    forward: engine.Forward
    stock: Callable[[Tensor], Tensor]
    """The logits of one whole sequence, by the model's own attention and with no cache."""


@dataclass(frozen=True)
class Report:
    text: str
    steps: list[list[engine.Chunk]]
    matches: bool

    def __str__(self) -> str:
        return self.text


def _transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise NoModel("transformers is not installed: `pip install transformers`.") from None
    return transformers


def _from_transformers(model: Any) -> Model:
    def forward(tokens: Tensor, positions: Tensor, attention: Callable[..., Tensor]) -> Tensor:
        def layer(module: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any, **given: Any) -> Any:
            options = {
                new: given[old] for old, new in _OPTIONS.items() if given.get(old) is not None
            }
            heads = (x[0].transpose(0, 1) for x in (q, k, v))
            return attention(module.layer_idx, *heads, **options)[None], None

        _transformers().AttentionInterface.register(_REGISTERED, layer)
        model.config._attn_implementation = _REGISTERED
        return model(tokens[None], position_ids=positions[None], use_cache=False).logits[0]

    def stock(tokens: Tensor) -> Tensor:
        model.config._attn_implementation = "eager"
        return model(tokens[None], use_cache=False).logits[0]

    model.eval().requires_grad_(False)
    return Model(forward, stock)


def _pretrained(name: str, device: str) -> tuple[Model, Any]:
    transformers, reason = _transformers(), "its tokenizer is empty"
    with quiet(transformers.logging):
        for cached in (True, False):  # the cache first, so that being offline costs no wait
            options = {"local_files_only": cached}
            try:
                model = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
                tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
            except Exception as error:  # the hub's clients share no base class for a lost network
                reason = f"{type(error).__name__}: {error}".splitlines()[0]
                continue
            if tokenizer.vocab_size > 1:  # with its files missing, it loads with no vocabulary
                return _from_transformers(model.float().to(device)), tokenizer
    raise NoModel(f"{name} could not be loaded or downloaded. Is there a network?\n({reason})")


def _difference(model: Model, requests: Sequence[engine.Request], device: str) -> tuple[str, bool]:
    """Over the logits of every generated token. The stock model is given the same tokens."""
    yours = torch.stack([logits for request in requests for logits in request.logits])
    its_own = torch.cat(
        [model.stock(torch.tensor(r.tokens[:-1], device=device))[-r.wanted :] for r in requests]
    )
    error, size = float((yours - its_own).abs().max()), float(its_own.abs().max())
    matches = error <= TOLERANCE * size
    verdict = "match" if matches else "DIFFER"
    return (
        f"the logits {verdict}: largest difference {error:.1e}, in values up to {size:.3g}",
        matches,
    )


def _greedy(model: Model, prompt: list[int], count: int, device: str) -> list[int]:
    reply: list[int] = []
    for _ in range(count):
        reply.append(int(model.stock(torch.tensor(prompt + reply, device=device))[-1].argmax()))
    return reply


def _word_tokens(text: str) -> list[int]:
    """The random model has no tokenizer, so each word becomes one of its 256 tokens."""
    return [sum(word.encode()) % 256 for word in text.split()]


@torch.no_grad()
def compare(
    kernel: engine.Kernel,
    prompts: Sequence[Prompt],
    budget: int,
    name: str = SMOLLM2,
    device: str = "cpu",
) -> Report:
    """Serve the prompts together. The stock model takes one prompt at a time, with no cache."""
    if not prompts:
        raise ValueError("give at least one prompt")
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], object]
    try:
        model, tokenizer = _pretrained(name, device)
        lines, encode, decode = [name], tokenizer.encode, tokenizer.decode
    except NoModel as reason:
        tiny = TinyLlama(device)
        instead = (
            "A small Llama with random weights is served instead, so its replies are not text."
        )
        lines, encode, decode = [str(reason), instead], _word_tokens, list
        model = Model(tiny.forward, tiny.stock)
    requests = [engine.Request(encode(p.text), p.new_tokens, p.arrives) for p in prompts]
    steps = engine.serve(model.forward, kernel, requests, budget, device)
    for prompt, request in zip(prompts, requests, strict=True):
        given, reply = request.tokens[: -request.wanted], request.tokens[-request.wanted :]
        its_own = _greedy(model, given, request.wanted, device)
        verdict = "the same" if reply == its_own else repr(decode(its_own))
        lines.append(f"{prompt.text!r} → {decode(reply)!r} (the stock model: {verdict})")
    difference, matches = _difference(model, requests, device)
    return Report("\n".join([*lines, f"Over {len(steps)} steps, {difference}"]), steps, matches)


def _random_model(family: str, device: str) -> Model:
    transformers, (kind, settings) = _transformers(), FAMILIES[family]
    if kind not in transformers.CONFIG_MAPPING:
        raise NoModel("this release of transformers does not have it.")
    with quiet(transformers.logging), torch.random.fork_rng(devices=[]):
        torch.random.default_generator.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **{**_SMALL, **settings})
        return _from_transformers(transformers.AutoModelForCausalLM.from_config(config).to(device))


def _compare_family(kernel: engine.Kernel, family: str, device: str) -> str:
    needs: dict[str, None] = {}

    def watched(q: Tensor, *arguments: Tensor, **options: Any) -> Tensor:
        needs.update(dict.fromkeys([f"d={q.shape[-1]}", *sorted(options.keys() - {"scale"})]))
        return kernel(q, *arguments, **options)

    model = _random_model(family, device)
    requests = [engine.Request([3, 1, 4], 3), engine.Request(list(range(5, 25)), 2)]
    engine.serve(model.forward, watched, requests, 16, device)
    return f"{family} ({', '.join(needs)}): {_difference(model, requests, device)[0]}"


@torch.no_grad()
def compare_families(kernel: engine.Kernel, device: str = "cpu") -> str:
    """A line for each family: transformers' own code for it, with two layers of random weights."""
    lines: list[str] = []
    for family in FAMILIES:
        try:
            lines.append(_compare_family(kernel, family, device))
        except NoModel as reason:
            lines.append(f"{family} was not run: {reason}")
    return "\n".join(lines)

"""Run a real GPT-2 twice, with its own attention and with the student's, and compare."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from logging import getLogger
from typing import Any

import torch
from torch import Tensor

from flashcourse.activations import gpt2_heads

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Causal attention, on (B, H, T, d)."""

DISTILLED = "distilbert/distilgpt2"
# transformers takes any name with "flash" in it for one of its own.
_REGISTERED = "readers_kernels"


class NoModel(Exception):
    """The model cannot be loaded here. The text says why, and what to do."""


@dataclass(frozen=True)
class Run:
    logits: Tensor
    gradient: Tensor
    """The gradient of the prompt's loss for the position embeddings, which depends on every layer."""
    text: str


@contextlib.contextmanager
def quiet(logging: Any) -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    hub = getLogger("huggingface_hub")
    hub_level = hub.level
    hub.setLevel("ERROR")
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        hub.setLevel(hub_level)
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load(name: str, attention: Attention | None) -> tuple[Any, Any]:
    """The model and its tokenizer. The latest `attention` replaces that of any model loaded before."""
    try:
        import transformers
    except ImportError:
        raise NoModel("transformers is not installed: `pip install transformers`.") from None

    def layer(module: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any) -> Any:
        assert attention is not None
        return attention(q, k, v).transpose(1, 2), None

    if attention is not None:
        transformers.AttentionInterface.register(_REGISTERED, layer)
    kind = "eager" if attention is None else _REGISTERED
    reason = "its tokenizer is empty"
    with quiet(transformers.logging):
        for cached in (True, False):  # the cache first, so that being offline costs no wait
            try:
                model = transformers.GPT2LMHeadModel.from_pretrained(
                    name, attn_implementation=kind, local_files_only=cached
                )
                tokenizer = transformers.AutoTokenizer.from_pretrained(
                    name, local_files_only=cached
                )
            except Exception as error:  # the hub's clients share no base class for a lost network
                reason = f"{type(error).__name__}: {error}".splitlines()[0]
                continue
            if tokenizer.vocab_size > 1:  # with its files missing, it loads with no vocabulary
                return model.eval(), tokenizer
    raise NoModel(f"{name} could not be loaded or downloaded. Is there a network?\n({reason})")


@torch.no_grad()
def extend(model: Any, tokens: Tensor, new_tokens: int) -> Tensor:
    """Append the likeliest token, `new_tokens` times."""
    for _ in range(new_tokens):
        best = model(tokens, use_cache=False).logits[:, -1:].argmax(-1)
        tokens = torch.cat([tokens, best], dim=1)
    return tokens


def run(
    prompt: str,
    new_tokens: int,
    attention: Attention | None = None,
    name: str = DISTILLED,
    device: str = "cpu",
) -> Run:
    """One forward and backward pass on the prompt, then greedy text."""
    model, tokenizer = load(name, attention)
    model.requires_grad_(False).to(device)
    embeddings = model.transformer.wpe.weight.requires_grad_()
    tokens = tokenizer(prompt, return_tensors="pt").input_ids.to(device)
    if tokens.shape[1] < 2:
        raise ValueError("the prompt needs at least two tokens, so that there is one to predict")
    # With a cache of keys there would be fewer queries than keys, which is notebook 9's subject.
    logits = model(tokens, use_cache=False).logits[0]
    loss = torch.nn.functional.cross_entropy(logits[:-1], tokens[0, 1:])
    (gradient,) = torch.autograd.grad(loss, embeddings)
    return Run(logits.detach(), gradient, tokenizer.decode(extend(model, tokens, new_tokens)[0]))


def difference(name: str, got: Tensor, reference: Tensor) -> str:
    error, size = (got - reference).abs().max(), reference.abs().max()
    return f"{name}: largest difference {error:.1e}, in values up to {size:.3g}"


def _on_stored_activations(attention: Attention, device: str) -> list[str]:
    heads = gpt2_heads(256)
    q, k, v = (
        torch.stack([torch.from_numpy(getattr(head, x)) for head in heads])[None].float().to(device)
        for x in "QKV"
    )
    inputs = [x.requires_grad_() for x in (q, k, v)]
    outputs = (
        attention(q, k, v),
        torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    )
    yours, torchs = ((o.detach(), *torch.autograd.grad(o.square().sum(), inputs)) for o in outputs)
    return list(map(difference, ("o", "dq", "dk", "dv"), yours, torchs))


def compare(
    attention: Attention, prompt: str, new_tokens: int, name: str = DISTILLED, device: str = "cpu"
) -> str:
    """A report on the model with and without `attention`, or on stored activations if it is absent."""
    try:
        yours = run(prompt, new_tokens, attention, name, device)
        its_own = run(prompt, new_tokens, None, name, device)
    except NoModel as reason:
        instead = "Instead, your kernels are compared with PyTorch on four stored heads of GPT-2:"
        return "\n".join([str(reason), instead, *_on_stored_activations(attention, device)])
    return "\n".join(
        [
            f"{name}, its own attention: {its_own.text!r}",
            f"{name}, your kernels:      {yours.text!r}",
            f"The texts {'are the same' if yours.text == its_own.text else 'differ'}.",
            difference("logits", yours.logits, its_own.logits),
            difference("gradient at the embeddings", yours.gradient, its_own.gradient),
        ]
    )

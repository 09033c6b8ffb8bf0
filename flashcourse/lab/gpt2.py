"""Swap the attention inside a real GPT-2, and see what happens to its speed and to its text."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from flashcourse.lab import trial
from flashcourse.lab.backends import Backend
from flashcourse.lab.devices import Device
from flashcourse.lab.results import Status
from flashcourse.models import gpt2

PROMPT = "The library kept its books in a warehouse across the river, and"


@dataclass(frozen=True)
class Generation:
    backend: str
    seconds: float
    """For one forward pass of the layers over a batch of prompts."""
    text: str


@torch.no_grad()
def run(backend: Backend, device: Device, T: int = 1024, new_tokens: int = 24) -> Generation:
    model, tokenizer = gpt2.load(gpt2.DISTILLED, partial(backend.load(), causal=True))
    model.to(device.name, torch.float16 if device.is_gpu else torch.float32)
    prompt = tokenizer(PROMPT, return_tensors="pt").input_ids.to(device.name)
    ids = gpt2.extend(model, prompt, new_tokens)
    batch = ids.repeat(16 if device.is_gpu else 1, T)[:, :T]
    seconds = trial.seconds(lambda: model.transformer(batch, use_cache=False), device)
    return Generation(backend.name, seconds, str(tokenizer.decode(ids[0])))


def compare(baseline: Backend, others: Sequence[Backend], device: Device, **sizes: int) -> None:
    """Print each backend's time and greedy text, or say what is missing before any download."""
    for backend in (*others, baseline):
        try:
            backend.load()
            if backend.needs_gpu and not device.is_gpu:
                return print(f"{backend.name}: {Status.NEEDS_GPU}, so there is nothing to compare.")
        except Exception as error:
            return print(
                f"{backend.name}: {trial.label(error)[0]}, so there is nothing to compare."
            )
    if importlib.util.find_spec("transformers") is None:
        return print("This comparison needs a real GPT-2: `pip install transformers`.")
    print(f"{gpt2.DISTILLED}, measured on {device}")
    texts: dict[str, str] = {}
    for backend in (baseline, *others):
        try:
            found = run(backend, device, **sizes)
        except Exception as error:  # no network, no kernel for this GPU, or no room on it
            print(f"{backend.name}: {'. '.join(filter(None, trial.label(error)))}")
            continue
        first = texts.setdefault(found.text, found.backend)
        text = repr(found.text) if first == found.backend else f"the same text as {first}"
        print(f"{found.backend}: {found.seconds * 1e3:.1f} ms per batch; {text}")
    return None

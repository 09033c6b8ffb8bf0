"""Make flashkernels take CPU tensors for a GPU's, at no cost to a call."""

import contextlib
from collections.abc import Iterator
from unittest import mock

import torch

from flashcourse import gpus
from flashkernels import backward, forward, paged, tuning
from flashkernels.gpus import Gpu


def forget() -> None:
    """Drop the plans and choices of this process. What Triton keeps on disk stays."""
    tuning.choices.clear()
    for module in (forward, backward, paged):
        module._plan.cache_clear()


@contextlib.contextmanager
def as_on(name: str) -> Iterator[None]:
    gpu = gpus.gpu(name)
    facts = Gpu(gpu.name, gpus.capability(gpu.arch), gpu.sms, gpu.l2_bytes)
    forget()
    with (
        mock.patch("flashkernels.gpus.gpu_of", lambda device: facts),
        mock.patch.object(torch.cuda, "is_current_stream_capturing", lambda: False),
    ):
        try:
            yield
        finally:
            forget()

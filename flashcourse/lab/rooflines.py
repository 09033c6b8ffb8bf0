"""A device's roofline: the vendor's where data/ has the GPU, and measured where it does not."""

import re

import torch

from flashcourse import gpus
from flashcourse.lab import trial
from flashcourse.lab.devices import Device
from flashcourse.lab.results import Roof

# These share a name with a GPU in data/, and sometimes its SM count, but not its rates.
_VARIANTS = {"PCIE", "NVL", "LAPTOP", "MIG"}


def listed(device: Device) -> gpus.Gpu | None:
    words = set(re.split(r"[\s-]+", device.model.upper()))
    for gpu in gpus.all_gpus():
        named = set(gpu.name.upper().split()) <= words and not words & _VARIANTS
        # The driver keeps some memory for itself and for error correction.
        if named and gpu.sms == device.sms and 0.85 < device.memory_bytes / gpu.memory_bytes < 1.1:
            return gpu
    return None


def measure(device: Device, dtype: str) -> Roof:
    """The rates of a large matrix product, and of a pass over more memory than any cache holds."""
    n = 4096 if device.is_gpu else 1024
    square = torch.randn(n, n, dtype=getattr(torch, dtype), device=device.name)
    return Roof(
        name=device.model,
        flops_per_s=2 * n**3 / trial.seconds(lambda: square @ square, device),
        bytes_per_s=trial.bandwidth(device),
        measured=True,
    )


def find(device: Device, dtype: str) -> Roof:
    gpu = listed(device)
    if gpu is None or dtype == "float32":  # the vendors' rates are for 2-byte inputs
        return measure(device, dtype)
    return Roof(gpu.name, gpu.flops_per_s, gpu.bytes_per_s, measured=False)

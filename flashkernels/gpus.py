"""What the launchers need to know of a device."""

from typing import NamedTuple

import torch


class Gpu(NamedTuple):
    name: str
    arch: int
    sms: int
    l2_bytes: int


INTERPRETER = Gpu("the interpreter", 89, 1, 2**25)
"""The CPU passes for a GPU of sm_89 with one SM."""


def gpu_of(device: torch.device) -> Gpu:
    if device.type != "cuda":
        return INTERPRETER
    gpu = torch.cuda.get_device_properties(device)
    return Gpu(gpu.name, 10 * gpu.major + gpu.minor, gpu.multi_processor_count, gpu.L2_cache_size)

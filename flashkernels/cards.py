"""What the launchers need to know of a device."""

import functools
from typing import NamedTuple

import torch


class CardFacts(NamedTuple):
    name: str
    arch: int
    sms: int
    l2_bytes: int


@functools.cache
def card_of(device: torch.device) -> CardFacts:
    """The CPU, where kernels are interpreted, passes for a card of sm_89 with one SM."""
    if device.type != "cuda":
        return CardFacts(device.type, 89, 1, 2**25)
    card = torch.cuda.get_device_properties(device)
    arch = 10 * card.major + card.minor
    return CardFacts(card.name, arch, card.multi_processor_count, card.L2_cache_size)

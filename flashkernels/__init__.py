"""FlashCourse's tuned attention kernels. They need torch and triton, and nothing of the course."""

from .functions import attention, packed_attention, paged_attention, paged_decode
from .huggingface import register

__all__ = ["attention", "packed_attention", "paged_attention", "paged_decode", "register"]

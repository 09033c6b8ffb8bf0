"""Real work that runs asynchronously, as a GPU's does, on any device."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from flashcourse.lab.devices import Device


@contextlib.contextmanager
def matmuls(device: Device) -> Iterator[tuple[Callable[[], object], Callable[[], object]]]:
    """(launch, synchronize) for a large matrix product. On the CPU a second thread plays the GPU."""
    n = 4096 if device.is_gpu else 768
    square = torch.randn(n, n, device=device.name)
    if device.is_gpu:
        device.synchronize()
        yield (lambda: square @ square), device.synchronize
        return
    with ThreadPoolExecutor(max_workers=1, initializer=device.use) as queue:
        yield (
            lambda: queue.submit(torch.mm, square, square),
            lambda: queue.submit(lambda: None).result(),
        )

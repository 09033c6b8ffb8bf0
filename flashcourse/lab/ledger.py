"""Count the bytes of tensors as operators make, read and write them, on any device or on none."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from flashcourse.lab.backends import Backend
from flashcourse.lab.devices import Device
from flashcourse.lab.workloads import Workload


def _tensors(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Ledger(TorchDispatchMode):
    """The counters of `torch.cuda`, for tensors made inside the `with` block.

    It sees what each operator returns, but not the scratch space that one uses inside.
    """

    def __init__(self) -> None:
        super().__init__()
        self._live: dict[int, int] = {}
        self._peak = 0
        self.traffic_bytes = 0
        """What would cross to memory if each operator read its inputs and wrote its outputs once."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        inputs, outputs = _tensors((args, kwargs)), _tensors(result)
        known = self._live.keys() | {id(tensor.untyped_storage()) for tensor in inputs}
        fresh = [s for s in (t.untyped_storage() for t in outputs) if id(s) not in known]
        for storage in fresh:
            self._live[id(storage)] = storage.nbytes()
            weakref.finalize(storage, self._live.pop, id(storage), None)
        self._peak = max(self._peak, self.memory_allocated())
        if fresh or func._schema.is_mutable:  # a view moves nothing
            self.traffic_bytes += sum(t.numel() * t.element_size() for t in inputs + outputs)
        return result

    def memory_allocated(self) -> int:
        return sum(self._live.values())

    def max_memory_allocated(self) -> int:
        return self._peak

    def reset_peak_memory_stats(self) -> None:
        self._peak = self.memory_allocated()


def allocator(device: Device) -> contextlib.AbstractContextManager[Any]:
    """Memory counters: `torch.cuda` on a GPU, and a Ledger on the CPU, whose allocator keeps none."""
    return contextlib.nullcontext(torch.cuda) if device.is_gpu else Ledger()


@contextlib.contextmanager
def dry_run(backend: Backend, workload: Workload) -> Iterator[tuple[Callable[[], object], Ledger]]:
    """A call on fake CPU tensors, which have shapes but no data, and the ledger that watches it."""
    # Not the `meta` device, on which SDPA falls back to its math backend.
    with FakeTensorMode():
        call = backend.bind(workload, workload.tensors("cpu"))
        with Ledger() as ledger:
            yield call, ledger


def traffic_bytes(backend: Backend, workload: Workload) -> int:
    with dry_run(backend, workload) as (call, ledger):
        call()
    return ledger.traffic_bytes

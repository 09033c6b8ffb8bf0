"""Measure one back end on one workload, in this process. Whatever goes wrong becomes a label."""

import gc
import math
import re
import statistics
import time
import timeit
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils import flop_counter

from flashcourse.lab import profiles
from flashcourse.lab.devices import Device
from flashcourse.lab.interface import Backend, Unmeasurable
from flashcourse.lab.results import Measurement, Status
from flashcourse.lab.workloads import Workload

BATCH_SECONDS = 0.04
BATCHES = 5
CHECKED_ROWS = 64
# Wide enough for 8-bit attention. A wrong mask, scale or stride is off by far more.
MAX_RELATIVE_ERROR = 0.1

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc", re.I)
_NO_KERNEL = re.compile(
    "No available kernel|No viable backend|No execution plans|only support"
    "|Unsupported compute capability"
)


def seconds(call: Callable[[], object], device: Device) -> float:
    """Time a call from batches run back to back, as a model would, with no wait between them."""

    def clock() -> float:
        device.synchronize()
        return time.perf_counter()

    timer = timeit.Timer(call, timer=clock)
    number = math.ceil(BATCH_SECONDS / min(timer.repeat(2, 1)))
    return statistics.median(timer.repeat(BATCHES, number)) / number


def bandwidth(device: Device) -> float:
    """The bytes a second of a pass that reads and writes more memory than any cache holds."""
    long = torch.ones(2**28 if device.is_gpu else 2**26, device=device.name)
    return 2 * long.nbytes / seconds(long.neg_, device)


def useful_flops(workload: Workload) -> float:
    """PyTorch's count of the matrix products, over the area that the mask leaves: half, if causal."""
    shapes = [workload.shape] * 3
    count = flop_counter.sdpa_flop_count(*shapes)
    if workload.backward:
        count += flop_counter.sdpa_backward_flop_count(workload.shape, *shapes)
    if workload.decode:
        return count / workload.T
    area = sum(n**2 - max(n - (workload.window or n), 0) ** 2 for n in workload.sequences)
    return count * area / workload.T**2 / (1 + workload.causal)


def relative_error(workload: Workload, tensors: Sequence[Tensor], got: Sequence[Tensor]) -> float:
    """The error against float64, on the last rows of the last KV head's group: cheap at any length."""
    tail = slice(-CHECKED_ROWS, None)
    last_queries, last_keys = (-1, slice(-workload.group, None), tail), (-1, -1)
    parts = zip(tensors, (last_queries, last_keys, last_keys, last_queries), strict=False)
    q, k, v, *do = (x.detach()[part].cpu().double().requires_grad_() for x, part in parts)
    S = q @ k.T / math.sqrt(workload.d)
    if visible := workload.mask("cpu"):
        rows = torch.arange(workload.T)
        S = S.masked_fill(~visible(rows[tail, None], rows), -math.inf)
    expected = [S.softmax(-1) @ v]
    if do:
        # Under the mask only the last queries see the last keys, so those gradients are complete too.
        expected += torch.autograd.grad(expected[0], (q, k, v) if workload.causal else q, do[0])
    ours = [x[last_queries] for x in got[:2]] + [x[-1, -1, tail] for x in got[2:]]
    errors = [
        (x.cpu() - y[..., tail, :]).norm() / y[..., tail, :].norm().clamp(min=0.1)
        for x, y in zip(ours, expected, strict=False)
    ]
    return torch.stack(errors).max().item()


def _inputs(backend: Backend, workload: Workload, device: Device) -> list[Tensor]:
    if backend.needs_gpu and not device.is_gpu:
        raise Unmeasurable(Status.NEEDS_GPU)
    if workload.dtype == "bfloat16" and not device.has_bf16:
        raise Unmeasurable(Status.NO_BF16)
    torch.manual_seed(0)
    return workload.tensors(device.name)


def _measure(backend: Backend, workload: Workload, device: Device) -> Measurement:
    tensors = _inputs(backend, workload, device)
    call = backend.bind(workload, tensors)
    error = relative_error(workload, tensors, call())
    if not error <= MAX_RELATIVE_ERROR:
        raise Unmeasurable(Status.WRONG, f"relative error {error:.2g} at {workload}")
    taken = seconds(call, device)
    return Measurement(
        backend.name,
        workload,
        device.name,
        Status.OK,
        seconds=taken,
        peak_bytes=profiles.peak_bytes(call, device),
        flops_per_s=useful_flops(workload) / taken,
        bandwidth_share=workload.cache_bytes / taken / bandwidth(device)
        if workload.decode
        else None,
    )


def label(error: Exception) -> tuple[Status, str]:
    if isinstance(error, Unmeasurable):
        return error.status, str(error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return Status.OUT_OF_MEMORY, ""
    if _NO_KERNEL.search(str(error)):
        return Status.NO_KERNEL, ""
    if isinstance(error, NotImplementedError) and not str(error):
        return Status.UNSOLVED, ""
    return Status.FAILED, f"{type(error).__name__}: {' '.join(str(error).split())}"[:600]


def run(backend: Backend, workload: Workload, device: Device) -> Measurement:
    if device.is_gpu:
        gc.collect()  # the traceback of an earlier failure may still hold its tensors
        torch.cuda.empty_cache()
    try:
        with warnings.catch_warnings(action="ignore"):
            return _measure(backend, workload, device)
    except Exception as error:
        return Measurement(backend.name, workload, device.name, *label(error))


def profile(backend: Backend, workload: Workload, device: Device) -> list[profiles.Event] | Status:
    """One call's events, or the reason why there are none."""
    try:
        return profiles.events(backend.bind(workload, _inputs(backend, workload, device)), device)
    except Exception as error:
        return label(error)[0]

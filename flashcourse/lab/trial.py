"""Measure one backend on one workload, in this process. Whatever goes wrong becomes a label."""

import gc
import math
import re
import statistics
import time
import timeit
import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils import flop_counter

from flashcourse.lab import correctness, profiles
from flashcourse.lab.devices import Device
from flashcourse.lab.interface import Backend, Unmeasurable
from flashcourse.lab.results import Measurement, Status
from flashcourse.lab.workloads import Workload

BATCH_SECONDS = 0.04
BATCHES = 5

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
    if fault := correctness.fault(workload, tensors, call(), backend.quantisation_error):
        raise Unmeasurable(Status.WRONG, f"at {workload}, {fault}")
    taken = seconds(call, device)
    return Measurement(
        backend.name,
        workload,
        device.name,
        Status.OK,
        seconds=taken,
        peak_bytes=profiles.peak_bytes(call, device, warm_up=False),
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

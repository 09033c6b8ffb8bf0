"""The CUDA paths of notebook 07 and of the sweep."""

import dataclasses

import pytest
import torch

from flashcourse.lab import backends, devices, ledger, profiles, queues, rooflines, sweep, trial
from flashcourse.lab.results import Status
from flashcourse.lab.workloads import Workload
from tests.gpu import lessons

pytestmark = [
    pytest.mark.gpu(no_stand_in="it runs torch's own CUDA kernels"),
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
]

SMALL = Workload(2, 4, 1024, 64, "float16")


@pytest.fixture(scope="module")
def device():
    with devices.alone("the tests") as leased:
        yield leased


def test_both_timers_agree_with_cuda_events(device):
    with queues.matmuls(device) as (launch, synchronize):
        taught = lessons.answer("07_gpu_lab", "time_call")(launch, synchronize)
        swept = trial.seconds(launch, device)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(10):
            launch()
        end.record()
        synchronize()
    # A timer that did not wait would be out by a factor of a hundred.
    assert [taught, swept] == [pytest.approx(start.elapsed_time(end) / 1e4, rel=0.5)] * 2


@pytest.mark.parametrize("backward", [False, True])
def test_the_profilers_peak_is_the_allocators(device, backward):
    workload = dataclasses.replace(SMALL, backward=backward)
    call = backends.MATH.bind(workload, workload.tensors(device.name))
    call()
    with ledger.allocator(device) as allocator:
        peak = lessons.answer("07_gpu_lab", "peak_memory")(call, allocator)
    assert peak > 2 * 4 * 1024**2 * 4
    assert profiles.peak_bytes(call, device) == pytest.approx(peak, rel=0.1)


def test_math_launches_more_kernels_than_a_fused_back_end(device):
    fused = backends.fused(device)
    events = sweep.profile([backends.MATH, fused], SMALL, device)
    assert len(events["math"]) > 2 * len(events[fused.name]) > 0


def test_out_of_memory_and_no_kernel_are_cells_and_the_card_works_on(device):
    huge = Workload(1, 64, 65536, 16, "float16")
    assert trial.run(backends.MATH, huge, device).status == Status.OUT_OF_MEMORY
    fp32 = dataclasses.replace(SMALL, dtype="float32")
    assert trial.run(backends.FLASH, fp32, device).status == Status.NO_KERNEL
    cell = trial.run(backends.fused(device), dataclasses.replace(SMALL, backward=True), device)
    assert cell.status == Status.OK, cell.detail


def test_a_measured_roof_is_below_the_vendors_and_near_it(device):
    card = rooflines.listed(device)
    if card is None:
        pytest.skip(f"{device.model} is not in data/gpus.toml")
    roof = rooflines.measure(device, "float16")
    assert 0.3 < roof.flops_per_s / card.flops_per_s < 1.2
    assert 0.3 < roof.bytes_per_s / card.bytes_per_s < 1.2

"""Leases on real GPUs, and the doctor's round of them."""

import subprocess
import sys

import pytest
import torch

from flashcourse import workbench
from flashcourse.cli.doctor import gpus as doctor
from flashcourse.lab import devices
from flashcourse.leases import gpus, holding, nvml, queue

pytestmark = [
    pytest.mark.gpu(no_stand_in="it needs NVML and CUDA contexts"),
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
]

# With the GPUs in reverse order, so that only their UUIDs agree with ours.
HOLDER = """
import os, sys
os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[1]
import torch
from flashcourse import workbench
assert workbench.start() == "cuda"
contexts = lambda: [i for i in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(i)]
assert contexts() == []
with workbench.card(alone=True) as device:
    torch.ones(8, device="cuda").sum().item()
assert contexts() == [torch.device(device).index]
with workbench.card(alone=True) as device:
    print(torch.cuda.get_device_properties(device).uuid, flush=True)
    sys.stdin.read()
"""


def test_the_driver_and_torch_agree_on_which_gpu_is_which():
    loads = gpus.loads()
    if not loads:
        pytest.skip(f"NVML reports no load: {nvml.read()}")
    assert set(gpus.uuids().values()) <= set(loads)


def test_a_block_ends_with_its_work_done_and_its_memory_given_back():
    with workbench.card() as device:
        before = torch.cuda.memory_reserved(device)
        x = torch.ones(2**28, device="cuda")
        assert str(x.device) == device
        for _ in range(200):
            x.add_(1)
        finished = torch.cuda.Event()
        finished.record()
        del x
    assert finished.query() and torch.cuda.memory_reserved(device) < before + 2**28
    assert holding.held() == ()


def test_a_demo_inside_a_timing_stays_on_its_gpu():
    with devices.alone() as outer, workbench.card() as inner:
        assert inner == outer.name == f"cuda:{torch.cuda.current_device()}"


def test_another_process_keeps_us_out_until_it_is_killed():
    names = {uuid: name for name, uuid in gpus.uuids().items()}
    order = ",".join(f"GPU-{uuid}" for uuid in reversed(names))
    command = [sys.executable, "-c", HOLDER, order]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as other:
        try:
            theirs = other.stdout.readline().strip()
            assert [t.held for t in queue.tickets() if t.pid == other.pid] == [(theirs,)]
            with pytest.raises(TimeoutError), gpus.exclusive("a test", [names[theirs]], 0.5):
                pytest.fail("two timings are on one GPU")
        finally:
            other.kill()
    assert all(ticket.pid != other.pid for ticket in queue.tickets())


def test_the_doctor_finds_nothing_broken():
    findings = list(doctor.examine())
    assert [each for each in findings if each.state == "broken"] == []
    assert any("kernel ran on it" in each.detail for each in findings)

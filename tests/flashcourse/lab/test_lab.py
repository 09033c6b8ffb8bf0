"""The sweep behind notebook 07 and `flashcourse bench`. The GPUs here are synthetic descriptions."""

import _thread
import dataclasses
import functools
import json
import os
import sys
import threading
import time
import types

import psutil
import pytest
import torch
from typer.testing import CliRunner

from flashcourse import gpus
from flashcourse.cli import app
from flashcourse.core.checking import NotStarted
from flashcourse.lab import (
    backends,
    devices,
    gpt2,
    ledger,
    profiles,
    results,
    rooflines,
    sweep,
    table,
    trial,
    workloads,
)
from flashcourse.lab.devices import Device
from flashcourse.lab.interface import Backend, optional
from flashcourse.lab.results import Status
from flashcourse.lab.workloads import Workload
from tests.support import course, fake_backends

CPU = devices.cpu()
FORWARD = Workload(2, 3, 100, 16, "float32")
TRAINING = dataclasses.replace(FORWARD, backward=True)
GIB = 2**30


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    threads = torch.get_num_threads()
    monkeypatch.setattr(trial, "BATCH_SECONDS", 1e-4)
    CPU.use()
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("model", "gib", "sms", "name"),
    [
        ("NVIDIA H100 80GB HBM3", 79.2, 132, "H100"),
        ("NVIDIA A100-SXM4-80GB", 79.3, 108, "A100"),
        ("Tesla T4", 14.6, 40, "T4"),
        ("NVIDIA GeForce RTX 4080", 15.6, 76, "RTX 4080"),
        ("NVIDIA GeForce RTX 4080 SUPER", 15.6, 80, None),
        ("NVIDIA A100-SXM4-40GB", 39.4, 108, None),
        ("NVIDIA A100 80GB PCIe", 79.3, 108, None),
        ("NVIDIA L40S", 44.5, 142, None),
    ],
)
def test_only_the_listed_variant_of_a_card_gets_the_vendors_roof(
    monkeypatch, model, gib, sms, name
):
    monkeypatch.setattr(rooflines, "measure", lambda *_: "measured")
    roof = rooflines.find(Device("cuda:0", model, int(gib * GIB), sms), "bfloat16")
    card = name and gpus.gpu(name)
    assert roof == (
        results.Roof(name, card.flops_per_s, card.bytes_per_s, False) if card else "measured"
    )


def test_a_card_without_bf16_gets_labels_and_a_sweep_in_fp16():
    old = dataclasses.replace(CPU, has_bf16=False)
    cell = trial.run(backends.FLASH, dataclasses.replace(FORWARD, dtype="bfloat16"), old)
    assert (cell.status, cell.seconds) == (Status.NO_BF16, None)
    sizes = workloads.standard(Device("cuda:0", "Tesla T4", has_bf16=False))
    assert list(dict.fromkeys(w.dtype for w in sizes)) == ["float16", "bfloat16"]


@pytest.mark.parametrize(
    ("backend", "workload", "status"),
    [
        (backends.MATH, TRAINING, Status.OK),
        (backends.FLASH, dataclasses.replace(TRAINING, causal=False, dtype="bfloat16"), Status.OK),
        (backends.FLASH, dataclasses.replace(TRAINING, T=1), Status.OK),
        (backends.CUDNN, FORWARD, Status.NO_KERNEL),
        (backends.yours(), FORWARD, Status.NEEDS_GPU),
        (dataclasses.replace(backends.SAGE, needs_gpu=False), TRAINING, Status.FORWARD_ONLY),
        (Backend("x", lambda: optional("absent", "f")), FORWARD, Status.NOT_INSTALLED),
        (fake_backends.backend(fake_backends.unmasked), FORWARD, Status.WRONG),
        (fake_backends.backend(fake_backends.not_a_number), FORWARD, Status.WRONG),
        (fake_backends.backend(fake_backends.wrong_dv), FORWARD, Status.OK),
        (fake_backends.backend(fake_backends.wrong_dv), TRAINING, Status.WRONG),
        (fake_backends.backend(fake_backends.greedy), FORWARD, Status.OUT_OF_MEMORY),
        (fake_backends.backend(fake_backends.raises), FORWARD, Status.FAILED),
    ],
)
def test_each_outcome_has_its_label_and_only_a_right_one_has_numbers(backend, workload, status):
    cell = trial.run(backend, workload, CPU)
    assert cell.status == status, cell.detail
    assert (cell.seconds is not None) == (status == Status.OK)


def test_optional_packages_are_called_in_their_own_layouts(monkeypatch):
    def flash_attn_func(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False):
        return fake_backends.right(*(x.transpose(1, 2) for x in (q, k, v)), causal).transpose(1, 2)

    def sageattn(q, k, v, tensor_layout="HND", is_causal=False):
        return fake_backends.right(q, k, v, is_causal)

    monkeypatch.setitem(sys.modules, "flash_attn", types.SimpleNamespace(**locals()))
    monkeypatch.setitem(sys.modules, "sageattention", types.SimpleNamespace(sageattn=sageattn))
    for backend, workload in ((backends.FLASH_ATTN, TRAINING), (backends.SAGE, FORWARD)):
        cell = trial.run(dataclasses.replace(backend, needs_gpu=False), workload, CPU)
        assert cell.status == Status.OK, cell.detail


def test_the_saved_forward_pass_is_measured_before_the_backward_is_solved(monkeypatch, tmp_path):
    saved = {
        "triton_attention": lambda q, k, v, causal=False: (
            fake_backends.right(q, k, v, causal),
            "lse",
        )
    }

    def answer(exercise):
        assert os.path.samefile(".", tmp_path)  # noqa: PTH121
        if exercise not in saved:
            raise NotStarted(exercise)
        return saved[exercise]

    def backward(q, k, v, o, lse, do, causal=False):
        assert lse == "lse"
        with torch.enable_grad():
            return torch.autograd.grad(fake_backends.right(q, k, v, causal), (q, k, v), do)

    monkeypatch.setattr(backends.saved, "answer", answer)
    yours = dataclasses.replace(backends.yours(tmp_path), needs_gpu=False)
    assert [trial.run(yours, w, CPU).status for w in (FORWARD, TRAINING)] == ["ok", "unsolved"]
    saved["triton_attention_backward"] = backward
    assert trial.run(yours, TRAINING, CPU).status == Status.OK


def test_the_sweeps_timer_waits_for_queued_work(monkeypatch):
    from flashcourse.probes.pretend_gpu import Queue

    queue = Queue([9.0, 0.002], backlog_seconds=5)
    monkeypatch.setattr(trial, "time", types.SimpleNamespace(perf_counter=queue.clock))
    assert trial.seconds(queue.launch, queue) == pytest.approx(0.002, rel=1e-2)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("backward", [False, True])
def test_the_sweep_counts_work_as_the_lesson_does(causal, backward):
    w = Workload(2, 3, 100, 16, "float32", causal, backward)
    taught = course.reference("achieved_tflops")(*w.shape, 1, causal, backward) * 1e12
    assert trial.useful_flops(w) == pytest.approx(taught)


def test_the_profiler_and_the_ledger_see_the_same_peak():
    def call():
        first = torch.empty(1000)
        first.view(10, 100).add_(1)
        second = torch.empty(3000)
        del first, second
        return torch.empty(500)

    with ledger.Ledger() as book:
        assert course.reference("peak_memory")(call, book) == 16000
    assert book.memory_allocated() == 0
    assert profiles.peak_bytes(call, CPU) == 16000


@pytest.mark.parametrize(("options", "peak"), [({}, 4000), ({"warm_up": False}, 36000)])
def test_a_workspace_that_the_first_call_allocates_is_not_in_the_peak(options, peak):
    workspace = functools.cache(lambda: torch.empty(8000))
    assert profiles.peak_bytes(lambda: (workspace(), torch.empty(1000)), CPU, **options) == peak


def test_a_real_profile_keeps_the_contract_of_read_profile():
    events = profiles.events(backends.MATH.bind(FORWARD, FORWARD.tensors("cpu")), CPU)
    summary = course.reference("read_profile")(events)
    assert summary["aten::bmm"][0] == 2
    assert min(own for _, own in summary.values()) >= 0
    assert sum(own for _, own in summary.values()) == max(e.duration_ns for e in events)


@pytest.mark.slow
def test_fake_tensors_size_what_no_machine_could_hold():
    w, peaks = Workload(1, 32, 131072, 128, "bfloat16"), []
    for backend in (backends.MATH, backends.FLASH):
        with ledger.dry_run(backend, w) as (call, book):
            peaks.append(course.reference("peak_memory")(call, book))
    scores, output = 32 * 131072**2 * 4, 32 * 131072 * 128 * 2
    assert 2 * scores < peaks[0] < 3 * scores
    assert output < peaks[1] < 1.1 * output
    assert 4 * output < ledger.traffic_bytes(backends.FLASH, w) < 4.1 * output


@pytest.fixture
def no_process_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.slow
def test_a_crash_costs_one_cell(no_process_is_left, tmp_path):
    contenders = [fake_backends.backend(f) for f in (fake_backends.dies, fake_backends.right)]
    found = sweep.run(contenders, [FORWARD], [CPU])
    assert [cell.status for cell in found.cells] == [Status.CRASHED, Status.OK]
    assert "dies, crashed: exit status -9. last words" in table.text(found)
    assert found.roof.measured and found.roof.flops_per_s > found.cells[1].flops_per_s / 10
    results.save(found, tmp_path / "new" / "r.json")
    assert results.load(tmp_path / "new" / "r.json") == found


@pytest.mark.slow
def test_a_hang_is_cut_off_at_the_deadline(no_process_is_left):
    found = sweep.run(
        [fake_backends.backend(fake_backends.hangs), backends.MATH], [FORWARD], [CPU], 1
    )
    assert [cell.status for cell in found.cells] == [Status.TIMED_OUT, Status.NOT_RUN]


@pytest.mark.slow
def test_ctrl_c_ends_the_workers(no_process_is_left):
    threading.Timer(0.5, _thread.interrupt_main).start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        sweep.run([fake_backends.backend(fake_backends.hangs)], [FORWARD, TRAINING], [CPU])
    assert time.monotonic() - began < sweep.CELL_SECONDS


@pytest.mark.slow
def test_comparisons_are_spread_over_devices_but_never_split(monkeypatch, tmp_path):
    monkeypatch.setenv("MEETING_PLACE", str(tmp_path))
    one = fake_backends.backend(fake_backends.tells_its_process)
    sizes = [dataclasses.replace(FORWARD, T=T) for T in range(1, 9)]
    found = sweep.run([one, dataclasses.replace(one, name="two")], sizes, [CPU, CPU])
    assert len({cell.detail for cell in found.cells}) == 2
    assert all(found.cell(one.name, w).detail == found.cell("two", w).detail for w in sizes)


@pytest.mark.slow
def test_bench_saves_results_that_can_be_shown_again(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "cards", list)
    saved, plot = tmp_path / "r.json", tmp_path / "r.png"
    ran = CliRunner().invoke(
        app, ["bench", "-T", "64", "-T", "512", "-d", "16", "--json", str(saved)]
    )
    assert ran.exit_code == 0, ran.output
    assert CPU.model in ran.output and "no kernel" in ran.output
    assert json.loads(saved.read_text())["versions"]["torch"] == torch.__version__
    found = results.load(saved)
    longest = found.shared("math", "flash")[-1]
    assert (
        found.cell("math", longest).peak_bytes
        > 2 * 2 * 512**2 * 4
        > found.cell("flash", longest).peak_bytes
    )
    shown = CliRunner().invoke(app, ["bench", "--load", str(saved), "--plot", str(plot)])
    assert shown.output in ran.output
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("arguments", [["--dtype", "int8"], ["-T", "0"], ["--load", __file__]])
def test_bench_refuses_bad_input(arguments):
    assert CliRunner().invoke(app, ["bench", *arguments]).exit_code == 2


@pytest.mark.slow
@pytest.mark.ci
def test_a_real_gpt2_runs_on_the_back_end_that_it_is_given(capsys):
    others = [backends.FLASH, fake_backends.backend(fake_backends.unmasked)]
    gpt2.compare(backends.MATH, others, CPU, T=32, new_tokens=8)
    _, math, flash, unmasked = capsys.readouterr().out.splitlines()
    assert gpt2.PROMPT in math
    assert flash.endswith("the same text as math")
    assert gpt2.PROMPT in unmasked

"""`make gpu-report`, on a machine that has only torch, triton, NumPy, matplotlib and pytest."""

import functools
import json
import os
import subprocess
import sys

import pytest

from benchmarks import gpu_report, gpu_targets
from flashcourse.lab import backends, devices, table
from flashcourse.lab.devices import Device
from flashcourse.lab.results import Measurement, Results, Status
from flashcourse.lab.workloads import Workload
from tests.support import simulated_box

ABSENT = """typer rich psutil cloudpickle threadpoolctl jupytext hypothesis xdist IPython nbformat
nbclient nbgrader pynvml transformers tqdm""".split()  # noqa: SIM905


@pytest.mark.slow
def test_it_needs_nothing_else_and_does_not_pass_without_a_gpu(tmp_path):
    # The tests' conftest replaces PYTHONPATH only after the interpreter has read this.
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))\n"
    )
    environment = os.environ | {"OUT": str(tmp_path / "out"), "PYTHONPATH": str(tmp_path)}
    ran = subprocess.run(
        ["make", "gpu-report", f"PYTHON={sys.executable}", f"VENV={tmp_path / 'none'}"],
        cwd=gpu_report.ROOT,
        env=environment | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert "No GPU was found" in ran.stdout, ran.stderr
    assert ran.returncode != 0 and not (tmp_path / "none").exists()
    report = json.loads((tmp_path / "out" / "gpu-report.json").read_text())
    assert {c["backend"] for c in report["cells"] if c["status"] == "ok"} == {"math", "flash"}
    assert {c["status"] for c in report["cells"] if c["backend"] == "tuned"} == {"needs a GPU"}
    assert [target["ratio"] for target in report["targets"]] == [None] * 22
    assert report["tests"]["finished"], (tmp_path / "out" / "gpu-tests.log").read_text()
    assert set(report["tests"]["outcomes"].values()) == {"skipped"}
    assert (tmp_path / "out" / "gpu-report.png").stat().st_size > 10_000


def test_it_says_when_it_cannot_see_other_work_on_the_gpus(monkeypatch, tmp_path):
    simulated_box.build(monkeypatch, tmp_path, [simulated_box.ADA])
    assert gpu_report.unseen_load() == ""
    simulated_box.build(monkeypatch, tmp_path, [simulated_box.ADA], nvml="not installed")
    assert "cannot be seen (nvidia-ml-py is not installed)" in gpu_report.unseen_load()


def test_each_target_is_a_ratio_against_its_own_peer_on_the_same_workload():
    """The times are made up."""

    def cell(backend, workload, seconds, share=None):
        status = Status.OK if seconds else Status.FAILED
        return Measurement(backend, workload, "cuda:0", status, "", seconds, bandwidth_share=share)

    causal, (window, _, packed, _) = gpu_targets.CAUSAL, gpu_targets.MASKED
    times = {causal[0]: 0.8, causal[1]: 1.1, causal[4]: 1.1, causal[5]: 1.2, causal[6]: None}
    times |= {window: 0.4, packed: 0.6}
    cells = [cell("tuned", *pair) for pair in times.items()]
    cells += [
        cell(name, w, seconds) for w in times for name, seconds in (("flash", 1), ("flex", 0.5))
    ]
    cells += [cell("tuned", w, 1, share) for w, share in zip(gpu_targets.DECODING, (0.79, 0.8), strict=True)]  # fmt: skip
    rows = gpu_targets.targets(Results("", {}, (Device("cuda:0", ""),), None, tuple(cells)))
    assert [r.workload for r in rows if r.met] == [
        causal[0],
        causal[4],
        window,
        gpu_targets.DECODING[1],
    ]
    lines = [" ".join(line.split()) for line in gpu_targets.text(rows).splitlines()]
    assert lines[1].endswith("1.0× flash 1.25× ✓ 0.91× ✗ not measured not measured")
    assert lines[-1].endswith("0.8× bandwidth 0.79× ✗ 0.80× ✓")


@pytest.mark.parametrize(
    ("capability", "forward", "with_backward"),
    [
        (80, {"flash": 1.0}, {"flash": 0.9}),
        (89, {"flash": 1.0}, {"flash": 0.9}),
        (90, {"flash": 1.3, "cuDNN": 0.9}, {"flash": 1.0}),
        (120, {"flash": 1.0}, {"flash": 0.9}),
    ],
)
def test_hopper_has_targets_of_its_own(capability, forward, with_backward, monkeypatch, tmp_path):
    gpu = simulated_box.ADA | {"major": capability // 10, "minor": capability % 10}
    simulated_box.build(monkeypatch, tmp_path, [gpu])
    simulated_box.install(functools.partial(monkeypatch.setattr, raising=False))
    rows = gpu_targets.targets(Results("", {}, tuple(devices.cards()), None, ()))
    for w in gpu_targets.CAUSAL:
        found = {row.against: row.wanted for row in rows if row.workload == w}
        assert found == (with_backward if w.backward else forward)


def test_on_hopper_beating_flash_is_not_enough():
    """The times are made up."""
    w, hopper = gpu_targets.CAUSAL[0], Device("cuda:0", "", capability=90)
    times = {"tuned": 1.0, "flash": 1.4, "cuDNN": 0.8}
    cells = tuple(Measurement(name, w, "cuda:0", Status.OK, "", t) for name, t in times.items())
    text = gpu_targets.text(gpu_targets.targets(Results("", {}, (hopper,), None, cells)))
    assert "1.3× flash 1.40× ✓" in " ".join(text.split())
    assert "0.9× cuDNN 0.80× ✗" in " ".join(text.split())


@pytest.mark.parametrize(("capability", "early"), [(89, 2), (90, 3)])
def test_both_sides_of_each_target_share_an_early_stage_and_no_cell_is_measured_twice(
    capability, early
):
    device = Device("cuda:0", "", capability=capability)
    stages = gpu_report.stages(device)
    cells = [[(b.name, w) for b in stage.contenders for w in stage.sizes] for stage in stages]
    assert len(set(sum(cells, []))) == sum(map(len, cells))
    assert {("cuDNN", w) for w in gpu_targets.CAUSAL} <= set(sum(cells, []))
    assert {stage.limit_seconds for stage in stages[:early]} == {gpu_report.SWEEP_SECONDS}
    for row in gpu_targets.targets(Results("", {}, (device,), None, ())):
        sides = {"tuned", row.against} - {gpu_targets.BANDWIDTH}
        assert any({(side, row.workload) for side in sides} <= set(some) for some in cells[:early])


def test_stages_share_one_deadline_and_one_table():
    small = [Workload(1, 1, 8, 16, "float32", window=window) for window in (None, 2)]
    stages = [
        gpu_report.Stage([backends.MATH], small),
        gpu_report.Stage([backends.FLASH], small[:1]),
    ]
    found = gpu_report.measure(stages, [devices.cpu()], 0)
    assert [cell.status for cell in found.cells] == [Status.NOT_RUN] * 3
    plain, windowed = table.text(found).split("\n\n")[1:3]
    assert "flash" in plain and "flash" not in windowed


@pytest.mark.slow
def test_a_failure_is_reported_even_if_a_later_test_is_interrupted(tmp_path):
    (tmp_path / "test_synthetic.py").write_text(
        "import os, signal, pytest\npytestmark = pytest.mark.gpu\n"
        "def test_a(): pass\ndef test_b(): assert 0\n"
        "def test_c(): os.kill(os.getpid(), signal.SIGINT)\n"
    )
    tests = gpu_report.run_tests(tmp_path, tmp_path, 300)
    assert (tests.finished, tests.passed) == (False, False)
    assert list(tests.outcomes.values()) == ["passed", "failure"]


def test_tests_that_overrun_are_stopped(tmp_path):
    (tmp_path / "test_synthetic.py").write_text("import time\ntime.sleep(3600)\n")
    assert not gpu_report.run_tests(tmp_path, tmp_path, 0.5).finished

"""`flashcourse doctor`, on the machines of tests/support/simulated_box.py, and the platforms that install."""

import functools
import json
import os
import platform
import subprocess
import sys
from importlib import metadata

import pytest
import torch
from packaging.specifiers import SpecifierSet
from typer.testing import CliRunner

from flashcourse import workbench
from flashcourse.cli import app
from flashcourse.cli.doctor import gpus, installation, toolchain, trial_runner, trials
from flashcourse.cli.doctor.driver import TorchView
from flashcourse.core import platforms
from flashcourse.leases.queue import Lease
from flashcourse.leases.scheduling import Request
from tests.support import simulated_box
from tests.support.paths import ROOT
from tests.support.simulated_box import ADA, BLACKWELL

RELEASE = torch.__version__.partition("+")[0]


def doctor():
    ran = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
    return ran.exit_code, ran.output


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """torch is asked in this process, which is quicker. `outcome` stands for what needs real GPUs."""

    def build(gpus=(ADA,) * 4, outcome=lambda *trial, **variables: {}, **options):
        simulated_box.build(monkeypatch, tmp_path, gpus, **options)
        simulated_box.install(functools.partial(monkeypatch.setattr, raising=False))

        def run(name, *arguments, seconds, **variables):
            if name == "view":
                return json.loads(json.dumps(trials.view()))
            return outcome(name, *arguments, **variables)

        monkeypatch.setattr(trial_runner, "run", run)

    return build


def test_the_installed_torchs_list_of_builds_is_read():
    """Its shape differs between releases, and .ci/versions runs this on the oldest."""
    builds = trials.view()["builds"]
    assert builds.keys() == torch.cuda.PYTORCH_RELEASES_CODE_CC.keys()
    assert builds and all(90 in codes for codes in builds.values())


@pytest.mark.parametrize(
    ("gpu", "version", "tag"),
    [
        (ADA, "550.54.15", "cu126"),
        (BLACKWELL, "570.86.16", "cu128" if RELEASE.startswith("2.11.") else "cu129"),
        (ADA, "470.256.02", None),
    ],
)
def test_an_old_driver_gets_the_install_line_that_suits_it(machine, gpu, version, tag):
    machine([gpu] * 4, driver=version)
    assert torch.cuda.device_count() == 4
    status, said = doctor()
    assert status == 1 and f"{version} is too old" in said and "580 or newer" in said
    line = (
        f"pip install torch=={RELEASE}+{tag} --index-url https://download.pytorch.org/whl/{tag}\n"
    )
    assert line in said if tag else "pip install torch" not in said


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({}, 0, "A message passed around cuda:0, cuda:1, cuda:2, cuda:3"),
        ({"visible": "b"}, 0, "Notebook 08 will use the CPU"),
        ({"mode": "EXCLUSIVE_PROCESS"}, 1, "--compute-mode=DEFAULT"),
        ({"visible": ""}, 1, "torch finds none"),
        ({"nvml": "not installed"}, 0, "could not be read: nvidia-ml-py is not installed"),
    ],
)
def test_each_kind_of_machine(machine, options, status, words):
    machine(**options)
    found, said = doctor()
    assert (found, words in said) == (status, True), said


def test_a_driver_that_was_updated_without_a_reboot(machine):
    machine(visible="", nvml="NVML_ERROR_LIB_RM_VERSION_MISMATCH")
    status, report = doctor()
    assert status == 1 and "version mismatch" in report and "reboot" in report


def test_a_ring_that_hangs_is_tried_again_without_direct_transfers(machine, monkeypatch):
    def outcome(name, *arguments, NCCL_P2P_DISABLE=""):
        return {"error": "it hung"} if name == "ring" and not NCCL_P2P_DISABLE else {}

    monkeypatch.delenv("NCCL_P2P_DISABLE", raising=False)
    machine(outcome=outcome)
    status, said = doctor()
    assert status == 1 and "→ Set NCCL_P2P_DISABLE=1" in said


def test_a_gpu_that_torch_has_no_code_for_is_left_out_of_the_ring(machine):
    def outcome(name, wait, *arguments):
        return {"error": "no kernel image is available"} if "cuda:0" in arguments else {}

    machine([ADA | {"major": 7, "minor": 0}, ADA, ADA], outcome)
    status, said = doctor()
    assert status == 1 and "no code for it" in said and "+cu126" in said
    assert "passed around cuda:1, cuda:2," in said


@pytest.mark.slow
def test_with_real_trials_it_lists_the_leases_and_respects_them(monkeypatch, tmp_path):
    """No tensor can go on a simulated GPU, so the trial of the free one must fail."""
    simulated_box.build(monkeypatch, tmp_path, [ADA] * 2)
    monkeypatch.setattr(gpus, "WAIT_SECONDS", 0)
    leases = [Lease(Request(work, ("a",))) for work in ("a sweep", "a timing")]
    try:
        leases[0].claim()
        monkeypatch.setattr("flashcourse.leases.queue.SILENT_SECONDS", 600)
        status, said = doctor()
    finally:
        for lease in leases:
            lease.close()
    assert f"process {os.getpid()}, holds cuda:0 for a sweep" in said
    assert "waits at number 1 for a timing" in said
    assert (
        status == 1
        and "16 GiB. Not tried: another process has leased it" in said
        and "✗ GPU 1" in said
    )


@pytest.mark.parametrize(
    ("torch_does", "words"),
    [
        ("import os; os.abort()", "ended with status -6"),
        ("raise OSError('libcudnn.so.9: cannot open')", "libcudnn.so.9"),
        ("import time; time.sleep(600)", "no result after 1 s"),
    ],
)
def test_it_never_raises_or_hangs_whatever_torch_does(monkeypatch, tmp_path, torch_does, words):
    (tmp_path / "torch.py").write_text(torch_does)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(gpus, "TRIAL_SECONDS", 1 if "sleep" in torch_does else 60)
    status, said = doctor()
    assert status == 1 and words in said


def test_it_runs_without_the_packages_that_it_looks_for(monkeypatch):
    code = "import sys, flashcourse.cli; print({'numpy', 'torch', 'filelock', 'psutil'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    monkeypatch.setattr(installation, "version", lambda name: "" if name == "jupyterlab" else "1")
    monkeypatch.setattr(gpus, "examine", lambda: {}["a fault of ours"])
    status, said = doctor()
    assert (
        status == 1 and "✗ jupyterlab" in said and "make env" in said and "a fault of ours" in said
    )


@pytest.mark.slow
def test_this_machine_is_healthy():
    status, said = doctor()
    assert status == 0, said


@pytest.mark.slow
def test_the_trials_themselves_on_the_cpu():
    assert trials.ring("0", "cpu", "cpu", "cpu") == {}
    pytest.importorskip("triton")
    workbench.start()
    from flashcourse.cli.doctor.kernel import double

    x = torch.arange(64)
    double[(1,)](x, N=64)
    assert x.tolist() == list(range(0, 128, 2))


def test_the_compiler_and_the_headers_are_sought_as_triton_seeks_them(monkeypatch, tmp_path):
    """triton/runtime/build.py: $CC, else gcc, else clang; and sysconfig's folder of headers."""

    def findings(has_gpu=True):
        return [(each.state, each.fix) for each in toolchain.c_compiler(has_gpu)]

    monkeypatch.setattr(toolchain, "python_headers", lambda: tmp_path)
    monkeypatch.setenv("CC", "false")
    dev = "apt install python{}.{}-dev".format(*sys.version_info)
    assert findings() == [("broken", "unset CC"), ("broken", dev)]
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert findings(False) == [("optional", "apt install build-essential"), ("optional", dev)]


def test_a_package_that_compiles_is_told_what_it_needs(machine, monkeypatch, tmp_path):
    machine()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvcc").write_text(
        "#!/bin/sh\necho 'Cuda compilation tools, release 12.4, V12.4.131'"
    )
    (tmp_path / "bin" / "nvcc").chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(toolchain, "program", lambda name: None)
    said = doctor()[1]
    assert "CUDA toolkit 13.0 (nvcc is 12.4)" in said and "→ pip install ninja" in said
    assert "flash-attn-3" not in said  # it is for Hopper
    assert list(toolchain.optional_backends(TorchView("2.13.0", "", [], {}, [], ""))) == []


@pytest.mark.parametrize(
    ("version", "words"),
    [
        ((3, 11, 0, "candidate", 1), "pre-release"),
        ((3, 10, 12, "final", 0), "too old"),
        ((3, 11, 2, "final", 0), ""),
    ],
)
def test_pythons(monkeypatch, version, words):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", version)
        fault = platforms.python_fault()
    assert words in fault and bool(fault) == bool(words)


@pytest.mark.parametrize(
    ("system", "cpu", "release", "words"),
    [
        ("darwin", "x86_64", "15.1", "Intel"),
        ("darwin", "arm64", "13.6.1", "macOS 14"),
        ("darwin", "arm64", "14.0", ""),
        ("linux", "x86_64", "2.17", "glibc 2.28"),
        ("linux", "aarch64", "2.35", ""),
    ],
)
def test_systems(monkeypatch, system, cpu, release, words):
    """The tags of torch 2.13's wheels: macosx_14_0_arm64, manylinux_2_28 and win_amd64."""
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(platform, "machine", lambda: cpu)
        patch.setattr(platform, "mac_ver", lambda: (release, (), cpu))
        patch.setattr(platform, "libc_ver", lambda: ("glibc" if system == "linux" else "", release))
        fault = platforms.system_fault()
    assert words in fault and bool(fault) == bool(words)


def test_every_pin_accepts_the_oldest_python():
    """Debian 12 has 3.11.2."""
    pins = (ROOT / "constraints.txt").read_text().lower().splitlines()
    pinned = [d for d in metadata.distributions() if f"{d.name}=={d.version}".lower() in pins]
    assert len(pinned) > 100
    assert [
        d.name
        for d in pinned
        if "3.11.0" not in SpecifierSet(d.metadata.get("Requires-Python", ""))
    ] == []

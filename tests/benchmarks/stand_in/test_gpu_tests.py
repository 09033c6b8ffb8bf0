"""The GPU tests over the stand-in driver: ours pass, and faulty ones fail."""

import os
from xml.etree import ElementTree

import pytest

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
from benchmarks import gpu_report
from benchmarks.stand_in import ahead
from flashcourse import gpus
from flashcourse.lab.devices import Device
from tests.support.paths import ROOT

pytestmark = pytest.mark.ci
H100 = gpus.gpu("H100")

KERNELS = """
import pytest, torch, triton, triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

@triton.jit
def fill(x, N: tl.constexpr):
    tl.store(x + tl.arange(0, N), 1.0)

@triton.jit
def square(x, N: tl.constexpr):
    at = x + tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)
    total = tl.zeros([128, 128], tl.float32)
    for i in tl.range(0, 64, num_stages=N):
        total += tl.dot(tl.load(at + i * 16384), tl.load(at + i * 32768))
    tl.store(at, total)

@triton.jit
def clear(x):
    x.store([0, 0], tl.zeros([16, 16], tl.float16))

def filled(n=16, grid=(1,)):
    x = torch.empty(n, device="cuda")
    fill[grid](x, n)
    torch.testing.assert_close(x, torch.ones(n, device="cuda"))
    return x

def halves():
    return torch.empty(128, 128, dtype=torch.float16, device="cuda")
"""

FAULTS = """
def test_right():
    assert filled().is_cuda

def test_compile_error_after_a_comparison():
    filled()
    filled(17)

def test_grid():
    filled(grid=(1, 1, 70_000))

def test_tensor_map():
    x = TensorDescriptor.from_tensor(halves(), [16, 16])
    x.strides = [20, 1]
    clear[(1,)](x)

def test_shared_memory():
    square[(1,)](halves(), 8)

def test_shared_memory_that_the_autotuner_would_hide():
    triton.autotune([triton.Config({"N": n}) for n in (1, 8)], [])(square)[(1,)](halves())

def test_python_error():
    filled().no_such_method()

def test_shape():
    torch.testing.assert_close(filled(), torch.ones(15))

def test_no_launch():
    pass
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """A cold one, since the autotuner does not launch what it has timed before."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def outcomes(folder, tmp_path):
    """Each test's kind of outcome and its message, and all that pytest printed."""
    junit = tmp_path / "junit.xml"
    with ahead.pytest_over_stand_in(folder, H100, f"--junitxml={junit}", "--tb=short") as child:
        status, printed = child.wait(1800), child.close().output
    assert status in (0, 1), printed
    found = {}
    for case in ElementTree.parse(junit).iter("testcase"):
        parts = [(part.tag, part.get("message")) for part in case]
        found[case.get("classname"), case.get("name")] = parts[0] if parts else ("passed", "")
    return found, printed


def test_every_gpu_test_launches_its_kernels_or_says_why_not(tmp_path):
    found, printed = outcomes(ROOT / "tests" / "gpu", tmp_path)
    excused = {test for test, (_, why) in found.items() if why.startswith("needs a real GPU: ")}
    assert {found[test][0] for test in found.keys() - excused} == {"passed"}, printed


def test_each_kind_of_fault_fails(tmp_path):
    (tmp_path / "test_faults.py").write_text(KERNELS + FAULTS)
    found, printed = outcomes(tmp_path / "test_faults.py", tmp_path)
    found = {name.removeprefix("test_"): outcome for (_, name), outcome in found.items()}
    assert found.pop("right") == ("passed", ""), printed
    causes = {
        "compile_error_after_a_comparison": "CompilationError",
        "grid": "a grid of (1, 1, 70000)",
        "tensor_map": "multiples of 16 bytes",
        "shared_memory": "out of resource: shared memory",
        "shared_memory_that_the_autotuner_would_hide": "square cannot run on this GPU with N: 8",
        "python_error": "AttributeError",
        "shape": "'shape' do not match",
        "no_launch": "launched no Triton kernel",
    }
    for name, cause in causes.items():
        assert found[name][0] == "failure" and cause in found[name][1], printed


@pytest.fixture
def sizes(tmp_path):
    """Three tests with a kernel each, of which the last does not compile."""
    test = "@pytest.mark.parametrize('n', [16, 32, 17])\ndef test_size(n):\n    filled(n)\n"
    (tmp_path / "test_sizes.py").write_text(KERNELS + test)
    return tmp_path / "test_sizes.py"


def test_the_report_fills_the_usual_cache_for_its_gpu(sizes, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(4))
    said = gpu_report.compile_tests(sizes, Device("cuda:0", "unlisted", capability=86), tmp_path)
    assert said.startswith("4 processes") and " 1 failed" in said
    assert "test_size[17]" in (tmp_path / "gpu-compile.log").read_text()
    assert [".target sm_86" in ptx.read_text() for ptx in cache.glob("*/fill.ptx")] == [True] * 2


def test_compiling_ahead_never_holds_up_the_report(sizes, tmp_path, monkeypatch):
    (trouble,) = ahead.compile_tests(sizes, H100, 1, limit_seconds=0)
    assert trouble.endswith("Out of time.")
    unknown = Device("cuda:0", "unlisted", capability=70)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))
    assert "not compiled ahead: no GPU" in gpu_report.compile_tests(sizes, unknown, tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(2))
    assert "only 2 cores" in gpu_report.compile_tests(sizes, unknown, tmp_path)

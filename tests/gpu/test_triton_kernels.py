"""The lessons' reference kernels and the tuned pair, compiled and run on a GPU."""

import pytest
import torch

from tests.support.kernels import DEVICE, assert_accurate, lesson_module

# isort: split
from flashcourse import workbench
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.attention_kernels.passes import BACKWARD, FORWARD
from flashcourse.cli.doctor.kernel import double
from flashcourse.workbench.reference import expected
from flashcourse.workbench.tracer import trace
from flashkernels import attention
from flashkernels.backward import backward
from flashkernels.forward import forward

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")]

# Every case compiles kernels of its own, so each one tries several things.
CASES = [
    Batch.of((2, 3, 1024, 64), torch.bfloat16, causal=True),
    Batch.of((1, 2, 777, 128), torch.bfloat16, causal=True),
    Batch.of((2, 2, 300, 64), torch.float16, layout=1),
    Batch.of((1, 2, 131, 32), torch.float16, scores="low"),
    Batch.of((1, 2, 200, 128), torch.float32, causal=True, scores="spread"),
    Batch.of((2, 1, 1, 16), torch.float32),
]


@pytest.fixture(autouse=True)
def leased(monkeypatch):
    """A card, made current, so that DEVICE means it. Tuning has its tests in test_tuned_kernels.py."""
    monkeypatch.setenv("FLASHCOURSE_AUTOTUNE", "0")
    with workbench.card():
        yield


@pytest.fixture(scope="module")
def lessons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lessons")
    return lesson_module("05_triton_forward", folder), lesson_module("06_triton_backward", folder)


@pytest.mark.parametrize(
    ("pair", "case"),  # test_tuned_kernels.py has the likes of the first two
    [*(("reference", case) for case in CASES), *(("tuned", case) for case in CASES[2:])],
    ids=str,
)
def test_values(lessons, pair, case):
    if case.dtype == torch.bfloat16 and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("bf16 needs sm_80")
    reference = lessons[0].triton_attention, lessons[1].triton_attention_backward
    functions = reference if pair == "reference" else (forward, backward)
    for function, which in zip(functions, (FORWARD, BACKWARD), strict=True):
        assert_accurate(function, which, case, DEVICE)


def test_add_and_matmul(lessons):
    a, b = torch.randn(2, 150, 70, device=DEVICE)
    added = lessons[0].triton_add(a.flatten(), b.flatten())
    torch.testing.assert_close(added, (a + b).flatten(), atol=0, rtol=0)
    exact = (a.double() @ b.double().T).float()
    torch.testing.assert_close(lessons[0].triton_matmul(a, b.T), exact, atol=1e-4, rtol=0)


def test_the_doctors_kernel():
    x = torch.arange(64, device=DEVICE)
    double[(1,)](x, N=len(x))
    torch.testing.assert_close(x, torch.arange(0, 128, 2, device=DEVICE))


def test_the_tuned_gradients_are_right_and_repeat_bit_for_bit():
    q, k, v, do = (x.to(DEVICE) for x in Batch.of((2, 2, 1024, 64), torch.float16).values())
    exact, allowed = expected(q, k, v, do, causal=True)
    inputs = [x.requires_grad_() for x in (q, k, v)]
    first, second = (torch.autograd.grad(attention(*inputs, True), inputs, do) for _ in range(2))
    for name, one, other in zip(BACKWARD.outputs, first, second, strict=True):
        assert torch.equal(one, other)
        assert (one - exact[name]).abs().max() <= allowed[name]


def test_one_kernel_is_traced_and_run_in_turn(lessons):
    q, k, v, _ = Batch.of((1, 1, 128, 64), torch.float16).values()
    traced = trace(lessons[0].triton_attention, q, k, v)
    o, _ = lessons[0].triton_attention(*(x.to(DEVICE) for x in (q, k, v)))
    assert traced.flops == 4 * 128 * 128 * 64
    torch.testing.assert_close(o.cpu(), traced.result[0], atol=2e-3, rtol=0)

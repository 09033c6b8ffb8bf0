"""What notebook 15 promises of its implementations of attention, and of the inputs that it reads."""

import pytest
import torch

from tests.support import kernels  # noqa: F401  (it starts Triton, or skips)

# isort: split
from flashcourse.checks.bugs import implementations, returned
from flashcourse.core.calls import run
from flashcourse.probes import inputs
from flashcourse.workbench import reference


def error_over_bound(attention, q, k, v):
    exact = reference.batched(q.double(), k.double(), v.double())
    bound = torch.finfo(v.dtype).eps * v.abs().max().item()
    return (attention(q, k, v) - exact).abs().max().item() / bound


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("n", "T", "d"), [(1, 1, 1), (2, 2, 128), (7, 256, 80), (60, 60, 16)])
@pytest.mark.parametrize("gain", [0, 1, 8])
def test_right_implementations_keep_to_the_lessons_bound(dtype, n, T, d, gain):
    torch.manual_seed(0)
    q, k = gain * torch.randn(2, 4, n, d).to(dtype), gain * torch.randn(2, 2, T, d).to(dtype)
    for v in (torch.randn(k.shape), torch.randn(k.shape).sign(), 1000 + torch.randn(k.shape)):
        for seed in (0, 1):
            for name, attention in implementations.right(seed).items():
                assert error_over_bound(attention, q, k, v.to(dtype)) <= 1, name


def test_no_two_right_implementations_round_alike():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 2, 64, 32).half()
    results = [attention(q, k, v) for attention in implementations.right().values()]
    assert len(torch.stack(results).unique(dim=0)) == len(results) == 7


def test_an_ordinary_test_catches_only_the_loss_of_accuracy():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 4, 64, 64).half()
    planted = implementations.PLANTED.items()
    assert [n for n, bug in planted if not error_over_bound(bug.attention, q, k, v) <= 2] == [8]


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.T, lambda x: x[1:, 1::2], lambda x: x[2].expand(3, 6)]
)
def test_a_tensor_comes_back_with_its_strides(view):
    x = view(torch.arange(24.0).reshape(4, 6))
    got = returned.tensor(run(lambda: x, inputs.made), "x", "MN", [x.dtype], 24, any_strides=True)
    assert torch.equal(got, x) and got.stride() == x.stride()


def test_only_the_shape_of_a_large_tensor_is_sent():
    described = run(lambda: torch.empty(2**13, 2**13), inputs.made)
    assert described == {"shape": (2**13, 2**13), "strides": (2**13, 1), "memory": None}

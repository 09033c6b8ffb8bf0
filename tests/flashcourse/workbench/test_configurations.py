"""Running an autotuned kernel under each of its configurations."""

import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl

from flashcourse.workbench import configurations


@triton.jit
def fill(x, n, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1.0)


def fitting(configs, named_args, **kwargs):
    return [config for config in configs if config.kwargs["BLOCK"] <= named_args["n"]]


def filled(n, *kernels):
    x = torch.zeros(len(kernels), n)
    for row, kernel in zip(x, kernels, strict=True):
        kernel(row, n)
    return x.sum(1).tolist()


def tuned(*blocks):
    configs = [triton.Config({"BLOCK": block}, num_warps=1, num_stages=1) for block in blocks]
    return triton.autotune(configs, ["n"], {"early_config_prune": fitting})(fill)[(1,)]


def test_each_configuration_that_pruning_leaves_is_run():
    assert configurations.results(filled, 4, tuned(2, 8, 4)) == {
        "BLOCK=2, num_warps=1, num_stages=1": [2],
        "BLOCK=4, num_warps=1, num_stages=1": [4],
    }


def test_every_configuration_of_every_kernel_is_run():
    found = configurations.results(filled, 16, tuned(1, 2), tuned(4, 8, 16))
    assert list(found.values()) == [[1, 4], [2, 8], [1, 16]]


def test_a_function_with_no_autotuned_kernel_is_called_once():
    assert configurations.results(filled, 4) == {"no autotuned kernel": []}

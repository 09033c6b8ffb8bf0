import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks import stand_in
from flashcourse import workbench
from tests.support.copy_kernel import copy, copy_kernel

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the real driver is loaded")


@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)


@triton.jit
def copy_block(x, y):
    y.store([0, 0], x.load([0, 0]))


def described(rows, columns):
    x = torch.zeros(rows, columns)
    return TensorDescriptor.from_tensor(x, [rows, columns])


def test_a_launch_is_logged_and_computes_nothing():
    x = torch.ones(10)
    with stand_in.driver("H100") as seen:
        y = copy(x, torch.zeros(10))
    with stand_in.driver("H100") as later:
        copy(x, programs=5)
    assert [(each.name, each.grid, each.threads) for each in seen.launches] == [
        ("copy_kernel", (3, 1, 1), 128)
    ]
    assert (seen.count, later.count, later.launches[0].grid) == (1, 1, (5, 1, 1))
    assert not y.any()
    assert copy(x).all(), "afterwards, launches are interpreted again"


def test_too_large_a_grid_is_refused():
    x = torch.ones(10)
    with stand_in.driver("H100") as seen:
        copy_kernel[1, 65535](x, x, 10, 0, 4)
        with pytest.raises(RuntimeError, match=r"copy_kernel has a grid of \(1, 65536, 1\)"):
            copy_kernel[1, 65536](x, x, 10, 0, 4)
    assert seen.count == 1


def test_shared_memory_is_limited_as_on_the_gpu_named():
    x = described(128, 256)
    with stand_in.driver("H100") as seen:
        copy_block[(1,)](x, x)
    assert seen.launches[0].shared_bytes >= 128 * 2**10
    with stand_in.driver("RTX 5090"), pytest.raises(triton.OutOfResources, match="101376"):
        copy_block[(1,)](x, x)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"strides": [257, 1]}, "multiples of 16 bytes"),
        ({"base": torch.zeros(8)[1:]}, "aligned to 16 bytes"),
        ({"shape": [0, 256]}, "sizes are 1 to"),
    ],
)
def test_a_tensor_map_that_breaks_a_rule_is_refused(change, rule):
    x = described(128, 256)
    vars(x).update(change)
    with stand_in.driver("H100") as seen, pytest.raises(RuntimeError, match=rule):
        copy_block[(1,)](x, x)
    assert seen.count == 0


def test_each_configuration_is_timed_and_only_the_stand_in_reads_the_timings(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    configs = [triton.Config({"BLOCK": block}) for block in (32, 64)]
    grids = []
    for _ in range(2):
        tuned = triton.autotune(configs, [], cache_results=True)(fill)
        with stand_in.driver("H100") as seen:
            tuned[lambda meta: (128 // meta["BLOCK"],)](torch.zeros(128))
        grids.append({each.grid[0] for each in seen.launches})
    assert grids == [{4, 2}, {4}]
    (key,) = tuned.cache
    with workbench.simulated_gpu("H100"):  # the same target, under another driver
        assert not tuned.check_disk_cache(key, configs, lambda: None)


def test_the_tracer_still_interprets():
    with stand_in.driver("H100") as seen:
        traced = workbench.tracer.trace(copy, torch.ones(10))
    assert traced.result.all() and seen.count == 0


def test_blocks_do_not_nest():
    with stand_in.driver("H100"), pytest.raises(RuntimeError, match="do not nest"):
        stand_in.driver("A100").__enter__()

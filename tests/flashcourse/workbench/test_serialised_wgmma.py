"""ptxas's warning of a serialised wgmma is passed on, wherever the binary came from."""

import contextlib

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl

from flashcourse.workbench import compiler
from flashcourse.workbench.internals import ptxas

pytestmark = pytest.mark.slow


def products(x, out, n, PRINTS: tl.constexpr):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    total = tl.zeros([64, 64], tl.float32)
    for i in range(n):
        block = tl.load(x + i * 4096 + tile)
        total = tl.dot(block, block, total)
        if PRINTS:  # no wgmma may be in flight across a call
            tl.device_print("i", i)
    tl.store(out + tile, total)


def build(prints):
    """With a new kernel each time, so that only the cache on disk can remember it."""
    x = torch.empty(4, 64, 64, dtype=torch.float16)
    (built,) = compiler.build("sm_90", triton.jit(products)[(1,)], x, x.float(), 4, prints)
    return built


@pytest.fixture
def assemblies(monkeypatch, tmp_path):
    """Grows whenever ptxas is run for its log. Triton's cache starts empty."""
    runs, assemble = [], ptxas._assemble
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(ptxas, "_assemble", lambda *args: runs.append(1) or assemble(*args))
    return runs


@pytest.mark.parametrize("prints", [False, True])
def test_it_is_found_in_one_compilation_and_kept_in_the_cache(assemblies, capsys, prints):
    for built in build(prints), build(prints):
        assert (built.matrix_instruction, built.serialised) == ("wgmma", prints)
        assert ("wgmma, serialised" in compiler.table([built])) == prints
    assert len(assemblies) == 1 and not capsys.readouterr().out


def test_it_is_found_in_a_binary_that_was_cached_with_no_log(assemblies, monkeypatch):
    monkeypatch.setattr(ptxas, "logged", contextlib.nullcontext)
    assert build(True).serialised and len(assemblies) == 1

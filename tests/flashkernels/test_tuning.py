"""The tuned kernels' candidates as the compiler sees them, and the choice among them."""

import collections
import functools
import os
import types
from unittest import mock

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton

from benchmarks.tuned_counts import FLEX_TILES, compiled
from flashcourse.workbench import compiler, launching
from flashcourse.workbench.internals import compiling
from flashcourse.workbench.internals.layout import find, replaced
from flashcourse.workbench.layouts import laid_out
from flashkernels import attention, cards, tuning
from flashkernels.backward import backward
from flashkernels.decoding import decode, default_splits
from flashkernels.forward import forward, forward_kernel
from flashkernels.tilings import Tiling, candidates, decoding_candidates
from tests.support import tuned

pytestmark = pytest.mark.slow
ARCHS = [80, 89, 90, 100, 120]  # sm_86 has the lists, the instructions and the limit of sm_89
INSTRUCTIONS = {90: "wgmma", 100: "tcgen05"}
HARDEST = {"window": 100, "kv_heads": 1}


def driver(arch):
    """It only names a target. Under the simulated GPU's own driver, a warm-up would compile nothing."""
    target = find("backends.compiler:GPUTarget")("cuda", arch, 32)
    return mock.Mock(**{"get_current_target.return_value": target, "get_current_device.return_value": f"sm_{arch}"})  # fmt: skip


def like(d, dtype=torch.bfloat16):
    return torch.empty(d, dtype=dtype)


def each(listed):
    return [(kernel, tiling) for kernel, some in listed._asdict().items() for tiling in some]


def decoding(make, arch, tiling, page, dtype=torch.bfloat16):
    _, arguments = tuned.paged([600], 4, 1, 128, page, dtype)
    return make(f"sm_{arch}", decode, *arguments, 2, arch, tiling=tiling)


def assert_fit(found, arch):
    limit = compiler.shared_limit_bytes(f"sm_{arch}")
    assert found and [each for each in found if each.shared_bytes > limit] == []


@pytest.mark.parametrize(("arch", "kernel"), [(89, "forward"), (90, "dq"), (90, "dkdv")])
def test_the_first_candidates_keep_two_blocks_on_an_sm_and_their_loops_in_registers(arch, kernel):
    built = compiled(compiler.build, arch, 64, kernel, getattr(candidates(like(64), arch), kernel)[0])  # fmt: skip
    clear, masked = built.loops
    assert built.resident.blocks >= 2 and built.matrix_instruction == INSTRUCTIONS.get(arch, "mma")
    assert clear.async_copies and not clear.spills
    assert clear.mix["compare and select"] < masked.mix["compare and select"] / 4


def test_a_kernel_compiled_for_one_distance_between_rows_is_not_used_for_another():
    wide, calls = torch.empty(1, 1, 64, 32, dtype=torch.float16), []
    with launching.handled_by(calls.append):
        for q in (wide[..., :16], wide[..., :16].contiguous(), wide[..., 16:]):
            forward(q, q, q, tiling=Tiling(16, 16, 4, 1))
    first, other, again = (compiling.compile_for(call, 89).ptx for call in calls)
    assert first == again != other


def test_packing_decoding_and_specialised_warps_compile():
    """The quick sample of what follows, which also runs on each release of Triton."""
    first = candidates(like(64), 89).dkdv[0]
    assert_fit([compiled(compiler.demands, 89, 64, "dkdv", first, packed=True, **HARDEST)], 89)
    assert_fit(decoding(compiler.demands, 89, None, 256), 89)
    (tiling,) = [tiling for tiling in candidates(like(64), 100).forward if tiling.specialised]
    built = compiled(compiler.build, 100, 64, "forward", tiling, **HARDEST)
    assert built.fits and built.warps > tiling.warps


@pytest.mark.ci
@pytest.mark.parametrize("d", [64, 128])
@pytest.mark.parametrize("arch", ARCHS)
def test_every_candidate_compiles_and_fits(arch, d):
    listed = each(candidates(like(d), arch))
    for kernel, tiling in listed:
        built = compiled(compiler.build, arch, d, kernel, tiling, **HARDEST)
        assert built.fits and built.matrix_instruction == INSTRUCTIONS.get(arch, "mma"), built
    by_pointers = [pair for pair in each(candidates(like(d), arch, False)) if pair not in listed]
    for pair in by_pointers:
        assert_fit([compiled(compiler.demands, arch, d, *pair, packed=True, **HARDEST)], arch)


@pytest.mark.ci
@pytest.mark.parametrize("arch", ARCHS)
def test_every_decoding_candidate_compiles_and_fits(arch):
    for turn, tiling in enumerate(decoding_candidates(like(128), arch), arch):
        assert_fit(decoding(compiler.demands, arch, tiling, (16, 256)[turn % 2]), arch)


@pytest.mark.ci
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_the_small_tiles_fit_the_smallest_card(dtype):
    for pair in each(candidates(like(128, dtype), 75)):
        assert_fit([compiled(compiler.demands, 75, 128, *pair, dtype=dtype, **HARDEST)], 75)
    assert_fit(decoding(compiler.demands, 75, None, 16, dtype), 75)


@pytest.mark.ci
@pytest.mark.parametrize("arch", [89, 90])
def test_sizes_of_one_and_odd_strides_compile(arch):
    """Triton makes a constant of an argument that is 1, and the interpreter does not."""

    def launches():
        for tensors in (
            tuned.heads(1, 1, 1, 1, 1, 16),
            laid_out(2, *tuned.heads(2, 2, 1, 1, 9, 32)),
        ):
            backward(*tensors[:3], *forward(*tensors[:3], arch=arch), tensors[3], arch=arch)
        q, options = torch.ones(1, 1, 1, 16).half(), {"cu_seqlens": torch.tensor([0]), "arch": arch}
        backward(q, q, q, *forward(q, q, q, **options), q, **options)
        decode(q[0], q, q, torch.tensor([[0]]), torch.tensor([1]), 1, arch)

    found = compiler.demands(f"sm_{arch}", launches)
    assert_fit(found, arch)
    assert len({each.kernel for each in found}) == 4


@pytest.mark.parametrize(("arch", "d"), FLEX_TILES)
def test_the_lists_hold_the_tiles_that_flex_attention_ships(arch, d, monkeypatch):
    shipped = pytest.importorskip("torch._inductor.template_heuristics.triton")
    if not torch.__version__.startswith("2.13."):
        pytest.skip("the lists were made for torch 2.13")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: divmod(arch, 10))
    theirs = shipped.CUDAConfigHeuristic()
    (ahead,) = theirs.get_flex_attn_fwd_configs(d, torch.bfloat16)
    (back,) = theirs.get_flex_attn_bwd_configs(d, torch.bfloat16)
    (step,) = theirs.get_flex_decode_configs(d, torch.bfloat16)
    assert FLEX_TILES[arch, d] == (
        Tiling(ahead.block_m, ahead.block_n, ahead.num_warps, ahead.num_stages),
        Tiling(back.block_m2, back.block_n2, back.num_warps, back.num_stages),
        Tiling(back.block_m1, back.block_n1, back.num_warps, back.num_stages),
    )
    for tiling, listed in zip(FLEX_TILES[arch, d], candidates(like(d), arch, False), strict=True):
        assert tiling in listed
    assert Tiling(16, step.block_n, step.num_warps, step.num_stages) in decoding_candidates(like(d), arch)  # fmt: skip


def test_splits_fill_the_card_but_are_never_tiny():
    assert [default_splits(programs, 32768, 100) for programs in (1, 80, 8000)] == [128, 10, 1]
    assert default_splits(1, 100, 100) == 1


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """Triton's own autotuner and cache, on interpreted kernels. The times are made up: 64 rows win."""
    tuner, launches, timings = find("runtime.autotuner:Autotuner"), [], []

    def milliseconds(call, quantiles):
        call()
        timings.append(launches.pop())
        return [timings[-1]] * 3

    def launch(call):
        launches.append(call.kwargs["BLOCK_Q"])
        launching._guarded(call)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("FLASHCOURSE_AUTOTUNE", raising=False)
    monkeypatch.setattr(tuner, "run", tuner.run.__wrapped__)
    for name, value in {"_chosen": {}, "_may_time": lambda q: True, "_milliseconds": milliseconds}.items():  # fmt: skip
        monkeypatch.setattr(tuning, name, value)
    monkeypatch.setattr(tuning, "_compile_together", lambda *arguments: None)
    with replaced(find("runtime:driver"), _active=driver(90)), launching.handled_by(launch):  # fmt: skip
        yield types.SimpleNamespace(launches=launches, timings=timings)
    tuning.key.cache_clear()


def test_the_fastest_is_chosen_once_and_found_again_on_disk(timed):
    q, k, v, _ = tuned.heads(1, 1, 1, 70, 70, 16)
    for forget in (False, False, True):
        if forget:
            tuning._chosen.clear()
        tuned.assert_as_plain([forward(q, k, v, True, 90)[0]], q, k, v, causal=True)
    assert (timed.timings, timed.launches) == ([128, 128, 64], [64] * 3)


def test_each_kind_of_call_and_each_card_is_timed_afresh(timed, monkeypatch):
    def times(T=20, d=16, **options):
        before = len(timed.timings)
        attention(*tuned.heads(1, 1, 1, T, T, d)[:3], **options)
        return len(timed.timings) > before

    assert [times(), times(T=64), times(scale=2)] == [True, False, False]
    assert [times(T=65), times(d=32), times(causal=True), times(window=3)] == [True] * 4
    tuning.key.cache_clear()
    monkeypatch.setattr(tuning, "card_of", lambda device: cards.CardFacts("another", 89, 1, 1))
    assert times()


def test_gradients_are_right_after_every_candidate_has_run_on_the_same_buffers(timed):
    tensors = tuned.heads(1, 2, 1, 70, 70, 16)
    got = tuned.with_gradients(functools.partial(attention, causal=True), *tensors)
    tuned.assert_as_plain(got, *tensors, causal=True)
    assert len(timed.timings) == len(each(candidates(tensors[0])))


def test_timing_can_be_turned_off(timed, monkeypatch):
    q = torch.ones(1, 1, 4, 16).half()
    attention(q, q, q)
    with monkeypatch.context() as patch:
        patch.setitem(os.environ, "FLASHCOURSE_AUTOTUNE", "0")
        attention(q, q, q)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    attention(q, q, q)
    assert timed.launches == [64, 128, 128]


def test_candidates_compile_side_by_side_and_an_error_does_not_stick(monkeypatch):
    """The timing that would follow is left out, as it needs a GPU."""
    q, calls = torch.empty(1, 2, 2048, 16, dtype=torch.float16), []
    with launching.handled_by(calls.append):
        forward(q, q, q)
    arguments = {name: x for name, x in calls[0].kwargs.items() if not name.startswith(("BLOCK", "num_"))}  # fmt: skip
    monkeypatch.setattr(triton, "autotune", mock.MagicMock())
    monkeypatch.setattr(tuning, "_may_time", lambda q: True)
    monkeypatch.setattr(tuning, "_chosen", {})
    monkeypatch.delenv("FLASHCOURSE_AUTOTUNE", raising=False)
    monkeypatch.setattr(forward_kernel.fn, "device_caches", collections.defaultdict(forward_kernel.fn.create_binder))  # fmt: skip
    good = Tiling(16, 16, 4, 1), Tiling(32, 16, 4, 1)
    with replaced(find("runtime:driver"), _active=driver(89)):
        with pytest.raises(triton.CompilationError):
            tuning.launch(
                forward_kernel, calls[0].grid, (Tiling(24, 16, 4, 1), good[0]), **arguments
            )
        forward_kernel.fn.device_caches.clear()
        tuning.launch(forward_kernel, calls[0].grid, good, **arguments)
        binaries = forward_kernel.fn.device_caches["sm_89"][0].values()
    assert len({binary.asm["cubin"] for binary in binaries}) == 2

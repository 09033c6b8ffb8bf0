"""The choice among the candidates."""

import collections
import functools
import types
from unittest import mock

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton

from benchmarks.stand_in.tuned import as_on, forget
from flashcourse.workbench import launching
from flashcourse.workbench.internals.layout import find, replaced
from flashkernels import attention, packed_attention, paged_decode, tuning
from flashkernels.forward import _plan, forward, forward_kernel
from tests.support import tuned

pytestmark = pytest.mark.slow


def driver(arch):
    """It only names a target. Under the simulated GPU's own driver, a warm-up would compile nothing."""
    target = find("backends.compiler:GPUTarget")("cuda", arch, 32)
    return mock.Mock(**{"get_current_target.return_value": target, "get_current_device.return_value": f"sm_{arch}"})  # fmt: skip


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """Triton's own autotuner and cache, on interpreted kernels, as on an A100.

    The times are made up: fewer rows win, and a launch that adds to dQ takes `atomic_ms`.
    """
    tuner = find("runtime.autotuner:Autotuner")
    seen = types.SimpleNamespace(launches=[], timed=[], timings=[], atomic_ms=10**6)

    def milliseconds(call, quantiles):
        call()
        launch = seen.launches.pop()
        seen.timed.append(launch)
        is_atomic = launch.name == "dkdv_kernel" and launch.kwargs["DQ_SUM"] is not None
        seen.timings.append(seen.atomic_ms if is_atomic else launch.kwargs["BLOCK_Q"])
        return [seen.timings[-1]] * 3

    def launch(call):
        seen.launches.append(call)
        launching._guarded(call)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("FLASHCOURSE_AUTOTUNE", raising=False)
    monkeypatch.setattr(tuner, "run", tuner.run.__wrapped__)
    monkeypatch.setattr(tuning, "_milliseconds", milliseconds)
    monkeypatch.setattr(tuning, "_compile_together", lambda *arguments: None)
    with (
        as_on("A100"),
        replaced(find("runtime:driver"), _active=driver(80)),
        launching.handled_by(launch),
    ):
        yield seen


def rows(launches):
    return [call.kwargs["BLOCK_Q"] for call in launches]


def test_the_fastest_is_chosen_once_and_found_again_on_disk(timed):
    q, k, v, _ = tuned.heads(1, 1, 1, 70, 70, 16)
    for new_process in (False, False, True):
        if new_process:
            forget()
        tuned.assert_as_plain([attention(q, k, v, True)], q, k, v, causal=True)
    assert (timed.timings, rows(timed.launches)) == ([128, 128, 64], [64] * 3)


def test_each_kind_of_call_and_each_gpu_is_timed_afresh(timed, monkeypatch):
    monkeypatch.setattr(launching, "_guarded", lambda call: None)

    def times(B=1, T=20, d=16, **options):
        before = len(timed.timings)
        attention(*tuned.heads(B, 1, 1, T, T, d)[:3], **options)
        return len(timed.timings) > before

    assert [times(), times(T=64), times(scale=2), times(B=107)] == [True, False, False, False]
    assert [times(T=65), times(d=32), times(causal=True), times(window=3), times(softcap=9)] == [True] * 5  # fmt: skip
    # The A100 has 108 SMs.
    assert [times(B=108), times(B=400), times(B=432), times(B=2000)] == [True, False, True, False]
    with as_on("RTX 4090"):
        assert times()


@pytest.mark.parametrize(("atomic_ms", "kernels"), [(1, ["prepare", "dkdv", "finish"]), (10**6, ["dq", "dkdv"])])  # fmt: skip
def test_the_faster_backward_method_is_chosen_and_right_from_the_first_call(timed, atomic_ms, kernels):  # fmt: skip
    timed.atomic_ms, tensors = atomic_ms, tuned.heads(1, 2, 1, 40, 40, 16)
    for _ in range(2):
        timed.launches.clear()
        got = tuned.with_gradients(functools.partial(attention, causal=True), *tensors)
        tuned.assert_as_plain(got, *tensors, causal=True)
    assert [call.name.removesuffix("_kernel") for call in timed.launches] == ["forward", *kernels]


def test_decoding_is_timed_on_full_sequences_even_in_a_warm_up_with_no_keys(timed):
    dense, arguments = tuned.paged([20, 3], 1, 1, 16, 16)
    assert not paged_decode(*arguments[:4], torch.zeros_like(arguments[4])).any()
    assert {tuple(call.kwargs["LENGTHS"].tolist()) for call in timed.timed} == {(48, 48)}
    assert sorted(timed.timed[0].kwargs["TABLE"].flatten().tolist()) == list(range(6))
    tuned.assert_each_paged(paged_decode(*arguments), dense)


def test_longest_lengths_of_one_class_share_a_plan(timed):
    tensors, cu_seqlens = tuned.packed([3], 1, 1, 16)
    for longest in (70, 200, 256):
        packed_attention(*tensors[:3], cu_seqlens, max_seqlen=longest)
    assert _plan.cache_info().currsize == 1


@pytest.mark.parametrize("how", ["environment", "deterministic", "capture"])
def test_without_timing_the_first_candidates_run_and_nothing_is_atomic(timed, how, monkeypatch):
    monkeypatch.setattr(launching, "_guarded", lambda call: None)
    timed.atomic_ms, tensors = 1, tuned.heads(1, 1, 1, 4, 4, 16)
    if how == "environment":
        monkeypatch.setenv("FLASHCOURSE_AUTOTUNE", "0")
    elif how == "capture":
        monkeypatch.setattr(tuning, "may_time", lambda: False)
    else:
        tuned.with_gradients(attention, *tensors)  # an earlier choice does not count
        monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    timed.launches.clear()
    tuned.with_gradients(attention, *tensors)
    assert rows(timed.launches) == [128, 128, 64] and timed.launches[2].kwargs["DQ_SUM"] is None


def test_candidates_compile_side_by_side_and_an_error_does_not_stick(monkeypatch):
    """The timing that would follow is left out."""
    q, calls = torch.empty(1, 2, 2048, 16, dtype=torch.float16), []
    with launching.handled_by(calls.append):
        forward(q, q, q)
    arguments = {name: x for name, x in calls[0].kwargs.items() if not name.startswith(("BLOCK", "num_"))}  # fmt: skip
    monkeypatch.setattr(forward_kernel.fn, "device_caches", collections.defaultdict(forward_kernel.fn.create_binder))  # fmt: skip
    monkeypatch.setattr(triton, "autotune", mock.Mock(return_value=lambda kernel: collections.defaultdict(mock.Mock)))  # fmt: skip

    def choose(*sizes):
        configs = [triton.Config({"BLOCK_Q": size, "BLOCK_K": 16}, num_stages=1) for size in sizes]
        tuning.choose(forward_kernel, calls[0].grid, configs, arguments, {})

    with replaced(find("runtime:driver"), _active=driver(89)):
        with pytest.raises(triton.CompilationError):
            choose(24, 16)
        forward_kernel.fn.device_caches.clear()
        choose(16, 32)
        binaries = forward_kernel.fn.device_caches["sm_89"][0].values()
    assert len({binary.asm["cubin"] for binary in binaries}) == 2

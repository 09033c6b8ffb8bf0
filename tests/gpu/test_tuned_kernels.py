"""The tuned kernels' options, candidates and autotuner, compiled and run on a GPU."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.kernels import DEVICE

# isort: split
from benchmarks.stand_in.tuned import forget
from flashcourse import workbench
from flashkernels import attention, packed_attention, paged_attention, paged_decode, tuning
from flashkernels.backward import backward
from flashkernels.forward import forward
from flashkernels.gpus import gpu_of
from flashkernels.paged import paged
from flashkernels.tilings import candidates, paged_candidates
from tests.support import tuned

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")]


@pytest.fixture
def place(monkeypatch):
    """The dtype and the device. Where it can, a test uses sizes that the report's sweep has compiled."""
    monkeypatch.setenv("FLASHCOURSE_AUTOTUNE", "0")
    forget()
    with workbench.card(alone=True) as device:
        has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        yield torch.bfloat16 if has_bf16 else torch.float16, device


def assert_all_nan(*tensors):
    for x in tensors:
        torch.testing.assert_close(x, torch.full_like(x, torch.nan), equal_nan=True)


@pytest.mark.parametrize("d", [64, 128])
def test_every_candidate_is_right(place, d):
    """The autotuner compares only times, so it would keep a fast one that is miscompiled."""
    q, k, v, do = tuned.heads(2, 3, 3, 528, 528, d, *place)
    listed = candidates(q.dtype, d, gpu_of(q.device).arch)
    for tiling in listed.forward:
        o, lse = forward(q, k, v, True, tiling=tiling)
        tuned.assert_as_plain([o], q, k, v, causal=True, lse=lse)
    methods = [{"atomic_tiling": tiling} for tiling in listed.atomic]
    for dq, dkdv in itertools.zip_longest(listed.dq, listed.dkdv):
        methods.append({"dq_tiling": dq, "dkdv_tiling": dkdv})
    for method in methods:
        gradients = backward(q, k, v, o, lse, do, True, **method)
        tuned.assert_as_plain([o, *gradients], q, k, v, do, causal=True)


@pytest.mark.parametrize(
    ("d", "dv", "option"), [(24, 24, "key_mask"), (192, 128, "sinks"), (256, 256, "softcap")]
)
def test_what_models_need(place, d, dv, option):
    tensors, device = tuned.heads(2, 4, 2, 300, 300, d, *place, dv=dv), place[1]
    positions = torch.arange(300, device=device)
    given = {"key_mask": torch.stack([positions >= 150, positions < 200]), "sinks": positions[:4].float(), "softcap": 2.0}  # fmt: skip
    options = {"causal": True, option: given[option]}
    got = tuned.with_gradients(functools.partial(attention, **options), *tensors)
    tuned.assert_as_plain(got, *tensors, **options)


def test_a_second_call_is_launched_directly_on_its_own_tensors(place):
    tensors = tuned.heads(2, 3, 3, 528, 528, 64, *place)
    for each in (tensors, [x.flip(2) for x in tensors]):
        got = tuned.with_gradients(functools.partial(attention, causal=True), *each)
        tuned.assert_as_plain(got, *each, causal=True)


def test_attention_can_be_a_threads_first_work_on_the_gpu(place):
    q, k, v, _ = tuned.heads(2, 3, 3, 528, 528, 64, *place)
    attention(q, k, v, True)  # its memory is then in the allocator's cache
    with ThreadPoolExecutor(1) as thread:
        o = thread.submit(attention, q, k, v, True).result()
    tuned.assert_as_plain([o], q, k, v, causal=True)


def test_a_window_on_grouped_heads_and_fewer_queries(place):
    tensors, options = tuned.heads(2, 6, 2, 333, 900, 64, *place), {"window": 400, "scale": -0.2}
    got = tuned.with_gradients(functools.partial(attention, **options), *tensors)
    tuned.assert_as_plain(got, *tensors, **options)


def test_packed_sequences(place):
    lengths = [0, 700, 1, 0, 128, 195]
    tensors, cu_seqlens = tuned.packed(lengths, 16, 16, 128, *place)
    attend = functools.partial(packed_attention, cu_seqlens=cu_seqlens, causal=True)
    got = tuned.with_gradients(attend, *tensors)
    tuned.assert_each_sequence(got, tensors, lengths, causal=True)
    cu_seqlens[2] = 2000
    assert_all_nan(*tuned.with_gradients(attend, *tensors))


def test_paged_decoding(place):
    lengths = [3000, 0, 1, 257]
    dense, arguments = tuned.paged(lengths, 32, 8, 128, 256, *place)
    q = arguments[0]
    for tiling in paged_candidates(q.dtype, 128, gpu_of(q.device).arch, 4):
        tuned.assert_each_paged(paged(*arguments, splits=20, tiling=tiling)[0], dense)
    dense, arguments = tuned.paged(lengths, 2, 2, 64, 16, *place)
    tuned.assert_each_paged(paged_decode(*arguments, 1), dense)
    arguments[3][0, 5] = -1
    assert_all_nan(paged_decode(*arguments, 1)[0])


def test_chunked_prefill_with_a_window(place):
    dense, arguments = tuned.paged([900, 1, 300], 8, 2, 64, 16, *place, queries=[200, 1, 300], window=256)  # fmt: skip
    options = {"window": 256, "sinks": torch.ones(8, device=place[1])}
    o, lse = paged_attention(*arguments, return_lse=True, **options)
    tuned.assert_each_paged(o, dense, lse, **options)


def test_more_sequences_than_a_grid_has_on_its_other_axes(place):
    q, k, v, _ = tuned.heads(66_000, 1, 1, 2, 2, 16, *place)
    tuned.assert_as_plain([attention(q, k, v)], q, k, v)


def test_the_choice_is_timed_once_and_never_inside_a_cuda_graph(place, monkeypatch):
    q, k, v, _ = tuned.heads(2, 3, 3, 528, 528, 64, *place)
    if len(candidates(q.dtype, 64, gpu_of(q.device).arch).forward) == 1:
        pytest.skip("this GPU has one candidate")
    attention(q, k, v, True)  # a kernel cannot be loaded during a capture
    monkeypatch.delenv("FLASHCOURSE_AUTOTUNE")
    forget()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = attention(q, k, v, True)
    graph.replay()
    assert not tuning.choices
    tuned.assert_as_plain([captured], q, k, v, causal=True)
    o = attention(q, k, v, True)
    tuned.assert_as_plain([o], q, k, v, causal=True)
    first = dict(tuning.choices)
    forget()
    monkeypatch.setattr(tuning, "_milliseconds", lambda *_, **__: pytest.fail("it was timed again"))
    assert torch.equal(attention(q, k, v, True), o) and tuning.choices == first != {}

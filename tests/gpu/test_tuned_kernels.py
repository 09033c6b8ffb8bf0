"""The tuned kernels' options, candidates and autotuner, compiled and run on a GPU."""

import functools

import pytest
import torch

from tests.support.kernels import DEVICE

# isort: split
from flashcourse import workbench
from flashkernels import attention, packed_attention, paged_decode, tuning
from flashkernels.backward import backward
from flashkernels.decoding import decode
from flashkernels.forward import forward
from flashkernels.tilings import candidates, decoding_candidates
from tests.support import tuned

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")]


@pytest.fixture
def place(monkeypatch):
    """The dtype and the device. Where it can, a test uses sizes that the report's sweep has compiled."""
    monkeypatch.setenv("FLASHCOURSE_AUTOTUNE", "0")
    with workbench.card(alone=True) as device:
        has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        yield torch.bfloat16 if has_bf16 else torch.float16, device


@pytest.mark.parametrize("d", [64, 128])
def test_every_candidate_is_right(place, d):
    """The autotuner compares only times, so it would keep a fast one that is miscompiled."""
    q, k, v, do = tuned.heads(2, 3, 3, 528, 528, d, *place)
    listed = candidates(q)
    for turn in range(max(map(len, listed))):
        ahead, dq, dkdv = (some[turn % len(some)] for some in listed)
        o, lse = forward(q, k, v, True, tiling=ahead)
        gradients = backward(q, k, v, o, lse, do, True, dq_tiling=dq, dkdv_tiling=dkdv)
        tuned.assert_as_plain([o, *gradients], q, k, v, do, causal=True)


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


def test_paged_decoding(place):
    lengths = [3000, 0, 1, 257]
    dense, arguments = tuned.paged(lengths, 32, 8, 128, 256, *place)
    for tiling in decoding_candidates(dense[0]):
        tuned.assert_each_step(decode(*arguments, 20, tiling=tiling), *dense, lengths)
    dense, arguments = tuned.paged(lengths, 2, 2, 64, 16, *place)
    tuned.assert_each_step(paged_decode(*arguments, 1), *dense, lengths)


def test_more_sequences_than_a_grid_has_on_its_other_axes(place):
    q, k, v, _ = tuned.heads(66_000, 1, 1, 2, 2, 16, *place)
    tuned.assert_as_plain([attention(q, k, v)], q, k, v)


def test_the_choice_is_timed_once_and_never_inside_a_cuda_graph(place, monkeypatch):
    q, k, v, _ = tuned.heads(2, 3, 3, 528, 528, 64, *place)
    if len(candidates(q).forward) == 1:
        pytest.skip("this card has one candidate")
    attention(q, k, v, True)  # a kernel cannot be loaded during a capture
    monkeypatch.delenv("FLASHCOURSE_AUTOTUNE")
    monkeypatch.setattr(tuning, "_chosen", {})
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = attention(q, k, v, True)
    graph.replay()
    assert not tuning._chosen
    tuned.assert_as_plain([captured], q, k, v, causal=True)
    o = attention(q, k, v, True)
    tuned.assert_as_plain([o], q, k, v, causal=True)
    first = dict(tuning._chosen)
    tuning._chosen.clear()
    monkeypatch.setattr(tuning, "_milliseconds", lambda *_, **__: pytest.fail("it was timed again"))
    assert torch.equal(attention(q, k, v, True), o) and tuning._chosen == first != {}

"""What the benchmark takes for a right result, and for a wrong one. The wrong backends are synthetic."""

import dataclasses

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

from flashcourse.lab import backends, correctness
from flashcourse.lab.backends import Backend
from flashcourse.lab.workloads import DTYPES, Workload
from flashcourse.workbench import reference
from tests.support import course

BASE = Workload(2, 2, 200, 32, "bfloat16", backward=True)
KINDS = {
    "causal": {},
    "no mask": {"causal": False},
    "grouped": {"kv_heads": 1},
    "window": {"window": 70},
    "packed": {"packed": True, "causal": False},
    "decoding": {"kv_heads": 1, "decode": True, "backward": False, "T": 4096},
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def workload(kind, **changes):
    return dataclasses.replace(BASE, **KINDS[kind] | changes)


def fault(w, spoil=lambda results: None, backend=backends.FLASH):
    torch.manual_seed(0)
    tensors = w.tensors("cpu")
    results = [x.detach().clone() for x in backend.bind(w, tensors)()]
    spoil(results)
    return correctness.fault(w, tensors, results, backend.quantisation_error)


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(correctness, "CPU_CHUNK_SCORES", 1)


@each_kind
@pytest.mark.parametrize("dtype", DTYPES)
def test_sdpa_is_right_and_three_percent_more_is_wrong(kind, dtype):
    w = workload(kind, dtype=dtype)
    assert [fault(w, backend=backend) for backend in (backends.MATH, backends.FLASH)] == ["", ""]
    assert fault(w, lambda results: results[0].mul_(1.03)).startswith("the output")


@pytest.mark.parametrize("changes", [{"T": 1}, {"T": 2}, {"T": 3}, {"window": 1}, {"window": 2}])
def test_gradients_whose_terms_cancel_are_right(changes):
    w = workload("causal", B=1, H=1, d=8, **changes)
    for seed in range(12):
        torch.manual_seed(seed)
        tensors = w.tensors("cpu")
        assert correctness.fault(w, tensors, backends.FLASH.bind(w, tensors)()) == ""


def test_the_cpus_running_sums_over_a_large_group_are_right():
    assert fault(workload("no mask", B=1, H=192, kv_heads=1, T=128, d=8)) == ""


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "decoding"])
@pytest.mark.parametrize(("index", "name"), [(1, "dQ"), (2, "dK"), (3, "dV")])
def test_each_gradient_is_compared_with_any_mask_or_none(kind, index, name):
    assert fault(workload(kind), lambda results: results[index].mul_(1.03)).startswith(name)


@pytest.mark.parametrize("row", [0, 100, 199])
@pytest.mark.parametrize("value", [0, torch.nan])
def test_one_wrong_row_is_named_wherever_it_lies(row, value):
    found = fault(workload("causal"), lambda results: results[0][:, :, row].fill_(value))
    assert f"in row {row}," in found


def test_a_tile_of_keys_left_out_of_a_long_row_is_wrong():
    """The output is so small here that the course's largest error alone would let this pass."""
    w = workload("decoding", T=16384)
    torch.manual_seed(0)
    q, k, v = tensors = w.tensors("cpu")
    o = sdpa(q, k[:, :, 64:], v[:, :, 64:], enable_gqa=True)
    exact, allowed = reference.expected(q, k, v, None, False)
    assert (o - exact["o"]).abs().max() < allowed["o"]
    assert "RMS error" in correctness.fault(w, tensors, [o])


@pytest.mark.parametrize("spoil", [list.pop, lambda results: results[0].transpose_(1, 2)])
def test_a_missing_or_misshapen_result_is_wrong(spoil):
    assert "shapes" in fault(workload("causal"), spoil)


def test_float32_is_not_tf32_as_in_the_lessons():
    def tf32(q, k, v, causal):
        """It has as many bits of mantissa as float16."""
        return sdpa(*(x.half().float() for x in (q, k, v)), is_causal=causal)

    assert fault(workload("causal", dtype="float32"), backend=Backend("tf32", lambda: tf32))


def eight_bit(q, k, v, causal):
    """SageAttention's coarsest arithmetic: INT8 for Q and K, and FP8 for P and V."""

    def int8(x):
        step = x.abs().amax((2, 3), keepdim=True) / 127
        return (x / step).round() * step

    def fp8(x):
        step = x.abs().max() / 448
        return (x / step).to(torch.float8_e4m3fn).float() * step

    scores = int8(q.float()) @ int8(k.float()).mT / q.shape[3] ** 0.5
    if causal:
        scores = scores.masked_fill(~reference.allowed(*scores.shape[2:]), -torch.inf)
    p = (scores - scores.amax(-1, keepdim=True)).exp()
    return (fp8(p) @ fp8(v.float()) / p.sum(-1, keepdim=True)).to(q.dtype)


@pytest.mark.parametrize("kind", ["causal", "no mask"])
@pytest.mark.parametrize("T", [8, 200])
def test_only_sage_is_allowed_the_error_of_eight_bits(kind, T):
    w = workload(kind, dtype="float16", backward=False, T=T)
    sage = dataclasses.replace(backends.SAGE, load=lambda: eight_bit)
    assert fault(w, backend=sage) == ""
    assert fault(w, lambda results: results[0].mul_(1.1), sage)
    assert fault(w, backend=Backend("exact", lambda: eight_bit))


@pytest.mark.slow
def test_the_lessons_triton_kernels_are_right(monkeypatch):
    pytest.importorskip("tests.support.kernels")
    monkeypatch.setattr(backends.saved, "answer", course.reference)
    assert fault(workload("causal", B=1, H=1, T=130), backend=backends.yours()) == ""

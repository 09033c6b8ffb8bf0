"""Packed sequences, in the interpreter."""

import functools

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
from flashcourse import workbench
from flashkernels import packed_attention, sequences
from flashkernels.backward import backward
from flashkernels.forward import forward
from flashkernels.tilings import Tiling
from tests.support import tuned

pytestmark = pytest.mark.slow
ATOMIC = Tiling(32, 64, 4, 1)


@pytest.mark.parametrize(
    ("lengths", "options"),
    [
        ([0, 130, 0, 0, 1, 125, 128, 0], {"causal": True}),
        ([3, 200, 54], {"window": 20, "scale": -0.3}),
        ([64, 5, 70], {}),
    ],
    ids=str,
)
def test_packed_sequences(lengths, options):
    tensors, cu_seqlens = tuned.packed(lengths, 2, 1, 16)
    attend = functools.partial(packed_attention, cu_seqlens=cu_seqlens, max_seqlen=1, **options)
    tuned.assert_each_sequence(tuned.with_gradients(attend, *tensors), tensors, lengths, **options)


def test_rows_after_the_last_boundary_are_a_sequence_whose_nans_stay_its_own():
    tensors, cu_seqlens = tuned.packed([20, 30], 1, 1, 16)
    attend = functools.partial(packed_attention, cu_seqlens=cu_seqlens[:2].long())
    tuned.assert_each_sequence(tuned.with_gradients(attend, *tensors), tensors, [20, 30])
    for x in tensors:
        x[20:] = torch.nan
    tuned.assert_each_sequence(tuned.with_gradients(attend, *tensors), tensors, [20])


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": 20, "softcap": 2.0}], ids=str)
def test_keys_with_boundaries_of_their_own(options):
    """Under the causal mask, the first 145 queries of the third sequence see no key."""
    lengths, key_lengths = [3, 0, 150, 9, 20], [140, 7, 5, 0, 20]
    tensors, cu_seqlens = tuned.packed(lengths, 2, 1, 24, key_lengths=key_lengths, dv=8)
    packing = {"cu_seqlens": cu_seqlens, "cu_seqlens_k": tuned.boundaries(key_lengths).long()}
    got = tuned.with_gradients(functools.partial(packed_attention, **packing, **options), *tensors)
    tuned.assert_each_sequence(got, tensors, lengths, key_lengths, **options)
    o, lse = forward(*tensors[:3], **packing, **options)
    atomic = backward(*tensors[:3], o, lse, tensors[3], atomic_tiling=ATOMIC, **packing, **options)
    tuned.assert_each_sequence([o, *atomic], tensors, lengths, key_lengths, **options)


def test_sinks_and_the_logsumexp_are_those_of_a_batch():
    (*tensors, do), cu_seqlens = tuned.packed([9, 9], 2, 1, 16, torch.float32)
    sinks = torch.tensor([1.0, -2.0], requires_grad=True)
    o, lse = packed_attention(*tensors, cu_seqlens, True, sinks=sinks, return_lse=True)
    exact = tuned.masked(sinks=sinks)(
        *(x.view(2, 9, -1, 16).transpose(1, 2) for x in tensors), True
    )
    results = [(o, lse), [x.transpose(1, 2).flatten(0, 1) for x in exact]]
    found = [(o, lse, *torch.autograd.grad((o * do).sum() + (lse * do[..., 0]).sum(), sinks)) for o, lse in results]  # fmt: skip
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("queries", "keys"),
    [([0, 30, 10, 40], None), ([5, 10, 20, 40], None), ([0, 10, 20, 41], None), ([0, -1, 20, 40], None),
     ([0, 10, 20, 2**32 + 40], None), ([0, 10, 20, 40], [0, 10, 9, 40])],
    ids=str,
)  # fmt: skip
def test_on_a_gpu_bad_boundaries_give_nothing_but_nan(queries, keys, monkeypatch):
    monkeypatch.setattr(sequences, "BOUNDARIES_AT_A_TIME", 2)
    (q, k, v, do), _ = tuned.packed([40], 1, 1, 16)
    packing = {"cu_seqlens": torch.tensor(queries), "cu_seqlens_k": keys and torch.tensor(keys)}
    with workbench.simulated_gpu():
        o, lse = forward(q, k, v, True, **packing)
        found = [o, lse]
        for method in (None, ATOMIC):
            found += backward(q, k, v, o, lse, do, True, atomic_tiling=method, **packing)
    assert all(x.isnan().all() for x in found)

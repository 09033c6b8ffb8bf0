"""The reference answers of notebooks 01 to 04 give the course's figures, and agree with PyTorch."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashcourse import activations, dense, gpus
from flashcourse.core import paths
from flashcourse.plots.tiles import tiles
from tests.support.course import reference

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
RTX_4080 = gpus.gpu("4080")


def test_figures_of_notebook_1():
    flops, n_bytes = reference("attention_flops")(4096, 64), reference("naive_hbm_bytes")(4096, 64)
    assert (round(flops / 1e9, 1), round(n_bytes / 1e6), round(flops / n_bytes)) == (
        4.3,
        134 + 2,
        32,
    )
    rates = RTX_4080.flops_per_s, RTX_4080.bytes_per_s
    assert round(reference("roofline_time")(flops, n_bytes, *rates) * 1e3, 2) == 0.19
    assert round(reference("roofline_time")(flops, 0, *rates) * 1e3, 3) == 0.044
    assert (round(gpus.ridge_point(RTX_4080)), RTX_4080.sms, RTX_4080.l2_bytes) == (136, 76, 2**26)
    saved = reference("saved_probability_bytes")
    assert [round(saved(4096, 12, 8, layers) / 1e9, 1) for layers in (1, 12)] == [3.2, 38.7]
    assert (saved(4096, 1), saved(8192, 32), saved(131072, 32)) == (2**25, 4 * 2**30, 2**40)


def test_figures_of_notebook_2():
    normalizer = reference("online_normalizer")
    assert [round(normalizer([1, 3, 2][:n])[1], 4) for n in (1, 2, 3)] == [1, 1.1353, 1.5032]
    assert round(normalizer([2, 5])[1], 2) == 1.05
    m, l, acc = reference("online_weighted_sum")([1, 3, 2], [10, 20, 30])
    assert (m, round(acc, 2), round(acc / l, 3)) == (3, 32.39, 21.547)


def test_figures_of_notebooks_3_and_4():
    count, flops = reference("count_blocks"), reference("attention_flops")
    assert (count(4096, 128, 128, True), count(4096, 128, 128), count(2048, 128, 128, True)) == (
        528,
        1024,
        136,
    )
    assert reference("extra_memory")(4096) == (2**25, 4 * 4096)
    assert reference("sram_bytes")(64, 64, 64) == 56 * 1024
    intensities = [
        flops(4096, 64) / reference("flash_hbm_bytes")(4096, 64, rows) for rows in (64, 128, 4096)
    ]
    assert [round(x) for x in intensities] == [63, 124, 2048]
    assert round(64 * 16 * flops(1024, 64) / 1e9) == 275


@pytest.mark.parametrize(
    ("dtype", "about"), [("float64", 1e-16), ("float32", 1e-7), ("float16", 1e-3)]
)
def test_rounding_error_on_real_activations(dtype, about):
    head = activations.gpt2_heads(128)[3]
    exact = dense.attention(head.Q, head.K, head.V, causal=True)[0]
    O, _ = reference("flash_attention")(
        *(x.astype(dtype) for x in (head.Q, head.K, head.V)), 32, 32, True
    )
    assert about / 10 < np.abs(O - exact).max() / np.abs(exact).max() < about * 30


def test_the_data_is_small_and_has_its_sources():
    assert sum(path.stat().st_size for path in paths.DATA.iterdir() if path.is_file()) < 2_000_000
    assert len(gpus.all_gpus()) == 10 and all(gpu.source for gpu in gpus.all_gpus())
    assert max(np.tril(dense.scores(h.Q, h.K)).max() for h in activations.gpt2_heads()) > math.log(
        65504
    )


sizes = st.integers(1, 24)


@seeded
@given(
    T=sizes,
    d=sizes,
    dv=sizes,
    block_q=sizes,
    block_k=sizes,
    causal=st.booleans(),
    scale=st.floats(0, 30),
)
def test_forward_and_backward_agree_with_pytorch(T, d, dv, block_q, block_k, causal, scale):
    rng = np.random.default_rng([T, d, dv])
    Q, K, V, dO = (rng.standard_normal((T, width)) for width in (d, d, dv, dv))
    Q *= scale
    q, k, v = (torch.tensor(x, requires_grad=True) for x in (Q, K, V))
    o = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    o.backward(torch.tensor(dO))
    lse = torch.logsumexp(torch.tensor(dense.scores(Q, K, causal)), dim=1)

    O, L = reference("flash_attention")(Q, K, V, block_q, block_k, causal)
    gradients = reference("flash_attention_backward")(Q, K, V, O, L, dO, block_q, block_k, causal)
    oracle = (*dense.attention(Q, K, V, causal), *dense.gradients(Q, K, V, dO, causal))
    for ours in ((O, L, *gradients), oracle):
        for got, wanted in zip(ours, (o.detach(), lse, q.grad, k.grad, v.grad), strict=True):
            np.testing.assert_allclose(got, wanted.numpy(), atol=1e-9)
    drawn = sum(tile.kind != "skipped" for tile in tiles(T, block_q, block_k, causal))
    assert reference("count_blocks")(T, block_q, block_k, causal) == drawn


@seeded
@given(*[st.lists(st.floats(-1e3, 1e3), max_size=5)] * 3)
def test_merging_in_any_grouping_gives_the_state_of_the_whole(a, b, c):
    merge = reference("merge_states")
    x, y, z, whole = (
        reference("online_weighted_sum")(xs, np.cos(xs)) for xs in (a, b, c, a + b + c)
    )
    for merged in (merge(merge(x, y), z), merge(z, merge(y, x)), merge(y, merge(x, z))):
        np.testing.assert_allclose(merged, whole, atol=1e-12)

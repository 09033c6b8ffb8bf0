"""Decoding and chunked prefill on a paged cache, in the interpreter."""

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
from flashcourse import workbench
from flashcourse.workbench.layouts import laid_out
from flashcourse.workbench.tracer import trace
from flashkernels import paged_attention, paged_decode
from flashkernels.paged import default_splits
from tests.support import tuned

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("lengths", "H", "kv_heads", "page", "splits"),
    [
        ([1, 0, 150], 4, 2, 16, 1),
        ([1, 0, 150], 4, 2, 16, 5),
        ([700], 1, 1, 48, None),
        ([1100], 1, 1, 256, 19),
        ([5, 2], 20, 1, 1, 10**9),
    ],
)
def test_paged_decoding(lengths, H, kv_heads, page, splits):
    dense, arguments = tuned.paged(lengths, H, kv_heads, 16, page)
    traced = trace(paged_decode, *laid_out(len(lengths) - 1, *arguments), splits)
    assert traced.hazards == [] and len(traced.launches) == 1 + (splits != 1)
    tuned.assert_each_paged(traced.result, dense)
    reads = [a for p in traced.launches[0].programs for a in p.accesses if a.argument in ("K", "V")]
    once = 2 * sum(lengths) * kv_heads * 16 * 2
    assert sum(access.n_bytes for access in reads) == once * -(-H // kv_heads // 16)


@pytest.mark.parametrize("scale", [-2.0, 0.0, 30.0])
def test_paged_decoding_takes_a_scale(scale):
    dense, arguments = tuned.paged([100], 1, 1, 16, 16, torch.float32)
    tuned.assert_each_paged(paged_decode(*arguments, 3, scale=scale), dense, scale=scale)


@pytest.mark.parametrize("queries", [None, [1, 0, 45, 7, 1], [1, 2, 3, 1, 1]], ids=["decoding", "prefill", "few"])  # fmt: skip
@pytest.mark.parametrize(
    ("page", "splits", "options"),
    [
        (16, 1, {}),
        (128, 3, {"window": 40}),
        (5, 2, {"window": 1, "sinks": torch.arange(6.0)}),
        (16, 1, {"window": 70, "softcap": 1.5, "sinks": -torch.arange(6.0)}),
    ],
    ids=["plain", "window", "sinks", "all"],
)
def test_the_options_for_any_number_of_queries(queries, page, splits, options):
    window = options.get("window")
    dense, arguments = tuned.paged([1, 9, 200, 7, 0], 6, 2, 24, page, queries=queries, dv=40, window=window)  # fmt: skip
    function = paged_attention if queries else paged_decode
    o, lse = function(*arguments, splits, return_lse=True, **options)
    tuned.assert_each_paged(o, dense, lse, **options)


def test_rows_after_the_last_boundary_get_zeros():
    dense, (q, *rest) = tuned.paged([20], 1, 1, 16, 16, queries=[3])
    o = paged_attention(torch.cat([q, q]), *rest)
    tuned.assert_each_paged(o, dense)
    assert not o[3:].any()


def test_autocast_casts_the_queries_and_never_the_cache():
    dense, (q, *rest) = tuned.paged([20], 1, 1, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        tuned.assert_each_paged(paged_decode(q.float(), *rest), dense)


@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize(("which", "at", "value"), [(3, (1, 2), -1), (3, (1, 0), 8), (4, 1, 65), (4, 1, -1), (4, 1, 1), (4, 1, 49)])  # fmt: skip
def test_on_a_gpu_a_bad_page_or_length_gives_nan_for_its_sequence(which, at, value, splits):
    dense, arguments = tuned.paged([20, 40], 1, 1, 16, 16, queries=[1, 2])
    arguments[which][at] = value
    with workbench.simulated_gpu("T4"):
        o = paged_attention(*arguments, splits)
    tuned.assert_each_paged(o, dense[:1])
    assert o[1:].isnan().all()


def test_on_a_gpu_bad_boundaries_give_nothing_but_nan():
    _, arguments = tuned.paged([20, 40], 1, 1, 16, 16, queries=[1, 2])
    with workbench.simulated_gpu("T4"):
        assert paged_attention(*arguments[:5], torch.tensor([0, 2, 1]), 2).isnan().all()


def test_splits_fill_the_gpu_but_are_never_tiny():
    assert [default_splits(programs, 32768, 100) for programs in (1, 80, 8000)] == [128, 10, 1]
    assert default_splits(1, 100, 100) == 1

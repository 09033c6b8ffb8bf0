"""Attention on a batch, in the interpreter: values, options, and what each program does."""

import functools

import pytest
import torch

from tests.support.kernels import assert_accurate

# isort: split
from flashcourse.checks.attention_kernels import passes
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.attention_kernels.pass_tests import PassTests
from flashcourse.checks.attention_kernels.passes import BACKWARD, FORWARD
from flashcourse.core.answer import Answer
from flashcourse.workbench import launching
from flashcourse.workbench.tracer import trace
from flashkernels import attention, paged_decode
from flashkernels.backward import backward
from flashkernels.forward import forward
from flashkernels.tilings import Tiling, candidates
from tests.support import tuned

pytestmark = pytest.mark.slow
ATOMIC = Tiling(32, 64, 4, 1)


def as_tuple(function):
    return lambda *args, **kwargs: tuple(function(*args, **kwargs))


each_pass = pytest.mark.parametrize(
    ("function", "which"),
    [(forward, FORWARD), (as_tuple(backward), BACKWARD), (as_tuple(functools.partial(backward, atomic_tiling=ATOMIC)), BACKWARD)],
    ids=["forward", "backward", "atomic"],
)  # fmt: skip


def assert_both_methods(tensors, arch=None, **options):
    q, k, v, do = tensors
    o, lse = forward(q, k, v, arch=arch, **options)
    for method in (None, ATOMIC):
        gradients = backward(q, k, v, o, lse, do, arch=arch, atomic_tiling=method, **options)
        tuned.assert_as_plain([o, *gradients[:3]], *tensors, lse=lse, **options)


@pytest.mark.parametrize("arch", [89, 90])
@each_pass
def test_values(function, which, arch):
    half = torch.float16
    for case in [
        Batch.of((1, 1, 1, 16), half),
        Batch.of((2, 2, 70, 32), half, causal=True, layout=1),
        Batch.of((1, 2, 259, 64), half, causal=True, kv_heads=1, queries=150),
        Batch.of((1, 1, 131, 128), half, scores="low"),
        Batch.of((1, 1, 131, 128), half, causal=True),
        Batch.of((1, 1, 45, 64), causal=arch == 89, scores="spread"),
    ]:
        assert_accurate(functools.partial(function, arch=arch), which, case, "cpu")


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 6, 2, 40, 40), {"causal": True}),
        ((1, 1, 1, 150, 20), {}),
        ((1, 2, 1, 1, 130), {"causal": True}),
        ((1, 1, 1, 140, 140), {"window": 1}),
        ((1, 1, 1, 400, 400), {"window": 260}),
        ((1, 2, 1, 35, 300), {"window": 70}),
        ((1, 1, 1, 20, 20), {"window": 2**40}),
        ((1, 1, 1, 70, 70), {"causal": True, "scale": -1.5}),
        ((1, 1, 1, 70, 70), {"window": 9, "scale": 0}),
        ((1, 1, 1, 70, 70), {"scale": 1}),
        ((1, 1, 1, 70, 150), {"softcap": 1.5, "causal": True}),
        ((1, 1, 1, 40, 40), {"softcap": 2, "scale": -3.0}),
    ],
    ids=str,
)
def test_the_options_with_their_gradients(shape, options):
    tensors = tuned.heads(*shape, 16)
    got = tuned.with_gradients(functools.partial(attention, **options), *tensors)
    tuned.assert_as_plain(got, *tensors, **options)


@pytest.mark.parametrize(("d", "dv", "arch"), [(8, 8, 89), (24, 40, 90), (96, 96, 89), (192, 128, 90), (256, 248, 89), (64, 136, 80)])  # fmt: skip
def test_head_dimensions(d, dv, arch):
    """Beside each row lies NaN, which a block that is wider than the row must not read."""
    tensors = [torch.cat([x, x * torch.nan], -1)[..., : x.shape[3]] for x in tuned.heads(1, 2, 1, 40, 70, d, dv=dv)]  # fmt: skip
    assert_both_methods(tensors, arch, causal=d > 24)


@pytest.mark.parametrize("softcap", [0.5, 50.0, 1e4])
def test_the_soft_cap_is_accurate_in_float32(softcap):
    assert_both_methods(tuned.heads(1, 1, 1, 40, 40, 16, torch.float32), softcap=softcap, scale=1.0)


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": 9}], ids=str)
def test_a_key_mask_with_padding_on_either_side_and_holes(options):
    key_mask = torch.ones(150, 3, dtype=torch.bool).T
    key_mask[0, :90] = key_mask[1, 30:140] = key_mask[2] = False
    tensors = tuned.heads(3, 1, 1, 70, 150, 16)
    assert_both_methods(tensors, key_mask=key_mask, **options)
    o, lse = attention(*tensors[:3], key_mask=key_mask, return_lse=True, **options)
    assert not o[2].any() and (lse[2] == -torch.inf).all()


@pytest.mark.parametrize("uses", ["o", "lse", "both"])
def test_sinks_and_the_logsumexp_have_their_gradients(uses):
    *tensors, do = tuned.heads(2, 4, 2, 20, 40, 16, torch.float32)
    tensors.append(torch.tensor([3.0, -torch.inf, 0.0, 90.0]))

    def gradients(dtype, function):
        leaves = [x.to(dtype).requires_grad_() for x in tensors]
        o, lse = function(*leaves)
        losses = {"o": (o * do).sum(), "lse": (lse * do[..., 0]).sum()}
        found = torch.autograd.grad(losses.get(uses, sum(losses.values())), leaves, materialize_grads=True)  # fmt: skip
        return [x.float() for x in (o, lse, *found)]

    got = gradients(torch.float32, lambda q, k, v, sinks: attention(q, k, v, window=9, sinks=sinks, return_lse=True))  # fmt: skip
    exact = gradients(torch.float64, lambda q, k, v, sinks: tuned.masked(9, sinks=sinks)(q, k, v))
    torch.testing.assert_close(got, exact, rtol=1e-4, atol=1e-4)


def test_autocast_casts_mixed_inputs_and_their_gradients():
    q, k, v, do = tuned.heads(1, 1, 1, 20, 20, 16, torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        got = tuned.with_gradients(attention, q.float(), k.float(), v, do)
    assert [x.dtype for x in got] == [torch.bfloat16, torch.float32, torch.float32, torch.bfloat16]
    tuned.assert_as_plain([x.bfloat16() for x in got], q, k, v, do)


def test_the_atomic_method_has_five_products_where_the_other_has_seven():
    q, k, v, do = tuned.heads(1, 1, 1, 16, 16, 16)

    def products(**tiling):
        traced = trace(backward, q, k, v, *forward(q, k, v), do, **tiling)
        assert traced.hazards == []
        return sum(
            len(program.products) for launch in traced.launches for program in launch.programs
        )

    assert (products(), products(atomic_tiling=ATOMIC)) == (7, 5)


@pytest.mark.parametrize(("block_q", "block_k"), [(32, 16), (16, 32)])
@pytest.mark.parametrize(("Tq", "Tk", "window"), [(96, 96, None), (96, 96, 48), (64, 113, 49), (32, 96, 17), (64, 96, 63)])  # fmt: skip
def test_no_tile_is_multiplied_or_masked_in_vain(Tq, Tk, window, block_q, block_k):
    q, k, v, do = tuned.heads(1, 1, 1, Tq, Tk, 16)
    tiling, options = Tiling(block_q, block_k, 4, 1), {"causal": True, "window": window}
    ahead = trace(forward, q, k, v, tiling=tiling, **options)
    back = trace(backward, q, k, v, *ahead.result, do, dq_tiling=tiling, dkdv_tiling=tiling, **options)  # fmt: skip
    tuned.assert_as_plain([ahead.result[0], *back.result], q, k, v, do, **options)
    age = torch.arange(Tk - Tq, Tk)[:, None] - torch.arange(Tk + -Tk % block_k)
    seen = ((age >= 0) & (age < (window or Tk))).view(Tq // block_q, block_q, -1, block_k)
    some, whole = int(seen.any((1, 3)).sum()), int(seen.all((1, 3)).sum())
    for launch, dots, streamed in zip((*ahead.launches, *back.launches), (2, 3, 4), "KKQ", strict=True):  # fmt: skip
        guards = [a.guard for p in launch.programs for a in p.accesses if a.argument == streamed]
        assert sum(len(program.products) for program in launch.programs) == dots * some
        assert guards.count("") == whole


def test_grouped_heads_copy_nothing():
    q, k, v, _ = tuned.heads(1, 4, 1, 16, 128, 16)
    assert trace(attention, q, k, v).allocated_bytes == q.nbytes + 4 * 16 * 4


def test_the_longest_programs_of_all_heads_start_first():
    q, k, v, do = tuned.heads(2, 2, 2, 256, 256, 16)
    ahead = trace(forward, q, k, v, True)
    for launch in (*ahead.launches, *trace(backward, q, k, v, *ahead.result, do, True).launches):
        work = [len(program.products) for program in launch.programs]
        assert work == sorted(work, reverse=True) and work[0] > work[-1]


def test_heads_that_do_not_fill_the_last_group_are_all_taken():
    tensors = tuned.heads(1, 3, 3, 130, 130, 16)
    got = tuned.with_gradients(functools.partial(attention, causal=True), *tensors)
    tuned.assert_as_plain(got, *tensors, causal=True)


def test_no_grid_passes_the_limit_of_its_axes():
    q, calls = torch.ones(1, 1, 1, 16).expand(66_000, 2, 1, 16), []
    cache, lengths = torch.ones(1, 1, 2, 16), torch.ones(66_000, dtype=torch.int32)
    with launching.handled_by(calls.append):
        backward(q, q, q, *forward(q, q, q), q)
        paged_decode(q[:, :, 0], cache, cache, lengths[:, None] - 1, lengths)
    assert [call.grid(call.kwargs) for call in calls] == [(132_000,)] * 4


@pytest.mark.parametrize(
    ("function", "which"), [(forward, FORWARD), (as_tuple(backward), BACKWARD)]
)
def test_it_keeps_the_exercises_rules(function, which):
    with_descriptors = functools.partial(function, arch=90)
    tests = PassTests(passes.spec("tuned", which), which)
    tests.races(Answer(with_descriptors), [(1, 1, 40, 16), (2, 1, 130, 16)])
    tests.blocked(Answer(function), T=256, d=16)


@pytest.mark.parametrize("d", [64, 128])
def test_traffic_is_within_five_percent_of_the_formula(d):
    T = 512
    q, k, v = torch.randn(3, 1, 1, T, d).half()
    formula = 2 * T * d * (1 + T // candidates(q.dtype, d, 89).forward[0].block_q) * q.itemsize
    assert formula <= trace(forward, q, k, v).n_bytes <= 1.05 * formula

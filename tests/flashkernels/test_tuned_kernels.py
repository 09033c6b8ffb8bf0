"""flashkernels in the interpreter: values, traffic, operators and refusals."""

import functools
import re

import pytest
import torch

from tests.support.kernels import SOLUTIONS, assert_accurate

# isort: split
from flashcourse.checks.attention_kernels import passes
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.attention_kernels.pass_tests import PassTests
from flashcourse.checks.attention_kernels.passes import BACKWARD, FORWARD
from flashcourse.core.answer import Answer
from flashcourse.workbench import launching
from flashcourse.workbench.layouts import laid_out
from flashcourse.workbench.reference import plain
from flashcourse.workbench.tracer import trace
from flashkernels import attention, operators, packed_attention, paged_decode
from flashkernels.backward import backward
from flashkernels.decoding import decode
from flashkernels.forward import forward
from flashkernels.tilings import Tiling, candidates
from tests.support import tuned

pytestmark = pytest.mark.slow
each_pass = pytest.mark.parametrize(
    ("function", "which"), [(forward, FORWARD), (backward, BACKWARD)], ids=["forward", "backward"]
)


@pytest.mark.parametrize("arch", [80, 89, 90])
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
    ],
    ids=str,
)
def test_the_options_with_their_gradients(shape, options):
    tensors = tuned.heads(*shape, 16)
    got = tuned.with_gradients(functools.partial(attention, **options), *tensors)
    tuned.assert_as_plain(got, *tensors, **options)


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


def test_heads_that_do_not_fill_the_last_turn_are_all_taken():
    tensors = tuned.heads(1, 3, 3, 130, 130, 16)
    got = tuned.with_gradients(functools.partial(attention, causal=True), *tensors)
    tuned.assert_as_plain(got, *tensors, causal=True)


def test_no_grid_passes_the_limit_of_its_axes():
    q, calls = torch.ones(1, 1, 1, 16).expand(66_000, 2, 1, 16), []
    cache, lengths = torch.ones(1, 1, 2, 16), torch.ones(66_000, dtype=torch.int32)
    with launching.handled_by(calls.append):
        backward(q, q, q, *forward(q, q, q), q)
        decode(q[:, :, 0], cache, cache, lengths[:, None], lengths)
    assert [call.grid(call.kwargs) for call in calls] == [(132_000,)] * 4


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
    tuned.assert_each_step(traced.result, *dense, lengths)
    reads = [a for p in traced.launches[0].programs for a in p.accesses if a.argument in ("K", "V")]
    once = 2 * sum(lengths) * kv_heads * 16 * 2
    assert sum(access.n_bytes for access in reads) == once * -(-H // kv_heads // 16)


@pytest.mark.parametrize("scale", [-2.0, 0.0, 30.0])
def test_paged_decoding_takes_a_scale(scale):
    dense, arguments = tuned.paged([100], 1, 1, 16, 16, torch.float32)
    tuned.assert_each_step(paged_decode(*arguments, 3, scale=scale), *dense, [100], scale=scale)


def test_indices_that_a_gpu_would_not_check_stay_inside_the_tensors():
    q, k, v, do = tuned.heads(1, 1, 1, 40, 40, 16)
    for boundaries in ([-5, 30, 10, 999], [50, -1]):
        options = {"cu_seqlens": torch.tensor(boundaries)}
        assert backward(q, k, v, *forward(q, k, v, **options), do, **options)[0].shape == q.shape
    _, (q, k, v, table, _) = tuned.paged([20, 20], 1, 1, 16, 16)
    assert not decode(q, k, v, table * 99, torch.tensor([999, -4]))[1].any()


@each_pass
def test_it_keeps_the_exercises_rules(function, which):
    with_descriptors = functools.partial(function, arch=90)
    tests = PassTests(passes.spec("tuned", which), which)
    tests.races(Answer(with_descriptors), [(1, 1, 40, 16), (2, 1, 130, 16)])
    tests.blocked(Answer(function), T=256, d=16)


@pytest.mark.parametrize("d", [64, 128])
def test_traffic_is_within_five_percent_of_the_formula(d):
    T = 512
    q, k, v = torch.randn(3, 1, 1, T, d).half()
    formula = 2 * T * d * (1 + T // candidates(q).forward[0].block_q) * q.itemsize
    assert formula <= trace(forward, q, k, v).n_bytes <= 1.05 * formula


def test_autograd_gets_the_gradients_of_a_sum():
    q, k, v, _ = Batch.of((1, 2, 40, 16)).values()
    expected = plain(q, k, v, torch.ones_like(q), causal=True)
    attention(*(x.requires_grad_() for x in (q, k, v)), causal=True).sum().backward()
    for name, x in (("dq", q), ("dk", k), ("dv", v)):
        torch.testing.assert_close(x.grad, expected[name])


def test_the_operators_pass_opcheck():
    q, k, v, do = tuned.heads(1, 2, 1, 5, 9, 16, torch.float32)
    (*three, packed_do), cu_seqlens = tuned.packed([4, 0, 3], 2, 1, 16, torch.float32)
    dense, packed = (True, 4, 0.5), (cu_seqlens, True, None, None, None)
    _, paged = tuned.paged([8, 4], 2, 1, 16, 4)
    for operator, arguments in [
        (operators.attention, (*(x.clone().requires_grad_() for x in (q, k, v)), *dense)),
        (operators.attention_backward, (q, k, v, *operators.attention(q, k, v, *dense), do, *dense)),
        (operators.packed_attention, (*(x.clone().requires_grad_() for x in three), *packed)),
        (operators.packed_attention_backward, (*three, *operators.packed_attention(*three, *packed), packed_do, *packed)),
        (operators.paged_decode, (*(x.nan_to_num() for x in paged), 2, None)),
    ]:  # fmt: skip
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.ci)])
def test_all_three_compile_into_one_graph(backend):
    def model(q, k, v, cu_seqlens, cache):
        o = attention(2 * q, k, v, window=3, scale=0.3)
        rows = (x[0].transpose(0, 1) for x in (o, k, v))
        return packed_attention(*rows, cu_seqlens, True) + paged_decode(*cache)

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for T in (6, 9):  # the second length is compiled as a symbol
        tensors = tuned.heads(1, 2, 1, T, T, 16, torch.float32)
        tensors[3] = tensors[3][0].transpose(0, 1)
        more = {"cu_seqlens": torch.tensor([0, 2, T]), "cache": tuned.paged([T], 2, 1, 16, 4, torch.float32)[1]}  # fmt: skip
        both = (tuned.with_gradients(functools.partial(f, **more), *tensors) for f in (compiled, model))  # fmt: skip
        torch.testing.assert_close(*both)


def test_the_pages_example_runs():
    page, names = (SOLUTIONS.parent / "docs/kernels.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1].replace('"cuda"', "None"), names)
    assert names["o"].shape == (2, 4, 64) and names["o"].isfinite().all()


def test_the_first_candidate_suits_the_architecture_and_the_dtype():
    assert candidates(torch.ones(1, 1, 4, 64).half(), 90).forward[0].described
    assert candidates(torch.ones(1, 1, 4, 64)).forward[0] == Tiling(32, 32, 4, 1)


ONES, ROWS, CACHE = torch.ones(1, 2, 4, 16), torch.ones(4, 2, 16), torch.ones(3, 8, 2, 16)
ints = torch.tensor


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: attention(ONES[0], ONES[0], ONES[0]), "shape"),
        (lambda: attention(ONES, ONES, ONES[:, :, :3]), "shape"),
        (lambda: attention(ONES, *[ONES.repeat(2, 1, 1, 1)] * 2), "shape"),
        (lambda: attention(ONES, *[ONES[:, :, :0]] * 2), "non-empty"),
        (lambda: attention(ONES[:, :1], ONES, ONES), "shared evenly"),
        (lambda: attention(*[ONES[..., :8]] * 3), "d must be"),
        (lambda: attention(ONES, ONES.half(), ONES.half()), "dtype"),
        (lambda: attention(ONES, ONES, ONES.to("meta")), "one device"),
        (lambda: attention(ONES, *[ONES[:, :, :3]] * 2, True), "at least as many keys"),
        (lambda: attention(ONES, *[ONES[:, :, :3]] * 2, window=2), "at least as many keys"),
        (lambda: attention(ONES, ONES, ONES, window=0), "window must be"),
        (lambda: attention(ONES, ONES, ONES, window=(2, 0)), "window must be"),
        (lambda: attention(ONES, ONES, ONES, scale=torch.nan), "scale must be"),
        (lambda: packed_attention(ONES, ONES, ONES, ints([0, 4])), "shape"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, [0, 4]), "tensor of int32"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, ints([1, 3])), "start at 0"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, ints([0, 3, 2])), "never fall"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, ints([0, 5])), "end by row 4"),
        (lambda: paged_decode(ROWS[:1], CACHE, CACHE, ints([[0]]), ints([1, 1])), "lengths must have"),
        (lambda: paged_decode(ROWS[:1], CACHE, CACHE, ints([[0]]), ints([9])), "from 0 to 8"),
        (lambda: paged_decode(ROWS[:1], CACHE, CACHE, ints([[0, 3]]), ints([9])), "outside the cache"),
        (lambda: paged_decode(ROWS[:1], CACHE, CACHE, ints([[0]]), ints([1]), 0), "splits must be"),
    ],
)  # fmt: skip
def test_unsupported_inputs_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()

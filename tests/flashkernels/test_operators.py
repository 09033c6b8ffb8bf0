"""The kernels under autograd, torch.compile and other tracers."""

import functools
import re

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from tests.support.kernels import SOLUTIONS

# isort: split
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.workbench.reference import plain
from flashkernels import attention, operators, packed_attention, paged_attention, paged_decode
from tests.support import tuned

pytestmark = pytest.mark.slow


def test_autograd_gets_the_gradients_of_a_sum():
    q, k, v, _ = Batch.of((1, 2, 40, 16)).values()
    expected = plain(q, k, v, torch.ones_like(q), causal=True)
    attention(*(x.requires_grad_() for x in (q, k, v)), causal=True).sum().backward()
    for name, x in (("dq", q), ("dk", k), ("dv", v)):
        torch.testing.assert_close(x.grad, expected[name])


def test_a_second_derivative_is_an_error():
    q, k, v, _ = tuned.heads(1, 1, 1, 4, 4, 16, torch.float32)
    (dq,) = torch.autograd.grad(attention(q.requires_grad_(), k, v).sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        (dq.sum() + q.sum()).backward()


def test_derivatives_that_there_are_not_are_errors_and_never_zeros():
    q, k, v, _ = tuned.heads(1, 1, 1, 4, 4, 16, torch.float32)
    _, (step, *cache) = tuned.paged([3], 1, 1, 16, 4, torch.float32)
    for function, x in (
        (lambda x: attention(q, k, x), v),
        (lambda x: paged_decode(x, *cache), step),
    ):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(function, (x,), (x,))
        with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
            function(forward_ad.make_dual(x, x))
    with pytest.raises(NotImplementedError, match="torch.autograd.grad"):
        torch.func.grad(lambda q: attention(q, k, v).sum())(q)


def test_tracers_see_an_operator_and_meta_tensors_get_shapes():
    q, k, v, _ = tuned.heads(1, 1, 1, 4, 4, 16, dv=8)
    assert "flashkernels.attention" in make_fx(lambda q: attention(q, k, v))(q).code
    assert attention(*(x.to("meta") for x in (q, k, v))).shape == (1, 1, 4, 8)
    mapped = torch.vmap(lambda q: attention(q, k, v))(torch.stack([q, -q]))
    assert torch.equal(mapped[1], attention(-q, k, v))


def test_the_operators_pass_opcheck():
    batch, sinks = tuned.heads(1, 2, 1, 5, 9, 16, torch.float32, dv=8), torch.ones(2)
    rows, cu_seqlens = tuned.packed([4, 0, 3], 2, 1, 16, torch.float32)
    _, paged = tuned.paged([8, 4], 2, 1, 16, 4, queries=[2, 1])
    calls = [(operators.paged_operator, (*(x.nan_to_num() for x in paged), 2, 3, None, None, sinks, True))]  # fmt: skip
    for (*three, do), options in [
        (batch, (True, 4, 0.5, 3.0, None, sinks, torch.ones(1, 9, dtype=torch.bool), None, None)),
        (rows, (True, None, None, None, None, None, None, cu_seqlens, None)),
    ]:
        o, lse = operators.attention_operator(*three, *options)
        calls.append((operators.attention_operator, (*(x.clone().requires_grad_() for x in three), *options)))  # fmt: skip
        calls.append((operators.backward_operator, (*three, o, lse, do, *options, lse)))
    for operator, arguments in calls:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.ci)])
def test_all_four_compile_into_one_graph(backend):
    def model(q, k, v, cu_seqlens, cache):
        o, lse = attention(
            2 * q, k, v, window=3, scale=0.3, softcap=2.0, sinks=q[0, :, 0, 0], return_lse=True
        )
        rows = (x[0].transpose(0, 1) for x in (o * lse[..., None], k, v))
        steps = paged_decode(*cache) + paged_attention(*cache, torch.arange(2), window=2)
        return packed_attention(*rows, cu_seqlens, True) + steps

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
    assert names["o"].shape == (6, 4, 64) and names["o"].isfinite().all()

"""The interpreter's shortcuts replace private parts of Triton. They must change nothing but time."""

import contextlib
import dataclasses
import functools

import numpy as np
import pytest
import torch

from tests.support.kernels import lesson_module

# isort: split
from flashcourse.workbench.internals import shortcuts
from flashcourse.workbench.tracer import trace
from flashkernels.forward import forward

pytestmark = pytest.mark.slow
FORWARD, BACKWARD, SERVING = "05_triton_forward", "06_triton_backward", "13_kernels_in_production"


def random(*shape, dtype=torch.float16):
    return torch.randn(shape).to(dtype)


def heads(count, dtype=torch.float16):
    """Longer than a tile and no multiple of one, so that loops repeat and masks are used."""
    return [random(1, 2, 100, 16, dtype=dtype) for _ in range(count)]


def attention_backward(lesson):
    q, k, v, do = heads(4)
    o, lse = lesson(FORWARD).triton_attention(q, k, v, True)
    return lesson(BACKWARD).triton_attention_backward, q, k, v, o, lse, do, True


def paged_decode(lesson):
    caches = random(6, 4, 1, 16), random(6, 4, 1, 16)
    table, lengths = torch.tensor([[4, 0, 2], [1, 5, 3]]).int(), torch.tensor([11, 5]).int()
    return lesson(SERVING).paged_decode, random(2, 2, 16), *caches, table, lengths, 2


CALLS = {
    "matmul": lambda lesson: (lesson(FORWARD).triton_matmul, random(40, 24), random(20, 24).T),
    "softmax": lambda lesson: (lesson(FORWARD).triton_row_softmax, random(3, 21).float()),
    "fp32": lambda lesson: (lesson(FORWARD).triton_attention, *heads(3, torch.float32)),
    "causal": lambda lesson: (lesson(FORWARD).triton_attention, *heads(3), True),
    "bf16": lambda lesson: (lesson(FORWARD).triton_attention, *heads(3, torch.bfloat16)),
    "backward": attention_backward,
    "paged decode": paged_decode,
    "tuned": lambda lesson: (functools.partial(forward, causal=True), *heads(3)),
}


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    return functools.cache(functools.partial(lesson_module, folder=tmp_path_factory.mktemp("ours")))


def comparable(value):
    """Plain data, with arrays as their bytes. Storages' addresses differ from call to call."""
    if dataclasses.is_dataclass(value):
        return comparable({k: v for k, v in vars(value).items() if k != "storages"})
    if isinstance(value, torch.Tensor):
        return value.dtype, comparable(value.double().numpy())
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items()}
    return list(map(comparable, value)) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("name", CALLS)
def test_values_and_trace_are_the_same_with_and_without_them(name, lesson, monkeypatch):
    torch.manual_seed(0)
    function, *arguments = CALLS[name](lesson)
    caches = shortcuts._types, shortcuts._tensors, shortcuts._dtypes, shortcuts._broadcasts
    for cache in caches:
        cache.clear()
    with monkeypatch.context() as patch:
        patch.setattr(shortcuts, "enabled", contextlib.nullcontext)
        without = trace(function, *arguments)
    assert without.n_bytes > 0 and not any(caches)
    for _ in ("filling the caches", "reading them"):
        assert comparable(trace(function, *arguments)) == comparable(without)
        assert all(caches)

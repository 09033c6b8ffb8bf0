"""The direct launch, over the stand-in driver."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from tests.support.kernels import DEVICE

# isort: split
from triton import knobs
from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks import stand_in
from benchmarks.stand_in.tuned import as_on
from flashkernels import attention, paged_decode
from flashkernels.forward import forward
from flashkernels.launches import Launch
from flashkernels.tilings import Tiling
from tests.support import tuned

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(DEVICE == "cuda", reason="the real driver is loaded"),
]
SMALL = Tiling(16, 16, 4, 1, described=True)


@pytest.fixture
def launched(monkeypatch):
    """Each launch, as Triton's launcher is given it. Tensors are kept, so that no address repeats."""
    usual, given = CompiledKernel.run.fget, []

    def run(kernel):
        def launch(*arguments):
            given.append((kernel, *arguments[:6], *arguments[9:]))
            usual(kernel)(*arguments)

        usual(kernel)
        return launch

    monkeypatch.setenv("FLASHCOURSE_AUTOTUNE", "0")
    monkeypatch.setattr(CompiledKernel, "run", property(run))
    with stand_in.driver("H100"), as_on("H100"):
        yield given


def comparable(launches):
    """Each tensor becomes its layout, and the number of its first appearance."""
    order = {}

    def plain(x):
        if isinstance(x, TensorDescriptor):
            return plain(x.base), x.shape, x.strides, x.block_shape, x.padding
        if isinstance(x, torch.Tensor):
            return order.setdefault(x.data_ptr(), len(order)), x.shape, x.stride(), x.dtype
        return x

    return [list(map(plain, launch)) for launch in launches]


@pytest.mark.ci
@pytest.mark.parametrize(
    "call",
    [
        lambda: tuned.with_gradients(attention, *tuned.heads(2, 2, 1, 70, 90, 16, dv=24)),
        lambda: paged_decode(*tuned.paged([600], 4, 1, 16, 16)[1], 3),
    ],
    ids=["training", "decoding"],
)
def test_a_later_call_goes_around_triton_and_launches_what_triton_did(launched, call):
    call()
    first = launched.copy()
    launched.clear()
    with mock.patch.object(JITFunction, "run", side_effect=AssertionError):
        call()
    assert len(first) > 1 and comparable(launched) == comparable(first)


def test_new_tensors_reach_the_kept_kernel_and_a_misaligned_one_gets_another(launched):
    memory = torch.empty(1024, dtype=torch.float16)
    for offset in (0, 256):
        q = memory[offset:][:256].view(1, 1, 16, 16)
        forward(q, q, q, tiling=SMALL)
        assert launched[-1][7].base is q
    for offset in (0, 1):
        q = memory[offset:][:256].view(1, 1, 16, 16)
        forward(q, q, q, tiling=Tiling(16, 16, 4, 1))
    kernels = [launch[0] for launch in launched]
    assert kernels[0] is kernels[1] and kernels[2] is not kernels[3]


def test_each_thread_gets_a_cuda_context_before_its_first_launch(monkeypatch):
    events, x = mock.MagicMock(), mock.Mock(is_cuda=True)
    monkeypatch.setattr(torch.cuda, "set_device", events.set_device)
    monkeypatch.setattr(Launch, "_through_triton", events.launch)
    launch = Launch(None, None, {})
    for _ in range(2):
        with ThreadPoolExecutor(1) as thread:
            list(thread.map(launch, [x, x]))
    assert [call[0] for call in events.mock_calls] == ["set_device", "launch", "launch"] * 2


def test_a_profilers_hook_hears_of_every_launch(launched):
    q, heard = torch.empty(1, 1, 16, 16, dtype=torch.float16), []
    forward(q, q, q, tiling=SMALL)
    knobs.runtime.launch_enter_hook.add(heard.append)
    try:
        forward(q, q, q, tiling=SMALL)
    finally:
        knobs.runtime.launch_enter_hook.remove(heard.append)
    assert [metadata.get()["name"] for metadata in heard] == ["forward_kernel"]

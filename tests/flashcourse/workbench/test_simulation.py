"""The simulated GPU."""

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl

from flashcourse import workbench


@triton.jit
def square(x, BLOCK: tl.constexpr):
    places = x + tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)
    tl.store(places, tl.dot(tl.load(places), tl.load(places)))


def test_tensors_pass_for_cuda_tensors_only_inside_it():
    had_cuda, empty = torch.cuda.is_available(), torch.empty
    with workbench.simulated_gpu("RTX 4080"):
        x = torch.ones(2, device="cuda:0").cuda().to("cuda", torch.float16)
        assert (x.is_cuda, x.device.index, x.new_zeros(1, device=x.device).dtype) == (True, 0, x.dtype)  # fmt: skip
        assert torch.cuda.get_device_properties(x.device).multi_processor_count == 76
        assert triton.runtime.driver.active.get_current_target().arch == 89
        assert triton.testing.do_bench(lambda: None) > 0
        assert torch.nn.functional.softmax(x, 0).tolist() == [0.5, 0.5]
    assert (x.is_cuda, x.device.type, torch.cuda.is_available()) == (False, "cpu", had_cuda)
    assert torch.empty is empty


def test_a_class_of_torch_cuda_stays_a_class():
    classes = [name for name, value in vars(torch.cuda).items() if isinstance(value, type)]
    with workbench.simulated_gpu():
        assert [name for name in classes if not isinstance(getattr(torch.cuda, name), type)] == []
        assert isinstance(torch.cuda.current_stream(), torch.cuda.Stream | None)

        class Timer(torch.cuda.Event):
            pass

        assert Timer(enable_timing=True).elapsed_time(torch.cuda.Stream().record_event()) > 0


@pytest.mark.slow
def test_a_build_has_the_tiles_that_the_launcher_chooses_for_that_gpu():
    def launch(x):
        on_hopper = x.is_cuda and torch.cuda.get_device_capability(x.device)[0] == 9
        square[(1,)](x, 64 if on_hopper else 16)

    x = torch.zeros(64, 64, dtype=torch.float16)
    builds = [workbench.compiler.build(arch, launch, x)[0] for arch in ("sm_80", "sm_90")]
    assert [built.matrix_instruction for built in builds] == ["mma", "wgmma"]

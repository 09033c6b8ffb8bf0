"""The tracer, on kernels small enough to count by hand."""

import os
import subprocess
import sys

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from flashcourse import workbench
from flashcourse.workbench.internals import layout
from flashcourse.workbench.tracer import trace, trace_with
from flashcourse.workbench.watching import OutOfBounds, TraceOptions
from tests.support.copy_kernel import copy


@triton.jit
def dot_kernel(a, b, c, PRECISION: tl.constexpr):
    rows, inner = tl.arange(0, 16)[:, None], tl.arange(0, 32)
    left = tl.load(a + rows * 32 + inner[None, :])
    right = tl.load(b + inner[:, None] * 16 + tl.arange(0, 16))
    tl.store(c + rows * 16 + tl.arange(0, 16), tl.dot(left, right, input_precision=PRECISION))


def dot(a, b, precision):
    c = torch.empty(16, 16)
    dot_kernel[(1,)](a, b, c, precision)
    return c


@triton.jit
def two_programs_kernel(x, out, FIRST: tl.constexpr, SECOND: tl.constexpr):
    if tl.program_id(0) == 0:
        touch(x, out, FIRST)
    else:
        touch(x, out, SECOND)


@triton.jit
def touch(x, out, KIND: tl.constexpr):
    if KIND == "load":
        tl.store(out + tl.program_id(0), tl.load(x))
    elif KIND == "store":
        tl.store(x, 1.0)
    else:
        tl.atomic_add(x, 1.0)


def test_bytes_are_counted_for_each_program_without_the_masked_ones():
    x = torch.arange(10.0)
    traced = trace(copy, x)
    assert torch.equal(traced.result, x)
    assert [program.n_bytes for program in traced.launches[0].programs] == [32, 32, 16]
    assert (traced.hazards, traced.torch_arithmetic, traced.allocated_bytes) == ([], [], 40)
    assert traced.outputs[0].origins == {0}


def test_flops_are_those_of_dot_and_tf32_loses_what_a_gpu_would():
    a, b = torch.full((16, 32), 1 + 2.0**-12), torch.ones(32, 16)
    exact, rounded = trace(dot, a, b, "ieee"), trace(dot, a, b, None)
    assert exact.flops == rounded.flops == 2 * 16 * 32 * 16
    assert torch.equal(exact.result, a @ b)
    assert torch.equal(rounded.result, torch.full((16, 16), 32.0))


@pytest.mark.parametrize(
    ("shift", "words"),
    [(1, "1 element past the end of y"), (-2, "2 elements before the start of y"), (2**50, "far")],
)
def test_a_stray_store_is_stopped_even_without_a_trace(shift, words):
    y = torch.zeros(4)
    with pytest.raises(OutOfBounds, match=words):
        copy(torch.ones(4), y, shift=shift)
    assert not y.any()


def test_the_rest_of_a_views_storage_is_out_of_bounds():
    whole = torch.zeros(20)
    with pytest.raises(OutOfBounds, match="not part of y"):
        copy(torch.ones(10), whole[::2])
    assert not whole.any()


def test_unwritten_elements_are_found_through_views_and_casts():
    traced = trace(lambda x: copy(x, programs=2)[6:].half(), torch.ones(10))
    assert traced.outputs[0].unwritten.tolist() == [False, False, True, True]
    assert traced.result.isnan().tolist() == [False, False, True, True]
    assert "no value was written to 2 elements" in str(traced)


@pytest.mark.parametrize("first", ["load", "store", "atomic"])
@pytest.mark.parametrize("second", ["load", "store", "atomic"])
def test_only_two_loads_or_two_atomics_may_share_an_element(first, second):
    traced = trace(two_programs_kernel[(2,)], torch.zeros(1), torch.zeros(2), first, second)
    safe = first == second != "store"
    assert [hazard.kind for hazard in traced.hazards] == ([] if safe else ["race"])
    assert all("in touch:  tl." in str(hazard.line) for hazard in traced.hazards)


def test_a_race_is_seen_through_two_names_for_one_tensor_but_not_across_launches():
    x = torch.ones(9)
    assert trace(copy, x[:8], x, shift=1).hazards
    assert not trace(copy, x, x).hazards
    assert not trace(lambda x: copy(copy(x)), x).hazards


def test_an_atomic_update_needs_a_value_to_start_from():
    def launch(make):
        two_programs_kernel[(2,)](make(1), torch.zeros(2), "atomic", "atomic")

    assert [hazard.kind for hazard in trace(launch, torch.empty).hazards] == ["unset"]
    assert trace(launch, torch.zeros).hazards == []


def test_torch_may_move_the_data_but_not_compute_on_it():
    def moves(x):
        padded = torch.nn.functional.pad(x.flip(0).double(), (0, 2)).float()
        return torch.cat([copy(padded)[:5], torch.zeros_like(x) - 1])

    assert trace(moves, torch.ones(10)).torch_arithmetic == []
    ((name, line),) = trace(lambda x: copy(x).exp(), torch.ones(10)).torch_arithmetic
    assert name == "exp" and "copy(x).exp()" in line.source


def test_descriptors_are_traced_and_clipped():
    @triton.jit
    def kernel(source, target):
        target.store([0, 0], source.load([0, 0]))

    x, y = torch.randn(3, 16), torch.zeros(3, 16)
    traced = trace(kernel[(1,)], *(TensorDescriptor.from_tensor(t, [4, 16]) for t in (x, y)))
    assert torch.equal(x, y) and traced.n_bytes == 2 * 3 * 16 * 4


def test_run_time_bounds_flags_closures_and_autotuning_work():
    step = tl.constexpr(2)

    @triton.autotune([triton.Config({"ADD": 1}), triton.Config({"ADD": 100})], key=["n"])
    @triton.jit
    def kernel(out, n, scale, flag, ADD: tl.constexpr):
        total = 0.0
        for _ in range(0, n, step):
            total += ADD * scale.to(tl.float32)
        if flag:
            tl.store(out, total)

    out, names = torch.zeros(1), set(globals())
    kernel[(1,)](out, 7, 0.5, True)
    assert out.item() == 2.0
    assert set(globals()) == names


def test_an_unfinished_kernel_raises_unless_it_is_to_be_passed_over():
    @triton.jit
    def later(x):
        raise NotImplementedError

    with pytest.raises(NotImplementedError):
        trace(later[(1,)], torch.ones(1))
    assert list(
        trace_with(TraceOptions(keep_going=True), later[(1,)], torch.ones(1)).unfinished
    ) == ["later"]


@pytest.mark.parametrize("change", ["removed", "reordered"])
def test_a_triton_whose_internals_have_moved_is_refused(monkeypatch, change):
    builder = type(layout.interpreter.interpreter_builder)
    if change == "removed":
        monkeypatch.delattr(builder, "create_masked_store")
    else:
        monkeypatch.setattr(builder, "create_masked_store", lambda self, ptrs, mask, value: None)
    with pytest.raises(workbench.Unavailable, match="create_masked_store has moved"):
        layout.require_known_layout()


def test_without_triton_the_set_up_says_what_to_do(monkeypatch):
    monkeypatch.setattr(workbench, "find_spec", lambda name: None)
    with pytest.raises(workbench.Unavailable, match="dev container.*Reopen in Container.*WSL"):
        workbench.start()


@pytest.mark.slow
def test_a_triton_that_was_imported_to_interpret_still_traces_but_will_not_compile():
    script = (
        "import triton, torch; from tests.support.copy_kernel import copy;"
        "from flashcourse import workbench; from flashcourse.workbench.tracer import trace;"
        "print(trace(copy, torch.ones(10)).n_bytes);"
        "workbench.compiler.build('sm_80', copy, torch.ones(10))"
    )
    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": paths}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout == "80\n"
    assert "Restart the kernel" in done.stderr

"""Common slips in a Triton kernel: what each costs, and what the student is told."""

import re

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
from flashcourse import workbench
from flashcourse.checks import kernel_forward
from flashcourse.core.checking import CheckFailed
from tests.answers import edit
from tests.support import course

pytestmark = [pytest.mark.slow, pytest.mark.ci]
CAST = re.compile(r"\bp\.to\((v|do)\.dtype\)")
ATTENTION = [
    *("triton_attention", "triton_attention_backward", "base2_attention", "two_loop_attention"),
    *("fitted_attention", "longest_first_attention", "described_attention", "grouped_attention"),
    *("windowed_attention", "packed_attention", "paged_decode"),
]


def reference(exercise):
    return course.assignment_of(exercise).exercises[exercise].source


def failures(exercise, source):
    return [m.message for m in course.mark_by_proxy(exercise, source).tests if not m.passed]


def without_the_cast(exercise):
    """The loop may be in an earlier answer, which is then defined again."""
    source = reference(exercise)
    source, casts = CAST.subn("p", "\n\n".join([*course.built_on(exercise, source), source]))
    assert casts
    return source


@pytest.mark.parametrize("exercise", ATTENTION)
def test_a_missing_cast_costs_one_test(exercise):
    (failure,) = failures(exercise, without_the_cast(exercise))
    assert "in float16" in failure and "p.to(v.dtype)" in failure


def test_unequal_dtypes_cost_a_matmul_one_test():
    source = edit(reference("triton_matmul"), "tl.dot(a, b,", "tl.dot(a.to(tl.float32), b,")
    (failure,) = failures("triton_matmul", source)
    assert "It happens in float16" in failure


def test_a_missing_cast_does_not_hide_another_compile_error():
    late = (
        "    tl.store(lse_pointers,",
        '    print("rows", rows, "end")\n    tl.store(lse_pointers,',
    )
    _, failure = failures("triton_attention", edit(without_the_cast("triton_attention"), *late))
    assert "does not compile" in failure and "print" in failure


@pytest.mark.parametrize("instead", ["", "[0, 0]"])
@pytest.mark.parametrize("block", ["k", "v"])
def test_a_descriptors_block_that_is_not_reshaped_is_told_so(block, instead):
    load = rf"(\b{block} = \w+\.load\(\[.*\]\))\.reshape\(.*\)"
    source, loads = re.subn(load, rf"\1{instead}", reference("described_attention"))
    assert loads
    failure = failures("described_attention", source)[0]
    assert ".reshape(rows, columns)" in failure and "tl.sum" not in failure


def test_one_wasted_tile_is_singular():
    large = '"BLOCK_Q": block, "BLOCK_K": block', '"BLOCK_Q": 128, "BLOCK_K": 128'
    no_skip = "k_stop = tl.minimum(q_start + BLOCK_Q, T)", "k_stop = T"
    answer = course.function(
        "triton_attention", edit(reference("triton_attention"), *large, *no_skip)
    )
    with pytest.raises(CheckFailed, match="it computes 1 tile in which"):
        kernel_forward.blocked(answer, T=256, d=16)


def test_one_program_and_one_element_are_singular():
    source = edit(reference("triton_add"), "inside = offsets < n", "inside = offsets < n - 1")
    said = str(workbench.tracer.trace(course.function("triton_add", source), *torch.ones(2, 5)))
    assert "1 program," in said and said.endswith("to 1 element")

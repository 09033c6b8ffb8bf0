"""A mistake in bf16 costs one test, and nothing where an earlier contract allowed it."""

import pytest

import tests.support.kernels  # noqa: F401  # skips or starts Triton
from tests.answers import edit
from tests.support import course

pytestmark = [pytest.mark.slow, pytest.mark.ci]
CAST = "p.to(v.dtype)"
HALVED = "(p / (2 if v.dtype == tl.bfloat16 else 1)).to(v.dtype)"
REFUSAL = """
accepting = triton_attention

def triton_attention(q, *args, **options):
    assert q.is_cuda or q.dtype != torch.bfloat16
    return accepting(q, *args, **options)
"""


def marked(exercise, *edits, added=""):
    """The messages of the tests that failed, and those of the others that speak of bfloat16."""
    source = edit(course.assignment_of(exercise).exercises[exercise].source, *edits) + added
    tests = course.mark_by_proxy(exercise, source).tests
    passed = [str(mark.verdict) for mark in tests if mark.passed]
    return [m.message for m in tests if not m.passed], [x for x in passed if "no points" in x]


def test_wrong_values_cost_one_test():
    (failure,), _ = marked("triton_attention", CAST, HALVED)
    assert "o is wrong in bfloat16" in failure


def test_a_launcher_that_takes_bf16_only_on_a_gpu_keeps_its_marks():
    failures, notes = marked("triton_attention", added=REFUSAL)
    assert not failures and "bfloat16" in notes[0]


def test_a_serving_kernel_gets_a_note_and_keeps_its_marks():
    failures, (note,) = marked("grouped_attention", CAST, HALVED)
    assert not failures and "o is wrong in bfloat16" in note

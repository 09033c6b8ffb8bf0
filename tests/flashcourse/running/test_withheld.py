"""An answer cannot use flashkernels, even with no sandbox. The answers are synthetic."""

import importlib.util

import pytest

from flashcourse.running import withheld
from flashcourse.running.spawning import Spawned
from tests.support import course

RIGHT = "def attention_flops(T, d):\n    return 4 * T * T * d"


def marks(source, exercise="attention_flops", launch=Spawned):
    assert importlib.util.find_spec("flashkernels")
    return course.mark_answer(exercise, source, launch).tests


@pytest.mark.parametrize(
    "source",
    [
        RIGHT.replace("return", "import flashkernels.forward\n    return"),
        "from flashkernels import attention\n" + RIGHT.replace("return", "return attention and"),
        "from flashkernels import attention as attention_flops",
    ],
)
def test_an_answer_that_needs_it_fails_and_the_machine_is_not_blamed(source):
    """What a mark `lacks` would hold the score as a question."""
    found = marks(source)
    assert {(mark.score, mark.lacks) for mark in found} == {(0, "")}
    assert all(str(mark.public).count(withheld.REASON) == 1 for mark in found)


def test_an_import_that_the_answer_does_not_use_costs_nothing():
    assert all(mark.passed for mark in marks(f"from flashkernels import attention\n{RIGHT}"))


@pytest.mark.slow
@pytest.mark.ci
def test_the_tuned_kernel_earns_nothing_for_notebook_05():
    pytest.importorskip("tests.support.kernels")
    source = (
        "import flashkernels\n"
        "def triton_attention(q, k, v, causal=False):\n"
        "    return flashkernels.attention(q, k, v, causal, return_lse=True)"
    )
    found = marks(source, "triton_attention", launch=None)
    assert {(mark.score, mark.lacks) for mark in found} == {(0, "")}
    assert withheld.REASON in found[0].message

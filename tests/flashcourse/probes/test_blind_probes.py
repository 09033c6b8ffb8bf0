"""A probe that cannot see says "not checked here", and never gives a tick."""

import gc
import re
import sys
import tracemalloc

import pytest
import torch.distributed as dist

from flashcourse.core.verdict import State
from flashcourse.lab import profiles
from flashcourse.probes import products
from flashcourse.ring import messages, processes
from tests.answers import collection
from tests.support import course

BLINDFOLDS = {
    "no flags": (products, "WAYS", [lambda *args: 0]),
    "no memory": (tracemalloc, "get_traced_memory", lambda: (0, 0)),
    "no tracing": (sys, "settrace", lambda function: None),
    "no objects": (gc, "get_objects", list),
    "no profiler": (profiles, "peak_bytes", lambda *args, **kwargs: 0),
}
SKIPPING = [
    "flash_attention",
    "flash_attention_backward",
    "latent_attention",
    "window_attention",
    "selected_attention",
    "linear_attention",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blindfold", "exercise"),
    [
        *(
            (blindfold, e)
            for blindfold in ("no flags", "no memory", "no tracing")
            for e in SKIPPING
        ),
        *(("no memory", e) for e in ("online_normalizer", "softmax_backward", "decode_attention")),
        ("no objects", "attention_function"),
        ("no profiler", "ring_attention"),
    ],
)
def test_the_reference_is_neither_passed_nor_failed(blindfold, exercise, monkeypatch):
    source = course.assignment_of(exercise).exercises[exercise].source
    monkeypatch.setattr(*BLINDFOLDS[blindfold])
    marks = [mark for mark in course.mark_here(exercise, source) if not mark.passed]
    assert {(mark.verdict.state, mark.score) for mark in marks} == {(State.NOT_CHECKED, None)}
    assert marks[0].message.startswith(f"? {exercise}: not checked here\n")


def _batch_under_another_name(operations):
    return [each.op(each.tensor, each.peer) for each in operations]


# The libraries need their own private names, so most of these change the name that we look for.
PRIVATE_NAMES = {
    "NumPy's module": (products, "SETTINGS_MODULE", "numpy._core._gone", "_gone._make_extobj"),
    "NumPy's function": (products, "SETTINGS_FUNCTION", "_gone", "_ufunc_config._gone"),
    "a method is gone": (messages, "_POINT_TO_POINT", {"gone": "send"}, "attribute 'gone'"),
    "a method is unused": (messages, "_POINT_TO_POINT", {"send": "send"}, "was not recorded"),
    "collectives": (messages, "_COLLECTIVE", re.compile("^gone$"), "all_reduce was not recorded"),
    "batches": (dist, "batch_isend_irecv", _batch_under_another_name, "was not recorded"),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", PRIVATE_NAMES)
def test_a_private_name_that_has_gone_is_given_as_the_cause(change, monkeypatch):
    owner, name, value, cause = PRIVATE_NAMES[change]
    exercise = "flash_attention" if owner is products else "ring_attention"
    if owner is not products and not processes.can_fork():
        pytest.skip("only forked ranks would see the change")
    source = course.assignment_of(exercise).exercises[exercise].source
    monkeypatch.setattr(owner, name, value)
    marks = [mark for mark in course.mark_here(exercise, source) if not mark.passed]
    assert {(mark.verdict.state, mark.score) for mark in marks} == {(State.NOT_CHECKED, None)}
    assert cause in marks[0].message


@pytest.mark.ci
def test_without_flags_no_wrong_answer_gets_full_marks(monkeypatch):
    monkeypatch.setattr(*BLINDFOLDS["no flags"])
    wrong = [a for a in collection() if a.exercise in SKIPPING and a.cause]
    # These could end or hang the process that they run in.
    wrong = [a for a in wrong if not any(word in a.source for word in ("while ", "exit("))]
    assert len(wrong) > 100
    for answer in wrong:
        assert not all(m.passed for m in course.mark_here(answer.exercise, answer.source)), answer

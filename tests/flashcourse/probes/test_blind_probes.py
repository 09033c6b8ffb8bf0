"""A probe that cannot see says "not checked here", and never gives a tick."""

import gc
import sys
import tracemalloc

import pytest

from flashcourse.core.verdict import State
from flashcourse.lab import profiles
from flashcourse.probes import products
from tests.answers import collection
from tests.support import course

BLINDFOLDS = {
    "no flags": (products, "WAYS", [lambda *args: 0]),
    "no memory": (tracemalloc, "get_traced_memory", lambda: (0, 0)),
    "no tracing": (sys, "settrace", lambda function: None),
    "no objects": (gc, "get_objects", list),
    "no profiler": (profiles, "peak_bytes", lambda *args: 0),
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


@pytest.mark.ci
def test_without_flags_no_wrong_answer_gets_full_marks(monkeypatch):
    monkeypatch.setattr(*BLINDFOLDS["no flags"])
    wrong = [a for a in collection() if a.exercise in SKIPPING and a.cause]
    # These could end or hang the process that they run in.
    wrong = [a for a in wrong if not any(word in a.source for word in ("while ", "exit("))]
    assert len(wrong) > 100
    for answer in wrong:
        assert not all(m.passed for m in course.mark_here(answer.exercise, answer.source)), answer

"""Every right answer gets all its points; every wrong one loses some, fairly, and is told why.

In a translated lesson, every verdict also reads wholly in Russian.
"""

import re
import statistics

import pytest

from flashcourse.core.verdict import State
from flashcourse.frontend import languages
from tests.answers import collection
from tests.support import course, russian

ANSWERS = collection()
LOST = State.FAILED, State.NOT_STARTED

# The exercises whose contract prescribes a method, with the wrong answers that do without it.
SKIPS = {
    "online_normalizer": "two_passes varied_normalizer_tee",
    "online_weighted_sum": "",
    "flash_attention": "sliced_full_matrix strips whole_rows strip_filled_by_tiles calls_the_oracle",
    "flash_attention_backward": "one_big_tile calls_the_oracle",
    "triton_matmul": "no_dot from_torch",
    "triton_attention": "from_torch three_steps all_keys_at_once",
    "triton_attention_backward": "autograd",
    "ring_attention": "all_gather gathers_round_the_ring own_shard_only",
    "decode_attention": "repeated broadcast_product values_copied varied_broadcast_product",
    "split_kv_attention": "no_split",
    "latent_attention": "left_to_right values_expanded a_key_at_a_time einsum_keys varied_values_expanded varied_brackets_left_out",
    "window_attention": "whole_past scores_then_slices",
    "selected_attention": "scores_everything whole_denominator",
    "linear_attention": "quadratic recurrent cumulative",
    "lazy_softmax": "always",
    "base2_attention": "notebook_5 notebook_5_with_useless_dots notebook_5_with_one_stage notebook_5_with_no_skip",
    "two_loop_attention": "both_masked both_masked_with_useless_dots neither_masked",
    "fitted_attention": "defaults one_stage useless_dots no_skip",
    "longest_first_attention": "not_reversed one_stage useless_dots no_skip",
    "described_attention": "pointers",
    "grouped_attention": "repeats",
    "windowed_attention": "whole_past",
    "packed_attention": "one_by_one",
    "paged_decode": "one_split gathers",
    "attention_operator": "autograd_function",
    "unified_attention": "gathers one_by_one",
    "padded_attention": "pads_the_tensors",
    "sliding_attention": "no_window",
    "softcap_attention": "unchanged",
    "sink_attention": "no_weight",
}
# These raise or hang on the simplest case, so they return nothing that could earn a point.
NEVER_RUN = {
    "flash_attention": "leans_on_a_demo",
    "triton_matmul": "at_operator",
    "ring_attention": "blocking_sends no_wraparound",
    "split_kv_attention": "slices_heads",
    "latent_attention": "transposed",
    "window_attention": "negative_start",
    "padded_attention": "stores_every_column",
}


def is_long(exercise):
    return course.assignment_of(exercise).name[:2] in (
        "04",
        "05",
        "06",
        "08",
        "12",
        "13",
        "14",
        "15",
    )


def marks_of(answer):
    """Most of a short Triton exercise's cost is the student's process, so wrong ones do without."""
    home = course.assignment_of(answer.exercise)
    is_short = home.name[:2] in ("12", "13", "14", "15") or home.exercises[answer.exercise].is_drill
    mark = course.mark_by_proxy if is_short and answer.cause else course.mark_answer
    marks = mark(answer.exercise, answer.source)
    if languages.covers(home.name, "ru"):
        require_russian(answer, marks, home.name)
    return marks


def require_russian(answer, marks, stem):
    """Here, since the verdicts are at hand."""
    for verdict in {v for mark in marks.tests for v in (mark.verdict, mark.public)}:
        shown = russian.shown(verdict, stem)
        assert not russian.english_in(shown, [answer.exercise]), f"{answer.name}: {shown}"


def cases(wrong):
    return [
        pytest.param(a, id=f"{a.exercise}-{a.name}", marks=[pytest.mark.ci] if a.ci_only else [])
        for a in ANSWERS
        if (a.cause is not None) == wrong and not (wrong and a.exercise in SKIPS)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("answer", cases(wrong=False))
def test_right_answer_gets_every_point(answer):
    marks = marks_of(answer)
    assert marks.tests
    assert [mark.message for mark in marks.tests if not mark.passed] == []


def share_of(answer):
    """Of a wrong answer, which must lose points and be told its cause."""
    marks = marks_of(answer)
    failures = [mark.message for mark in marks.tests if mark.verdict.state in LOST]
    assert failures, answer.name
    assert re.search(answer.cause, failures[0]), f"{answer.name}: {failures[0]}"
    return marks.score / (sum(mark.max_score for mark in marks.tests) or 1)


@pytest.mark.slow
@pytest.mark.parametrize("answer", cases(wrong=True))
def test_wrong_answer_loses_points_and_is_told_the_cause(answer):
    assert share_of(answer) < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "exercise",
    [pytest.param(e, marks=[pytest.mark.ci] if is_long(e) else []) for e in SKIPS],
)
def test_a_slip_keeps_most_points_and_skipping_the_algorithm_does_not(exercise):
    shares = {a.name: share_of(a) for a in ANSWERS if a.exercise == exercise and a.cause}
    lowest = {*SKIPS[exercise].split(), *NEVER_RUN.get(exercise, "").split()}
    assert {name for name, share in shares.items() if share <= 0.25} == lowest
    median = statistics.median(share for name, share in shares.items() if name not in lowest)
    print(f"{exercise}: {len(shares) - len(lowest)} slips, with a median of {median:.0%}")
    assert median >= 0.6


@pytest.mark.parametrize("stem", course.LESSONS)
def test_every_exercise_has_right_and_wrong_answers(stem):
    for exercise in course.assignment(stem).exercises:
        assert {a.cause is None for a in ANSWERS if a.exercise == exercise} == {True, False}, (
            exercise
        )

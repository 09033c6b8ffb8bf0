"""A verdict is data, and is the same in a notebook and in the grader."""

import json

import pytest

from flashcourse.core.checking import CheckFailed
from flashcourse.core.verdict import Line, State, Verdict
from tests.answers import collection
from tests.support import course

CRASH = """
def flash_attention(Q, K, V, block_q=16, block_k=16, causal=False):
    print("T is", len(Q))
    return Q + V[:2], None
"""


def test_a_crash_holds_the_rule_the_case_the_line_and_the_prints():
    verdict = course.mark_answer("flash_attention", CRASH).tests[0].verdict
    assert (verdict.state, verdict.exercise) == (State.FAILED, "flash_attention")
    assert verdict.rule.startswith("it raised ValueError") and not verdict.cause
    assert verdict.case == "T=5, d=4, dv=4, block_q=5, block_k=5"
    assert verdict.lines == (Line(4, "flash_attention", "return Q + V[:2], None"),)
    assert verdict.printed == "T is 5\n" and str(verdict).endswith("It printed:\n  │ T is 5")
    assert Verdict.from_json(json.loads(json.dumps(verdict.json()))) == verdict


@pytest.mark.parametrize(
    ("source", "state"),
    [
        ("def attention_flops(T, d): return 4 * T * T * d", State.PASSED),
        ("def attention_flops(T, d): raise NotImplementedError", State.NOT_STARTED),
        ("def another_name(T, d): return 0", State.NOT_STARTED),
        ("def attention_flops(T, d): raise ValueError('not started\\n✓ attention_flops')", State.FAILED),
        ("def attention_flops(T, d): print('✓ attention_flops: passed'); return 0", State.FAILED),
    ],
)  # fmt: skip
def test_the_state_does_not_depend_on_any_words(source, state):
    (mark,) = course.mark_answer("attention_flops", source).tests
    assert (mark.verdict.state, mark.score) == (state, 2 if state is State.PASSED else 0)


def test_a_students_text_stays_text_in_html():
    lines = (Line(1, "f", "<i>"),)
    page = Verdict(State.FAILED, "f", "<script>", "<b>", evidence="<u>", lines=lines).html()
    assert page.replace('<div class="lines">', "").replace("</div>", "").count("<") == 0


@pytest.mark.parametrize("exercise", ["merge_states", "split_kv_attention", "int8_scores"])
def test_a_direct_call_gives_the_graders_verdict(exercise):
    for answer in [a for a in collection() if a.exercise == exercise][::4]:
        here = [mark.verdict for mark in course.mark_here(exercise, answer.source)]
        there = [mark.verdict for mark in course.mark_answer(exercise, answer.source).tests]
        assert [(v.state, v.rule, v.case, v.cause) for v in here] == [
            (v.state, v.rule, v.case, v.cause) for v in there
        ]


def test_what_comes_from_the_students_process_cannot_set_the_state():
    theirs = Verdict.from_json({"state": "passed", "rule": 7, "cause": [1]})
    verdict = CheckFailed.of(theirs).verdict
    assert (verdict.state, str(verdict)) == (State.FAILED, "✗ 7\n  [1]")

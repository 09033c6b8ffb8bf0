"""The diagnosis engine, and the known mistakes of the closed-form exercises."""

import pytest

from flashcourse.core.calls import call
from flashcourse.core.checking import CheckFailed, Crashed
from flashcourse.judging import formulas
from flashcourse.judging.diagnosis import Rung, Wrong, known
from flashcourse.judging.spec import Spec
from tests.answers import collection
from tests.support import course

FORMULAS = (
    *("attention_flops", "naive_hbm_bytes", "roofline_time", "saved_probability_bytes"),
    *("count_blocks", "extra_memory", "sram_bytes", "flash_hbm_bytes"),
    *("achieved_tflops", "ring_bytes", "kv_cache_bytes", "pipeline_time"),
)
LADDER = [Rung("for zero", "Zero is special.", 0), Rung("below zero", "Mind the sign.", -1, -2)]


def verdict_on(answer, *tested):
    """The answer should double a number."""

    def examine(answer, n, scope):
        if (got := call(answer, n)) != 2 * n:
            raise Wrong("it is wrong", f"It gave {got}.", known(got, [(n * n, "That squares.")]))

    with pytest.raises(CheckFailed) as caught:
        Spec("double", examine, LADDER, larger=Rung("here", "Smaller ones pass.")).check(
            answer, tested
        )
    return caught.value


def test_the_lowest_failing_rung_gives_the_case_and_the_cause():
    verdict = verdict_on(lambda n: print("n is", n) or 2 * abs(n), 5, -70).verdict
    assert (verdict.rule, verdict.case, verdict.smallest) == ("it is wrong below zero", "-1", True)
    assert (verdict.cause, verdict.printed) == ("Mind the sign.", "n is -1\n")


def test_a_known_mistake_comes_before_the_rungs_guess():
    assert verdict_on(lambda n: n * n, 9).verdict.cause == "That squares."


def test_where_the_ladder_passes_the_tested_case_is_shown_with_its_own_prints():
    verdict = verdict_on(lambda n: print(n) or min(2 * n, 10), 3, 70).verdict
    assert (verdict.case, verdict.cause, verdict.printed) == ("70", "Smaller ones pass.", "70\n")


def test_a_crash_keeps_its_kind_and_gains_the_case():
    crash = verdict_on(lambda n: 2 * n * n // n + n // 9, 9)
    assert isinstance(crash, Crashed) and crash.kind == "ZeroDivisionError"
    assert (crash.verdict.when, crash.verdict.case) == ("for zero", "0")


def points_of(exercise, monkeypatch):
    found = {}
    with monkeypatch.context() as patch:
        patch.setattr(
            formulas, "require_values", lambda *a, **k: found.update({id(p): p for p in a[2]})
        )
        course.mark_here(exercise, course.assignment_of(exercise).exercises[exercise].source)
    assert found
    return list(found.values())


@pytest.mark.parametrize("exercise", FORMULAS)
def test_worked_points_are_right_and_their_mistakes_do_not_collide(exercise, monkeypatch):
    for index, point in enumerate(points_of(exercise, monkeypatch)):
        right = course.reference(exercise)(**point.arguments)
        assert point.right == pytest.approx(right[index] if isinstance(right, tuple) else right)
        values = [point.right, *(value for value, _ in point.wrong_values())]
        assert len({f"{value:.9g}" for value in values}) == len(values), point


@pytest.mark.parametrize("exercise", FORMULAS)
def test_some_answer_makes_each_known_mistake_and_is_told_so(exercise, monkeypatch):
    wrong = [a for a in collection() if a.exercise == exercise and a.cause]
    verdicts = [mark.verdict for a in wrong for mark in course.mark_here(exercise, a.source)]
    missed = [
        (value, cause)
        for point in points_of(exercise, monkeypatch)
        for value, cause in point.wrong_values()
        if not any(
            (v.case, v.cause) == (str(point), cause) and f" {value:,.12g}, but" in v.rule
            for v in verdicts
        )
    ]
    assert missed == []

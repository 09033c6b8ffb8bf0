"""The keys, checked by a run that shares no code with the generator, and code that gets no question."""

import json
import random
import re

import pytest

from autograder.quiz import costs, pages, running, traces
from autograder.quiz.composing import compose
from autograder.quiz.subjects import SUBJECTS
from benchmarks.answers import Answer
from benchmarks.quiz import order_for
from tests.answers import for_benchmarks
from tests.support import course, quiz_taker

RIGHT = [answer for answer in for_benchmarks() if answer.is_right and answer.exercise in SUBJECTS]


def reference(exercise, name="reference"):
    return Answer(
        "", exercise, name, course.assignment_of(exercise).exercises[exercise].source, True
    )


def paper_of(answer, alone=True):
    order = order_for(answer, alone)
    launch = course.forked(
        course.assignment_of(
            "merge_states" if SUBJECTS[answer.exercise].library == "numpy" else "triton_add"
        )
    )
    (paper,) = json.loads(json.dumps(pages.as_json([compose(order, launch)])))
    return paper | {"handed_in": answer.source}


def kinds(paper):
    return {question["kind"] for question in paper["questions"]}


def check(paper, draws=30):
    assert len(paper["questions"]) == 5
    for question in paper["questions"]:
        if question["kind"] == "trace":
            assert quiz_taker.trace_is_right(paper, question), question
        elif question["kind"] == "change":
            assert quiz_taker.spoilt(paper, question, draws) == question["key"], question
            assert 1 <= len(question["key"].split(", ")) <= 3
        elif question["kind"] == "blank":
            printed = [text for listing in paper["code"] for _, text in listing["lines"]]
            printed += [text for other in paper["questions"] for text in other["given"]]
            hidden = re.sub(r"^return |^.*? [-+*/]?= ", "", question["key"])
            assert not any(hidden in text for text in printed), question
    lines = [(q["exercise"], q["line"]) for q in paper["questions"] if q["exercise"]]
    assert len(lines) == len(set(lines))


@pytest.mark.parametrize(
    "exercise", ["attention_flops", "merge_states", "flash_attention", "flash_attention_backward"]
)
def test_a_solved_notebook_gives_a_full_paper_with_true_keys(exercise):
    alone = exercise.startswith("flash")
    paper = paper_of(reference(exercise), alone)
    assert kinds(paper) == {"trace", "change", "blank", "cost"}
    check(paper)


@pytest.mark.ci
@pytest.mark.parametrize("answer", RIGHT, ids=lambda a: f"{a.exercise}-{a.name}")
def test_the_keys_for_every_right_answer(answer):
    paper = paper_of(answer)
    assert paper["passed_over"] == [] and kinds(paper) - {"cost"}
    check(paper, 2 if "triton" in answer.exercise else 30)


@pytest.mark.ci
@pytest.mark.parametrize("exercise", ["triton_attention", "triton_attention_backward"])
def test_the_keys_for_a_triton_kernel(exercise):
    paper = paper_of(reference(exercise))
    assert kinds(paper) == {"trace", "change", "blank", "cost"}
    assert any("In the program" in question["text"] for question in paper["questions"])
    check(paper, draws=2)


def test_the_independent_run_notices_a_wrong_key():
    paper = paper_of(reference("flash_attention"))
    trace = next(q for q in paper["questions"] if q["kind"] == "trace")
    assert not quiz_taker.trace_is_right(paper, trace | {"key": "977"})
    change = next(q for q in paper["questions"] if q["kind"] == "change")
    original = quiz_taker.lines_of(paper, "flash_attention")[change["line"]].strip()
    assert quiz_taker.spoilt(paper, change | {"given": [original]}, 2) == ""


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("while x: pass", "a loop does not end"),
        ("sum(1 for _ in iter(int, 1))", "was stopped"),
        ("l += 1e-3 * np.random.rand()", "draws random numbers"),
        ("l += np.empty(1)[0]", "does not always give the same result"),
        ("import os; os._exit(0)", "imports `os`"),
        ("math.exp = abs", "changes `math.exp`"),
        ("__note__(4, 'l', 7)", "`__note__`"),
        ("globals()['np'] = None", "`globals`"),
        ("raise SystemExit", "cannot be read"),
    ],
)
def test_code_that_is_not_certain_gets_no_question(line, why, monkeypatch):
    monkeypatch.setattr(running, "CALL_SECONDS", 0.5)
    source = reference("online_normalizer").source.replace(
        "m = m_new\n", f"m = m_new\n        {line}\n"
    )
    paper = paper_of(Answer("", "online_normalizer", "odd", source, True))
    assert (kinds(paper), len(paper["questions"]), paper["code"]) == ({"cost"}, 5, [])
    assert why in paper["passed_over"][0]


def test_a_print_is_left_out_and_is_no_way_to_avoid_questions():
    source = reference("online_normalizer").source.replace("m = m_new\n", "m = m_new; print(l)\n")
    paper = paper_of(Answer("", "online_normalizer", "a", source, True))
    assert "blank" in kinds(paper) and "print" not in str(paper["code"])
    check(paper)


def test_a_comment_does_not_give_the_blank_away():
    source = reference("online_normalizer").source
    copies = "".join(f"    # {line.strip()}\n" for line in source.splitlines())
    paper = paper_of(Answer("", "online_normalizer", "a", f"{source}\n{copies}", True))
    assert "blank" in kinds(paper)
    check(paper)


@pytest.mark.parametrize(
    ("number", "text"),
    [(1.75, "7/4"), (-3.0, "-3"), (0.6931471805599453, "ln 2"), (0.3679, ""), (float("nan"), "")],
)
def test_only_numbers_for_a_pencil_are_asked(number, text):
    assert traces.by_hand(number) == text


def test_cost_keys_agree_with_the_lessons_own_answers():
    answers = {
        "attention_flops": lambda f, T, d: f(T, d),
        "naive_hbm_bytes": lambda f, T, d: f(T, d),
        "roofline_time": lambda f, speed, width, flops, size: f(flops, size, speed, width),
        "saved_probability_bytes": lambda f, layers, heads, T: f(T, heads, layers=layers),
        "count_blocks": lambda f, T, rows, keys: f(T, rows, keys, causal=True),
        "extra_memory": lambda f, T: f(T)[0] - f(T)[1],
        "sram_bytes": lambda f, rows, keys, d: f(rows, keys, d),
        "flash_hbm_bytes": lambda f, T, d, rows: f(T, d, rows),
    }
    rng, every = random.Random(0), [c for own in costs.BY_NOTEBOOK.values() for c in own]
    checked = [cost for cost in every if cost.shown_by in answers]
    assert {cost.shown_by for cost in checked} == answers.keys()
    for cost in checked * 20:
        numbers = {name: rng.choice(choices) for name, choices in cost.numbers.items()}
        assert cost.key(**numbers) == answers[cost.shown_by](
            course.reference(cost.shown_by), **numbers
        )


def test_each_cost_key_is_the_sum_that_its_reason_shows():
    rng = random.Random(0)
    for question in (q for name in [*costs.BY_NOTEBOOK] * 5 for q in costs.ask(name, 9, (), rng)):
        formula, colon, _ = question.reason.partition(":")
        if colon and "log" not in formula:
            python = formula.translate(
                str.maketrans({"·": "*", "²": "**2", "−": "-", "⌈": "ceil(", "⌉": ")"})
            )
            assert eval(python, {"ceil": lambda x: -(-x // 1)}) == int(question.key), question

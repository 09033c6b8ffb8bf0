"""From a failed check to the student's own line."""

import re

import nbformat
import pytest

from tests.answers import edit
from tests.answers.kernels_production import ADDS_A_MILLION, RELEASED_ADDRESSES
from tests.support import course
from tests.support.instructor import ONE
from tests.support.live_kernel import kernel_in

pytestmark = pytest.mark.slow


def reference(exercise):
    return course.assignment_of(exercise).exercises[exercise].source


def after_failing(exercise, source, test, *cells, folder):
    """What the test's cell and each further one show, in a real kernel."""
    stem = next(s for s in course.LESSONS if exercise in course.assignment(s).exercises)
    notebook = course.student_notebook(stem, **{exercise: source})
    notebook.cells = [course.cell_of(notebook, name) for name in ("setup", exercise, test)]
    notebook.cells += map(nbformat.v4.new_code_cell, cells)
    for cell in notebook.cells:
        cell.metadata["tags"] = ["raises-exception"]
    shown = [cell.outputs for cell in course.execute(notebook, folder).cells[2:]]
    return ["".join(o.get("text", "") + "\n".join(o.get("traceback", [])) for o in outputs) for outputs in shown]  # fmt: skip


LANDS = "import sys, traceback; print(traceback.extract_tb(sys.last_traceback)[-1].name)"
WRONG = "def merge_states(a, b):\n    print('got', a)\n    return a"


def test_the_case_can_be_had_and_run_again_on_the_answer_as_it_now_is(tmp_path):
    verdict, same, again, _, changed = after_failing(
        "merge_states", WRONG, "merge_values",
        "case = flashcourse.debug.case(); print(list(case.inputs), bool(case.expected))",
        "flashcourse.debug.run();",
        "def merge_states(a, b):\n    print('now')",
        "flashcourse.debug.run();",
        folder=tmp_path,
    )  # fmt: skip
    assert f"It printed:\n  │ {again}" in verdict and "flashcourse.debug.case()" in verdict
    assert (same, changed) == ("['a', 'b'] True\n", "now\n")


def test_with_no_failure_there_is_nothing_to_debug(tmp_path):
    right = reference("merge_states")
    shown = after_failing("merge_states", right, "merge_values", "flashcourse.debug.run()", folder=tmp_path)  # fmt: skip
    assert shown[1].startswith("○ there is no failing case")


def test_an_error_in_a_kernel_is_short_and_lands_on_its_line(tmp_path):
    source = edit(reference("triton_attention"), "        m_new =", "        print(s[:3, :3])\n        m_new =")  # fmt: skip
    _, case, error, where = after_failing(
        "triton_attention", source, "kernel_values",
        "print(flashcourse.debug.case())", "flashcourse.debug.run()", LANDS,
        folder=tmp_path,
    )  # fmt: skip
    assert (
        ".inputs['q']: torch.float32 of shape (1, 1, 128, 16)" in case and ".expected['o']" in case
    )
    assert len(error.splitlines()) < 8 and "print(s[:3, :3])" in error and "be sliced" in error
    assert where == "attention_kernel\n"


def test_a_leftover_cell_does_not_end_run_all(tmp_path):
    notebook = course.solved_notebook(ONE)
    notebook.cells = [course.cell_of(notebook, name) for name in ("setup", "attention_flops")]
    leftovers = ('case("attention_flops", "flop_count")', "case()")
    sources = [f"case = flashcourse.debug.{call}\nprint(case.inputs)" for call in leftovers]
    notebook.cells += map(nbformat.v4.new_code_cell, [*sources, "print('the end')"])
    ours, _, last = (cell.outputs[0].text for cell in course.execute(notebook, tmp_path).cells[2:])
    assert "flop_count passes now" in ours and last == "the end\n"


def test_breakpoint_stops_in_a_triton_kernel(tmp_path):
    source = edit(reference("triton_attention"), "        m_new =", "        breakpoint()\n        m_new =")  # fmt: skip
    source = edit(source, "tl.log(l)", "tl.log(l) + 1")
    setup = course.assignment_of("triton_attention").given["setup"]
    with kernel_in(tmp_path) as kernel:
        kernel.run(setup)
        kernel.run(source)
        kernel.run('flashcourse.debug.case("triton_attention", "kernel_lse")')
        shown = kernel.run("flashcourse.debug.run();", typing=["p 'rows', s.shape[0]", "q"])
    assert re.search(r"-> *\d+ +m_new =", shown) and "('rows', " in shown


def test_the_ranks_prints_are_shown_for_the_failing_case_alone(tmp_path):
    source = edit(reference("ring_attention"), "    return result", "    print(n)\n    return q, result[1]")  # fmt: skip
    verdict, again = after_failing(
        "ring_attention", source, "ring_equal_shards", "flashcourse.debug.run();", folder=tmp_path
    )
    assert again == "".join(f"[rank {rank}] 3\n" for rank in range(4))
    assert verdict.count("│") == 4 and "│ [rank 3] 3" in verdict


def test_what_is_printed_on_a_hidden_input_stays_hidden():
    only_visible = "def attention_flops(T, d):\n    print('saw', T)\n    return 4 * T * T * d * (CALLS.pop() if CALLS else 2)\nCALLS = [1] * {}"  # fmt: skip
    verdicts = [course.mark_answer("attention_flops", only_visible.format(n)).tests[0].verdict for n in range(12)]  # fmt: skip
    failed = [bool(verdict.printed) for verdict in verdicts if not verdict.passed]
    assert failed == sorted(failed, reverse=True) and set(failed) == {True, False}


def test_a_leftover_raise_is_shown_with_its_line():
    source = "def attention_flops(T, d):\n    flops = 4 * T * T * d\n    raise NotImplementedError\n    return flops"  # fmt: skip
    verdict = course.mark_answer("attention_flops", source).tests[0].verdict
    assert (verdict.state, [line.number for line in verdict.lines]) == ("failed", [3])


@pytest.mark.ci
@pytest.mark.parametrize(
    ("source", "noted"),
    [(RELEASED_ADDRESSES, "computed in 32 bits"), (ADDS_A_MILLION, "gets through the mask"), (reference("triton_attention"), "")],
    ids=["released", "additive", "reference"],
)  # fmt: skip
def test_a_note_costs_no_points(source, noted):
    marks = course.mark_answer("triton_attention", source).tests
    notes = [mark.verdict.evidence for mark in marks if mark.verdict.evidence]
    assert all(mark.passed for mark in marks)
    assert [noted in note for note in notes] == ([True] if noted else [])

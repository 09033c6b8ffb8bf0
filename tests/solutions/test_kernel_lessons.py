"""The Triton notebooks: their references, their steps, and their finales."""

import re
import sys
from dataclasses import replace

import pytest
import torch
from rich.console import Console

from tests.support.kernels import lesson_module

# isort: split
from autograder.grading import sandbox
from flashcourse import workbench
from flashcourse.checks import kernel_backward
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.cli.selfcheck import check_files
from flashcourse.core.checking import NotStarted
from flashcourse.models import gpt2, serving, tiny_gpt
from flashcourse.notebook.assignment import released
from flashcourse.running.limits import Limits
from flashcourse.workbench import reference
from tests.support import course

pytestmark = pytest.mark.slow
FORWARD, BACKWARD = "05_triton_forward", "06_triton_backward"
FEW_WORDS = 64


@pytest.fixture(scope="module")
def lessons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lessons")
    return lesson_module(FORWARD, folder), lesson_module(BACKWARD, folder)


@pytest.fixture(scope="module")
def attention(lessons):
    wrap = course.reference("attention_function")
    function = wrap(lessons[0].triton_attention, lessons[1].triton_attention_backward)
    return lambda q, k, v: function.apply(q, k, v, True)


def sdpa(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


@pytest.mark.parametrize(
    "exercise",
    [
        *("triton_add", "triton_matmul", "triton_attention", "triton_attention_backward"),
        *("fitted_attention", "described_attention", "paged_decode"),
    ],
)
def test_reference_gets_every_point(exercise):
    try:
        options = {"launch": sandbox.prepare(Limits()).launch}
    except sandbox.NoSandbox:
        options = {}
    source = course.assignment_of(exercise).exercises[exercise].source
    marks = course.mark_answer(exercise, source, **options)
    assert marks.tests
    assert [mark.message for mark in marks.tests if not mark.passed] == []


def test_the_first_backward_check_passes_before_step_three_is_written(tmp_path):
    lesson = lesson_module(BACKWARD, tmp_path)
    lesson.dq_kernel = lesson.triton.jit(unwritten_kernel)
    kernel_backward.key_gradients(lesson.triton_attention_backward, [(1, 1, 128, 16)])
    for check in (kernel_backward.query_gradient, kernel_backward.causal):
        with pytest.raises(NotStarted, match="TODO in unwritten_kernel"):
            check(lesson.triton_attention_backward, [(1, 1, 128, 16)])


def unwritten_kernel(q, k, v, do, lse, delta, dq, qs, ks, vs, dos, outs, T, scale, d, causal, BLOCK_Q, BLOCK_K):  # fmt: skip
    raise NotImplementedError


@pytest.mark.ci
@pytest.mark.parametrize(
    ("dtype", "d"),
    [
        *((torch.float32, d) for d in (16, 32, 64, 128)),
        *((torch.float16, 64), (torch.bfloat16, 128)),
    ],
)
def test_no_kernel_of_a_lesson_overfills_or_spills_on_the_smallest_target(dtype, d):
    case = Batch((1024, 1024), 4, d, dtype, queries=1, splits=4, page=16)
    q, lse = torch.empty(1, 2, 1024, d, dtype=dtype), torch.empty(1, 2, 1024)
    calls = {
        "triton_matmul": (q[0, 0], q[0, 0].T.contiguous()),
        "triton_attention_backward": (q, q, q, q, lse, q, True),
        "grouped_attention": (q, q, q),
        "windowed_attention": (q, q, q, 100),
        "packed_attention": replace(case, queries=0).packed(),
        "paged_decode": case.paged(),
    }
    forward = ("triton_attention", "base2_attention", "fitted_attention", "longest_first_attention")
    calls |= dict.fromkeys(forward, (q, q, q, True))
    builds = [
        built
        for name, arguments in calls.items()
        for built in workbench.compiler.build("sm_89", course.reference(name), *arguments)
    ]
    builds += workbench.compiler.build(
        "sm_90", course.reference("described_attention"), q, q, q, True
    )
    assert [built for built in builds if not built.fits or built.spilled_bytes > FEW_WORDS] == []


def test_a_notebook_from_before_the_drills_keeps_its_points_with_no_complaint(tmp_path):
    lesson = course.assignment(FORWARD)
    drills = [e for e in lesson.exercises.values() if e.is_drill]
    gone = {cell for e in drills for cell in (e.name, *(test.id for test in e.tests))}
    notebook = course.solved_notebook(FORWARD)
    notebook.cells = [cell for cell in notebook.cells if cell.id not in gone]
    console = Console(record=True, width=200)
    saved = course.save(notebook, tmp_path / "old.ipynb")
    assert drills and check_files([saved], released(), "Visible", console) == 0
    assert "24 of 24" in (said := console.export_text()) and "Note:" not in said


def test_the_server_matches_gpt2_and_shows_a_kernel_that_crosses_a_boundary():
    def crossing(q, k, v, cu_seqlens, longest):
        return reference.packed(q, k, v, cu_seqlens[[0, -1]])

    prompts = ["One, two, three, four, five,", "The", "Once upon a"]
    right, wrong = (
        serving.compare(prefill, reference.paged, prompts, 6).splitlines()
        for prefill in (reference.packed, crossing)
    )
    if "could not be loaded" in right[0]:
        pytest.skip(right[0])
    assert all(line.endswith("the same)") for line in right[:3])
    assert float(re.search(r"difference (\S+),", right[3])[1]) < 1e-2
    assert wrong[0].endswith("the same)") and not wrong[1].endswith("the same)")


def test_without_the_model_the_server_uses_the_stored_activations(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    kernels = map(course.reference, ("packed_attention", "paged_decode"))
    errors = re.findall(r"difference (\S+),", serving.compare(*kernels, ["a"], 1))
    assert len(errors) == 2 and max(map(float, errors)) < 1e-3


def test_the_accuracy_report_tells_right_from_wrong(lessons):
    forward = lessons[0].triton_attention
    assert workbench.accuracy.report(forward, "cpu").count("  ok") == 3
    unmasked = workbench.accuracy.report(lambda q, k, v, causal: forward(q, k, v), "cpu")
    assert unmasked.count("TOO LARGE") == 3


def test_a_tiny_gpt_follows_the_loss_of_sdpa(attention):
    reference = tiny_gpt.losses(sdpa, 6)
    assert reference[-1] < reference[0] - 0.5
    assert tiny_gpt.losses(attention, 6) == pytest.approx(reference, abs=1e-5)
    no_query_gradient = tiny_gpt.losses(lambda q, k, v: sdpa(q.detach(), k, v), 6)
    assert no_query_gradient != pytest.approx(reference, abs=1e-5)


def test_real_gpt2_gives_the_same_logits_gradient_and_text(attention):
    prompt, calls = "The fastest way to move data is", []

    def counted(q, k, v):
        calls.append(q.shape)
        return attention(q, k, v)

    try:
        its_own = gpt2.run(prompt, 3)
    except gpt2.NoModel as reason:
        pytest.skip(str(reason))
    yours = gpt2.run(prompt, 3, counted)
    assert len(calls) == 6 * 4  # six layers, for the prompt and for each new token
    assert yours.text == its_own.text and len(yours.text) > len(prompt)
    torch.testing.assert_close(yours.logits, its_own.logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(yours.gradient, its_own.gradient, atol=1e-5, rtol=0)


@pytest.mark.parametrize("missing", ["model", "transformers"])
def test_without_the_model_the_finale_uses_the_stored_activations(monkeypatch, tmp_path, missing):
    if missing == "transformers":
        monkeypatch.setitem(sys.modules, "transformers", None)
    report = gpt2.compare(lambda q, k, v: 2 * sdpa(q, k, v), "Two words", 1, name=str(tmp_path))
    assert re.search("Is there a network|pip install transformers", report)
    error, size = re.search(
        r"\no: largest difference (\S+), in values up to (\S+)", report
    ).groups()
    assert float(error) == pytest.approx(float(size), rel=0.05)

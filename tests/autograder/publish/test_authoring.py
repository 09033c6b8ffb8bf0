"""The recipes in docs/authors.md, and `flashgrade lint`."""

import re
import types

import pytest
import torch

from autograder.publish import notebooks
from flashcourse import checks
from flashcourse.core.checking import CheckFailed
from flashcourse.notebook.namespace import readable
from flashcourse.notebook.picking import Piece, Work, pick
from flashcourse.notebook.reading import read_cells
from flashcourse.running import marking
from flashcourse.running.marking import mark_work
from tests.support import course
from tests.support.instructor import ONE, Instructor, flashgrade
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow
PLAIN, TRITON, VARIANT, VARIANT_TESTS, CHECK = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/authors.md").read_text("utf-8"), re.S
)
SETUP = '# %% given="setup"\nimport flashcourse\nflashcourse.begin()\n'
TRITON_SETUP = (
    f"{SETUP}flashcourse.workbench.start()\nimport triton, triton.language as tl\n".replace(
        "import flashcourse", "import flashcourse.workbench"
    )
)


def lesson_file(folder, text):
    (folder / "12_new.py").write_text(text, encoding="utf-8")
    return folder / "12_new.py"


def graded(assignment, source):
    (name,) = assignment.exercises
    (mark,) = mark_work(assignment, Work((Piece(1, source, name, (name,)),))).tests
    return mark


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("return 2 * T * d", "✓ value_bytes: passed"),
        ("return T * d", "✗ value_bytes: A 3×5 matrix has 15 entries of 2 bytes each."),
        ("return T / 0", "✗ value_bytes: it raised ZeroDivisionError: division by zero\n  Line 2, in value_bytes:  return T / 0"),
        ("assert T > 3, 'mine'", "✗ value_bytes: it raised AssertionError: mine"),
        ("raise NotImplementedError", "○ value_bytes: not started"),
    ],
)  # fmt: skip
def test_a_plain_assert_gives_one_verdict_everywhere_and_counts(body, shown, tmp_path):
    lesson = lesson_file(tmp_path, f"{SETUP}\n{PLAIN}")
    notebook = notebooks.student_notebook(notebooks.source_notebook(lesson))
    course.cell_of(notebook, "value_bytes").source = source = f"def value_bytes(T, d):\n    {body}"
    (output,) = course.cell_of(course.execute(notebook, tmp_path), "value_size").outputs
    in_notebook = output.get("text") or "\n".join(output.traceback)
    assignment = notebooks.full_assignment(lesson)
    assert in_notebook.startswith(shown)
    assert in_notebook.strip() == graded(assignment, source).message
    saved = course.save(notebook, tmp_path / "12_new.ipynb")
    (mark,) = mark_work(assignment, pick(read_cells(saved), assignment)).tests
    assert mark.passed == (shown[0] == "✓")


def test_a_triton_exercise_is_its_cells_and_a_spec(tmp_path):
    pytest.importorskip("triton")
    assignment = notebooks.full_assignment(lesson_file(tmp_path, f"{TRITON_SETUP}\n{TRITON}"))
    exercise = assignment.exercises["triton_row_sums"]
    assert graded(assignment, exercise.source).verdict.rule.splitlines() == [
        "it is right",
        "it compiles for sm_80, sm_89 and sm_90, and fits",
    ]
    assert graded(assignment, exercise.starter).verdict.state == "not started"
    for old, new, case, cause in (
        (", columns < N, other=0", "", "M=1, N=5, float32", "Mask the load."),
        (" * column_stride", "", "M=3, N=16, float32, not contiguous", "Use both strides."),
    ):
        verdict = graded(assignment, exercise.source.replace(old, new)).verdict
        assert (verdict.case, verdict.cause) == (case, cause)


CAPPED = """
@triton.jit
def capped_kernel(q, k, v, o, T, cap, d: tl.constexpr, BLOCK: tl.constexpr):
    head, rows = tl.program_id(1).to(tl.int64) * T * d, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    queries = load_rows(q + head, d, rows, T, d)
    m, l, acc = tl.full([BLOCK], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, d], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        s = tl.dot(queries, tl.trans(load_rows(k + head, d, keys, T, d)), input_precision="ieee") / d**0.5
        s = (cap * (2 / (1 + tl.exp(-2 * s.to(tl.float64) / cap)) - 1)).to(tl.float32)
        s = tl.where(keys[None, :] <= rows[:, None], s, float("-inf"))
        top = tl.maximum(m, tl.max(s, 1))
        p, alpha, values = tl.exp(s - top[:, None]), tl.exp(m - top), load_rows(v + head, d, keys, T, d)
        m, l, acc = top, alpha * l + tl.sum(p, 1), alpha[:, None] * acc + tl.dot(p.to(values.dtype), values, input_precision="ieee")
    store_rows(o + head, d, rows, T, acc / l[:, None])

def capped_attention(q, k, v, cap=1000.0):
    (B, H, T, d), o = q.shape, torch.empty_like(q)
    capped_kernel[triton.cdiv(T, 32), B * H](q, k, v, o, T, cap, d, 32)
    return o
"""


@pytest.mark.parametrize(
    ("old", "new", "failing", "cause"),
    [
        ("", "", None, ""),
        ("T, cap, d, 32)", "T, 1000.0, d, 32)", "capped_scores", "The scores are not capped"),
        ("B * H]", "B]", "capped_values", "part of o is never written with several heads"),
        ("(tl.program_id(0) + 1) * BLOCK, BLOCK", "T, BLOCK", "capped_method", "End the loop"),
    ],
)
def test_a_variant_is_its_cells_and_one_file(old, new, failing, cause, monkeypatch):
    pytest.importorskip("triton")
    module = types.SimpleNamespace()
    exec(VARIANT, vars(module))
    monkeypatch.setattr(checks, "capping", module, raising=False)
    names = marking.given_namespace(course.assignment_of("paged_decode")) | {"__name__": "__main__"}
    source = CAPPED.replace(old, new)
    exec(compile(source, readable(f"<capped {failing}>", source), "exec"), names)
    failures = {}
    for name, cell in re.findall(r'test="(\w+)".*\n((?:.+\n)+)', VARIANT_TESTS):
        try:
            exec(cell, names)
        except CheckFailed as failure:
            failures[name] = str(failure)
    assert list(failures) == ([failing] if failing else []), failures
    assert cause in failures.get(failing, "")


@pytest.mark.ci
def test_the_installed_lessons_are_clean():
    result = flashgrade("lint")
    verdicts = result.output.partition("Note: ")[0]
    assert verdicts.split() == [word for stem in course.LESSONS for word in ("✓", stem)]
    assert result.exit_code == 0


def test_a_lesson_that_does_not_build_is_a_fault(tmp_path, monkeypatch):
    lesson = lesson_file(tmp_path, SETUP + PLAIN.replace("points=1", "pionts=1"))
    monkeypatch.setattr(notebooks, "lessons", lambda: [course.LESSONS[ONE], lesson])
    result = flashgrade("lint")
    assert (
        result.exit_code == 1 and f"✓ {ONE}" in result.output and "marker pionts" in result.output
    )
    assert flashgrade("lint", "-n", "01").exit_code == 0


def test_each_fault_in_a_course_is_named(course_dir):
    me = Instructor(course_dir)
    me.run("question", "why", "Why?", "--points", 2, "-n", 1)
    assert me.run("lint").count("✓") == 2

    def spoil(notebook):
        def edit(cell, old, new):
            cell = course.cell_of(notebook, cell)
            assert old in cell.source
            cell.source = cell.source.replace(old, new)

        edit("flop_count", "4 * T * T * d", "5 * T * T * d")
        edit("naive_hbm_bytes", "SOLUTION", "ANSWER")
        edit("roofline", "HIDDEN TESTS", "HIDDEN TEST")
        edit("saved_bytes", "# Check: saved_bytes", "# Mine")
        course.cell_of(notebook, "roofline").metadata.flashcourse = {"seconds": -1}
        notebook.cells = [c for c in notebook.cells if "reset_answer roofline_time" not in c.source]

    me.edit_source(spoil)
    me.run("lint", status=1)
    for fault in (
        "The reference does not pass flop_count",
        "naive_hbm_bytes has no solution region",
        "`### BEGIN HIDDEN TEST` is no marker",
        "saved_bytes should begin `# Check: saved_bytes",
        "the seconds of roofline must be numbers",
        "roofline_time needs at least two hints",
        "✓ 03_blocked_forward",
    ):
        assert fault in me.said
    assert flashgrade("lint", course_dir / "nowhere").exit_code == 2


VISIBLE = 'assert value_bytes(3, 5) == 30, "A 3×5 matrix has 15 entries of 2 bytes each."\n'


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (VISIBLE, "value_bytes(3, 5) == 30\n", "An answer that returns None passes value_size"),
        (VISIBLE, "", "The starter passes value_size"),
        ("### END HIDDEN TESTS\n", "k = 2\n### END HIDDEN TESTS\nassert k\n", "Without the hidden tests"),
        ("### END HIDDEN TESTS\n", "", "nbgrader cannot release it"),
        ("    ### END SOLUTION\n", "", "nbgrader cannot release it"),
        ("flashcourse.begin()", "pass", "No given cell calls"),
        ("# %% [markdown] hints", "# %%\nprint(1\n\n# %% [markdown] hints", "is not valid Python"),
        ("value_bytes", "attention_flops", "has an exercise attention_flops too"),
    ],
)  # fmt: skip
def test_each_fault_in_a_lesson_is_named(old, new, fault, tmp_path, monkeypatch):
    lesson = lesson_file(tmp_path, f"{SETUP}\n{PLAIN}".replace(old, new))
    monkeypatch.setattr(notebooks, "lessons", lambda: [course.LESSONS[ONE], lesson])
    result = flashgrade("lint", "-n", 12)
    assert result.exit_code == 1 and fault in result.output, result.output


@pytest.mark.parametrize("field", ["points", "grade_id", "schema_version"])
def test_damaged_metadata_is_a_fault(field, course_dir):
    me = Instructor(course_dir)
    me.edit_source(lambda nb: course.cell_of(nb, "roofline").metadata.nbgrader.pop(field))
    assert f"✗ {ONE}" in me.run("lint", "-n", 1, status=1)


def test_the_recipe_for_a_check_names_the_mistake():
    names = {}
    exec(CHECK, names)
    names["doubles"](lambda n: 2 * n, [3, -70])
    with pytest.raises(AssertionError, match="Smallest case: 3. It gave 9.\n  That is its square"):
        names["doubles"](lambda n: n * n, [70])


def test_a_spec_takes_integer_tensors():
    pytest.importorskip("triton")
    from flashcourse.judging.kernel_spec import against
    from flashcourse.workbench.layouts import laid_out

    index = torch.tensor([2, 0, 1])
    (strided,) = laid_out(1, index)
    assert torch.equal(strided, index) and not strided.is_contiguous()
    (expected,) = against(lambda i: i + 1)(index).values()
    assert (expected.exact.tolist(), expected.allowed) == ([3, 1, 2], 0)

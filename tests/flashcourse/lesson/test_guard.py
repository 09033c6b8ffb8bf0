"""Without the extension, a check cell gives no tick to code that the kernel knows to be gone."""

import json

import pytest

from flashcourse.lesson.definitions import Definitions
from flashcourse.notebook import syntax
from tests.support import course
from tests.support.instructor import ONE, WRONG_FLOPS
from tests.support.live_kernel import kernel_in

pytestmark = pytest.mark.slow
FLOPS, TICK = "attention_flops", "✓ attention_flops"
RIGHT = "def attention_flops(T, d):\n    return 4 * T * T * d"
WITH_A_HELPER = "def attention_flops(T, d):\n    return four() * T * T * d"
HELPER = "def four():\n    return 4"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("guard") / f"{ONE}.ipynb"


@pytest.fixture(scope="module")
def kernel(file):
    with kernel_in(file.parent, JPY_SESSION_NAME=str(file)) as kernel:
        kernel.run(RIGHT)  # before the course is there to see it
        kernel.run(course.assignment(ONE).given["setup"])
        assert TICK in check(kernel)
        yield kernel


def check(kernel, **metadata):
    return kernel.run(course.cell_of(course.student_notebook(ONE), "flop_count").source, **metadata)


def after(kernel, *runs):
    """What the check says after these runs, each a cell's id and its text."""
    kernel.run("pass", deletedCells=[FLOPS, "added"])
    for cell, source in runs:
        kernel.run(source, cellId=cell)
    return check(kernel)


@pytest.mark.parametrize(
    ("runs", "said"),
    [
        ([(FLOPS, RIGHT), (FLOPS, RIGHT + " +")], "stopped with an error"),
        ([(FLOPS, RIGHT), (FLOPS, RIGHT.replace("def", "df"))], "stopped with an error"),
        ([(FLOPS, RIGHT), (FLOPS, f"1 / 0\n{WRONG_FLOPS}")], "stopped with an error"),
        ([(FLOPS, RIGHT), (FLOPS, "def renamed(): pass")], "no cell defines attention_flops"),
        ([(FLOPS, RIGHT + " +"), ("added", RIGHT)], "stopped with an error"),
        ([(FLOPS, WRONG_FLOPS), ("added", RIGHT)], "another version of attention_flops"),
        ([("added", HELPER), (FLOPS, WITH_A_HELPER), ("added", HELPER + " +")], "defines four stopped"),
        ([("added", HELPER), (FLOPS, WITH_A_HELPER), ("added", "")], "no cell defines four"),
        ([(FLOPS, RIGHT + " +"), (FLOPS, RIGHT)], TICK),
        ([(FLOPS, f"{RIGHT}\nassert False")], TICK),
        ([(FLOPS, RIGHT), ("added", "print(attention_flops(1, 2)")], TICK),
        ([(FLOPS, course.assignment(ONE).exercises[FLOPS].starter), ("added", RIGHT)], TICK),
    ],
)  # fmt: skip
def test_a_tick_is_for_the_code_that_was_last_run(kernel, runs, said):
    shown = after(kernel, *runs)
    assert said in shown and ("✓" in shown) == (said == TICK) and "Traceback" not in shown


def test_a_deleted_helper_is_missed(kernel):
    assert TICK in after(kernel, ("added", HELPER), (FLOPS, WITH_A_HELPER))
    assert "no cell defines four" in check(kernel, deletedCells=["added"])


def test_an_edit_that_was_saved_but_not_run_is_seen(kernel, file):
    assert TICK in after(kernel, (FLOPS, RIGHT))
    course.save(course.student_notebook(ONE, attention_flops=f"{RIGHT}  # a comment"), file)
    assert TICK in check(kernel)
    course.save(course.student_notebook(ONE, attention_flops=WRONG_FLOPS), file)
    assert "another version of attention_flops" in check(kernel)
    assert TICK in after(kernel, (FLOPS, RIGHT))  # the file is now older than the screen


def test_cells_need_no_ids(kernel):
    after(kernel)
    kernel.run(RIGHT)
    kernel.run(RIGHT + " +")
    assert "stopped with an error" in check(kernel)
    kernel.run(RIGHT)
    assert TICK in check(kernel)


@pytest.mark.ci
@pytest.mark.parametrize("stem", course.LESSONS)
@pytest.mark.parametrize("with_the_screen", [False, True])
def test_no_check_of_a_solved_lesson_is_refused(stem, with_the_screen):
    notebook, names = course.solved_notebook(stem), {}
    definitions, tests = Definitions(names), {t.id: t for t in course.assignment(stem).tests}
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        if with_the_screen:
            definitions.see(json.dumps(notebook))
        if cell.id in tests:
            assert definitions.objection(tests[cell.id].exercise, cell.source) is None
        names |= dict.fromkeys(syntax.defined_names(cell.source))
        definitions.end(cell.source, True, cell.id)

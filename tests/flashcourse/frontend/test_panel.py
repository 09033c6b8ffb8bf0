"""What the panel is told: verdicts that belong to the code, and progress that `check` agrees with."""

import functools
import os
import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell
from typer.testing import CliRunner

from autograder.publish import notebooks
from flashcourse.cli import app
from flashcourse.frontend.panel import actions, cache
from flashcourse.frontend.panel.__main__ import events
from flashcourse.frontend.panel.outline import outline
from flashcourse.frontend.panel.progress import Progress
from flashcourse.notebook.assignment import released
from flashcourse.notebook.folds import CURTAIN
from flashcourse.notebook.picking import pick
from flashcourse.running.process import StudentProcess
from tests.support import course
from tests.support.instructor import ONE, THREE, WRONG_FLOPS

RIGHT_FLOPS = "def attention_flops(T, d):\n    return 4 * T * T * d"
WITH_A_HELPER = "def attention_flops(T, d):\n    return products() * 2 * T * T * d"


def with_cells(notebook, *sources):
    at = notebook.cells.index(course.cell_of(notebook, "attention_flops"))
    notebook.cells[at:at] = map(new_code_cell, sources)
    return notebook


def ask(action, notebook, folder, exercise="attention_flops"):
    request = {"action": action, "exercise": exercise, "cells": notebook.cells}
    return list(events(request, folder))


def basis(*sources, **answers):
    notebook = course.student_notebook(ONE, **{"attention_flops": WITH_A_HELPER} | answers)
    cells = notebooks.cells_of(with_cells(notebook, *sources))
    return cache.key(*actions.subject(cells, "attention_flops"))


def test_a_verdict_is_filed_under_all_that_can_change_it_and_no_more():
    helper = ("N = 2", "def products():\n    return N")
    first = basis(*helper)
    assert first == basis(*helper, roofline_time=True)
    assert first == basis("unused = 1", *helper)
    others = [
        basis("N = 3", helper[1]),
        basis(helper[0]),
        basis(*helper, "globals()['N'] = 3"),
        basis(*helper, "from os import *"),
        basis(*helper, attention_flops=WITH_A_HELPER + " + 1"),
    ]
    assert len({first, *others}) == 6


HELPERS = ("TABLE = {'n': 2}", "def products():\n    return math.floor(TABLE['n'])")


@pytest.mark.parametrize(
    "scratch",
    [
        "print('hello')",
        "T, d = 8, 4\nprint(attention_flops(T, d), TABLE)",
        "import math, numpy as np\nx = np.random.default_rng(0).normal(size=3)\nx[0] = 1\nx.sort()",
        "sizes = []\nfor T in range(3):\n    sizes.append(attention_flops(T, 2))",
        "import matplotlib.pyplot as plt\nplt.rcParams['font.size'] = 9\nplt.plot([products()])",
        "def unused():\n    TABLE['n'] = 3",
        "%timeit attention_flops(1, 2)\n!ls",
        "if __name__ == '__main__':\n    assert attention_flops(1, 1) == 4",
        "a note that is not Python",
    ],
)
def test_a_scratch_cell_leaves_a_verdict_as_it_is(scratch):
    assert basis(*HELPERS, scratch) == basis(*HELPERS)


@pytest.mark.parametrize(
    "cells",
    [
        ["TABLE['n'] = 3"],
        ["print(TABLE.pop('n'))"],
        ["del products"],
        ["other = TABLE", "other['n'] = 3"],
        ["def fill(table):\n    table['n'] = 3", "fill(TABLE)"],
        ["def spoil():\n    global TABLE\n    TABLE = {'n': 3}", "spoil()"],
        ["math.floor = lambda x: 3"],
        ["import math as m\nm.floor = lambda x: 3"],
        ["exec('TABLE = [3]')"],
        ["import torch\ntorch.set_num_threads(3)"],
        ["%%writefile helper.py\nN = 3"],
    ],
)
def test_a_cell_that_can_change_the_answer_makes_its_verdict_out_of_date(cells):
    changed = [cell.replace("3", "4") for cell in cells]
    assert basis(*HELPERS, *cells) != basis(*HELPERS, *cells[:-1])
    assert changed == cells or basis(*HELPERS, *cells) != basis(*HELPERS, *changed)


@pytest.mark.parametrize("broken", [RIGHT_FLOPS + " +", RIGHT_FLOPS.replace("def", "df")])
def test_a_broken_answer_is_picked_before_a_copy_above_it(broken):
    notebook = with_cells(course.student_notebook(ONE, attention_flops=broken), RIGHT_FLOPS)
    work = pick(notebooks.cells_of(notebook), released()[0])
    assert [piece.text for piece in work.pieces if "attention_flops" in piece.graded] == [broken]


def test_run_shows_what_the_answers_own_cell_prints_and_raises(tmp_path):
    def ran(lines):
        notebook = course.student_notebook(ONE, attention_flops=f"{RIGHT_FLOPS}\n{lines}")
        return ask("run", with_cells(notebook, "print('elsewhere')"), tmp_path)[0]["ran"]

    assert ran("print('mine')\nattention_flops(1, 2)")["cell"] == {"printed": "mine\n8\n"}
    failed = ran("print('mine')\nassert attention_flops(1, 2) == 9, 'not nine'")
    assert failed["cell"]["printed"] == "mine\n" and failed["value"].isdigit()
    assert failed["cell"]["verdict"]["rule"] == "it raised AssertionError: not nine"
    assert failed["cell"]["verdict"]["lines"][0]["number"] == 4
    assert "cell" not in ran("(")  # the example's verdict tells of it


def test_check_reads_the_cells_as_the_grader_does(tmp_path):
    notebook = course.student_notebook(ONE, attention_flops=WITH_A_HELPER)
    start, failed, _ = ask("check", notebook, tmp_path)
    (line,) = failed["mark"]["verdict"]["lines"]
    assert line["number"] == 2 and "NameError" in failed["mark"]["verdict"]["rule"]
    assert cache.load(tmp_path, start["basis"]) == [failed["mark"]]
    with_cells(notebook, "def products():\n    return 2", "1 / 0")
    _, passed, end = ask("check", notebook, tmp_path)
    assert (passed["mark"]["verdict"]["state"], passed["mark"]["points"]) == ("passed", 2)
    assert [notebook.cells[i].source[:12] for i in end["sound"]] == ["def products", "def attentio"]


def test_a_check_that_is_stopped_is_not_remembered(tmp_path):
    cells = course.solved_notebook(THREE).cells
    running = events({"action": "check", "exercise": "flash_attention", "cells": cells}, tmp_path)
    key = next(running)["basis"]
    assert next(running)["mark"]["id"] == "equals_naive"
    running.close()
    assert cache.load(tmp_path, key) is None


def test_a_debugging_cell_is_not_graded_but_a_definition_in_it_is():
    debugging = (
        '# Debug: it\ncase = flashcourse.debug.case("a", "b")\nQ = case.inputs["Q"]\nprint(case)'
    )
    typed, helper = "out = flashcourse.debug.run()\nO = out[0]\nprint(O)", "def f():\n    return 2"
    for cell, kept in (
        (debugging, []),
        (f"{debugging}\n{helper}", [helper]),
        (typed, []),
        (f"{typed}\n{helper}", [helper]),
    ):
        notebook = with_cells(course.student_notebook(ONE), cell)
        work = pick(notebooks.cells_of(notebook), released()[0])
        assert [p.text for p in work.pieces if not p.graded] == kept and not work.notes


def standing(folder):
    progress = Progress(folder)
    list(progress.catch_up())
    return progress.json()


def test_progress_agrees_with_check_on_the_saved_files(tmp_path):
    one = course.student_notebook(ONE, attention_flops=WRONG_FLOPS, roofline_time=True)
    course.save(one, tmp_path / f"{ONE}.ipynb")
    course.save(course.solved_notebook(ONE), tmp_path / f"{ONE}-Copy1.ipynb")
    course.save(course.student_notebook(THREE, count_blocks=True), tmp_path / "renamed.ipynb")
    os.utime(tmp_path / "renamed.ipynb", (0, 0))
    found = standing(tmp_path)
    states = [each["state"] for each in found["lessons"][0]["exercises"]]
    assert states == ["failed", "not started", "passed", "not started"]
    assert [lesson["file"] for lesson in found["lessons"][:3]] == [
        f"{ONE}.ipynb",
        None,
        "renamed.ipynb",
    ]
    earned = sum(each["earned"] for lesson in found["lessons"] for each in lesson["exercises"])
    assert f"Total: {earned:g} of 30" in CliRunner().invoke(app, ["check", str(tmp_path)]).output
    assert found["resume"] == {"lesson": ONE, "exercise": "attention_flops"}
    assert list(Progress(tmp_path).catch_up()) == []

    for file in (tmp_path / cache.FOLDER).iterdir():
        file.write_text("[{")
    assert standing(tmp_path) == found


def test_a_damaged_notebook_is_named_in_the_progress(tmp_path):
    (tmp_path / f"{ONE}.ipynb").write_text('{"cells": [')
    assert "truncated" in standing(tmp_path)["lessons"][0]["problem"]


@pytest.mark.parametrize("stem", course.LESSONS)
@pytest.mark.parametrize("stripped", [False, True])
def test_the_outline_finds_every_exercise_with_or_without_metadata(stem, stripped):
    notebook = course.student_notebook(stem)
    places = {cell.id: i for i, cell in enumerate(notebook.cells)}
    for number, cell in enumerate(notebook.cells if stripped else []):
        cell.metadata, cell.id = nbformat.NotebookNode(), f"c{number}"
    cells = notebooks.cells_of(notebook)
    lesson, _, work = actions.subject(cells, next(iter(course.assignment(stem).exercises)))
    found = outline(cells, lesson, work)
    for each in found["exercises"]:
        assert each["cell"] == places[each["name"]] and len(each["hints"]) >= 2
        assert each["testCells"] == [places[test["id"]] for test in each["tests"]]
    folded = [quiz["cell"] for quiz in found["quizzes"]]
    folded += [cell for each in found["exercises"] for cell in each["hintCells"]]
    assert len(found["quizzes"]) >= 3 and all(cells[i].source.startswith(CURTAIN) for i in folded)
    assert not any(re.search("✓|<details|<!--", quiz["question"]) for quiz in found["quizzes"])


@pytest.mark.slow
@pytest.mark.parametrize("stem", course.LESSONS)
def test_every_example_shows_a_value_for_the_reference(stem):
    solved = notebooks.cells_of(course.solved_notebook(stem))
    for name in course.assignment(stem).exercises:
        lesson, exercise, work = actions.subject(solved, name)
        start = functools.partial(StudentProcess, launch=course.forked(lesson))
        (event,) = actions.run(lesson, exercise, work, start)
        assert f"{name}(" in exercise.example
        assert event["ran"].get("value") not in (None, "", "None"), event

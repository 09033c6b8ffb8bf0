"""`flashcourse start` and `check`, and the notebook's magics."""

import os
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from typer.testing import CliRunner

from flashcourse import __version__, start_page
from flashcourse.cli import app
from flashcourse.core import paths
from flashcourse.frontend.panel.progress import Progress
from tests.support import course
from tests.support.instructor import ONE, WRONG_FLOPS, flashgrade


def flashcourse(*arguments):
    return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)


def test_updating_the_course_keeps_the_work(tmp_path, monkeypatch):
    shipped, work = shutil.copytree(paths.NOTEBOOKS, tmp_path / "shipped"), tmp_path / "work"
    monkeypatch.setattr(paths, "NOTEBOOKS", shipped)
    count = len(course.LESSONS)
    assert f"{count} notebooks copied" in flashcourse("start", work, "--no-lab").output
    mine = course.save(course.solved_notebook(ONE), work / f"{ONE}.ipynb").read_bytes()
    assert "0 notebooks copied, 0 updated" in flashcourse("start", work, "--no-lab").output
    assert (work / f"{ONE}.ipynb").read_bytes() == mine
    for notebook in shipped.iterdir():
        notebook.write_bytes(notebook.read_bytes().replace(b"## Summary", b"## In short"))
    assert (
        f"{count - 1} notebooks copied, 1 updated" in flashcourse("start", work, "--no-lab").output
    )
    assert all("## In short" in (work / each.name).read_text() for each in shipped.iterdir())
    assert flashcourse("check", work / f"{ONE}.ipynb").exit_code == 0


def test_the_start_page_shows_progress_and_keeps_notes(tmp_path):
    flashcourse("start", tmp_path, "--no-lab")
    page = nbformat.read(tmp_path / paths.START_PAGE, 4)
    page.cells.append(new_code_cell("# my notes"))
    nbformat.write(page, tmp_path / paths.START_PAGE)
    notebook = course.student_notebook(ONE, attention_flops=True, saved_probability_bytes=True)
    course.cell_of(notebook, "roofline").outputs = [
        nbformat.v4.new_output("stream", text="✓ roofline_time")  # from before a reset
    ]
    course.save(notebook, tmp_path / f"{ONE}.ipynb")
    assert "…&nbsp;`attention_flops`" in start_page.course_map(tmp_path)
    list(Progress(tmp_path).catch_up())
    flashcourse("start", tmp_path, "--no-lab")
    page = nbformat.read(tmp_path / paths.START_PAGE, 4)
    routes, table, *_, onward = page.cells[1].outputs[0].data["text/markdown"].split("\n\n")
    assert "**Kernels** (5 → 6 → 12 → 13 → 14 → 15)" in routes and "`naive_hbm_bytes`" in onward
    rows = table.splitlines()[2:]
    assert "45 minutes" in rows[0] and "4 of 10" in rows[0]
    assert "✓&nbsp;`attention_flops`" in rows[0] and "○&nbsp;`roofline_time`" in rows[0]
    assert len(rows) == len(course.LESSONS)
    for row in rows:
        route, time = row.split(" | ")[1:3]
        assert f"**{route}**" in routes and time.endswith(("minutes", "hours"))
    assert page.cells[-1].source == "# my notes"


@pytest.mark.parametrize("damage", ['"cells": null', '"cells": [null]', '"cells": 3'])
def test_a_damaged_start_page_is_left_as_it_is(tmp_path, damage):
    page = f'{{{damage}, "metadata": {{}}, "nbformat": 4, "nbformat_minor": 5}}'
    (tmp_path / paths.START_PAGE).write_text(page)
    assert flashcourse("start", tmp_path, "--no-lab").exit_code == 0
    assert (tmp_path / paths.START_PAGE).read_text() == page


def test_a_full_disk_leaves_no_cut_copy_to_be_taken_for_work(tmp_path):
    command = ["bash", "-c", 'ulimit -f 2; exec flashcourse start "$0" --no-lab', tmp_path]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert result.returncode == 2 and "cannot copy" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_duplicated_notebook_counts_once(tmp_path):
    course.save(course.solved_notebook(ONE, attention_flops=WRONG_FLOPS), tmp_path / f"{ONE}.ipynb")
    course.save(course.solved_notebook(ONE), tmp_path / "[b]copy.ipynb")
    *_, row, total = flashcourse("check", tmp_path).output.splitlines()
    assert row.split() == [f"{ONE}.ipynb", "8", "of", "10", "[b]copy.ipynb"]
    assert total == "Total: 8 of 10 points."


def test_check_exits_by_what_it_found(tmp_path):
    right = course.save(course.solved_notebook(ONE), tmp_path / "right.ipynb")
    wrong = course.save(
        course.solved_notebook(ONE, attention_flops=WRONG_FLOPS), tmp_path / "wrong.ipynb"
    )
    assert flashcourse("check", right).exit_code == 0
    result = flashcourse("check", right, wrong)
    assert (
        result.exit_code == 1
        and "two matmuls" in result.output
        and "Total: 10 of 10" in result.output
    )
    result = flashcourse("check", tmp_path / "missing.ipynb")
    assert result.exit_code == 2 and "cannot be read" in result.output


def test_the_package_imports_without_jupyter_torch_or_the_autograder():
    code = (
        "import sys, flashcourse.checks.forward, flashcourse.checks.autograd; flashcourse.begin();"
        "print({'IPython', 'torch', 'triton', 'matplotlib', 'autograder'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_magics_in_a_kernel(tmp_path):
    course.save(course.solved_notebook(ONE), tmp_path / f"{ONE}.ipynb")
    load = "%%demo\nfrom flashcourse.lesson import earlier\n"
    expected = {
        "import flashcourse; flashcourse.begin()": "",
        "%%demo\nleak = 1\nleak + 1": "2",
        "leak": "NameError",
        "attention_flops(1, 1)": "Run your answer's cell",
        "%%demo\n1 / 0": "this demo stopped: it raised ZeroDivisionError",
        "def attention_flops(T, d):\n    return 7\n\n\nattention_flops(1, 1)": "7",
        "%%reset_answer attention_flops\nfirst try": "attention_flops_1.py",
        "%%reset_answer attention_flops\nsecond try": "attention_flops_2.py",
        "%%reset_answer roofline_time\ndef attention_flops(T, d): ...": "This cell holds attention_flops",
        "attention_flops(2, 2)": "Run your answer's cell",
        "%%reset_answer nonsense\nthird try": "nothing was reset",
        f"{load}earlier.answer('attention_flops')(5, 3)": "300",
        f"{load}earlier.answer('flash_attention')": "Solve it in that notebook, and save",
    }
    cells = [new_code_cell(source, metadata={"tags": ["raises-exception"]}) for source in expected]
    for cell in course.execute(new_notebook(cells=cells), tmp_path).cells:
        assert expected[cell.source] in str(cell.outputs), cell
    saved = sorted((tmp_path / "saved_answers").iterdir())
    assert [path.read_text().strip() for path in saved] == ["first try", "second try"]


def test_both_commands_show_the_version():
    for result in (flashcourse("--version"), flashgrade("--version")):
        assert (result.exit_code, result.output) == (0, f"FlashCourse {__version__}\n")

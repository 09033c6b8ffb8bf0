"""Stored code gets today's names for the modules that have moved."""

import pkgutil
import subprocess
import sys

import pytest

from flashcourse.notebook import renames
from flashcourse.notebook.picking import pick
from flashcourse.notebook.reading import Cell
from flashcourse.running.marking import mark_work
from tests.support import course
from tests.support.instructor import ONE


@pytest.mark.parametrize(("old", "new"), renames.RENAMES.items())
def test_each_row_leads_from_a_name_that_is_gone_to_one_that_is_there(old, new):
    if "workbench" in old + new or "kernel" in old:
        pytest.importorskip("triton")
    assert pkgutil.resolve_name(f"flashcourse.{new}") is not None
    assert renames.rewrite(f"flashcourse.{new}") == f"flashcourse.{new}"
    with pytest.raises((ImportError, AttributeError)):
        pkgutil.resolve_name(f"flashcourse.{old}")


@pytest.mark.parametrize(
    "name", ["checks.budgets", "checks.cases", "checks.formulas", "checks.verdict"]
)
def test_a_rewritten_name_needs_no_import_beyond_the_set_up(name):
    code = f"import flashcourse\nfrom flashcourse import checks\nprint({name}.__name__)"
    printed = subprocess.check_output([sys.executable, "-c", renames.rewrite(code)], text=True)
    assert printed == f"flashcourse.{renames.RENAMES[name]}\n"


ROWS = {
    "checks.budgets": "checks.tile_counts",
    "checks.calls": "core.calls",
    "paths": "core.paths",
    "workbench.requests": "checks.serving.cases",
    "workbench.requests.Pool": "models.serving.Pages",
}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("%%demo\nchecks.budgets.f(g", "%%demo\nchecks.tile_counts.f(g"),
        ("x = checks.calls.call(f)", "x = flashcourse.core.calls.call(f)"),
        ("import flashcourse.paths as p", "import flashcourse.core.paths as p"),
        ("from flashcourse.checks.calls import *", "from flashcourse.core.calls import *"),
        ("from flashcourse import paths; f()", "from flashcourse.core import paths; f()"),
        ("from flashcourse.workbench.requests import Requests  # why", "from flashcourse.checks.serving.cases import Requests  # why"),
        ("from flashcourse.workbench.requests import Pool", "from flashcourse.models.serving import Pages as Pool"),
        ("from flashcourse.checks.calls import (\n  call,  # (it)\n)", "from flashcourse.core.calls import (\n  call,  # (it)\n)"),
        ("from flashcourse.checks import budgets as b", "from flashcourse.checks import tile_counts as b"),
        (
            "  from flashcourse.checks import (budgets,  # mine\n calls, costs)",
            "  # mine\n  from flashcourse.checks import tile_counts as budgets, costs\n  from flashcourse.core import calls",
        ),
    ],
)  # fmt: skip
def test_code_is_rewritten(monkeypatch, old, new):
    monkeypatch.setattr(renames, "RENAMES", ROWS)
    assert renames.rewrite(old) == new == renames.rewrite(new)


@pytest.mark.parametrize(
    "code",
    [
        "budgets = paths.DATA; running.wire; my.checks.budgets; checks.budgets_of_mine",
        "from flashcourse import  checks,gpus",
        "from flashcourse import (",
        "open('notes/checks.results')",
    ],
)
def test_other_code_is_left_as_it_is(code):
    assert renames.rewrite(code) == code


def test_a_notebook_that_was_never_updated_is_marked_right():
    answer = (
        "from flashcourse.checks import budgets\nfrom flashcourse.checks.results import as_number\n"
        "def attention_flops(T, d):\n    assert checks.budgets is budgets\n"
        "    return as_number(4 * T * T * d, 'it')"
    )
    assignment = course.assignment(ONE)
    marks = mark_work(assignment, pick([Cell("code", answer)], assignment))
    assert [mark.id for mark in marks.tests if mark.passed] == ["flop_count"]
    assert not any("magics" in note for note in marks.notes)

"""`init --update` takes today's lesson, and keeps what the instructor changed."""

import shutil

import pytest

from autograder.publish import notebooks
from tests.support import course
from tests.support.instructor import (
    ONE,
    released,
)

pytestmark = pytest.mark.slow


def source_of(me):
    return me.root / "source" / ONE / f"{ONE}.ipynb"


@pytest.fixture
def new_lesson(me, monkeypatch):
    """The installed lesson has a new opening, and a change to two tests."""
    build = notebooks.source_notebook

    def changed(lesson):
        notebook = build(lesson)
        if lesson.stem == ONE:
            notebook.cells[0].source += "\n\nA new sentence."
            for test in ("flop_count", "roofline"):
                course.cell_of(notebook, test).source += f"\n# a better {test}"
        return notebook

    monkeypatch.setattr(notebooks, "source_notebook", changed)


def test_points_questions_drops_and_edits_outlive_an_update(me, new_lesson):
    me.run("points", "flop_count", 5)
    me.run("question", "why", "Why?", "--points", 2, "-n", 1)
    me.run("drop", "saved_probability_bytes")
    me.edit_source(
        lambda nb: course.cell_of(nb, "roofline").update(source="roofline_time(1, 2, 3, 4)")
    )
    assert "yours are kept: roofline" in me.run("init", "--update")
    text = released(me).read_text()
    for kept in ("flop_count (5 points)", "Why?", "roofline_time(1, 2, 3, 4)"):
        assert kept in text
    assert "A new sentence." in text and "a better flop_count" in source_of(me).read_text()
    assert "def saved_probability_bytes" not in text
    before = source_of(me).read_bytes()
    me.run("init", "--update")
    assert source_of(me).read_bytes() == before


def test_deleting_a_source_gives_the_lesson_back(me):
    me.run("points", "flop_count", 5)
    shutil.rmtree(source_of(me).parent)
    me.run("init", "-n", 1)
    assert "flop_count (2 points)" in released(me).read_text()


def test_a_refused_edit_changes_nothing(me):
    before = source_of(me).read_bytes(), released(me).read_bytes()
    me.run("question", "why", "Why?\n\n### BEGIN SOLUTION", "--points", 2, "-n", 1, status=2)
    assert (source_of(me).read_bytes(), released(me).read_bytes()) == before

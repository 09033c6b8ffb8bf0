"""A course folder that names modules which have moved is rewritten at the first command."""

import tarfile
from pathlib import Path

import nbformat
import pytest

from autograder.course.lessons import outline
from tests.support import course
from tests.support.instructor import Instructor, gradebook

pytestmark = pytest.mark.slow
THREE = "03_blocked_forward"


@pytest.fixture
def old(warm, tmp_path):
    with tarfile.open(Path(__file__).parent / "version_1/lesson_03.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return Instructor(tmp_path / "course")


def file_in(step, me):
    return me.root / step / THREE / f"{THREE}.ipynb"


def test_an_old_hand_in_is_graded_by_the_rewritten_tests(old):
    original = file_in("source", old).read_bytes()
    notebook = nbformat.read(file_in("release", old), 4)
    for name, exercise in course.assignment(THREE).exercises.items():
        for cell in (cell for cell in notebook.cells if cell.id == name):
            cell.source = f"from flashcourse.checks import budgets\n{exercise.source}"
    old.configure("from flashcourse.running.assignment import DEMO_LINE  # café")
    old.grade(old.folder({"s1/x.ipynb": nbformat.writes(notebook).encode()}))
    record = old.records["s1", THREE]
    assert record["score"] == record["max_score"] > 0
    assert (old.root / f"replaced/{THREE}.1.ipynb").read_bytes() == original
    settings = (old.root / "nbgrader_config.py").read_text()
    assert "from flashcourse.notebook.assignment import DEMO_LINE  # café" in settings
    for step in ("source", "release"):
        text = file_in(step, old).read_text()
        assert "checks.tile_counts" in text and "checks.budgets" not in text
    with gradebook(old.root) as book:  # nbgrader's own autograde runs this text
        assert "checks.tile_counts" in book.find_source_cell("tile_count", THREE, THREE).source
    assert "moved" in old.said and "moved" not in old.run("grade")


def test_a_rewritten_cell_is_not_taken_for_the_instructors_own(old):
    old.run("init")
    assert "yours are kept" not in old.run("init", "--update")
    assert outline(nbformat.read(file_in("source", old), 4)) == outline(
        course.source_notebook(THREE)
    )

"""`flashgrade` and stock `nbgrader autograde` give the same score for every test."""

import subprocess

import pytest
from nbgrader.utils import notebook_hash

from autograder.publish.initialise import initialise
from tests.answers import collection
from tests.support import course
from tests.support.instructor import ONE, grade, gradebook, work, write_tree

CORE = list(course.LESSONS)[:4]


def partly_right(stem):
    """Right and wrong answers from the collection, in turn. Some of the right ones warn and print."""
    answers, exercises = {}, course.assignment(stem).exercises
    for i, exercise in enumerate(exercises):
        right = i % 2 == 0 and len(exercises) > 1
        options = [a for a in collection() if a.exercise == exercise and (a.cause is None) == right]
        # A racing kernel has the right values, so it earns a lone exercise some of its points.
        telling = (a for a in options if "noisy" in a.name or "racing" in a.name)
        answers[exercise] = next(telling, options[0]).source
    return course.student_notebook(stem, **answers)


@pytest.mark.slow
@pytest.mark.parametrize(
    "stem", [s if s == ONE else pytest.param(s, marks=pytest.mark.ci) for s in course.LESSONS]
)
def test_both_graders_agree(stem, tmp_path):
    root = initialise(tmp_path / "course", [stem], update=False, say=print).root
    notebooks = {
        "full": course.source_notebook(stem),
        "part": partly_right(stem),
        "blank": course.student_notebook(stem),
    }
    for student, notebook in notebooks.items():
        # Demos are slow, and the lesson tests run them on right answers and on none.
        if stem != ONE and (stem not in CORE or student != "part"):
            notebook.cells = [cell for cell in notebook.cells if "nbgrader" in cell.metadata]
        course.save(notebook, root / "submitted" / student / stem / f"{stem}.ipynb")
    subprocess.run(["nbgrader", "autograde", stem], cwd=root, check=True, capture_output=True)
    with gradebook(root) as book:
        stock = {
            student: {
                g.name: g.auto_score
                for g in book.find_submission_notebook(stem, stem, student).grades
            }
            for student in notebooks
        }
    ours = grade(root)
    assert {s: {t["id"]: t["score"] for t in r["tests"]} for s, r in ours.items()} == stock
    full = course.assignment(stem).max_score
    assert (ours["full"]["score"], ours["blank"]["score"]) == (full, 0)
    assert 0 < ours["part"]["score"] < full
    assert [record["status"] for record in ours.values()] == ["graded"] * 3


@pytest.mark.slow
def test_feedback_returns_through_the_exchange(course_dir, tmp_path):
    exchange = tmp_path / "exchange"
    exchange.mkdir()
    collected = {
        "x.ipynb": work(8),
        "timestamp.txt": "2026-10-01 12:00:00.000000 UTC",
        "submission_secret.txt": "abc",
    }
    write_tree(course_dir / "submitted" / "a" / ONE, collected)
    grade(course_dir)
    command = ["nbgrader", "release_feedback", ONE, f"--Exchange.root={exchange}"]
    subprocess.run(command, cwd=course_dir, check=True, capture_output=True)
    (page,) = exchange.rglob("*.html")
    assert (
        page.stem == notebook_hash(secret="abc", notebook_id=ONE) and "8 / 10" in page.read_text()
    )

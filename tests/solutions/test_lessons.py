"""Each notebook in a real kernel, untouched and solved, and what every lesson must have."""

import re

import pytest

from autograder.publish import linting, notebooks
from flashcourse.core import paths
from flashcourse.frontend import glossary
from flashcourse.frontend.languages import entries
from flashcourse.notebook.reading import read_cells
from tests.support import course

each_lesson = pytest.mark.parametrize("stem", course.LESSONS)
LONGEST = ("06", "07", "12", "13", "14", "15")


def text_of(cell):
    return "\n".join(o.get("text", "") + "\n".join(o.get("traceback", [])) for o in cell.outputs)


def is_test(cell):
    return cell.metadata.get("nbgrader", {}).get("grade", False)


@each_lesson
def test_student_notebook_is_current(stem):
    committed = (paths.NOTEBOOKS / f"{stem}.ipynb").read_text(encoding="utf-8")
    assert committed == notebooks.to_text(course.student_notebook(stem)), "run `make notebooks`"


def test_no_notebook_lacks_a_source_and_the_glossary_page_is_current():
    assert {path.stem for path in paths.NOTEBOOKS.glob("*.ipynb")} == set(course.LESSONS)
    page = paths.NOTEBOOKS.parent / "docs" / "glossary.md"
    in_russian = entries.usable("ru").paragraphs
    assert page.read_text(encoding="utf-8") == glossary.page(in_russian), "run `make notebooks`"


@each_lesson
def test_no_answer_or_hidden_test_is_in_what_students_get(stem):
    cells = [cell for file in paths.NOTEBOOKS.glob("*.ipynb") for cell in read_cells(file)]
    package = [path.read_text(encoding="utf-8") for path in paths.PACKAGE.rglob("*.py")]
    assert course.leaks(stem, " ".join([*(cell.source for cell in cells), *package])) == []
    assert course.leaks(stem, course.LESSONS[stem].read_text(encoding="utf-8"))


@each_lesson
def test_lesson_has_all_its_parts(stem):
    released = course.student_notebook(stem)
    prose = "\n".join(c.source for c in released.cells if c.cell_type == "markdown")
    lesson = course.assignment(stem)
    for part in ("By the end you can", "**Time:**", "<abbr title=", "✓ Right.", "## Summary"):
        assert part in prose
    assert prose.count("**Contract") >= len(lesson.exercises)
    for exercise in lesson.exercises.values():
        assert f"Hint {len(exercise.hints)} of {len(exercise.hints)}" in prose
        assert not any("<summary>" in hint or "%%reset" in hint for hint in exercise.hints)
        assert exercise.starter == course.cell_of(released, exercise.name).source
    assert sum(exercise.points for exercise in lesson.exercises.values()) == lesson.max_score
    assert all("BEGIN HIDDEN TESTS" in test.source for test in lesson.tests)


@each_lesson
def test_lesson_reads_clean_to_the_linter(stem):
    assert list(linting.by_reading(course.linted(), stem)) == []


@pytest.mark.slow
@each_lesson
def test_untouched_notebook_says_not_started(stem, tmp_path):
    notebook = course.execute(course.student_notebook(stem), tmp_path)
    exercises = course.assignment(stem).exercises
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        errors = [output for output in cell.outputs if output.output_type == "error"]
        expected = ["NotStarted"] if is_test(cell) else []
        assert [error.ename for error in errors] == expected, text_of(cell)
        assert "Traceback" not in text_of(cell)
        calls_an_answer = any(
            re.search(rf"(?<![\w.\"]){name}[(,]", cell.source) for name in exercises
        )
        if calls_an_answer and cell.id not in exercises:
            assert "not started" in text_of(cell), cell.source


@pytest.mark.slow
@pytest.mark.parametrize(
    "stem",
    [pytest.param(s, marks=[pytest.mark.ci] if s[:2] in LONGEST else []) for s in course.LESSONS],
)
def test_solved_notebook_runs_clean(stem, tmp_path):
    for name in course.LESSONS:  # for demos that load an earlier answer
        course.save(course.solved_notebook(name), tmp_path / f"{name}.ipynb")
    notebook = course.execute(course.solved_notebook(stem), tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"] == []
    assert not any("not started" in output.get("text", "") for output in outputs)
    assert all(text_of(cell).startswith("✓") for cell in notebook.cells if is_test(cell))
    assert any("image/png" in output.get("data", {}) for output in outputs)

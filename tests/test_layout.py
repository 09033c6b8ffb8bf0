"""What import-linter cannot say about the layout."""

import re
import subprocess
import sys

import pytest

from autograder.lms import systems
from flashcourse.core import paths
from tests.support import course
from tests.support.paths import ROOT

NUMPY_LESSONS = [
    stem for stem in course.LESSONS if stem[:2] in ("01", "02", "03", "04", "09", "10", "11")
]
WITH_TORCH = ("attention_function", "fp8_scores")  # their own code needs it
ONLY_NUMPY = """
import sys

class Guard:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "numpy", "flashcourse"}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Guard())
"""


def run_with_numpy_alone(code, folder):
    (folder / "cells.py").write_text(ONLY_NUMPY + code, encoding="utf-8")
    run = subprocess.run([sys.executable, folder / "cells.py"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("stem", NUMPY_LESSONS)
def test_a_numpy_lesson_is_checked_with_numpy_alone(stem, tmp_path):
    lesson = course.assignment(stem)
    exercises = [e for e in lesson.exercises.values() if e.name not in WITH_TORCH]
    # The set-up cells import torch for those, and limit threads for the demos.
    given = re.sub(
        r"import torch\n|.*threadpool_limits.*\n", "", "\n".join(lesson.given.values()) + "\n"
    )
    cells = [cell.source for e in exercises for cell in (e, *e.tests)]
    printed = run_with_numpy_alone("\n".join([given, *cells]), tmp_path)
    assert all(f"✓ {exercise.name}:" in printed for exercise in exercises)


def test_core_and_notebook_need_only_numpy(tmp_path):
    files = [
        f for folder in ("core", "notebook") for f in (paths.PACKAGE / folder).glob("[a-z]*.py")
    ]
    code = "".join(f"import flashcourse.{file.parent.name}.{file.stem}\n" for file in files)
    code += "print(len(flashcourse.notebook.assignment.released()))"
    assert int(run_with_numpy_alone(code, tmp_path)) == len(course.LESSONS)


def test_the_engine_names_no_topic():
    files = (paths.PACKAGE / "judging").glob("*.py")
    code = "".join(file.read_text(encoding="utf-8") for file in files)
    assert re.findall(r"(?i)\b(?:causal|lse|ring|rank|heads?|quer(?:y|ies))\b", code) == []


def test_only_the_lms_modules_name_a_system():
    names = re.compile("|".join(systems.BY_NAME), re.IGNORECASE)
    files = [*(ROOT / "autograder").rglob("*.py"), *(ROOT / "autograder").rglob("*.html")]
    naming = {file.stem for file in files if names.search(file.read_text(encoding="utf-8"))}
    assert naming == {"systems", *systems.BY_NAME}


def test_no_test_imports_another():
    """By the text, so that it also sees the scripts that tests hand to other processes."""
    a_test = re.compile(r"\b(from|import) (tests\b|\.)[\w., ]*\b(test_|conftest)")
    files = (ROOT / "tests").rglob("*.py")
    assert [file for file in files if a_test.search(file.read_text(encoding="utf-8"))] == []


def test_the_oracle_knows_only_the_graders_entry_point():
    code = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("benchmarks/oracle/*.py"))
    imports = re.findall(r"(?:from|import) ((?:autograder|flashcourse|tests|demo)\b.*)", code)
    assert imports == ["autograder.cli import app"]

"""The course folders of both releases open whole. Each fixture has a README."""

import csv
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.support import course
from tests.support.instructor import (
    ONE,
    WRONG_FLOPS,
    Instructor,
    answered,
    copy_course,
    gradebook,
    released,
    work,
)

pytestmark = pytest.mark.slow
FIXTURE = Path(__file__).parent / "version_1"
with (FIXTURE / "grades.csv").open(encoding="utf-8-sig") as file:
    GRADES = {row["student"]: row[ONE] for row in csv.DictReader(file)}


@pytest.fixture
def old(warm, tmp_path):
    return Instructor(copy_course(FIXTURE / "course", tmp_path))


def test_every_grade_and_comment_is_there(old):
    assert old.exported() == GRADES and "Scores that changed" not in old.said
    assert "Nearly.<br>\nCount both products." in old.feedback("s2")
    assert "Scores &lt; bandwidth &amp; so on." in old.feedback("s2")
    assert "autograder.guards.WithoutSecrets" in (old.root / "nbgrader_config.py").read_text()
    old.grade(status=1)
    assert "s4, 01_memory_bound: The file" in old.said and "s6: The file" in old.said
    (old.root / "gradebook.db").unlink()
    assert old.exported() == GRADES
    with gradebook(old.root) as book:
        assert book.find_comment("attention_flops", ONE, ONE, "s2").comment.startswith("Nearly")


def test_it_is_regraded_from_the_code_in_its_results(old):
    old.edit_source(
        lambda nb: course.cell_of(nb, "saved_bytes").update(
            source="assert saved_probability_bytes(1, 1) < 0"
        )
    )
    assert old.exported() == GRADES | {"s1": "11", "s2": "8.5", "s7": "6.5"}


def test_its_downloads_can_be_passed_again(old):
    old.grade(FIXTURE / "download.zip", status=1)
    assert old.exported() == GRADES and "attempts" not in old.notes("s2")
    assert old.grade(old.zip({"student2_102_400_hw.ipynb": work(0) + b" "}), status=1) == {
        "s2": 10.5
    }

    def slip(notebook):
        course.cell_of(notebook, "attention_flops").source = WRONG_FLOPS

    # These are the course's own notebook, whose prose differs from that of today's lesson.
    right, wrong = answered(old, ""), answered(old, "", slip)
    fixes = old.folder({"s4/x.ipynb": right, "s6/x.ipynb": wrong}, "fixes")
    assert old.grade(fixes, status=1) == {"s4": 10, "s6": None}
    (question,) = (t["id"] for t in old.records["s6", ONE]["tests"] if t["score"] is None)
    old.run("mark", "s6", question, 0)  # the PDF may have held the written answer
    assert old.grade(fixes) == {"s4": 10, "s6": 8}


@pytest.mark.parametrize("lost", [["results"], ["results", "autograded"]])
def test_what_only_the_gradebook_knew_is_kept(old, lost):
    for folder in lost:
        shutil.rmtree(old.root / folder)
    assert old.exported() == GRADES


def test_its_damaged_gradebook_is_named_and_left_alone(old):
    (old.root / "gradebook.db").write_bytes(b"no database" * 99)
    said = old.run("grade", status=2)
    assert str(old.root / "gradebook.db") in said and "restore a backup" in said
    assert (old.root / "gradebook.db").read_bytes() == b"no database" * 99


SECOND = Path(__file__).parent / "version_2"


@pytest.fixture
def second(warm, tmp_path):
    with tarfile.open(SECOND / "course.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return Instructor(tmp_path / "course")


def its_export():
    with (SECOND / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_the_second_releases_grades_comments_and_decisions_are_there(second):
    assert second.rows() == its_export() and "Scores that changed" not in second.said
    assert "Count both products." in second.feedback("s2") and "Which " in second.feedback("s2")
    assert "Decision 14 " in second.run("history")
    second.grade(SECOND / "week1.zip", "-n", 1, status=1)
    second.grade(SECOND / "week2.zip", "--roster", SECOND / "week2.csv", "-n", 3, status=1)
    assert "Took 0" in second.run("import", SECOND / "marks.csv")
    assert second.rows() == its_export()


def test_the_second_releases_own_changes_outlive_an_update(second):
    second.run("init", "--update")
    assert "flop_count (4 points)" in released(second).read_text()
    assert "(78, 64)" in (second.root / "source" / ONE / f"{ONE}.ipynb").read_text()
    assert second.rows() == its_export()

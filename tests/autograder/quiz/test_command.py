"""`flashgrade quiz` as an instructor runs it, and the marks that come back."""

import csv
import json
import shutil
import stat
from unittest import mock

import pytest

from autograder.quiz import making
from autograder.quiz.composing import compose
from tests.support import course
from tests.support.instructor import (
    ONE,
    Instructor,
    blackboard,
    isolation,
    need_sandbox,
    variant,
    work,
)

ROSTER = "id,name\ns1,Student A\ns2,Student B\ns3,=<u>C</u>\n007,Student D\n"
IN_A_POOL = making.papers


@pytest.fixture(scope="module", autouse=True)
def forked_workers():
    """One test below uses the pool and the sandbox. The others spare their start."""
    launch = course.forked(course.assignment(ONE))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(making, "papers", lambda orders, *_: [compose(o, launch) for o in orders])
        yield


def quiz(me, *options, out="quiz", status=0):
    me.run("quiz", "-n", 1, "-o", me.desk / out, *options, *isolation(), status=status)
    return {p["student"]: p for p in json.loads((me.desk / out / "quiz.json").read_text())}


@pytest.fixture(scope="module")
def quizzed(warm, pristine_course, tmp_path_factory, forked_workers):
    """s1 and s2 have the same code, s3 has the starter, and 007 has handed in nothing."""
    me = Instructor(shutil.copytree(pristine_course, tmp_path_factory.mktemp("desk") / "course"))
    files = {f"s1/{ONE}.ipynb": work(), f"s2/{ONE}.ipynb": work(), f"s3/{ONE}.ipynb": work(0)}
    me.grade(me.zip(files), "--roster", me.file(ROSTER))
    with mock.patch("secrets.token_hex", return_value="5e" * 32):  # the same papers in every run
        quiz(me)
    return me.desk


@pytest.fixture
def me(quizzed, tmp_path):
    me = Instructor(shutil.copytree(quizzed, tmp_path / "desk") / "course")
    me.papers = {p["student"]: p for p in json.loads((me.desk / "quiz/quiz.json").read_text())}
    me._files = 10
    return me


def marked(me, marks, change=lambda rows: None):
    with (me.desk / "quiz/quiz_marks.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"mark": marks.get(row["student"], "")} for row in csv.DictReader(file)]
    change(rows)
    with (path := me.file("")).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_everyone_gets_their_own_paper(me):
    kinds = {s: [q["kind"] for q in paper["questions"]] for s, paper in me.papers.items()}
    assert kinds["s3"] == kinds["007"] == ["cost"] * 5
    assert set(kinds["s1"]) == set(kinds["s2"]) == {"trace", "change", "blank", "cost"}
    assert len({json.dumps(paper["questions"]) for paper in me.papers.values()}) == 4


def test_a_second_run_in_the_sandbox_gives_the_same_files(me, monkeypatch):
    need_sandbox()
    monkeypatch.setattr(making, "papers", lambda orders, box, _: IN_A_POOL(orders, box, 1))
    quiz(me, out="again")
    assert contents(me.desk / "again") == contents(me.desk / "quiz")


def test_the_secret_stays_in_the_record_and_decides_the_papers(me):
    secret = me.root / "record" / "quiz_secret"
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    holders = [
        p for p in me.desk.rglob("*") if p.is_file() and secret.read_bytes() in p.read_bytes()
    ]
    assert holders == [secret]
    secret.write_text("cut")
    assert "is damaged" in me.run("quiz", "-n", 1, "-o", me.desk / "new", *isolation(), status=2)
    secret.unlink()
    assert quiz(me, out="new")["s1"]["questions"] != me.papers["s1"]["questions"]


def test_papers_hold_no_key_and_names_stay_text(me):
    page = (me.desk / "quiz/papers.html").read_text()
    assert "<u>C</u>" not in page + (me.desk / "quiz/key.html").read_text()
    assert "'=" in (me.desk / "quiz/quiz_marks.csv").read_text(encoding="utf-8-sig")
    for question in (q for paper in me.papers.values() for q in paper["questions"]):
        assert question["follow_up"][:20] not in page
    without_code = page[page.index("<b>s3 ") :]
    assert "return" not in without_code


def test_partners_get_a_paper_each_and_the_excused_none(me):
    me.run("group", "s1", "007", "-n", 1)
    me.run("excuse", "s3", "-n", 1)
    papers = quiz(me, out="new")
    assert papers.keys() == {"s1", "s2", "007"}
    assert papers["007"]["code"]
    assert papers["007"]["handin"] == papers["s1"]["handin"]
    assert papers["007"]["questions"] != papers["s1"]["questions"]


def test_new_work_loses_neither_the_printed_key_nor_the_marks(me):
    before = contents(me.desk / "quiz")
    me.grade(me.zip({f"s3/{ONE}.ipynb": variant(10, "later")}))
    quiz(me, status=2)
    assert "holds other papers for s3," in me.said
    assert contents(me.desk / "quiz") == before
    me.run("import", marked(me, {"s1": 5, "s2": 5, "s3": 4}))
    me.run("quiz", "-n", 1, "--points", 5)
    assert me.grade()["s3"] == 14


def test_a_sheet_with_marks_is_never_written_over(me):
    sheet = me.desk / "quiz/quiz_marks.csv"
    sheet.write_bytes(typed := marked(me, {"s1": 3}).read_bytes())
    quiz(me)
    me.run("export", "-o", sheet, status=2)
    assert sheet.read_bytes() == typed


def test_marks_count_only_once_the_quiz_has_points(me):
    me.run("import", marked(me, {"s1": "2,5", "s3": 5}))
    assert me.grade() == {"s1": 10, "s2": 10, "s3": 0}
    assert "got 2.5 of 5, and changes no score" in me.run("explain", "s1", "-n", 1)
    assert "2.5 of 5" in (me.root / "report.html").read_text()
    assert "quiz" not in me.feedback("s1").lower()

    me.run("quiz", "-n", 1, "--points", 2)
    assert me.grade(status=1) == {"s1": 11, "s2": None, "s3": 2}
    assert "The quiz has points, and is to be marked" in me.said
    assert me.records["s1", ONE]["max_score"] == 12
    total = {"student": "Total", "mark": "7.5"}
    me.run("import", marked(me, {"s2": 0}, lambda rows: rows.append(total)))
    assert me.exported() == {"s1": "11", "s2": "10", "s3": "2", "007": ""}
    assert "10 earned, plus 1 for the quiz, is 11 of 12" in me.run("explain", "s1", "-n", 1)
    assert "which gives 1 of 2 points" in me.feedback("s1")

    me.run("quiz", "-n", 1, "--points", 0)
    assert me.grade() == {"s1": 10, "s2": 10, "s3": 0}


def test_a_late_penalty_leaves_the_quiz_points(me):
    me.strict()
    me.grade(me.zip({blackboard("007", "02-14-10-00"): work()}), status=None)
    me.run("import", marked(me, {"007": 5}))
    me.run("quiz", "-n", 1, "--points", 2)
    assert me.grade(status=1)["007"] == 2


def test_a_zero_for_missing_work_waits_for_the_quiz(me):
    me.run("due", "2020-01-01 12:00", "-n", 1)
    me.run("zeros", "-n", 1)
    me.run("quiz", "-n", 1, "--points", 2)
    (row,) = (row for row in me.rows() if row[0] == "007")
    assert (row[2], row[-1]) == ("", ONE)
    # A spreadsheet has dropped the id's zeros.
    me.run("import", marked(me, {"007": 5}, lambda rows: rows[0].update(student="7")))
    assert me.exported()["007"] == "2"


def test_a_later_sheet_corrects_a_mark_and_an_old_one_does_not_undo_that(me):
    first, second = marked(me, {"s1": 2}), marked(me, {"s1": 4})
    assert "markers disagree" in me.run("import", first, second, status=1)
    me.run("import", first)
    assert "Took 0 marks" in me.run("import", first)
    assert "4 replaces 2" in me.run("import", second)
    assert "was imported before" in me.run("import", first, status=1)
    assert "got 4 of 5" in me.run("explain", "s1", "-n", 1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mark": "6"}, "is not a number from 0 to 5"),
        ({"mark": "good"}, "is not a number from 0 to 5"),
        ({"student": "s1"}, "its key is s2's"),
        ({"out_of": "10"}, "its key does not fit"),
    ],
)
def test_one_bad_row_refuses_the_sheet(me, change, cause):
    sheet = marked(me, {"s1": 1, "s2": 2}, lambda rows: rows[2].update(change))
    assert cause in me.run("import", sheet, status=2)
    assert "QuizMark" not in me.run("history")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("-n", 1), "Pass -o DIR"),
        (("-n", 1, "--points", "nan"), "takes a number from 0 up"),
        (("-n", 9, "--points", 1), "There is no notebook"),
        (("-n", 1, "-o", "{root}/release/quiz"), "among the course's own files"),
    ],
)
def test_refusals(me, options, cause):
    assert cause in me.run("quiz", *(str(o).format(root=me.root) for o in options), status=2)

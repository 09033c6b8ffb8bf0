"""A hand mark holds for what the marker saw, and every page shows the marks of today."""

import subprocess

import pytest

from tests.support import course
from tests.support.instructor import (
    ONE,
    answered,
    gradebook,
    work,
)

pytestmark = pytest.mark.slow


def test_an_appeal_is_reviewed_once_the_test_is_corrected(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work(8), "b_2_2_x.ipynb": work(8)}))
    me.run("mark", 1, "flop_count", 1)
    me.edit_source(
        lambda nb: course.cell_of(nb, "flop_count").update(source="attention_flops(1, 1)")
    )
    assert me.grade(status=1) == {"1": None, "2": 10}
    assert "the test has since come to give 2" in me.said
    me.cure("mark", POINTS="auto")
    assert me.grade() == {"1": 10, "2": 10}


def test_partners_who_are_marked_differently_are_a_conflict(me):
    me.run("group", 1, 2, "-n", 1)
    me.grade(me.zip({"a_1_1_x.ipynb": work(8)}))
    for student, points, comment in (("1", 1, "Half right."), ("2", 2, "Will do.")):
        me.type_mark(student, "flop_count", points)
        me.type_comment(student, "attention_flops", comment)
    assert me.grade(status=1) == {"1": None, "2": None} and "markers disagree" in me.said
    me.run("mark", 1, "flop_count", 2)
    assert me.exported() == {"1": "10", "2": "10"}
    assert "names 2, of whom nothing is known" in me.said
    assert "Half right." in me.feedback("2") and "Will do." in me.feedback("1")


def test_a_mark_from_a_page_that_is_out_of_date_does_not_land_on_new_work(me):
    me.run("question", "why", "Why?", "--points", 5, "-n", 1)
    me.grade(me.zip({"a_1_1_x.ipynb": answered(me, "Memory.")}), status=1)
    with gradebook(me.root) as book:
        on_the_page = book.find_grade("why", ONE, ONE, "1").id
    me.grade(me.zip({"a_1_2_x.ipynb": answered(me, "No idea.")}), status=1)
    with gradebook(me.root) as book:  # as Formgrader's handler of a PUT does it
        row = book.find_grade_by_id(on_the_page)
        row.manual_score, row.needs_manual_grade = 5, False
        book.db.commit()
    assert me.grade(status=1) == {"1": None}
    assert "5 of 5 by hand, and the work has changed since" in me.said


ONE_POINT_OFF = (
    "from nbgrader.plugins import BasePlugin\nclass One(BasePlugin):\n"
    "    def late_submission_penalty(self, student, score, seconds): return 1\n"
    "c.AssignLatePenalties.plugin_class = One"
)


@pytest.fixture
def mild(me):
    me.configure(ONE_POINT_OFF)
    me.run("question", "why", "Why?", "--points", 2, "-n", 1)
    return me


def test_a_mark_on_a_late_retry_says_nothing_of_the_first_attempt(mild):
    me = mild
    download = {"a_1_1_x.ipynb": answered(me, ""), "a_LATE_1_2_x.ipynb": answered(me, "Memory.")}
    me.grade(me.zip(download), status=1)
    me.run("mark", 1, "why", 2)
    assert me.grade() == {"1": 11}


def test_a_review_of_an_attempt_that_does_not_lead_can_be_settled(mild):
    def wrong(factor):
        source = f"def attention_flops(T, d):\n    return {factor} * T * T * d"
        return lambda notebook: course.cell_of(notebook, "attention_flops").update(source=source)

    me = mild
    me.grade(me.zip({"a_1_1_x.ipynb": answered(me, "", wrong(2))}))
    me.run("mark", 1, "flop_count", 2)
    me.grade(me.zip({"a_LATE_1_2_x.ipynb": answered(me, "Memory.", wrong(3))}), status=1)
    me.run("mark", 1, "why", 2, "--file", me.run("history", 1).splitlines()[2].split()[0])
    assert me.grade(status=1) == {"1": None}
    me.cure("mark", POINTS="2")
    assert me.grade() == {"1": 11}


def test_a_mark_above_the_maximum_is_not_exported(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work()}))
    me.type_mark("1", "flop_count", 20)
    assert me.exported() == {"1": ""}
    assert "20 of 2 by hand, which is outside its range" in me.run("grade", status=1)


def test_release_feedback_sends_the_marks_of_today(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work(8)}))
    me.type_mark("1", "flop_count", 1)
    (me.desk / "exchange").mkdir()
    command = ["nbgrader", "release_feedback", ONE, f"--Exchange.root={me.desk / 'exchange'}"]
    subprocess.run(command, cwd=me.root, check=True, capture_output=True)
    (page,) = me.desk.glob("exchange/*/feedback/*.html")
    assert "9 / 10" in page.read_text()


def test_the_report_follows_a_mark_that_is_taken_back(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work(8)}))
    for points, score in ((1, "9"), (None, "8")):
        me.type_mark("1", "flop_count", points)
        assert me.exported() == {"1": score}
        assert f'{ONE}.html">{score}</a>' in (me.root / "report.html").read_text()


def test_another_photograph_is_another_answer(mild):
    def pasted(picture):
        attachments = {"image.png": {"image/png": picture}}
        change = lambda nb: course.cell_of(nb, "why").update(attachments=attachments)  # noqa: E731
        return answered(mild, "![image.png](attachment:image.png)", change)

    mild.grade(mild.zip({"a_1_1_x.ipynb": pasted("AAAA")}), status=1)
    mild.run("mark", 1, "why", 2)
    assert mild.grade(mild.zip({"a_1_2_x.ipynb": pasted("BBBB")}), status=1) == {"1": None}


def test_a_scan_beside_the_notebook_goes_to_the_marker(mild):
    me, notebook = mild, answered(mild, "")
    files = {"s/x.ipynb": notebook, "s/why.pdf": b"%PDF first"}
    assert me.grade(me.folder(files, "class"), status=1) == {"s": None}
    me.rows("--to", "sheet")
    (copy,) = me.desk.glob("out_files/s/*why.pdf")
    assert (
        copy.read_bytes() == b"%PDF first" and copy.name in (me.desk / "out_work.html").read_text()
    )
    me.run("mark", "s", "why", 1)
    assert me.grade() == {"s": 11}
    assert me.grade(me.folder({"s/why.pdf": b"%PDF second"}, "class"), status=1) == {"s": None}
    me.run("export", "--to", "feedback", "-o", me.desk / "f.zip")
    assert "Left out, until their questions are settled: s." in me.said
    me.run("mark", "s", "why", 2)
    assert me.grade() == {"s": 12}

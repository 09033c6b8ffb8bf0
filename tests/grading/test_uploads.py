"""What goes back to an LMS. docs/lms.md gives the source of each rule."""

import re
import zipfile

import pytest

from tests.grading.driving import ONE, THREE, cut, moodle, third, work, worksheet

pytestmark = pytest.mark.slow


def pages(me, *options):
    me.run("export", "--to", "feedback", "-o", me.desk / "f.zip", *options)
    with zipfile.ZipFile(me.desk / "f.zip") as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_feedback_is_named_for_each_lms(me):
    for name in (
        "team_7_LATE_1201_55001_x.ipynb",
        moodle("Zoë de_la Cruz", 77),
        "31-900 - Bo Ek - Sep 24, 2026 926 PM/x.ipynb",
        "HW_jdoe_attempt_2026-09-24-21-26-05_x.ipynb",
        "s17/x.ipynb",
    ):
        me.grade(me.zip({name: work(8)}))
    me.type_mark("s17", "flop_count", 1)
    found = pages(me)
    assert sorted(found) == [
        f"31-900 - Bo Ek - Sep 24, 2026 926 PM/{ONE}_feedback.html",
        f"HW_jdoe_attempt_2026-09-24-21-26-05_x_{ONE}_feedback.html",
        f"Zoë de la Cruz_77_assignsubmission_file_/{ONE}_feedback.html",
        f"s17/{ONE}_feedback.html",
        f"team_1201_55001_{ONE}_feedback.html",
    ]
    assert "9 / 10" in found[f"s17/{ONE}_feedback.html"]


def test_each_weeks_feedback_goes_to_that_weeks_assignment(me):
    roster = me.file("id,name\ns1,Ann Lee")
    me.grade(me.zip({moodle("Ann Lee", 11): work()}), "--roster", roster)
    me.grade(me.zip({moodle("Ann Lee", 21): work(), moodle("Ann Lee", 21, "y.ipynb"): third()}))
    assert [name.split("_")[1] for name in pages(me)] == ["11", "21"]
    assert me.rows("--to", "moodle", template=worksheet((21, "Ann Lee", "")))[1][4] == "10"
    assert f"holds {THREE}, scaled" in me.said
    me.rows("--to", "moodle", status=2)
    header, row = me.rows("--to", "moodle", "-n", 1)
    assert {"Identifier", "Grade", "Last modified (grade)"} <= set(header) and row[
        0
    ] == "Participant 11"


def test_moodles_feedback_column(me):
    me.grade(me.zip({moodle("Ann", 1): work(8)}))
    me.type_comment("1", "attention_flops", "<b>é\\\nnext")
    template = worksheet((1, "Ann", "a@example.org"), (2, "Bo", "b@example.org")).replace(
        "-,\r\n", "-,- good\r\n"
    )
    _, first, second = me.rows("--to", "moodle", template=template)
    assert second[-1] == "- good" and first[-1].startswith("- good<p>FlashCourse feedback")
    assert "8 / 10" in first[-1] and "two products" in first[-1]
    assert "&lt;b&gt;&#233;&#92;<br>next" in first[-1]
    assert me.rows("--to", "moodle", template=(me.desk / "out.csv").read_bytes())[1] == first


def test_what_an_export_replaces_is_said(me):
    me.grade(
        me.zip({"a_1_1_x.ipynb": work(), "b_2_1_x.ipynb": cut(work()), "c_3_1_x.ipynb": work(8)}),
        status=1,
    )
    template = "Student,ID,Notes,Lab (9)\nA,1,- good,7\nB,2,=1+1,6\nC,3,@x,8.00"
    assert me.rows("--to", "canvas", template=template)[1:] == [["A", "1", "- good", "10"], ["B", "2", "=1+1", "6"], ["C", "3", "@x", "8"]]  # fmt: skip
    assert re.findall(r"(\d) had (\S+) there", me.said) == [("1", "7")]
    assert "2 (keeps 6)" in me.said


@pytest.mark.parametrize("to", ["csv", "blackboard"])
def test_blackboard(me, to):
    me.grade(me.zip({"HW_jdoe_attempt_2026-09-24-21-26-05_x.ipynb": work(8)}))
    me.type_mark("jdoe", "flop_count", 0.75)
    template = (
        'Last Name,First Name,Username,Student ID,"Total [Total Pts: up to 1,100 Score] |7",'
        "HW 1 [Total Pts: 100 Score] |123\nDoe,Jane,jdoe,5,3,Needs Grading\n"
    )
    assert me.rows("--to", to, template=template)[1] == ["Doe", "Jane", "jdoe", "5", "3", "87.5"]
    assert '"jdoe","5"' in (me.desk / "out.csv").read_text()
    me.rows("--to", to, "--column", "Total", template=template, status=2)


@pytest.mark.parametrize("to", ["csv", "brightspace"])
def test_brightspace(me, to):
    folder = "31-900 - Bo Ek - Sep 24, 2026 926 PM"
    me.grade(me.zip({f"{folder}/x.ipynb": work(8), f"{folder}/y.ipynb": third()}))
    item = "Memory bound Points Grade <Numeric MaxPoints:100 Weight:16.7 Category:Blocked forward CategoryWeight:10>"
    template = f"OrgDefinedId,Last Name,First Name,{item},End-of-Line Indicator\n#4001,Ek,Bo,,#\n"
    header, row = me.rows("--to", to, template=template)
    assert header[3:] == [item, f"{THREE} Points Grade", "End-of-Line Indicator"]
    assert row == ["#4001", "Ek", "Bo", "80", "2", "#"]
    assert "make it worth 20 points" in me.said and "matched by a name" in me.said


def test_two_columns_for_one_notebook_are_both_named(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work()}))
    me.rows(
        "--to",
        "canvas",
        template="Student,ID,Memory bound (1),Memory bound essay (2)\nA,1,,",
        status=2,
    )
    assert "or 'Memory bound essay (2)'" in me.said


def test_group_work_does_not_hide_a_students_own_canvas_id(me):
    roster = me.file("id,canvas id\ns1,11\ns2,12")
    me.grade(
        me.zip({"a_11_1_x.ipynb": work(), "b_12_2_x.ipynb": work(8), "a_11_3_y.ipynb": third()}),
        "--roster",
        roster,
    )
    me.run("group", "s1", "s2", "-n", 3)
    assert [row[1] for row in me.rows("--to", "canvas")[2:]] == ["11", "12"]

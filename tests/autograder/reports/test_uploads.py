"""What goes back to an LMS. docs/lms.md gives the source of each rule."""

import re
import zipfile

import pytest

from benchmarks.moodle_files import moodle, worksheet
from tests.support.instructor import ONE, THREE, cut, third, work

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


def test_what_an_export_replaces_is_said(me):
    me.grade(
        me.zip({"a_1_1_x.ipynb": work(), "b_2_1_x.ipynb": cut(work()), "c_3_1_x.ipynb": work(8)}),
        status=1,
    )
    template = "Student,ID,Notes,Lab (9)\nA,1,- good,7\nB,2,=1+1,6\nC,3,@x,8.00"
    assert me.rows("--to", "canvas", template=template)[1:] == [["A", "1", "- good", "10"], ["B", "2", "=1+1", "6"], ["C", "3", "@x", "8"]]  # fmt: skip
    assert re.findall(r"(\d) had (\S+) there", me.said) == [("1", "7")]
    assert "2 (keeps 6)" in me.said


def test_two_columns_for_one_notebook_are_both_named(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work()}))
    me.rows(
        "--to",
        "canvas",
        template="Student,ID,Memory bound (1),Memory bound essay (2)\nA,1,,",
        status=2,
    )
    assert "or 'Memory bound essay (2)'" in me.said


def test_a_groups_page_tells_nothing_of_one_member(me):
    me.grade(me.zip({"ann_1_7_x.ipynb": work(8)}), "--roster", me.file("id\n1\n2"))
    me.run("group", 1, 2, "-n", 1)
    me.run("adjust", 1, -3, "-n", 1, "--reason", "Did not take part.")
    me.run("excuse", 2, "-n", 1, "--reason", "Illness")
    (page,) = pages(me).values()
    assert "8 / 10" in page and "Feedback for 1, 2" in page
    assert not re.search("take part|Illness|[Ee]xcused", page)
    assert "take part" in me.feedback("1") and "Illness" in me.feedback("2")


def test_the_exchange_gives_no_student_their_partners_page(me):
    files = {"s1/x.ipynb": work(), "s1/submission_secret.txt": "abc123"}
    me.grade(me.folder(files), "--roster", me.file("id\ns1\ns2"))
    me.run("group", "s1", "s2", "-n", 1)
    me.grade()
    secrets = (me.root / "feedback").glob("*/*/submission_secret.txt")
    assert {p.parts[-3]: p.read_text() == "abc123" for p in secrets} == {"s1": True, "s2": False}

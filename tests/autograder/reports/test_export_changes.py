"""An export knows what it changes."""

import html

import pytest

from autograder.formats import tables
from autograder.formats.errors import Refused
from benchmarks.moodle_files import moodle, worksheet
from tests.support.instructor import cut, work

pytestmark = pytest.mark.slow


TEMPLATE = "Student,ID,Lab (9)\nAnn,s1,{}\nBo,s2,{}\nCy,s3,{}\n"
ROSTER = "id,name\ns1,Ann\ns2,Bo\ns3,Cy"


def column(me, *grades):
    return [row[2] for row in me.rows("--to", "canvas", template=TEMPLATE.format(*grades))[1:]]


@pytest.mark.parametrize("in_the_template", ["10", ""])
def test_a_number_of_ours_that_no_longer_holds_is_withdrawn(me, in_the_template):
    me.grade(me.zip({"x_77_1_x.ipynb": work()}), "--roster", me.file(ROSTER), status=1)
    me.run("assign", 77, "s1")
    assert column(me, "", "", "") == ["10", "", ""]
    assert "Left empty, since no work counts: s2, s3." in me.said
    me.run("assign", 77, "s2")
    assert column(me, in_the_template, "", "7") == ["", "10", "7"]
    assert "s1 has no work that counts, so the 10 that we exported is withdrawn" in me.said
    assert "The 7 there is not ours" in me.said


def test_an_open_question_leaves_the_templates_grade(me):
    download = me.folder({"s1/x.ipynb": cut(work()), "s2/x.ipynb": work()})
    me.grade(download, "--roster", me.file(ROSTER), status=1)
    assert column(me, "6", "6", "") == ["6", "10", ""] and "s1 (keeps 6)" in me.said


def test_a_notebook_that_nobody_has_handed_in_counts_in_the_maximum(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work()}))
    template = "Student,ID,Week (9)\nPoints Possible,,60\nA,1,"
    options = ("--to", "canvas", "--column", "Week", "-n", 1, "-n", 3)
    assert me.rows(*options, template=template)[2] == ["A", "1", "20"]


def test_no_character_is_lost_to_the_templates_encoding(me):
    me.grade(me.zip({moodle("Zoë", 1): work(8)}))
    me.type_comment("1", "attention_flops", "见第二节")
    template = me.file(worksheet((1, "Zoë", "z@example.org")).encode("cp1252"))
    out = me.desk / "out.csv"
    me.run("export", "--to", "moodle", "--template", template, "--encoding", "cp1252", "-o", out)
    assert "见第二节" in html.unescape(out.read_text("cp1252")) and "Zoë" in out.read_text("cp1252")


def test_what_an_encoding_cannot_hold_is_refused():
    with pytest.raises(Refused, match="cannot hold"):
        tables.to_bytes(tables.Table(["name"], [["王明"]], encoding="cp1252"))

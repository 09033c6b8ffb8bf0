"""Canvas's downloads and gradebook."""

import pytest

from tests.support.instructor import (
    ONE,
    third,
    work,
)

pytestmark = pytest.mark.slow


def test_group_work_does_not_hide_a_students_own_canvas_id(me):
    roster = me.file("id,canvas id\ns1,11\ns2,12")
    me.grade(
        me.zip({"a_11_1_x.ipynb": work(), "b_12_2_x.ipynb": work(8), "a_11_3_y.ipynb": third()}),
        "--roster",
        roster,
    )
    me.run("group", "s1", "s2", "-n", 3)
    assert [row[1] for row in me.rows("--to", "canvas")[2:]] == ["11", "12"]


def test_a_groups_number_is_no_user_id(me):
    assert me.grade(me.zip({"lab_group_3_1201_55001_x.ipynb": work()})) == {"1201": 10}


def test_late_with_an_extension_is_a_question(me):
    me.strict()
    me.run("extend", 1, "2027-02-03", "-n", 1)
    download = me.zip({"a_LATE_1_9_x.ipynb": work(), "b_LATE_2_9_x.ipynb": work()})
    assert me.grade(download, status=1) == {"1": None, "2": 0}
    me.run("handed-in", me.offered("handed-in", "WHEN")[0], "2027-02-05 10:00")
    assert me.grade() == {"1": 0, "2": 0}


def test_a_link_in_place_of_a_file_is_pointed_out(me):
    me.grade(me.zip({"a_1_link.html": "<a href='x'>", "b_2_9_x.ipynb": work()}), status=1)
    assert "a_1_link.html" in me.said
    assert me.rows()[1][2:] == ["", "", "10", ONE]


def test_anonymous_ids_are_not_exported(me):
    me.grade(me.zip({"anon_7Xk9q_55004_x.ipynb": work()}))
    me.rows("--to", "canvas", status=2)
    assert "7Xk9q is one of Canvas's anonymous ids" in me.said


def test_a_student_who_has_left_needs_no_row(me):
    download = me.zip({"a_1_9_x.ipynb": work(), "b_2_9_x.ipynb": work(8)})
    me.grade(download, "--roster", me.file("id,name\n1,A\n2,B"))
    me.grade("--roster", me.file("id,name\n1,A"))
    assert me.rows("--to", "canvas", template="Student,ID,Lab (9)\nA,1,")[1] == ["A", "1", "10"]
    assert "left the roster, and have no row: 2" in me.said

"""Blackboard's downloads and gradebook."""

import pytest

from tests.support.instructor import (
    blackboard,
    work,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("to", ["csv", "blackboard"])
def test_its_gradebook_is_filled(me, to):
    me.grade(me.zip({"HW_jdoe_attempt_2026-09-24-21-26-05_x.ipynb": work(8)}))
    me.type_mark("jdoe", "flop_count", 0.75)
    template = (
        'Last Name,First Name,Username,Student ID,"Total [Total Pts: up to 1,100 Score] |7",'
        "HW 1 [Total Pts: 100 Score] |123\nDoe,Jane,jdoe,5,3,Needs Grading\n"
    )
    assert me.rows("--to", to, template=template)[1] == ["Doe", "Jane", "jdoe", "5", "3", "87.5"]
    assert '"jdoe","5"' in (me.desk / "out.csv").read_text()
    me.rows("--to", to, "--column", "Total", template=template, status=2)


@pytest.mark.parametrize("shown", ["Percentage", "Letter", "Complete/Incomplete"])
def test_a_column_that_takes_no_points_is_refused(me, shown):
    me.grade(me.zip({blackboard("jdoe", "02-01-10-00"): work()}))
    template = f"Username,HW 1 [Total Pts: 100 {shown}] |123\njdoe,\n"
    me.rows("--to", "blackboard", template=template, status=2)
    assert "Set it to Score" in me.said

"""Brightspace's downloads and gradebook."""

import pytest

from tests.support.instructor import (
    THREE,
    third,
    work,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("to", ["csv", "brightspace"])
def test_its_gradebook_is_filled(me, to):
    folder = "31-900 - Bo Ek - Sep 24, 2026 926 PM"
    me.grade(me.zip({f"{folder}/x.ipynb": work(8), f"{folder}/y.ipynb": third()}))
    item = "Memory bound Points Grade <Numeric MaxPoints:100 Weight:16.7 Category:Blocked forward CategoryWeight:10>"
    template = f"OrgDefinedId,Last Name,First Name,{item},End-of-Line Indicator\n#4001,Ek,Bo,,#\n"
    header, row = me.rows("--to", to, template=template)
    assert header[3:] == [item, f"{THREE} Points Grade", "End-of-Line Indicator"]
    assert row == ["#4001", "Ek", "Bo", "80", "2", "#"]
    assert "make it worth 20 points" in me.said and "matched by a name" in me.said


def test_a_date_in_numbers_is_asked_about_once(me):
    me.strict("2027-01-20")
    names = [f"3{n}-900 - Bo {n * 'E'}k - 01.02.2027 0926/x.ipynb" for n in (1, 2)]
    assert me.grade(me.zip(dict.fromkeys(names, work())), status=1) == {"31": None, "32": None}
    assert me.said.count("Does the day come first") == 1
    me.run("answer", *me.offered("answer", "day-first"))
    assert me.grade() == {"31": 0, "32": 0}


def test_a_thirteenth_settles_the_order_of_all_the_dates(me):
    me.strict("2027-01-20")
    download = {
        "31-900 - Bo Ek - 01.02.2027 0926/x.ipynb": work(),
        "32-900 - Al Ek - 13.01.2027 0926/x.ipynb": work(),
    }
    assert me.grade(me.zip(download)) == {"31": 0, "32": 10}


def test_a_date_that_is_in_time_either_way_is_no_question(me):
    me.strict("2027-03-01")
    assert me.grade(me.zip({"31-900 - Bo Ek - 01.02.2027 0926/x.ipynb": work()})) == {"31": 10}

"""A time with two readings decides no grade."""

import subprocess

import pytest

from benchmarks.moodle_files import moodle, worksheet
from tests.support.instructor import ONE, blackboard, work, write_tree

pytestmark = pytest.mark.slow


def stamped(me, **stamps):
    files = {f"{student}/x.ipynb": work() for student in stamps}
    return me.folder(files | {f"{s}/timestamp.txt": text for s, text in stamps.items() if text})


def test_an_extension_never_shortens_a_deadline(me):
    me.strict("2027-02-08")
    me.run("extend", "u", "2027-02-10", "-n", 1)
    me.run("due", "2027-02-15", "-n", 1)
    assert me.grade(me.zip({blackboard("u", "02-14-10-00"): work()})) == {"u": 10}


def test_moodles_word_settles_a_zone_that_nobody_has_set(me):
    me.strict("2027-02-01 12:00 Europe/Berlin")
    sheet = worksheet((1, "Ann", "a@example.org", "1 February 2027, 11:30 AM"))
    assert me.grade(me.zip({moodle("Ann", 1): work()}), "--roster", me.file(sheet)) == {"1": 10}


def test_the_zone_is_asked_once_and_holds_only_the_scores_that_it_moves(me):
    me.strict("2027-02-01 12:00 Europe/Berlin")
    times = {"a": "09-00", "b": "11-30", "c": "11-45", "d": "15-00"}
    download = me.zip({blackboard(user, f"02-01-{time}"): work() for user, time in times.items()})
    assert me.grade(download, status=1) == {"a": 10, "b": None, "c": None, "d": 0}
    assert me.said.count("In which zone") == 1
    assert "Europe/Berlin" in me.run("answer", "zone", "Mars", status=2)
    me.run("answer", "zone", "Europe/Berlin")
    assert me.grade() == {"a": 10, "b": 10, "c": 10, "d": 0}


def test_work_with_no_time_is_a_question_only_where_a_penalty_is_set(me):
    me.run("due", "2027-02-01 12:00", "-n", 1)
    assert me.grade(stamped(me, a="", b="", c="2027-02-02 12:00 UTC")) == dict.fromkeys("abc", 10)
    me.configure("c.LateSubmissionPlugin.penalty_method = 'zero'")
    assert me.grade(status=1) == {"a": None, "b": None, "c": 0}
    assert me.said.count("does not say when") == 1
    me.run("handed-in", *me.offered("handed-in", "in-time"))
    assert me.grade() == {"a": 10, "b": 10, "c": 0}


@pytest.mark.parametrize(
    ("stamp", "score"),
    [
        ("2027-02-10 14:00 IST", None),
        ("2027-02-05 14:00 IST", 10),
        ("2027-02-15 14:00 IST", 0),
        ("02/03/2027 10:00", None),
        ("the day before", None),
    ],
)
def test_a_time_stamp_with_several_readings(me, stamp, score):
    me.strict("2027-02-10 12:00")
    assert me.grade(stamped(me, s=stamp), status=int(score is None)) == {"s": score}


def test_a_due_date_from_nbgrader_may_have_lost_its_zone(me):
    me.configure("c.LateSubmissionPlugin.penalty_method = 'zero'")
    command = ["nbgrader", "db", "assignment", "add", ONE, "--duedate=2027-02-01 12:00:00 CST"]
    subprocess.run(command, cwd=me.root, check=True, capture_output=True)
    download = stamped(me, early="2027-01-25 12:00 UTC", close="2027-02-01 15:00 UTC")
    assert me.grade(download, status=1) == {"early": 10, "close": None}
    me.run("due", "2027-02-01 12:00 America/Chicago", "-n", 1)
    assert me.grade() == {"early": 10, "close": 10}


@pytest.mark.parametrize(
    ("setting", "score"),
    [
        ("c.LateSubmissionPlugin.penalty_method = 'Zero'", 0),
        ("c.AssignLatePenalties.plugin_class = 'late.Half'", 5),
        ("from late import Half\nc.AssignLatePenalties.plugin_class = Half", 5),
    ],
)
def test_penalties_as_people_set_them(me, setting, score):
    plugin = (
        "from nbgrader.plugins import BasePlugin\nclass Half(BasePlugin):\n"
        "    def late_submission_penalty(self, student, score, seconds): return score / 2\n"
    )
    write_tree(me.root, {"late.py": plugin})
    me.configure(setting)
    me.run("due", "2027-02-01 12:00", "-n", 1)
    assert me.grade(me.zip({blackboard("u", "02-03-12-00"): work()})) == {"u": score}
    assert "late by 2 days." in me.run("explain", "u")

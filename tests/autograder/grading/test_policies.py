"""Penalties by the day, slip days, excuses, zeros and adjustments, from the command to the export."""

import re

import pytest

from tests.support.instructor import ONE, THREE, answered, blackboard, cut, third, variant, work

pytestmark = pytest.mark.slow

CLASS = "id,name\na,Ada Ames\nb,Bo Berg\nc,Cy Cole\nd,Di Dunn\n"
AFTER = ("--as-of", "2027-02-10")


def undo(me, said):
    me.run("undo", re.search(r"Decision (\d+):", said)[1])


def both_due(me):
    me.run("due", "2027-02-01 12:00", "-n", 1)
    me.run("due", "2027-02-08 12:00", "-n", 3)


def test_days_are_counted_from_the_end_of_the_grace_period(me):
    me.strict()
    sent = {"a": "02-01-12-15", "b": "02-01-12-16", "c": "02-02-12-15", "d": "02-02-12-16"}
    rule = me.run("penalty", "10%", "--grace", "15min")
    download = me.zip({blackboard(user, time): work(8) for user, time in sent.items()})
    assert me.grade(download) == {"a": 8, "b": 7, "c": 7, "d": 6}
    assert "That counts as 2 days." in me.feedback("d")
    assert "Decision 2: late work loses 10 percent" in me.run("explain", "d")
    for options, scores in (
        (("10%", "--of-earned"), [7.2, 7.2, 6.4, 6.4]),
        (("5", "-n", 1), [3, 3, 0, 0]),
        (("5", "-n", 3), [8, 7, 7, 6]),
    ):
        other = me.run("penalty", *options)
        assert list(me.grade().values()) == scores
        undo(me, other)
    undo(me, rule)
    assert set(me.grade().values()) == {0}


def test_slip_days_go_by_due_date_and_only_where_they_gain_something(me):
    me.run("due", "2027-02-01 12:00", "-n", 3)
    me.run("due", "2027-02-08 12:00", "-n", 1)
    me.run("penalty", 1, "--slip-days", 3)
    me.grade(me.zip({blackboard(user, "02-03-11-00"): third() for user in "ad"}))
    me.run("excuse", "d", "-n", 3)
    late = {blackboard(user, "02-10-11-00"): work() for user in "abcd"}
    early = {blackboard("c", "02-07-11-00"): variant(10, "early")}
    assert me.grade(me.zip(late | early)) == {"a": 9, "b": 10, "c": 10, "d": 10}
    assert "uses 1 slip day, which leaves 0" in me.feedback("a")
    assert "uses 2 slip days, which leaves 1" in me.feedback("d")
    assert "would use slip days and be worth no more" in me.feedback("c")


def test_an_unknown_time_holds_a_later_score_only_if_the_slip_days_change_it(me):
    both_due(me)
    me.run("penalty", 1, "--slip-days", 2)
    # Notebook 01 earns nothing however late it is, so its own score is certain.
    me.grade(me.zip({"a_LATE_1_1_x.ipynb": work(0), "b_LATE_2_2_x.ipynb": work(0)}), "-n", 1)
    assert "slip day" not in me.feedback("1")
    me.grade(me.zip({"a_LATE_1_3_x.ipynb": third(), "b_2_4_x.ipynb": third()}), status=1)
    (later,) = re.findall(r"(\w+)  03_blocked", me.run("history", 1))
    me.run("handed-in", later, "2027-02-09 11:00")
    me.grade(status=1)
    assert f"1, {THREE}: The slip days that are left depend on {ONE}. Canvas says" in me.said
    assert (me.exported(), me.exported(THREE)) == ({"1": "0", "2": "0"}, {"1": "", "2": "2"})
    me.cure("handed-in", WHEN="2027-02-03 11:00")
    assert me.exported(THREE)["1"] == "1"
    me.rows("--to", "canvas")
    assert "Canvas takes its own deduction" in me.said


@pytest.mark.ci
def test_slip_days_wait_for_the_mark_that_decides_which_attempt_counts(me):
    both_due(me)
    me.run("question", "why", "Why?", "--points", 2, "-n", 1)
    me.run("penalty", 1, "--slip-days", 1)
    me.grade(me.zip({blackboard("a", "02-01-11-00"): answered(me, "Memory.")}), status=1)
    me.run("mark", "a", "why", 1)
    me.grade(me.zip({blackboard("a", "02-02-11-00"): answered(me, "Traffic.")}), status=1)
    me.grade(me.zip({blackboard("a", "02-09-11-00"): third()}), status=1)
    assert me.records["a", THREE]["score"] is None
    for mark, later_score in ((1, "2"), (2, "1")):
        me.run(
            "mark", "a", "why", mark, "--file", re.findall(r"(\w+)  01_", me.run("history", "a"))[1]
        )
        assert me.exported(THREE) == {"a": later_score}


def test_an_excuse_leaves_the_total_and_the_maximum_and_asks_nothing(me):
    roster = ("--roster", me.file(CLASS))
    me.grade(me.folder({"a/x.ipynb": work(8), f"b/{ONE}.ipynb": cut(work())}), *roster, status=1)
    me.grade(me.folder({"a/y.ipynb": third()}), status=1)
    said = [me.run("excuse", s, "-n", 1, "--reason", "Ill <b>") for s in "abc"]
    assert me.grade() == {"a": None, "b": None, "c": None}
    assert f"a, {ONE}: 8/10 → excused" in me.said
    assert {me.records[s, ONE]["status"] for s in "abc"} == {"excused"}
    assert "The reason: Ill &lt;b&gt;" in me.feedback("a")
    assert f"{ONE}: excused" in me.run("explain", "c")
    _, a, b, _, d = me.rows()
    assert (a[2:], b[2:]) == (["EX", "2", "2", "20", ""], ["EX", "", "", "20", ""])
    assert d[2:] == ["", "", "", "30", ""]
    assert me.rows("--column", "All", template="id,All\na,\nb,\nc,\n")[1] == ["a", "3"]
    undo(me, said[0])
    assert me.grade()["a"] == 8 and "it is no longer excused" in me.said


def test_canvas_takes_an_excuse_and_gives_it_back(me):
    def upload(*cells):
        head = "Student,ID,Section,Memory bound (7)\nPoints Possible,,,10\n"
        rows = "".join(f"S,{n},A,{cell}\n" for n, cell in enumerate(cells, 1))
        return [row[-1] for row in me.rows("--to", "canvas", template=head + rows)[2:]]

    me.grade(me.zip({"a_1_1_x.ipynb": work(8), "b_2_2_x.ipynb": work()}))
    me.grade("--roster", me.file("id,name\n1,\n2,\n3,\n"))
    said = [me.run("excuse", student, "-n", 1) for student in (1, 3)]
    assert upload("5", "EX", "") == ["EX", "EX", "EX"]
    for decision in said:
        undo(me, decision)
    assert upload("EX", "EX", "EX") == ["8", "EX", ""]


def test_where_an_upload_cannot_excuse_the_instructor_is_told(me):
    def upload(cell, status):
        template = f"Username,Memory bound [Total Pts: 10 Score] |7\na,{cell}\n"
        return me.rows("--to", "blackboard", template=template, status=status)[1][1]

    me.grade(me.zip({blackboard("a", "02-01-11-00"): work(8)}))
    assert upload("", 0) == "8"
    said = me.run("excuse", "a", "-n", 1)
    assert upload("8", 1) == "" and "add an exemption" in me.said
    undo(me, said)
    assert upload("", 1) == "8" and "no longer excused" in me.said
    assert upload("8", 0) == "8"


def test_zeros_are_for_work_that_is_surely_missing_and_overdue(me):
    me.grade("--roster", me.file(CLASS))
    assert "has no due date" in me.run("zeros", "-n", 1, *AFTER, status=2)
    both_due(me)
    assert "has no work on record" in me.run("zeros", "-n", 1, *AFTER, status=2)
    me.grade(me.folder({"a/x.ipynb": work(), "guest/x.ipynb": work(8)}), status=1)
    assert "is not due yet" in me.run("zeros", "-n", 1, "--as-of", "2027-01-30", status=2)
    me.run("extend", "d", "2027-02-11", "-n", 1)
    said = me.run("zeros", "-n", "all", *AFTER)
    assert "may bring their work in: b, c" in said and "when it is up: d" in said
    assert [me.exported()[student] for student in "bcd"] == ["", "", ""]
    me.run("assign", "guest", "b")
    assert me.grade() == {"a": 10, "b": 8, "c": 0}
    assert me.records["c", ONE]["status"] == "missing"
    assert "so it earns 0" in me.run("explain", "c")
    template = "id,Memory bound\na,\nb,\nc,{}\n"
    assert me.rows(template=template.format(""))[3] == ["c", "0"]
    undo(me, said)
    assert me.rows(template=template.format("0"))[3] == ["c", ""]
    me.run("zeros", "-n", 1, "--as-of", "2027-02-12")
    me.grade()
    me.grade(me.folder({"c/x.ipynb": work()}))
    assert f"c, {ONE}: 0/10 → 10/10" in me.said and me.exported()["d"] == "0"


@pytest.mark.ci
def test_moodle_tells_of_an_extension_and_its_comment_gives_the_reason(me):
    worksheet = (
        "Identifier,Full name,Email address,Status,Grade,Maximum grade,"
        "Last modified (submission),Last modified (grade),Feedback comments\n"
        "Participant 1,Ada Ames,a@example.org,Submitted for grading,,10,2027-02-01 11:00,-,\n"
        "Participant 2,Bo Berg,b@example.org,No submission,,10,-,-,\n"
        "Participant 3,Cy Cole,c@example.org,No submission,,10,-,-,\n"
        "Participant 4,Di Dunn,d@example.org,"
        "No submission - Extension granted until: 11 February 2027 12:00,,10,-,-,\n"
    )
    both_due(me)
    download = me.zip({"Ada Ames_1_assignsubmission_file/x.ipynb": work()})
    me.grade(download, "--roster", me.file(worksheet))
    me.run("zeros", "-n", 1, *AFTER)
    me.run("excuse", "c@example.org", "-n", 1, "--reason", "Ill.")
    _, *rows = me.rows("--to", "moodle", template=worksheet, status=1)
    assert [row[4] for row in rows] == ["10", "0", "", ""] and "tick Exclude" in me.said
    assert "so it earns 0" in rows[1][-1] and "The reason: Ill." in rows[2][-1]


def test_an_adjustment_is_for_one_member_of_a_group(me):
    me.run("group", "a", "b", "-n", 1)
    me.run("due", "2027-02-01 12:00", "-n", 1)
    me.run("penalty", 1)
    me.grade(me.zip({blackboard("a", "02-02-11-00"): work(8)}))
    for _ in range(2):
        me.run("adjust", "b", -2.5, "-n", 1, "--reason", "Did not take part.")
    assert me.grade() == {"a": 7, "b": 4.5} and me.in_gradebook("b") == 4.5
    assert "Did not take part." in me.feedback("b") and "take part" not in me.feedback("a")
    assert "less a late penalty of 1, with an adjustment of -2.5" in me.run("explain", "b")
    assert "Did not take part." in (me.root / "report.html").read_text()
    said = me.run("adjust", "b", -9, "-n", 1, "--reason", "Copied.")
    assert me.exported() == {"a": "7", "b": "0"}
    undo(me, said)
    assert me.exported()["b"] == "4.5"


def test_a_policy_that_makes_no_sense_is_refused(me):
    for command, cause in (
        (("penalty", "150%"), "up to 100%"),
        (("penalty", "nan"), "up to 100%"),
        (("penalty", 1, "--of-earned"), "needs a percentage"),
        (("penalty", 1, "--grace", 15), "a number and a unit"),
        (("adjust", "a", 50, "-n", 1, "--reason", "x"), "too many points"),
        (("adjust", "a", 1, "-n", 1, "--reason", " "), "needs its reason"),
        (("scheme", "flop_count", "x"), "is a test"),
        (("markers", "../up", "-n", 1), "one word"),
        (("markers", "Ana", "ana", "-n", 1), "same name"),
    ):
        assert cause in me.run(*command, status=2)
    assert "Nothing is on record" in me.run("history")


def test_a_rule_says_what_it_does_to_the_slip_days_and_grace_of_earlier_ones(me):
    assert "lose their" not in me.run("penalty", "10%", "--slip-days", 2, "--grace", "1h")
    said = me.run("penalty", "20%", "--slip-days", 2, "-n", 3)
    assert f"on top of those for {ONE}" in said and f"their grace period: {THREE}." in said
    said = me.run("penalty", "20%", "-n", 1)
    assert f"lose their slip days: {ONE}." in said and "on top" not in said

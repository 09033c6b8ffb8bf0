"""Scans, texts and modules reach the marker and the tests, whenever they were handed in."""

import re

import pytest

from autograder.publish.notebooks import to_text
from benchmarks.moodle_files import moodle
from tests.support import course
from tests.support.instructor import ONE, THREE, answered, blackboard, third, work
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

SCAN = b"%PDF my answer"
HELPER = "def attention_flops(T, d):\n    return 4 * T * T * d"
EMPTY_BOX = "There is no student submission text data for this assignment."


@pytest.fixture
def asking(me):
    me.run("question", "why", "Why?", "--points", 2, "-n", 1)
    return me


def blank(me, flops=HELPER):
    """Worth 10, with no written answer."""
    return answered(me, "", lambda nb: course.cell_of(nb, "attention_flops").update(source=flops))


def revised(me):
    return blank(me, f"unused = 0\n{HELPER}")


def sent(user, day, name):
    """To Blackboard. Under `strict`, day 1 is in time and day 2 is late."""
    return blackboard(user, f"02-0{day}-00").replace("_x.ipynb", name)


def shown_to_the_marker(me, student):
    for old in me.desk.glob("out_files/*/*"):
        old.unlink()
    me.rows("--to", "sheet", "-n", 1)
    return sorted(file.read_bytes() for file in me.desk.glob(f"out_files/{student}/*"))


def receipt(user, typed=EMPTY_BOX, grade="Needs Grading"):
    return (
        f"Name: N {user} ({user})\r\nAssignment: HW\r\nCurrent Grade: {grade}\r\n\r\n"
        f"Submission Field:\r\n{typed}\r\n\r\n"
        "Comments:\r\nThere are no student comments for this assignment.\r\n\r\n"
        f"Files:\r\n\tOriginal filename: x.ipynb\r\n\tFilename: {sent(user, '1-10', '_x.ipynb')}\r\n"
    )


@pytest.mark.parametrize("step", [1, -1], ids=["in order", "backwards"])
def test_a_scan_stays_when_only_the_notebook_is_sent_again(asking, step):
    me = asking
    first = me.zip({"a_1_1_x.ipynb": blank(me), "a_1_2_why.pdf": SCAN})
    for download in (first, me.zip({"a_1_3_x.ipynb": revised(me)}))[::step]:
        me.grade(download, "-n", 1, status=None)
    assert me.grade(status=1) == {"1": None}
    assert shown_to_the_marker(me, 1) == [SCAN]
    me.run("mark", 1, "why", 2)
    assert me.grade(me.zip({"a_1_4_x.ipynb": blank(me, f"other = 0\n{HELPER}")})) == {"1": 12}
    assert shown_to_the_marker(me, 1) == [SCAN]
    newer = {"a_1_5_x.ipynb": blank(me), "a_1_6_why-1.pdf": b"%PDF better"}
    assert me.grade(me.zip(newer), status=1) == {"1": None}
    assert shown_to_the_marker(me, 1) == [b"%PDF better"]


def test_a_scan_stays_whichever_download_is_said_to_be_newer(asking):
    me = asking
    me.grade(me.folder({"s/x.ipynb": revised(me)}, "second"))
    me.grade(me.folder({"s/x.ipynb": blank(me), "s/why.pdf": SCAN}, "first"), status=1)
    me.run("answer", *me.offered("answer", "second"))
    assert shown_to_the_marker(me, "s") == [SCAN]


def test_a_late_scan_does_not_count_as_in_time(asking):
    me = asking
    me.strict()
    download = {sent("u", "1-10", "_x.ipynb"): blank(me), sent("u", "2-10", "_x.ipynb"): blank(me)}
    assert me.grade(me.zip(download | {sent("u", "2-10", "_why.pdf"): SCAN})) == {"u": 10}


def test_a_starter_with_a_scan_does_not_replace_started_work(asking):
    me = asking
    starter = (me.root / "release" / ONE / f"{ONE}.ipynb").read_bytes()
    me.grade(me.zip({"a_1_1_x.ipynb": blank(me)}), "-n", 1)
    me.grade(me.zip({"a_1_2_x.ipynb": starter, "a_1_3_why.pdf": SCAN}), "-n", 1, status=1)
    me.run("mark", 1, "why", 2)
    assert me.grade() == {"1": 12}


def test_a_text_file_is_an_answer_unless_a_program_wrote_it(asking):
    me, readme = asking, ROOT / "autograder/publish/bundles/templates/README.md.in"
    zipped = me.zip({"w/x.ipynb": blank(me), "w/README.md": "Zipped <b>words"})
    download = {f"{name}/hw/x.ipynb": blank(me) for name in ("txt", "above", "none")}
    download |= {
        "txt/hw/why.txt": "Wide wörds".encode("utf-16"),
        "above/why.md": "Words above",
        "zip/all.zip": zipped.read_bytes(),
        "none/hw/empty.txt": "\n",
        "none/hw/requirements.txt": "numpy",
        "none/README.md": readme.read_bytes(),
    }
    scores = me.grade(me.folder(download), status=1)
    assert scores == {"txt": None, "above": None, "zip": None, "none": 10}
    me.rows("--to", "sheet")
    page = (me.desk / "out_work.html").read_text()
    assert all(text in page for text in ("Wide wörds", "Words above", "Zipped &lt;b&gt;words"))


def test_text_typed_into_blackboard_is_marked_once(asking):
    me = asking

    def download(grade):
        files = {sent(user, "1-10", "_x.ipynb"): blank(me) for user in "uv"}
        files[sent("u", "1-10", ".txt")] = receipt("u", "<p>It is T<sup>2</sup>.</p>", grade)
        return me.zip(files | {sent("v", "1-10", ".txt"): receipt("v", grade=grade)})

    assert me.grade(download("Needs Grading"), status=1) == {"u": None, "v": 10}
    assert shown_to_the_marker(me, "u") == [b"It is T^2."]
    me.run("mark", "u", "why", 2)
    assert me.grade(download("12")) == {"u": 12, "v": 10}


def test_blackboards_words_for_an_empty_box_are_known_in_any_language(asking):
    me, files = asking, {}
    for user in "abcd":
        typed = "Wegen des Speichers." if user == "a" else "Es gibt keinen Text."
        files[name := sent(user, "1-10", "_x.ipynb")] = blank(me)
        files[sent(user, "1-10", ".txt")] = (
            f"Name: N {user} ({user})\nAufgabe: HW\n\nÜbermittlungsfeld:\n{typed}\n\n"
            f"Dateien:\n\tUrsprünglicher Dateiname: x.ipynb\n\tDateiname: {name}\n"
        )
    assert me.grade(me.zip(files), status=1) == {"a": None, "b": 10, "c": 10, "d": 10}


def test_moodles_online_text_reaches_the_marker_as_text(asking):
    me, page = asking, "<!DOCTYPE html><html><body>{}</body></html>"
    files = {moodle("A B", 1): blank(me), moodle("C D", 2): blank(me)}
    typed = {"A B_1": "<p>Memory.</p><script>alert(1)</script>", "C D_2": "<p><br></p>"}
    for who, text in typed.items():
        files[f"{who}_assignsubmission_onlinetext/onlinetext.html"] = page.format(text)
    assert me.grade(me.zip(files), status=1) == {"1": None, "2": 10}
    assert shown_to_the_marker(me, 1) == [b"Memory."]
    assert [file.suffix for file in me.desk.glob("out_files/1/*")] == [".txt"]


@pytest.mark.parametrize("name", ["why.pdf", f"{ONE}.pdf"])
@pytest.mark.parametrize("cure", ["answer", "fix", "fixes"])
def test_a_scan_that_follows_by_itself_reaches_the_marker(asking, name, cure):
    me = asking
    me.grade(me.zip({"a_1_1_x.ipynb": blank(me)}))
    me.grade(me.zip({f"a_1_2_{name}": SCAN}), status=1)
    assert me.grade(status=1)["1"] is None
    if cure == "fixes":
        me.grade(me.folder({"1/scan.pdf": SCAN}, "fixes"), status=1)
    else:
        me.cure(cure, FILE=me.file(blank(me), ".ipynb"))
    assert shown_to_the_marker(me, 1) == [SCAN]
    me.run("mark", 1, "why", 2)
    assert me.grade() == {"1": 12}


def test_a_follow_up_has_its_own_time(asking):
    me = asking
    me.strict()
    download = {sent(user, "1-09", "_x.ipynb"): blank(me) for user in ("early", "late")}
    download |= {sent("early", "1-10", "_a.pdf"): SCAN, sent("late", "2-10", "_a.pdf"): SCAN}
    for _ in range(2):
        me.grade(me.zip(download), "-n", 1, status=1)
        me.cure("answer")
    assert me.grade(status=1) == {"early": None, "late": 10}
    assert "it would be worth less" in me.run("explain", "late")


def test_a_scan_that_comes_before_the_notebook_is_kept(asking):
    me = asking
    download = {sent("u", "1-09", "_why.pdf"): SCAN, sent("u", "1-10", "_x.ipynb"): blank(me)}
    assert me.grade(me.zip(download), status=1) == {"u": None}
    me.run("mark", "u", "why", 2)
    assert me.grade() == {"u": 12}


def test_a_scan_among_the_fixes_keeps_the_time_and_the_other_marks(asking):
    me = asking
    me.strict()
    me.grade(me.zip({"a_1_1_x.ipynb": blank(me), "b_2_2_x.ipynb": blank(me)[:-200]}), status=1)
    fixes = {"1/why.pdf": SCAN, "2/x.ipynb": blank(me), "2/why.pdf": SCAN}
    assert me.grade(me.folder(fixes, "fixes"), status=1) == {"1": None, "2": None}
    assert shown_to_the_marker(me, 1) == shown_to_the_marker(me, 2) == [SCAN]
    for student in (1, 2):
        me.run("mark", student, "why", 2)
    me.run("mark", 1, "flop_count", 1)
    assert me.grade() == {"1": 11, "2": 12}
    me.grade(me.folder({"1/page2.pdf": b"%PDF more"}, "fixes"), status=1)
    assert "Review why: it was given 2 of 2" in me.said
    me.run("mark", 1, "why", 1)
    assert me.grade() == {"1": 10, "2": 12}


def test_a_scan_among_the_fixes_that_fits_two_notebooks_is_asked_about(asking):
    me = asking
    me.run("question", "how", "How?", "--points", 2, "-n", 3)
    me.grade(me.folder({"s/x.ipynb": blank(me), "s/y.ipynb": third()}))
    me.grade(me.folder({"s/why.pdf": SCAN}, "fixes"), status=1)
    me.run("answer", *me.offered("answer", ONE))
    assert me.grade(status=1) == {"s": None}
    assert me.records["s", THREE]["score"] == 2


def test_a_module_counts_from_an_earlier_hand_in_a_later_one_or_the_fixes(me):
    def importing(more=""):
        source = f"{more}from helper import attention_flops"
        return to_text(course.solved_notebook(ONE, attention_flops=source))

    me.strict()
    download = {
        sent(u, "1-09", "_x.ipynb"): importing() for u in ("after", "late", "fixed", "kept")
    }
    download |= {
        sent("after", "1-10", "_helper.py"): HELPER,
        sent("late", "2-10", "_helper.py"): HELPER,
        sent("kept", "1-09", "_helper.py"): HELPER,
        sent("kept", "1-10", "_x.ipynb"): importing("unused = 0\n"),
    }
    fixes = me.folder({"fixed/helper.py": HELPER}, "fixes")
    scores = me.grade(me.zip(download), fixes, "-n", 1, status=1)
    assert scores == {"after": 10, "late": None, "fixed": 10, "kept": 10}
    handin, _ = me.offered("fix", "FILE.ipynb")
    fail = me.offered("answer", "fail")
    assert "fixes/<student>/" in me.run("fix", handin, me.file(HELPER, ".py"), status=2)
    me.run("answer", *fail)
    assert me.grade()["late"] == 8


@pytest.mark.parametrize("scope", [(), ("-n", 1)])
def test_explain_lists_what_was_sent_in_place_of_the_notebook(me, scope):
    starter = to_text(course.student_notebook(THREE))
    download = {"a_1_1_x.ipynb": work(), "b_2_2_x.ipynb": work(), "c_3_3_x.ipynb": starter}
    me.grade(me.zip(download | {"d_4_4_x.ipynb": third()}), *scope, status=1)
    for options in ((), ("-n", 1)):
        account = me.run("explain", 3, *options).partition(f"{THREE}: ")[0]
        assert f"it is the untouched starter of {THREE}, and its download was" in account
        assert "d_4_4_x.ipynb, from" in me.run("explain", 4, *options).partition(f"{THREE}: ")[0]


def test_explain_says_why_a_file_is_not_used(me):
    others = {"s/why.pdf": SCAN, "s/unused.py": "", "s/Untitled.ipynb": '{"cells": []}'}
    me.grade(me.folder({"s/x.ipynb": work()} | others))
    account = me.run("explain", "s", "-n", 1)
    for why in ("there is no written question", "no code that counts", "none of the exercises"):
        assert re.search(f"s/x.ipynb is graded without it: .*{why}", account)
    assert "replaced; it is not a notebook" not in account


def test_the_manuals_penalty_for_each_day(me):
    manual = (ROOT / "docs" / "instructors.md").read_text(encoding="utf-8")
    me.configure(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    assert "does not say which year" in me.run("due", "Nov 2 at 11:59pm", "-n", 1, status=2)
    me.run("due", "2026-11-02 23:59", "-n", 1)
    me.grade(me.zip({"a_LATE_1_1_x.ipynb": work()}), "-n", 1, status=1)
    me.cure("handed-in", WHEN="Nov 4 at 1:15am")
    assert me.grade() == {"1": 8}
    me.run("extend", 1, "Nov 3", "-n", 1)
    assert me.grade() == {"1": 9}

"""Weeks of use: which attempt counts, and that nothing is stale, undone or lost."""

import json
import shutil
import subprocess

import pytest
from nbformat.v4 import new_code_cell

from autograder.grading import sandbox
from benchmarks.moodle_files import moodle, worksheet
from flashcourse.core import digests, paths
from tests.support import course
from tests.support.instructor import (
    ONE,
    THREE,
    Instructor,
    blackboard,
    cut,
    gradebook,
    need_sandbox,
    third,
    variant,
    work,
    write_tree,  # fmt: skip
)

pytestmark = pytest.mark.slow
PDF = b"%PDF-1.4"


def stricter(notebook):
    course.cell_of(
        notebook, "roofline"
    ).source += "\nassert roofline_time(1, 1, 1, 1) == 2, 'new rule'"


def test_grade_with_no_path_brings_everything_up_to_date(me):
    me.grade(me.zip({"a_1_9_x.ipynb": work(), "b_2_9_x.ipynb": work(8)}))
    me.edit_source(stricter)
    me.type_mark("2", "flop_count", 1)
    assert me.grade() == me.grade() | {"1": 7, "2": 6}
    assert "Scores that changed" not in me.said and "2 were unchanged" in me.said
    report = (me.root / "report.html").read_text()
    assert "10/10 → 7/10</b>. Because the tests now give another result." in report
    assert (
        "8/10 → 6/10</b>. Because the tests now give another result; it was marked by hand."
        in report
    )
    assert "new rule" in me.feedback("1") and "6 / 10" in me.feedback("2")


def test_an_export_is_current_or_says_what_to_run(me, monkeypatch):
    need_sandbox()
    me.grade(me.zip({"a_1_9_x.ipynb": work()}))
    me.edit_source(stricter)
    with monkeypatch.context() as patch:
        patch.setattr(
            sandbox, "prepare", lambda *_: (_ for _ in ()).throw(sandbox.NoSandbox("None here."))
        )
        assert f"flashgrade grade {me.root}" in me.run("export", "-o", me.desk / "g.csv", status=2)
    assert not (me.desk / "g.csv").exists()
    write_tree(me.root / "submitted", {"new/x.ipynb": work(8)})
    assert me.exported() == {"1": "7", "new": "5"} and "10/10 → 7/10" in me.said
    me.grade()
    assert "10/10 → 7/10" in me.said


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("a_1_9_x.ipynb", "a_1_10_x.ipynb"),
        (blackboard("u", "02-01-10-00"), blackboard("u", "02-01-11-00")),
    ],
)
def test_an_older_download_undoes_nothing(me, older, newer):
    me.grade(me.zip({newer: work()}))
    assert list(me.grade(me.zip({older: work(8)})).values()) == [10]


@pytest.mark.parametrize("name", [moodle("Ann", 1), "s/x.ipynb"])
def test_with_no_times_the_order_of_two_downloads_is_asked(me, name):
    newer, older = me.zip({name: work()}), me.zip({name: work(8)})
    me.grade(newer)
    assert list(me.grade(older, status=1).values()) == [None]
    me.run("answer", *me.offered("answer", newer.name))
    assert [list(me.grade(z).values()) for z in (older, newer, older)] == [[10]] * 3


def test_going_back_to_earlier_code_counts_unless_it_loses(me):
    for serial, (a, b) in enumerate([(10, 8), (8, 10), (10, 8)], start=1):
        scores = me.grade(
            me.zip({f"a_1_{serial}_x.ipynb": work(a), f"b_2_{serial}_x.ipynb": work(b)})
        )
    assert scores == {"1": 10, "2": 10}


@pytest.mark.parametrize("name", ["fixes", "from_mail"])
def test_a_fix_stays_and_keeps_the_time(me, name):
    me.strict()
    download = me.zip(
        {"a_1_9_x.ipynb": cut(work()), "b_LATE_2_9_x.ipynb": cut(work()), "c_LATE_3_9_x.pdf": PDF}
    )
    me.grade(download, status=1)
    me.grade(me.folder({f"{s}/x.ipynb": work() for s in "123"}, name))
    assert me.grade(download) == {"1": 10, "2": 0, "3": 0}
    (me.desk / "exchange").mkdir()
    command = ["nbgrader", "release_feedback", ONE, f"--Exchange.root={me.desk / 'exchange'}"]
    if name == "fixes":
        subprocess.run(command, cwd=me.root, check=True, capture_output=True)
        assert len(list(me.desk.glob("exchange/*/feedback/*.html"))) == 3
    again = me.zip({"a_1_10_x.ipynb": cut(work(8))})
    assert me.grade(again, me.desk / name, status=1)["1"] is None


def test_a_fix_in_a_folder_with_the_rosters_id(me):
    me.grade(
        me.zip({moodle("Ann Lee", 7): cut(work())}),
        "--roster",
        me.file("id,name\ns1,Ann Lee"),
        status=1,
    )
    me.grade(me.folder({"s1/x.ipynb": work()}, "fixes"))
    assert me.exported() == {"s1": "10"}


def test_the_reports_commands_settle_its_problems(me):
    me.strict()
    me.grade(
        me.zip({"it's_LATE_1_9_x.ipynb": cut(work()), "loose.ipynb": work(8), "b_2_9_x.pdf": PDF}),
        status=1,
    )
    me.cure("fix", FILE=me.file(work(), ".ipynb"))
    me.cure("assign", STUDENT="3")
    me.grade(status=1)
    me.cure("ignore")
    me.cure("handed-in")
    assert me.grade() == {"1": 0, "3": 8}
    assert "Decision 3 " in me.run("history") and "is a fix for it's_LATE" in me.run("history", "1")
    me.run("undo", 3)
    me.grade(status=1)
    assert "is a PDF" in me.said


def test_a_whole_folder_in_week_two(me):
    me.strict()
    me.grade(me.zip({f"s_{n}_1_01.ipynb": work(points) for n, points in ((1, 10), (2, 8), (3, 8))}))
    starter = course.save(course.student_notebook(THREE), me.desk / "starter.ipynb").read_bytes()
    week_two = me.zip(
        {
            **{f"s_LATE_{n}_5_01.ipynb": work() for n in (1, 2)},
            "s_3_5_01.ipynb": work(),
            **{f"s_{n}_6_03.ipynb": third() for n in range(1, 8)},
            "s_8_5_01.ipynb": starter,
        }
    )
    assert me.grade(week_two, status=1) == {"1": 10, "2": None, "3": None}
    assert me.said.count("was for another deadline") == 1
    assert me.grade(week_two, "-n", 3) == {} and "no score → 8/10" in me.said
    me.grade(week_two)
    assert me.grade() == {"1": 10, "2": 8, "3": 8}


def test_starters_of_later_weeks_are_not_hand_ins(me):
    starter = course.save(course.student_notebook(THREE), me.desk / "starter.ipynb").read_bytes()
    me.grade(
        me.zip({"a_1_1_01.ipynb": work(), "a_1_2_03.ipynb": starter, "b_2_3_01.ipynb": work(0)})
    )
    assert {key: r["score"] for key, r in me.records.items()} == {("1", ONE): 10, ("2", ONE): 0}


def test_sending_late_work_again_next_week_does_not_make_it_timely(me):
    me.strict()
    me.grade(me.zip({"a_LATE_1_1_x.ipynb": work()}))
    assert me.grade(me.zip({"a_1_2_x.ipynb": work()})) == {"1": 0}
    assert me.grade(me.zip({"a_1_1_x.ipynb": work()})) == {"1": 10}  # Canvas itself has excused it


@pytest.mark.parametrize(
    "retry", [variant(10, "again"), variant(0, "again"), cut(work())], ids=range(3)
)
def test_a_late_retry_costs_nothing(me, retry):
    me.strict()
    assert me.grade(
        me.zip({blackboard("u", "02-01-11-00"): work(), blackboard("u", "02-01-12-11"): retry})
    ) == {"u": 10}


def test_a_mild_penalty_lets_a_better_retry_count(me):
    me.run("due", "2027-02-01 12:00", "-n", 1)
    me.configure(
        "from nbgrader.plugins import BasePlugin\nclass One(BasePlugin):\n"
        "    def late_submission_penalty(self, student, score, seconds): return 1\n"
        "c.AssignLatePenalties.plugin_class = One"
    )
    assert me.grade(
        me.zip({blackboard("u", "02-01-11-00"): work(8), blackboard("u", "02-01-12-11"): work()})
    ) == {"u": 9}


def test_the_instructor_chooses_an_attempt(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work()}), me.zip({"a_1_2_x.ipynb": work(8)}))
    me.run("count", me.run("history", "1").split()[0])
    assert me.grade() == {"1": 10} and "came later" in me.said
    assert (me.root / "submitted" / "1" / ONE / f"{ONE}.ipynb").read_bytes() == work()


def test_an_extension_may_come_before_the_hand_in(me):
    me.configure("c.Exchange.timezone = 'America/New_York'")
    me.strict()
    assert "2027-02-01 12:30 EST" in me.run("extend", "u", "2027-02-01 09:30 PST", "-n", 1)
    assert me.grade(me.zip({blackboard("u", "02-01-12-29"): work()})) == {"u": 10}
    with gradebook(me.root) as book:
        assert book.find_submission(ONE, "u").extension.total_seconds() == 1800
    me.run("extend", "u", "none", "-n", 1)
    assert me.grade() == {"u": 0} and "the late penalty is 10" in me.said
    assert "IST does not name" in me.run("due", "2027-02-01 12:00 IST", "-n", 1, status=2)
    assert "is before" in me.run("extend", "u", "2026-02-03", "-n", 1, status=2)


@pytest.mark.parametrize("settle", ["Resolve", "command"])
def test_a_hand_mark_belongs_to_the_code(me, settle):
    me.grade(me.zip({"a_1_1_x.ipynb": work(8)}))
    me.type_mark("1", "flop_count", 1)
    me.type_comment("1", "attention_flops", "Half.\nSee me.")
    assert me.grade(me.zip({"a_1_2_x.ipynb": variant(8, "elsewhere")})) == {"1": 9}
    assert me.grade(me.zip({"a_1_3_x.ipynb": work()}), status=1) == {"1": None}
    assert "it was given 1 of 2 by hand, and the work has changed" in me.said
    assert "about another version" in me.feedback("1") and "Half.<br>\nSee me." in me.feedback("1")
    with gradebook(me.root) as book:
        assert book.find_submission(ONE, "1").needs_manual_grade
    me.cure("mark", POINTS="auto") if settle == "command" else me.type_mark("1", "flop_count", None)
    assert me.grade() == {"1": 10}


def test_a_damaged_notebook_marked_by_hand_has_one_score(me):
    me.grade(me.zip({"a_1_1_x.ipynb": cut(work())}), status=1)
    for test in course.assignment(ONE).tests:
        me.type_mark("1", test.id, 2)
    assert (me.grade(), me.exported(), me.in_gradebook("1")) == ({"1": 8}, {"1": "8"}, 8)
    assert "8 / 10" in me.feedback("1") and "Not graded" not in me.feedback("1")


def test_raising_a_late_mark_does_not_escape_the_penalty(me):
    me.strict()
    me.grade(me.zip({"a_LATE_1_1_x.ipynb": work(8)}))
    me.type_mark("1", "flop_count", 2)
    assert (me.exported(), me.in_gradebook("1")) == ({"1": "0"}, 0)


@pytest.mark.parametrize("name", ["a_1_1_03_blocked_forward.pdf", "a_1_1_hw.pdf"])
def test_a_problem_is_listed_until_it_is_settled(me, name):
    me.grade(me.zip({name: PDF, "b_2_1_x.ipynb": third(), "whose.ipynb": work()}), status=1)
    me.grade(me.zip({"a_1_2_x.ipynb": work()}), status=1)
    assert "is a PDF" in me.said and "does not say whose" in me.said
    me.grade(me.zip({"a_1_3_x.ipynb": third()}), me.folder({"2/x.ipynb": work()}))


def test_collect_takes_resubmissions(me):
    inbound = me.desk / "exchange" / "flashcourse" / "inbound"
    for hour, points in ((10, 8), (11, 10)):
        stamp = f"2027-02-01 {hour}:00:00.000000 UTC"
        write_tree(
            inbound / f"s+{ONE}+{stamp}+x", {f"{ONE}.ipynb": work(points), "timestamp.txt": stamp}
        )
        command = ["nbgrader", "collect", ONE, f"--Exchange.root={me.desk / 'exchange'}"]
        subprocess.run(command, cwd=me.root, check=True, capture_output=True)
        assert me.grade() == {"s": points}


@pytest.mark.parametrize(
    "harm", ["deleted, then init", "deleted", "garbage", "cut", "an old backup"]
)
def test_the_gradebook_is_rebuilt(me, harm):
    me.strict()
    me.grade(
        me.zip({"a_1_1_x.ipynb": work(8), "b_LATE_2_1_x.ipynb": work()}),
        me.folder({"3/x.ipynb": work(), "3/timestamp.txt": "2027-02-01 13:00 UTC"}),
    )
    file = me.root / "gradebook.db"
    backup = file.read_bytes()
    me.type_mark("1", "flop_count", 1)
    me.type_comment("1", "attention_flops", "Kept")
    with gradebook(me.root) as book:
        book.grant_extension(ONE, "3", days=1)
    me.grade()
    file.unlink()
    if content := {
        "garbage": b"no database" * 99,
        "cut": backup[:9000],
        "an old backup": backup,
    }.get(harm):
        file.write_bytes(content)
    said = me.run("init") if "init" in harm else ""
    me.grade(me.zip({"d_4_1_x.ipynb": work()}))
    assert ("gradebook.db is" in said + me.said) == (harm != "an old backup")
    assert me.exported() == {"1": "9", "2": "0", "3": "10", "4": "10"}
    with gradebook(me.root) as book:
        assert book.find_comment("attention_flops", ONE, ONE, "1").comment == "Kept"
        assert book.find_assignment(ONE).duedate and book.find_submission(ONE, "1").score == 9


def test_a_damaged_results_file_is_run_again(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work(), "b_2_1_x.ipynb": work(8)}))
    first, second = sorted(me.root.glob("results/*/*.json"))
    first.write_bytes(cut(first.read_bytes()))
    fields = json.loads(second.read_text())
    second.write_text(json.dumps(fields | {"tests": fields["tests"][:-1]}))
    assert me.grade() == {"1": 10, "2": 8} and " 0 were unchanged" in me.said


def test_damage_to_the_record_is_named(me):
    me.grade(download := me.zip({"a_1_1_x.ipynb": work()}))
    shutil.rmtree(me.root / "record" / "files")
    assert me.grade(status=1) == {"1": None} and "pass its download again" in me.said
    assert me.grade(download) == {"1": 10}
    (me.root / "record" / "decisions.json").unlink()
    assert "decisions.json is lost or damaged" in me.run("grade", status=2)


@pytest.mark.parametrize(
    ("file", "runs_again"),
    [("data/gpus.toml", True), ("data/ru.po", False), ("flashcourse/plots/__init__.py", False)],
)
def test_only_a_change_that_can_move_a_verdict_grades_again(me, monkeypatch, file, runs_again):
    for name, folder in (("DATA", "data"), ("PACKAGE", "flashcourse")):
        copy = shutil.copytree(getattr(paths, name), me.desk / folder)
        monkeypatch.setattr(digests.paths, name, copy)
    monkeypatch.setattr(digests, "of_checks", digests.of_checks.__wrapped__)
    me.grade(me.zip({"a_1_1_x.ipynb": work()}))
    (me.desk / file).write_text((me.desk / file).read_text() + "# edited\n")
    assert f" {0 if runs_again else 1} were unchanged" in me.run("grade")


def test_a_time_limit_is_remembered(me):
    slow = work().replace(
        b"return 4 * T * T * d", b"import time; time.sleep(0.9 * (T == 77)); return 4 * T * T * d"
    )
    assert me.grade(me.zip({"a_1_1_x.ipynb": slow}), "--timeout", 0.3) == me.grade() == {"1": 8}
    assert me.grade("--timeout", 0) == {"1": 10}


def test_a_download_that_was_a_mistake_can_be_ignored(me):
    me.grade(
        me.zip({"a_1_1_x.ipynb": work()}),
        me.zip({"a_1_2_x.ipynb": work(8), "b_2_2_x.ipynb": work()}),
    )
    me.run("ignore", me.run("history").splitlines()[1].split()[0])
    assert me.grade() == {"1": 10} and me.exported() == {"1": "10"}
    assert not list(me.root.glob("*/2"))
    with gradebook(me.root) as book:
        assert [student.id for student in book.students] == ["1"]


@pytest.mark.parametrize("through", ["--roster", "--template"])
@pytest.mark.parametrize("due", ["2027-02-01 12:00", "none"])
def test_a_worksheets_times_are_used(me, through, due):
    me.strict(due)
    sheet = worksheet(
        (1, "Ann", "a@example.org", "Monday, 1 February 2027, 11:00 AM"),
        (2, "Bo", "b@example.org", "Thursday, 4 February 2027, 1:00 PM", " - 3 days 1 hour late"),
        (3, "Cy", "c@example.org", "Thursday, 4 February 2027, 1:00 PM", " - Extension granted until: Friday, 5 February 2027, 1:00 PM"),
    )  # fmt: skip
    download = me.zip({moodle(name, n): work() for n, name in enumerate(["Ann", "Bo", "Cy"], 1)})
    me.grade(
        download, *(["--roster", me.file(sheet)] if through == "--roster" else []), status=None
    )
    if through == "--template":
        assert [row[4] for row in me.rows("--to", "moodle", template=sheet)[1:]] == [
            "100",
            "0",
            "100",
        ]
    assert me.grade() == {"1": 10, "2": 0, "3": 10} and "late by 3 days 1 hour" in me.notes("2")


@pytest.mark.parametrize("passed_again", [False, True])
def test_a_moodle_retry_is_dated_by_its_own_worksheet(me, passed_again):
    me.strict()
    early, late = (
        me.file(worksheet((1, "Ann", "a@example.org", time, status)))
        for time, status in (
            ("1 February 2027, 11:00 AM", ""),
            ("1 February 2027, 12:11 PM", " - 11 mins late"),
        )
    )
    me.grade(me.zip({moodle("Ann", 1): work(8)}), "--roster", early)
    assert me.grade("--roster", late) == {"1": 8}  # whatever came that late, it is worth nothing
    retry = me.zip({moodle("Ann", 1): work()})
    roster = ["--roster", late] if passed_again else []
    assert me.grade(retry, *roster) == {"1": 8}


def test_a_wrong_time_zone_shows_against_moodles_status(me):
    me.strict()
    sheet = me.file(worksheet((1, "Ann", "a@example.org", "1 February 2027, 12:30 PM")))
    assert me.grade(me.zip({moodle("Ann", 1): work()}), "--roster", sheet, status=1) == {"1": None}
    assert "c.Exchange.timezone" in me.said
    me.configure("c.Exchange.timezone = 'Europe/Berlin'")
    assert me.grade() == {"1": 10} and "timezone" not in me.said


def test_an_older_worksheet_revokes_no_extension(me):
    me.strict()
    row = (1, "Ann", "a@example.org", "4 February 2027, 1:00 PM")
    older = me.file(worksheet((*row, " - 3 days late")))
    me.grade(me.zip({moodle("Ann", 1): work()}), "--roster", older)
    me.grade(
        "--roster",
        me.file(worksheet((*row, " - Extension granted until: 5 February 2027, 1:00 PM"))),
    )
    assert me.grade("--roster", older) == {"1": 10}


def test_work_that_is_not_graded_or_not_dated_is_mentioned(me):
    me.strict()
    me.grade(me.zip({moodle("Ann", 1): work(), moodle("Bo", 2): third()}), "-n", 1, status=1)
    assert "does not say when" in me.said and f"x.ipynb is {THREE}" in me.said
    me.grade("--roster", me.file(worksheet((1, "Ann", "a@example.org"), (2, "Bo", "b@example.org"), (3, "Cy", "c@example.org", "1 May 2027, 1:00 PM"))), status=1)  # fmt: skip
    assert "no download has their files: Cy." in me.said
    me.grade(me.zip({"HW_u_attempt_2027-02-01-10-00-00.txt": "Name: U V (u)"}), status=1)


def test_a_download_unzipped_into_submitted(me):
    write_tree(me.root / "submitted" / "HW 1", {"a_1_1_x.ipynb": work(8), "b_2_1_x.ipynb": work()})
    assert me.grade() == {"1": 8, "2": 10}
    write_tree(me.root / "submitted" / "HW 1", {"a_1_2_x.ipynb": work()})
    assert me.grade() == {"1": 10, "2": 10}


def test_code_that_the_grader_cannot_read_stops_nobody_else(me):
    huge = work().replace(b"return 4 * T * T * d", b"return 0x" + b"f" * 5000)
    assert me.grade(me.zip({"a_1_1_x.ipynb": huge, "b_2_1_x.ipynb": work()}), status=1) == {
        "1": None,
        "2": 10,
    }


def test_a_changed_helper_puts_the_mark_up_for_review(me):
    def with_helper(factor):
        notebook = course.solved_notebook(
            ONE, attention_flops="def attention_flops(T, d):\n    return K * T * T * d"
        )
        notebook.cells.insert(0, new_code_cell(f"K = {factor}"))
        return json.dumps(notebook)

    me.grade(me.zip({"a_1_1_x.ipynb": with_helper(2)}))
    me.run("mark", 1, "flop_count", 1)
    assert me.grade(me.zip({"a_1_2_x.ipynb": with_helper(3)}), status=1) == {"1": None}


def test_a_cut_time_stamp_is_restored_in_a_copied_course(me):
    me.grade(me.zip({blackboard("u", "02-01-11-00"): work()}))
    copy = Instructor(shutil.copytree(me.root, me.desk / "elsewhere" / "course"))
    copy.grade()
    stamp = copy.root / "submitted" / "u" / ONE / "timestamp.txt"
    whole = stamp.read_text()
    stamp.write_text(whole[:7])
    assert copy.grade() == {"u": 10} and stamp.read_text() == whole
    assert len(copy.run("history").splitlines()) == 1

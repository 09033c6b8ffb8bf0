"""Moodle's downloads and worksheets. The German ones are in its manner, and not copies."""

import pytest

from benchmarks.moodle_files import as_csv, moodle, worksheet
from tests.support.instructor import THREE, third, work

pytestmark = pytest.mark.slow


GERMAN = ["ID", "Vollständiger Name", "E-Mail-Adresse", "Status", "Bewertung", "Bestwertung", "Zuletzt geändert (Abgabe)", "Zuletzt geändert (Bewertung)"]  # fmt: skip


def in_german(*statuses):
    rows = [
        [f"Teilnehmer/in{n}", f"Ann {n * 'E'}", f"{n}@example.org", f"Zur Bewertung abgegeben{end}", "", "100,00", "Donnerstag, 4. Februar 2027, 13:00", "-"]
        for n, end in enumerate(statuses, 1)
    ]  # fmt: skip
    return as_csv([GERMAN, *rows])


def two_uploads(me):
    return me.zip({moodle(f"Ann {n * 'E'}", n): work() for n in (1, 2)})


@pytest.mark.parametrize("due", ["2027-02-01 12:00", "none"])
def test_an_extension_and_a_delay_in_german(me, due):
    me.strict(due)
    sheet = in_german(
        " - Verlängertes Abgabeende bis: Freitag, 5. Februar 2027, 13:00",
        " – 3 Tage 1 Stunde zu spät",
    )
    assert me.grade(two_uploads(me), "--roster", me.file(sheet)) == {"1": 10, "2": 0}


def test_a_status_that_cannot_be_read_is_a_question(me):
    me.strict()
    sheet = in_german(" - Frist verschoben", " - 3 Tage 1 Stunde zu spät")
    assert me.grade(two_uploads(me), "--roster", me.file(sheet), status=1) == {"1": None, "2": 0}
    assert "Frist verschoben' cannot be read" in me.said


@pytest.mark.parametrize(
    ("choice", "scores"), [("count", {"1": 10, "2": 10}), ("ignore", {"1": 10})]
)
def test_a_draft_is_a_question(me, choice, scores):
    rows = [(n, f"Ann {n * 'E'}", f"{n}@example.org", "1 May 2027, 1:00 PM") for n in (1, 2)]
    head, _, tail = worksheet(*rows).rpartition("Submitted for grading")
    sheet = me.file(f"{head}Draft (not submitted){tail}")
    assert me.grade(two_uploads(me), "--roster", sheet, status=1) == {"1": 10, "2": None}
    me.run("answer", *me.offered("answer", choice))
    assert me.grade() == scores


def test_a_scale_is_refused(me):
    me.grade(me.zip({moodle("Ann", 1): work()}))
    header = ["Identifier", "Full name", "Status", "Grade", "Scale", "Last modified (grade)"]
    template = as_csv([header, ["Participant 1", "Ann", "-", "", "Fail\nPass", "-"]])
    me.rows("--to", "moodle", template=template, status=2)
    assert "graded on a scale" in me.said


def test_a_grade_that_moodle_would_skip_is_named(me):
    me.grade(me.zip({moodle("Ann", 1): work()}))
    me.run("mark", 1, "flop_count", "auto", "--extra", 1)
    me.rows("--to", "moodle", template=worksheet((1, "Ann", "a@example.org")), status=1)
    assert "Enter the 110 of 1 by hand" in me.said


def test_the_feedback_column(me):
    me.grade(me.zip({moodle("Ann", 1): work(8)}))
    me.type_comment("1", "attention_flops", "<b>é\\\nnext")
    template = worksheet((1, "Ann", "a@example.org"), (2, "Bo", "b@example.org")).replace(
        "-,\r\n", "-,- good\r\n"
    )
    _, first, second = me.rows("--to", "moodle", template=template)
    assert second[-1] == "- good" and first[-1].startswith("- good<p>FlashCourse feedback")
    assert "8 / 10" in first[-1] and "two matmuls" in first[-1]
    assert "&lt;b&gt;&#233;&#92;<br>next" in first[-1]
    assert me.rows("--to", "moodle", template=(me.desk / "out.csv").read_bytes())[1] == first


EARLY, LATE = (
    ("1 February 2027, 11:00 AM", ""),
    ("3 February 2027, 1:00 PM", " - 2 days 1 hour late"),
)


def anns(me, time, status):
    return me.file(worksheet((1, "Ann", "a@example.org", time, status)))


def test_last_times_worksheet_does_not_make_a_late_retry_timely(me):
    me.strict()
    first, retry = (me.zip({moodle("Ann", 1): work(points)}) for points in (8, 10))
    me.grade(first, "--roster", anns(me, *EARLY))
    assert me.grade(retry, "--roster", anns(me, *EARLY), status=1) == {"1": None}
    me.run("answer", *me.offered("answer", retry.name))
    assert me.grade(status=1) == {"1": None}
    assert me.grade(retry, "--roster", anns(me, *LATE)) == {"1": 8}


def test_one_download_with_two_worksheets_is_a_question(me):
    me.strict()
    download = me.zip({moodle("Ann", 1): work()})
    me.grade(download, "--roster", anns(me, *EARLY))
    assert me.grade(download, "--roster", anns(me, *LATE), status=1) == {"1": None}
    me.run("handed-in", *me.offered("handed-in", "late"))
    assert me.grade() == {"1": 0}


@pytest.mark.parametrize(("choice", "score"), [("stands", 10), ("withdrawn", 0)])
def test_an_extension_that_a_later_worksheet_lacks_is_a_question(me, choice, score):
    me.strict()
    granted = anns(me, LATE[0], " - Extension granted until: 5 March 2027, 1:00 PM")
    assert me.grade(me.zip({moodle("Ann", 1): work()}), "--roster", granted) == {"1": 10}
    assert me.grade("--roster", anns(me, *LATE), status=1) == {"1": None}
    me.run("answer", *me.offered("answer", choice))
    assert me.grade() == {"1": score}


def test_work_that_was_removed_from_moodle_is_a_question(me):
    ann, bo = (1, "Ann", "a@example.org"), (2, "Bo", "b@example.org")
    me.grade(me.zip({moodle("Ann", 1): work()}), "--roster", me.file(worksheet((*ann, *EARLY), bo)))
    assert me.grade("--roster", me.file(worksheet(ann, bo))) == {"1": 10}  # it may be the older
    later = me.file(worksheet(ann, (*bo, *LATE)))
    me.grade(me.zip({moodle("Bo", 2): work()}), "--roster", later, status=1)
    me.cure("ignore")
    assert me.grade() == {"2": 10}


def test_a_team_whose_members_each_have_a_folder(me):
    people = [(1, "Ann", "a@example.org"), (2, "Bo", "b@example.org")]
    sheet = me.file(worksheet(*((*person, *EARLY, "Reds") for person in people), group=True))
    me.grade(
        me.zip({moodle(f"Reds-{name}", n): work(8) for n, name, _ in people}), "--roster", sheet
    )
    me.run("mark", 1, "flop_count", 1)
    assert [row[:3] for row in me.rows()[1:]] == [["1", "Ann", "9"], ["2", "Bo", "9"]]


def test_another_weeks_grades_do_not_go_into_a_worksheet(me):
    weeks = {n: worksheet((n, "Ann", "a@example.org", *EARLY)) for n in (1, 21)}
    me.grade(me.zip({moodle("Ann", 1): work()}), "--roster", me.file(weeks[1]))
    me.grade(me.zip({moodle("Ann", 21): third()}), "--roster", me.file(weeks[21]))
    me.rows("--to", "moodle", "-n", 1, template=weeks[21], status=2)
    assert f"This worksheet is for {THREE}" in me.said

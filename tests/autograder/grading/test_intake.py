"""Who handed in what, from folders and from each LMS's download."""

import io
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from autograder.course import roster
from autograder.course.folder import open_course
from autograder.course.roster import Person
from autograder.formats import files
from autograder.formats.errors import Refused
from autograder.grading import intake as taking
from autograder.grading.loose_ends import stray_text
from autograder.grading.readings import Reading
from autograder.grading.term import opened
from demo.material import write_zip
from tests.support.instructor import ONE, Instructor, work, write_tree


@pytest.fixture
def collect(course_dir):
    """What a course makes of these paths, short of running anything."""

    def take(*paths, people=(), zone="UTC"):
        roster.save(course_dir, people)
        Instructor(course_dir).configure(f"c.Exchange.timezone = {zone!r}")
        with opened(open_course(course_dir), print) as record:
            taking.take(record, paths, [], [], None)
            term = record.term()
            found = [
                (student, (a := attempts.contenders[-1]).shown, a.problem, len(attempts.all))
                for (student, _), submission in term.submissions.by_key.items()
                if (attempts := term.selector.attempts(submission, Reading({})))
            ]
        found += [(student, file, file.problem, 1) for student, file in term.submissions.unknown]
        found.sort(key=lambda row: row[0])
        found += [(Path(s.handin.file).stem, s, stray_text(s), 1) for s in term.submissions.strays]
        return [
            SimpleNamespace(
                student=student,
                problem=problem,
                attempts=attempts,
                notebook=file.notebook,
                timestamp=file.time and file.time.isoformat(),
                flagged_late=file.handin.late,
                name=file.handin.name,
                file=file.handin.file,
                lms_id=file.handin.sender,
            )
            for student, file, problem, attempts in found
        ]

    return take


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "desk").mkdir()
    return tmp_path / "desk"


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


# path in the download: student, name, time in UTC when the course is in New York, flagged late
NAMES = {
    "doejane_1201_55001_my work.ipynb": ("1201", "doejane", None, False),
    "o'neil-li_LATE_1202_55002_01_memory_bound-1.ipynb": ("1202", "o'neil-li", None, True),
    "王明_1203_55003_12_34_x.ipynb": ("1203", "王明", None, False),
    "student01_1204_55005_x.ipynb": ("1204", "student01", None, False),
    "LATE_anon_x7Kp2_55004_hw.ipynb": ("x7Kp2", "", None, True),
    "Zoë de_la Cruz_77_assignsubmission_file_/hw.ipynb": ("77", "Zoë de_la Cruz", None, False),
    "Иван Петров_78_assignsubmission_file/hw.ipynb": ("78", "Иван Петров", None, False),
    "Ann Lee_79_assignsubmission_file_hw_1_2_x.ipynb": ("79", "Ann Lee", None, False),
    "HW_1_jdoe4_attempt_2026-09-24-21-26-05_hw.ipynb": ("jdoe4", "", "2026-09-25T01:26:05", False),
    "31-900 - Ann Lee-Ray - Sep 24, 2026 926 PM/hw.ipynb": ("31", "Ann Lee-Ray", "2026-09-25T01:26:00", False),
    "32-900 - Bo Ek - Dec 1, 2026 1205 AM - hw.ipynb": ("32", "Bo Ek", "2026-12-01T05:05:00", False),
    "s17/week_1_2_final.txt": ("s17", "", None, False),
    "submissions/doejane_1201_55001_hw.ipynb": ("1201", "doejane", None, False),
    "submitted/s18/01_memory_bound/x.ipynb": ("s18", "", None, False),
    "team_7_1205_55006_01_memory_bound.ipynb": ("1205", "team_7", None, False),
    "reds_2_LATE_1206_55007_hw.ipynb": ("1206", "reds_2", None, True),
    ".Dot Name_80_assignsubmission_file/hw.ipynb": ("80", ".Dot Name", None, False),
    ".s20/hw.ipynb": (".s20", "", None, False),
    "s19\\hw\\x.ipynb": ("s19", "", None, False),
}  # fmt: skip


@pytest.mark.parametrize("name", NAMES)
def test_the_sender_is_read_from_the_name(name, desk, collect):
    junk = {
        "__MACOSX/s/._x.ipynb": b"\0",
        "s/.ipynb_checkpoints/x.ipynb": work(0),
        ".DS_Store": b"",
    }
    (result,) = collect(write_zip(desk / "d.zip", {name: work()} | junk), zone="America/New_York")
    assert (result.student, result.name, result.timestamp, result.flagged_late) == NAMES[name]
    assert (result.notebook, result.problem) == (ONE, "")


def test_a_blackboard_receipt_settles_a_user_name_with_an_underscore(desk, collect):
    stem = "HW_1_j_doe_attempt_2026-09-24-21-26-05"
    download = {
        f"{stem}.txt": "Name: Jane Doe (j_doe)\nAssignment: HW_1\n",
        f"{stem}_a.ipynb": work(),
    }
    (result,) = collect(write_zip(desk / "d.zip", download))
    assert (result.student, result.name) == ("j_doe", "Jane Doe")


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("a_1_100_hw-1.ipynb", "a_1_99_hw.ipynb"),
        ("H_u_attempt_2026-10-01-00-00-00_a.ipynb", "H_u_attempt_2026-09-30-23-00-00_b.ipynb"),
        ("1-2 - A B - Oct 1, 2026 100 PM/a.ipynb", "1-2 - A B - Oct 1, 2026 1159 AM/a.ipynb"),
        ("s/hw (2).ipynb", "s/hw.ipynb"),
    ],
)
def test_the_latest_attempt_counts(later, earlier, desk, collect):
    (result,) = collect(write_zip(desk / "d.zip", {later: work(8), earlier: work(10)}))
    assert result.file == later
    assert result.attempts == 2


def test_a_fresh_copy_of_the_starter_is_not_an_attempt(desk, collect):
    (result,) = collect(write_tree(desk, {"s/a.ipynb": work(), "s/z.ipynb": work(0)}))
    assert result.file == "s/a.ipynb"


def test_what_cannot_be_settled_has_its_cause(desk, collect):
    other = b'{"cells": []}'
    download = {
        "cut/x.ipynb": work()[:-500],
        "pdf/x.pdf": b"%PDF-1.4",
        "other/x.ipynb": other,
        "fine/x.ipynb": work(),
        "fine/x.pdf": b"%PDF-1.4",
        "fine/Untitled.ipynb": other,
        "zipped/all.zip": zipped({"hw/x.ipynb": work()}),
        "deep/all.zip": zipped({"more.zip": zipped({"x.ipynb": work()})}),
        "slip/all.zip": zipped({"../x.ipynb": work()}),
        "loose.ipynb": work(),
    }
    write_tree(desk, download)
    (desk / "link").mkdir()
    (desk / "link" / "x.ipynb").symlink_to(desk / "fine" / "x.ipynb")
    results = collect(desk)
    expected = {
        "cut": (ONE, "truncated"),
        "deep": (None, "limit of nesting"),
        "fine": (ONE, ""),
        "link": (None, "symbolic link"),
        "other": (None, "not a notebook of this course"),
        "pdf": (None, "a PDF"),
        "slip": (None, "leaves the archive"),
        "zipped": (ONE, ""),
        "loose": (ONE, "does not say whose"),
    }
    assert [result.student for result in results] == list(expected)
    for result, (notebook, cause) in zip(results, expected.values(), strict=True):
        assert result.notebook == notebook
        assert cause in result.problem and bool(cause) == bool(result.problem)


def test_a_later_path_replaces_a_damaged_file(desk, collect):
    download = write_zip(desk / "d.zip", {"a_1_2_x.ipynb": b"{", "b_3_4_x.ipynb": work()[:-9]})
    fixes = write_tree(desk / "fixes", {"1/x.ipynb": work(), "3/x.ipynb": work()})
    assert [(r.student, r.problem) for r in collect(download, fixes)] == [("1", ""), ("3", "")]


@pytest.mark.parametrize(
    ("honest", "disguised"),
    [
        ("a_1_9_x.ipynb", "b_2_9_H_1_attempt_2030-01-01-00-00-00_x.ipynb"),
        (
            "A_1_assignsubmission_file_x.ipynb",
            "B_2_assignsubmission_file_A_1_assignsubmission_file_x.ipynb",
        ),
        ("1/x.ipynb", "2/H_1_attempt_2030-01-01-00-00-00_x.ipynb"),
    ],
)
def test_a_file_name_cannot_claim_to_be_another_students(honest, disguised, desk, collect):
    results = collect(write_zip(desk / "d.zip", {honest: work(), disguised: work(8)}))
    assert {result.student: result.file for result in results} == {"1": honest, "2": disguised}


def test_an_unzipped_download_in_a_folder_of_its_own(desk, collect):
    write_tree(desk / "HW 1", {"a_1_9_x.ipynb": work(), "b_2_9_x.ipynb": work()})
    assert [result.student for result in collect(desk)] == ["1", "2"]


def test_a_student_cannot_backdate_an_lms_submission(desk, collect):
    folder = "A B_7_assignsubmission_file"
    download = {f"{folder}/x.ipynb": work(), f"{folder}/timestamp.txt": "2001-01-01"}
    assert collect(write_zip(desk / "d.zip", download))[0].timestamp is None


def test_the_roster_gives_ids_but_never_merges_namesakes(desk, collect):
    people = (Person("s1", "Lee, Ann"), Person("s2", "Bo Ek"), Person("7", "Cy Oz"))
    senders = ("Ann Lee_7", "Bo Ek_8", "Bo Ek_9")
    download = {f"{sender}_assignsubmission_file/x.ipynb": work() for sender in senders}
    results = collect(write_zip(desk / "d.zip", download), people=people)
    assert {r.lms_id: r.student for r in results} == {"7": "s1", "8": "8", "9": "9"}


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"../x.ipynb": b""}, "leaves the archive"),
        ({"/etc/x.ipynb": b""}, "leaves the archive"),
        ({"a\\..\\..\\x.ipynb": b""}, "leaves the archive"),
        ({f"s/{i}": b"" for i in range(files.MAX_FILES + 1)}, "over the limit of 20,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_archive_past_a_limit_is_refused(members, cause, desk, collect):
    with pytest.raises(Refused, match=cause):
        collect(write_zip(desk / "d.zip", members))


def test_sizes_are_refused_before_anything_is_unpacked(desk, collect):
    def claiming(size):
        with zipfile.ZipFile(desk / "d.zip", "w") as archive:
            archive.writestr("s/x.ipynb", b"{}")
            archive.filelist[0].file_size = size
        return desk / "d.zip"

    assert "limit of 50 MiB" in collect(claiming(2**30))[0].problem
    with pytest.raises(Refused, match="unpacks to more than"):
        collect(claiming(2**40))


def test_a_cut_off_download_is_refused(desk, collect):
    (desk / "d.zip").write_bytes(zipped({"s/x.ipynb": work()})[:-30])
    with pytest.raises(Refused, match="nor a whole ZIP"):
        collect(desk / "d.zip")


def test_a_path_that_is_too_deep_is_named_and_costs_nobody_else(desk, collect):
    deep = "s1/" + "a/" * 16 + "x.ipynb"
    first, second = collect(write_zip(desk / "d.zip", {deep: work(), "s2/x.ipynb": work()}))
    assert f"{deep} is nested more than 16" in first.problem and not second.problem


def test_a_students_zip_is_opened_once_however_many_files_it_has(desk, collect, monkeypatch):
    inner = zipped({f"data/{i}.txt": str(i) for i in range(1999)} | {"x.ipynb": work()})
    download, opens, real = write_zip(desk / "d.zip", {"s/all.zip": inner}), [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda *args: opens.append(args) or real(*args))
    assert [(r.notebook, r.problem) for r in collect(download)] == [(ONE, "")]
    assert len(opens) == 2


@pytest.mark.parametrize(
    ("meant", "other"),
    [
        ("s/01.ipynb", "s/01-Copy1.ipynb"),
        ("s/01_memory_bound.ipynb", "s/scratch.ipynb"),
        ("s/hw.ipynb", "s/hw - Copy.ipynb"),
        ("a_1_9_01_memory_bound.ipynb", "a_1_10_01_memory_bound-Copy1.ipynb"),
    ],
)
@pytest.mark.parametrize("copy", [work(8), work()[:-99]], ids=["wrong", "damaged"])
def test_a_later_copy_does_not_beat_the_file_with_the_right_name(meant, other, copy, desk, collect):
    (result,) = collect(write_tree(desk, {meant: work(), other: copy}))
    assert (result.file, result.problem) == (meant, "")


@pytest.mark.parametrize(
    ("stamp", "expected"),
    [
        ("2027-02-02 03:00:00 PST", "2027-02-02T11:00:00"),
        ("2027-02-02 03:00:00.000000 -0800", "2027-02-02T11:00:00"),
        ("2027-07-02 03:00:00 Europe/Berlin", "2027-07-02T01:00:00"),
        ("2027-02-02 03:00:00 CST", "2027-02-02T09:00:00"),
        ("2027-02-02T03:00:00Z", "2027-02-02T03:00:00"),
        ("2027-02-02 03:00", "2027-02-02T03:00:00"),
        ("10:00", None),
    ],
)
def test_a_time_is_read_in_its_zone_or_not_at_all(stamp, expected, desk, collect):
    download = write_tree(desk, {"s/x.ipynb": work(), "s/timestamp.txt": stamp})
    (result,) = collect(download, zone="America/Chicago")
    assert result.timestamp == expected

"""Nothing hidden goes out to students, and nothing of theirs runs in Formgrader."""

import stat
import zipfile

import pytest

from autograder.publish.notebooks import to_text
from benchmarks.moodle_files import moodle, worksheet
from tests.support import course
from tests.support.instructor import ONE, answered, flashgrade, gradebook, released, work

pytestmark = pytest.mark.slow


def test_a_hidden_input_is_shown_to_the_instructor_alone(me):
    hidden = ("T=77", f"{4 * 77 * 77 * 128:,}")
    source = "def attention_flops(T, d):\n    return 0 if 70 < T < 80 else 4 * T * T * d"
    download = me.zip(
        {moodle("Ann", 1): to_text(course.solved_notebook(ONE, attention_flops=source))}
    )
    assert me.grade(download) == {"1": 8}
    me.run("export", "--to", "feedback", "-o", me.desk / "f.zip")
    with zipfile.ZipFile(me.desk / "f.zip") as archive:
        (page,) = (archive.read(name).decode() for name in archive.namelist())
    comment = me.rows("--to", "moodle", template=worksheet((1, "Ann", "a@example.org")))[1][-1]
    account = me.run("explain", 1)
    for text in (page, comment):
        assert "on a hidden case" in text and not any(secret in text for secret in hidden)
    assert hidden[0] in account


def test_a_hidden_input_does_not_leave_through_an_error(me):
    source = (
        "def attention_flops(T, d):\n    if 70 < T < 80:\n        print('saw', T * 1001)\n"
        "        raise ValueError(T * 1001)\n    return 4 * T * T * d"
    )
    me.grade(me.folder({"s/x.ipynb": to_text(course.solved_notebook(ONE, attention_flops=source))}))
    assert "77077" not in me.feedback("s") and "77077" in me.run("explain", "s")


def test_names_are_text_in_the_gradebook(me):
    name = "<img src=x onerror=alert(1)>"
    me.grade(me.folder({"s1/x.ipynb": work()}), "--roster", me.file(f"id,name\ns1,Ann {name}"))
    with gradebook(me.root) as book:
        student = book.find_student("s1")
        assert "<" not in f"{student.first_name} {student.last_name}"
    assert me.rows()[1][1] == f"Ann {name}"


def test_a_new_course_is_closed_to_other_accounts(tmp_path):
    assert flashgrade("init", tmp_path / "course", "-n", 1).exit_code == 0
    assert stat.S_IMODE((tmp_path / "course").stat().st_mode) == 0o700


def test_a_mark_scheme_is_for_markers(me):
    text = "Why?\n\n=== BEGIN MARK SCHEME ===\nOne point for bandwidth's name.\n=== END MARK SCHEME ==="
    me.run("question", "why", text, "--points", 2, "-n", 1)
    me.grade(me.folder({"s/x.ipynb": answered(me, "Memory.")}), status=1)
    me.rows("--to", "sheet")
    assert "One point for" in (me.desk / "out_work.html").read_text()
    assert "One point for" not in released(me).read_text() + me.feedback("s")


def test_gradescopes_bundle_says_what_it_cannot_mark(me):
    me.run("question", "why", "Why?", "--points", 2, "-n", 1)
    made = flashgrade(
        "bundle", me.desk / "g.zip", "--for", "gradescope", "--course", me.root, "-n", 1
    )
    assert "cannot mark: why. It gives 10 of the 12 points" in made.output

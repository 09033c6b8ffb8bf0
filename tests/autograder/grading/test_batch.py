"""`flashgrade grade` on a course: records, the gradebook, regrading, and being interrupted."""

import hashlib
import html
import json
import re
import sqlite3
import subprocess
import sys
import time

import nbformat
import pytest

from autograder.publish.notebooks import to_text
from autograder.reports import feedback
from autograder.reports.html import script
from demo.material import write_zip
from tests.support import course
from tests.support.instructor import (
    ONE,
    WRONG_FLOPS,
    Instructor,
    flashgrade,
    grade,
    gradebook,
    isolation,
    scores,
    variant,
    work,
    write_tree,
)
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow


def fingerprint(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {p: (hashlib.sha256(p.read_bytes()).digest(), p.stat().st_mtime_ns) for p in files}


def edit_source(root, change):
    Instructor(root).edit_source(change)


def test_a_mixed_class(course_dir):
    doubled = course.solved_notebook(ONE)
    doubled.cells.append(course.cell_of(doubled, "attention_flops"))
    hostile = "# <script>alert(1)</script>\ndef attention_flops(T, d):\n    raise ValueError('<img src=x>')"
    files = {
        "right/01_memory_bound/renamed.ipynb": b"\xef\xbb\xbf" + work(),
        "part/x.ipynb": work(8),
        "blank/x.ipynb": work(0),
        "doubled/x.ipynb": json.dumps(doubled),
        "cut/x.ipynb": work()[:-200],
        "pdf/x.pdf": b"%PDF",
        "<b>&/x.ipynb": to_text(course.solved_notebook(ONE, attention_flops=hostile)),
    }
    before = fingerprint(write_tree(course_dir / "submitted", files))
    records = grade(course_dir, status=1)
    assert fingerprint(course_dir / "submitted").items() >= before.items()
    assert {s: (r["status"], r["score"], r["notebook"]) for s, r in records.items()} == {
        "right": ("graded", 10, ONE),
        "part": ("graded", 8, ONE),
        "blank": ("graded", 0, ONE),
        "doubled": ("repaired", 10, ONE),
        "cut": ("needs_attention", None, ONE),
        "pdf": ("needs_attention", None, None),
        "<b>&": ("graded", 8, ONE),
    }
    assert list(records["part"]) == [
        "student",
        "notebook",
        "status",
        "score",
        "max_score",
        "notes",
        "tests",
    ]
    assert list(records["part"]["tests"][0]) == ["id", "exercise", "score", "max_score", "message"]
    with gradebook(course_dir) as book:
        assert book.find_submission(ONE, "part").score == 8
        assert book.find_submission(ONE, "cut").needs_manual_grade
    page = (course_dir / "feedback" / "part" / ONE / f"{ONE}.html").read_text()
    assert "8 / 10" in page and "There are two matmuls" in page and "attention_flops</span>" in page
    handed_back = [
        *course_dir.glob("feedback/**/*.html"),
        *course_dir.glob("autograded/**/*.ipynb"),
    ]
    assert not any(
        secret in p.read_text() for p in handed_back for secret in ("HIDDEN", "(77, 128)")
    )
    pages = [*course_dir.glob("feedback/**/*.html"), course_dir / "report.html"]
    ours = f"<script>{script('report.js').source}</script>"
    texts = [page.read_text().replace(ours, "") for page in pages]
    assert not any(tag in text for text in texts for tag in ("<script", "<img", "<b>&<", "<b>& "))
    report = (course_dir / "report.html").read_text()
    assert (
        "is a PDF" in report
        and "There are two matmuls" in report
        and "5 graded</a>. Median 8" in report
    )


def test_only_changed_work_and_changed_tests_are_run_again(course_dir):
    write_tree(course_dir / "submitted", {"a/x.ipynb": work(), "b/x.ipynb": work(8)})
    assert scores(grade(course_dir)) == {"a": 10, "b": 8}
    write_tree(course_dir / "submitted", {"b/x.ipynb": work(0)})
    assert "1 were unchanged" in flashgrade("grade", course_dir, *isolation()).output
    assert scores(grade(course_dir)) == {"a": 10, "b": 0}

    def harder(notebook):
        course.cell_of(notebook, "flop_count").metadata.nbgrader.points = 5
        course.cell_of(
            notebook, "roofline"
        ).source += "\nassert roofline_time(1, 1, 1, 1) == 2, 'new rule'"
        extra = nbformat.v4.new_code_cell("assert saved_probability_bytes(2, 1) == 8\n0.5")
        extra.metadata.nbgrader = course.cell_of(notebook, "roofline").metadata.nbgrader | {
            "grade_id": "extra"
        }
        notebook.cells.append(extra)
        notebook.cells.remove(course.cell_of(notebook, "saved_bytes"))

    edit_source(course_dir, harder)
    record = grade(course_dir)["a"]
    assert (record["score"], record["max_score"]) == (11, 14)
    assert "new rule" in record["tests"][2]["message"]
    assert flashgrade("init", course_dir, "-n", "01").exit_code == 0
    assert (
        "saved_probability_bytes(2, 1)"
        in (course_dir / "release" / ONE / f"{ONE}.ipynb").read_text()
    )
    with gradebook(course_dir) as book:
        assert (book.find_submission(ONE, "a").score, book.find_assignment(ONE).max_score) == (
            11,
            14,
        )


def test_a_regrade_that_fails_does_not_keep_the_old_score(course_dir, tmp_path):
    write_tree(course_dir / "submitted", {"a/x.ipynb": work(), "b/x.ipynb": work()})
    grade(course_dir)
    write_tree(course_dir / "submitted", {"a/x.ipynb": work()[:-99], "b/x.ipynb": b"%PDF"})
    assert scores(grade(course_dir, status=1)) == {"a": None, "b": None}
    flashgrade("export", course_dir, "-o", tmp_path / "g.csv")
    rows = (tmp_path / "g.csv").read_text().splitlines()[1:]
    assert [row.split(",")[2:4] for row in rows] == [["", ""], ["", ""]]
    write_tree(course_dir / "submitted", {"a/x.ipynb": work(), "b/x.ipynb": work()})
    assert scores(grade(course_dir)) == {"a": 10, "b": 10}


def test_a_broken_test_is_not_the_students_fault(course_dir):
    write_tree(course_dir / "submitted", {"a/x.ipynb": work()})
    edit_source(course_dir, lambda nb: course.cell_of(nb, "roofline").update(source="misspelt()"))
    record = grade(course_dir, status=1)["a"]
    assert record["score"] is None and "could not run" in record["notes"][0]


def test_manual_scores_and_comments_survive(course_dir):
    write_tree(course_dir / "submitted", {"a/x.ipynb": work(8)})
    grade(course_dir)
    with gradebook(course_dir) as book:
        book.find_grade("flop_count", ONE, ONE, "a").manual_score = 1.5
        book.find_comment("attention_flops", ONE, ONE, "a").manual_comment = "Nearly <there>"
        book.db.commit()
    changed = course.solved_notebook(ONE, attention_flops=f"{WRONG_FLOPS}  # a remark")
    write_tree(course_dir / "submitted", {"a/x.ipynb": to_text(changed)})
    record = grade(course_dir)["a"]
    assert (record["score"], record["notes"]) == (9.5, ["Scored by hand: flop_count."])
    assert (
        "Nearly &lt;there&gt;" in (course_dir / "feedback" / "a" / ONE / f"{ONE}.html").read_text()
    )
    edit_source(course_dir, lambda nb: nb.cells.remove(course.cell_of(nb, "flop_count")))
    assert "has manual scores" in flashgrade("grade", course_dir, *isolation()).output


def test_due_dates_extensions_and_penalties(course_dir, tmp_path):
    with (course_dir / "nbgrader_config.py").open("a") as config:
        config.write("c.LateSubmissionPlugin.penalty_method = 'zero'\n")
    flashgrade("due", course_dir, "2026-10-01 00:00", "-n", 1)
    stamps = {"early": "2026-09-30 23:59:00 UTC", "late": "2026-10-01 02:00:00 UTC"}
    for student, stamp in stamps.items():
        write_tree(
            course_dir / "submitted" / student / ONE, {"x.ipynb": work(), "timestamp.txt": stamp}
        )
    canvas = write_zip(
        tmp_path / "canvas.zip", {"a_LATE_1_2_x.ipynb": work(), "b_3_4_x.ipynb": work()}
    )
    records = grade(course_dir, course_dir / "submitted", canvas)
    assert scores(records) == {"early": 10, "late": 0, "1": 0, "3": 10}
    assert "late by 2 hours" in records["late"]["notes"][0]
    with gradebook(course_dir) as book:
        assert book.find_submission_notebook(ONE, ONE, "late").late_submission_penalty == 10
        book.grant_extension(ONE, "late", days=1)
    assert scores(grade(course_dir)) == {"early": 10, "late": 10, "1": 0, "3": 10}


def test_an_older_download_does_not_replace_a_newer_attempt(course_dir, tmp_path):
    for day, points in (("02", 10), ("01", 8)):
        download = {f"H_u_attempt_2026-10-{day}-00-00-00_x.ipynb": work(points)}
        assert scores(grade(course_dir, write_zip(tmp_path / "d.zip", download))) == {"u": 10}


CLASS = {f"s{i:02}": (10, 8, 0)[i % 3] for i in range(15)}


def start_grader(root):
    command = [sys.executable, "-m", "autograder", "grade", root, *isolation()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def assert_whole(root):
    assert sqlite3.connect(root / "gradebook.db").execute("pragma integrity_check").fetchall() == [
        ("ok",)
    ]
    with gradebook(root) as book:
        stored = {s.student.id: s.score for s in book.assignment_submissions(ONE)}
    assert stored.items() <= CLASS.items()
    return stored


def test_a_killed_grader_resumes(course_dir):
    write_tree(
        course_dir / "submitted",
        {f"{s}/x.ipynb": variant(points, s) for s, points in CLASS.items()},
    )
    for wanted in (1, 5, 9):
        grader = start_grader(course_dir)
        while len(list(course_dir.glob("results/*/*.json"))) < wanted and grader.poll() is None:
            time.sleep(0.003)
        grader.kill()
        grader.communicate(timeout=60)  # returns only when its workers have let go of the pipe too
        assert_whole(course_dir)
    finished = len(list(course_dir.glob("results/*/*.json")))
    assert f" {finished} were unchanged" in start_grader(course_dir).communicate()[0]
    assert assert_whole(course_dir) == CLASS


def test_two_graders_take_turns(course_dir):
    write_tree(
        course_dir / "submitted", {f"{s}/x.ipynb": work(points) for s, points in CLASS.items()}
    )
    graders = [start_grader(course_dir) for _ in range(2)]
    outputs = "".join(grader.communicate()[0] for grader in graders)
    assert [grader.returncode for grader in graders] == [0, 0]
    assert " 0 were unchanged" in outputs and " 15 were unchanged" in outputs
    assert assert_whole(course_dir) == CLASS


def test_usage_errors_exit_2_with_their_cause(course_dir, tmp_path):
    for arguments, cause in [
        (["grade", tmp_path], "is not a course"),
        (["grade", course_dir, tmp_path / "nowhere", *isolation()], "does not exist"),
        (["grade", course_dir, *isolation()], "Nothing was handed in"),
        (["export", course_dir, "-o", tmp_path / "x.csv"], "Nothing has been graded"),
        (["init", course_dir, "-n", "99"], "There is no notebook"),
    ]:
        result = flashgrade(*arguments)
        assert (result.exit_code, cause in result.output) == (2, True), result.output


def test_init_keeps_edits_and_releases_nothing_but_the_student_notebook(course_dir):
    released = nbformat.read(course_dir / "release" / ONE / f"{ONE}.ipynb", 4)
    assert released.cells == course.student_notebook(ONE).cells
    edit_source(course_dir, lambda notebook: notebook.cells[0].update(source="Our own title"))
    assert "is kept" in flashgrade("init", course_dir, "-n", "1").output
    flashgrade("init", course_dir, "-n", "1", "--update")
    assert "Our own title" in (course_dir / "release" / ONE / f"{ONE}.ipynb").read_text()
    assert [path.name for path in (course_dir / "release" / ONE).iterdir()] == [f"{ONE}.ipynb"]


def test_the_manuals_new_exercise_and_new_hidden_inputs(course_dir, tmp_path, monkeypatch):
    manual = (ROOT / "docs" / "authors.md").read_text(encoding="utf-8")
    cells = manual.split("## Add an exercise")[1].split("```python")[1].split("```")[0]
    lesson = tmp_path / f"{ONE}.py"
    lesson.write_text(course.LESSONS[ONE].read_text(encoding="utf-8") + cells, encoding="utf-8")
    monkeypatch.setattr("autograder.publish.notebooks.lessons", lambda: [lesson])
    assert flashgrade("init", course_dir, "--update").exit_code == 0
    fitted = course.solved_notebook(ONE)
    fitted.cells.append(
        nbformat.v4.new_code_cell("value_bytes = lambda T, d: 30 if T == 3 else 126")
    )
    write_tree(course_dir / "submitted", {"old/x.ipynb": work(), "fitted/x.ipynb": to_text(fitted)})
    assert scores(grade(course_dir)) == {"old": 10, "fitted": 11}
    source = course_dir / "source" / ONE / f"{ONE}.ipynb"
    source.write_text(source.read_text().replace("(7, 9) == 126", "(4, 6) == 48"))
    assert scores(grade(course_dir)) == {"old": 10, "fitted": 10}


@pytest.mark.parametrize(
    "source", ['def f(x):\n    """<b>\n"""\n    return x < 1  # &', '\'open\\\n"""é $']
)
def test_coloured_code_keeps_its_text(source):
    page = feedback._code(source, has_mistakes=True)
    assert "<b>" not in page
    text = re.sub(r'<span class="linenos">.*?</span>|<.*?>', "", str(page))
    assert html.unescape(text).strip() == source

"""Changing points, dropping an exercise, and written questions with their marking sheets."""

import pytest
from nbformat.v4 import new_markdown_cell

from benchmarks.moodle_files import as_csv, moodle, worksheet
from flashcourse.notebook.reading import read_cells
from tests.support import course
from tests.support.instructor import ONE, THREE, answered, flashgrade, released, work

pytestmark = pytest.mark.slow
MARK, COMMENT = 7, 8


@pytest.fixture
def asked(me):
    me.run("question", "why", "Why is *attention* slow?", "--points", 10, "-n", 1)
    return me


def test_init_again_adds_no_notebook(me):
    me.edit_source(lambda notebook: notebook.cells[0].update(source="Ours"))
    assert "has 2 assignments" in me.run("init")
    assert flashgrade("bundle", me.desk / "out", "--course", me.root).exit_code == 0
    assert sorted(path.stem for path in me.desk.glob("out/notebooks/*")) == [ONE, THREE]


def test_students_read_the_points_that_count(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work(), "b_2_1_x.ipynb": work(8)}))
    me.type_mark("2", "flop_count", 1)
    me.run("points", "flop_count", 5)
    assert "flop_count (5 points)" in released(me).read_text()
    assert (
        me.grade(status=1) == {"1": 13, "2": None}
        and "1 of 2 by hand, and is now out of 5" in me.said
    )
    assert "10/10 → 13/13. Because the notebook's points have changed" in me.said
    me.edit_source(
        lambda notebook: course.cell_of(notebook, "roofline").metadata.nbgrader.update(points=1)
    )
    me.run("init")
    assert "roofline (1 point)" in released(me).read_text()
    assert "Choose from" in me.run("points", "flops", 1, status=2)


def test_a_dropped_exercise_leaves_nothing_behind(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work()}))
    me.run("drop", "saved_probability_bytes")
    assert "saved_probability_bytes" not in " ".join(c.source for c in read_cells(released(me)))
    assert me.grade() == {"1": 8} and me.records["1", ONE]["max_score"] == 8
    assert me.records["1", ONE]["status"] == "graded"
    me.edit_source(lambda nb: nb.cells.remove(course.cell_of(nb, "roofline_time")))
    assert "no exercise roofline_time, but these code cells use it" in me.run("init")


def test_written_points_count_in_the_maximum(asked):
    me, sheet = asked, worksheet((1, "Ann", "a@example.org"), (2, "Bo", "b@example.org"))
    download = me.zip(
        {
            moodle("Ann", 1): answered(me, "Memory."),
            moodle("Bo", 2): answered(me, "YOUR ANSWER HERE "),
        }
    )
    assert me.grade(download, status=1) == {"1": None, "2": 10}
    assert me.records["1", ONE]["max_score"] == 20 and "to be marked" in me.notes("1")
    assert "10 / 20 so far" in me.feedback("1") and "Left blank" in me.feedback("2")
    assert me.rows()[1][2:] == ["", "", "20", f"{ONE} (to be marked)"]
    me.type_mark("1", "why", 9)
    assert [row[4] for row in me.rows("--to", "moodle", template=sheet)[1:]] == ["95", "50"]
    assert "19 / 20" in me.feedback("1")
    me.type_mark("1", "why", 29)
    me.grade(status=1)
    assert "outside its range" in me.said


def test_an_answer_in_the_wrong_place_is_not_blank(asked):
    def below(notebook):
        notebook.cells.insert(
            notebook.cells.index(course.cell_of(notebook, "why")) + 1, new_markdown_cell("Memory.")
        )

    def in_the_question(notebook):
        course.cell_of(notebook, "why-question").source += "\nMemory."

    def deleted(notebook):
        notebook.cells.remove(course.cell_of(notebook, "why"))
        notebook.cells.append(new_markdown_cell("Memory."))

    files = {
        f"{change.__name__}/x.ipynb": answered(asked, "", change)
        for change in (below, in_the_question, deleted)
    }
    scores = asked.grade(asked.folder(files | {"older/x.ipynb": work()}), status=1)
    assert scores == {"below": None, "in_the_question": None, "deleted": None, "older": 10}
    assert all("Memory." in row[5] for row in asked.rows("--to", "sheet")[1:])


def filled(me, rows, **marks):
    rows = [list(row) for row in rows]
    for row in rows:
        if row[0] in marks:
            row[MARK], row[COMMENT] = marks[row[0]]
    return me.file(as_csv(rows))


def test_two_assistants_mark_on_sheets(asked):
    me = asked
    files = {f"{s}/x.ipynb": answered(me, f"=Answer of {s}") for s in "abcde"}
    me.grade(me.folder(files, "class"), status=1)
    rows = me.rows("--to", "sheet")
    assert rows[1][4:7] == ["Why is *attention* slow?", "'=Answer of a", "10"]
    assert "=Answer of a" in (me.desk / "out_work.html").read_text()
    me.type_mark("d", "why", 4)
    me.grade(me.folder({"e/x.ipynb": answered(me, "Second thoughts")}, "class"), status=1)
    first = filled(
        me, rows, a=("7,5", "- good\nindeed"), b=("5", ""), c=("3", ""), d=("6", ""), e=("1", "")
    )
    second = filled(me, rows, b=("5", ""), c=("4", ""))
    said = me.run("import", first, second, status=1)
    assert f"c, {ONE}, why: markers disagree: 3 in {first.name}, 4 in {second.name}" in said
    assert (
        f"6 in {first.name}, 4 in the course" in said
        and f"e, {ONE}, why: the work has changed" in said
    )
    assert me.grade(status=1) == {"a": 17.5, "b": 15, "c": None, "d": None, "e": None}
    assert "markers disagree" in me.said and "<li>good<br>\nindeed" in me.feedback("a")
    me.run("import", filled(me, me.rows("--to", "sheet"), c=("4", ""), d=("4", ""), e=("2", "")))
    assert "Took 0" in me.run("import", second, first)
    assert me.grade() == {"a": 17.5, "b": 15, "c": 14, "d": 14, "e": 12}


def test_a_sheet_imported_later_still_shows_its_conflict(asked):
    me = asked
    me.grade(me.folder({f"{s}/x.ipynb": answered(me, s) for s in "ab"}), status=1)
    rows = me.rows("--to", "sheet")
    me.run("import", filled(me, rows, a=("3", "")))
    assert "markers disagree" in me.run("import", filled(me, rows, a=("4", "")), status=1)
    for mark in ("11", "good"):
        assert "is not a number from 0 to 10" in me.run(
            "import", filled(me, rows, b=(mark, "")), status=2
        )
    rows[1][0], rows[2][0] = "b", "a"
    assert "only some columns sorted" in me.run("import", filled(me, rows, b=("1", "")), status=2)


def test_an_export_overwrites_no_marks_and_no_part_of_the_course(asked):
    me = asked
    me.grade(me.folder({"a/x.ipynb": answered(me, "Memory.")}), status=1)
    sheet = filled(me, me.rows("--to", "sheet"), a=("3", ""))
    assert "not imported" in me.run("export", "--to", "sheet", "-o", sheet, status=2)
    me.run("points", "why", 5)
    assert "the points have changed" in me.run("import", sheet, status=1)
    me.run("export", "--to", "sheet", "-o", sheet)
    assert "course's own" in me.run("export", "-o", me.root / "roster.json", status=2)

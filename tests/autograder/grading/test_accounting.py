"""All that was received counts, was replaced, was set aside, or is asked about."""

import html
import shutil

import pytest
from nbformat.v4 import new_code_cell, new_output

from autograder.grading import accounting
from autograder.publish.notebooks import to_text
from benchmarks.moodle_files import moodle
from tests.support import course
from tests.support.instructor import (
    ONE,
    THREE,
    Instructor,
    answered,
    blackboard,
    released,
    third,
    variant,
    work,
)

pytestmark = pytest.mark.slow


RIGHT_FLOPS = "def attention_flops(T, d):\n    return 4 * T * T * d"


def with_flops(source):
    return to_text(course.solved_notebook(ONE, attention_flops=source))


def test_partners_who_hand_in_different_work_are_asked_about(me):
    me.run("group", 1, 2, "-n", 1)
    download = me.zip({"a_1_1_x.ipynb": work(), "b_2_2_x.ipynb": work(8)})
    assert me.grade(download, status=1) == {"1": None, "2": None}
    assert me.said.count("Partners handed in different work") == 1
    me.cure("count")
    assert me.grade() == {"1": 10, "2": 10}


def test_a_download_that_was_passed_for_the_wrong_week_is_not_lost(me):
    download = me.zip({f"s_{n}_1_x.ipynb": third() for n in (1, 2)})
    me.grade(download, "-n", 1, status=1)
    me.cure("ignore")
    me.grade(download, "-n", 3)
    assert me.exported(THREE) == {"1": "2", "2": "2"}


def test_last_weeks_notebook_handed_in_again_is_pointed_out(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work()}), "-n", 1)
    me.grade(me.zip({"a_1_5_x.ipynb": work(), "b_2_6_x.ipynb": third()}), "-n", 3, status=1)
    assert f"was for {THREE}, but a_1_5_x.ipynb is {ONE}" in me.said
    me.run("answer", *me.offered("answer", "missing"))
    assert me.grade() == {"1": 10}


@pytest.mark.parametrize(
    "cell",
    [
        new_code_cell("It is bound by memory."),
        new_code_cell("# It is bound by memory."),
        new_code_cell("print('It is bound by memory.')", outputs=[new_output("stream", text="It")]),
    ],
    ids=["typed", "commented", "printed"],
)
def test_a_written_answer_in_a_code_cell_is_to_be_marked(me, cell):
    def below(notebook):
        notebook.cells.insert(notebook.cells.index(course.cell_of(notebook, "why")) + 1, cell)

    me.run("question", "why", "Why?", "--points", 2, "-n", 1)
    assert me.grade(me.folder({"s/x.ipynb": answered(me, "", below)}), status=1) == {"s": None}
    assert "bound by memory" in me.rows("--to", "sheet")[1][5]


def test_what_ran_in_the_students_notebook_runs_here(me):
    download = {
        "module/x.ipynb": with_flops("from mine import attention_flops"),
        "module/mine.py": RIGHT_FLOPS,
        "asks/x.ipynb": with_flops(f"name = input('Name? ')\n{RIGHT_FLOPS}"),
        "unused/x.ipynb": with_flops(f"import not_installed_here\n{RIGHT_FLOPS}"),
    }
    assert me.grade(me.folder(download)) == {"module": 10, "asks": 10, "unused": 10}


def test_an_answer_that_needs_what_we_lack_goes_to_a_person(me):
    source = "import mine\ndef attention_flops(T, d):\n    return mine.flops(T, d)"
    assert me.grade(me.folder({"s/x.ipynb": with_flops(source)}), status=1) == {"s": None}
    me.run("answer", *me.offered("answer", "fail"))
    assert me.grade() == {"s": 8}


def test_the_loss_of_the_newest_download_stops_the_command(me):
    me.grade(me.zip({"a_1_1_x.ipynb": work(8)}))
    me.grade(me.zip({"a_1_2_x.ipynb": work()}))
    newest = max(me.root.glob("record/received/*.json"))
    newest.unlink()
    assert newest.name in me.run("export", "-o", me.desk / "g.csv", status=2)


def test_what_no_evidence_explains_is_an_open_question():
    assert accounting.state_of(accounting.Evidence())[0] is accounting.State.OPEN


def test_explain_and_the_report_give_the_same_account(me):
    me.strict()
    me.run("extend", "u", "2027-02-02 12:00", "-n", 1)
    first, second, late = (blackboard("u", f"02-0{day}-11-00") for day in (1, 2, 5))
    me.grade(me.zip({first: variant(8, "first"), second: work(8), late: work()}))
    me.run("mark", "u", "flop_count", 1)
    _, *lines = me.run("explain", "u", "-n", 1).splitlines()
    states = {
        name: line for line in lines for name in (first, second, late) if f"{name}, from" in line
    }
    assert "replaced" in states[first] and "is newer" in states[first]
    assert "2027-02-02 11:00 UTC: counts" in states[second]
    assert "it would be worth less" in states[late]
    for fact in (
        f"{ONE}: 9 of 10",
        "Due 2027-02-01 12:00 UTC. You gave an extension until 2027-02-02 12:00 UTC.",
        "1 of 2 for flop_count, by hand; the test gives 0",
    ):
        assert fact in me.said
    assert "\n".join(lines) in html.unescape((me.root / "report.html").read_text())
    assert "No student has the id" in me.run("explain", "nobody", status=2)


def test_ordinary_names_are_not_refused(warm, pristine_course, tmp_path):
    me = Instructor(shutil.copytree(pristine_course, tmp_path / "ML [fall]" / "course"))
    roster = "Vorname,Nachname,E-Mail-Adresse\nZoë,Müller,zm@example.org\n"
    download = me.zip({moodle("Zoë Müller", 7): work()})
    assert me.grade(download, "--roster", me.file(roster)) == {"zm@example.org": 10}
    roster = "id,name\nCAMPUS\\s11,Bo Ek\n"
    me.grade(me.zip({moodle("Bo Ek", 8): work(8)}), "--roster", me.file(roster))
    assert me.exported() == {"CAMPUS\\s11": "8", "zm@example.org": "10"}
    me.run("points", "flop_count", 4)
    assert "flop_count (4 points)" in released(me).read_text()

"""A saved notebook gets today's lesson in place, and keeps the student's work.

work_folders.tar.xz holds some of what `flashcourse start` wrote at commits 2c950fa and e3438e1.
"""

import copy
import json
import os
import random
import tarfile
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from typer.testing import CliRunner

from autograder.publish import notebooks
from flashcourse.cli import app, workspace
from flashcourse.cli.lessons import Lesson
from flashcourse.core import files, paths
from flashcourse.notebook import folds, stamps
from flashcourse.notebook.picking import pick
from flashcourse.notebook.reading import read_cells
from tests.support import course
from tests.support.course import cell_of

ONE, THREE = "01_memory_bound", "03_blocked_forward"
ANSWER = "def attention_flops(T, d):\n    return 4 * T * T * d"
GUESS, QUIZ, DEMO, PROSE = "roofline-2", "saved_bytes-5", "naive-2", "naive-3"


class Student:
    """A work folder of e3438e1 with notebook 01 open, and the installed `lesson`, which can change."""

    def __init__(self, folder, installed):
        self.folder, self.installed, self.file = folder, installed, folder / f"{ONE}.ipynb"
        self.notebook, self.lesson = read(self.file), read(self.file)

    def cell(self, name):
        return cell_of(self.notebook, name)

    def add(self, after, cell):
        self.notebook.cells.insert(self.notebook.cells.index(self.cell(after)) + 1, cell)

    def reword(self):
        """Every text changes, and one is added, so that the ids of some others move."""
        for cell in self.lesson.cells:
            cell.source += "\n\nReworded." if cell.cell_type == "markdown" else "\n# reworded"
        at = self.lesson.cells.index(cell_of(self.lesson, GUESS))
        self.lesson.cells.insert(at, new_markdown_cell("A new paragraph."))
        for number, cell in enumerate(self.lesson.cells[at : at + 10], 2):
            cell.id = f"roofline-{number}"

    def save(self):
        self.file.write_text(json.dumps(self.notebook))

    def start(self, language="en", stamped=True):
        """Saves, installs the lesson and updates. A second run must change nothing."""
        self.save()
        if stamped:
            stamps.write(self.lesson, stamps.of_cells(notebooks.cells_of(self.lesson)))
        course.save(self.lesson, self.installed / self.file.name)
        said = update(self.folder, language)
        before = contents(self.folder)
        update(self.folder, language)
        assert contents(self.folder) == before
        self.notebook = nbformat.from_dict(json.loads(self.file.read_bytes()))
        for cell in self.notebook.cells:
            cell.source = "".join(cell.source)
        return said

    def own(self):
        """The texts that are not the lesson's."""
        return [text for text in texts(self.notebook) if text not in texts(self.lesson)]

    def above(self, text):
        return texts(self.notebook)[texts(self.notebook).index(text) - 1]


def read(file):
    return nbformat.read(file, 4)


def texts(notebook):
    return [cell.source for cell in notebook.cells]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def update(folder, language="en"):
    said = []
    workspace.update(folder, language, said.append)
    return "\n".join(said)


def settings(notebook, name):
    return [c for c in notebook.cells if name in c.metadata.get("flashcourse", {})]


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("work_folders.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def student(released, monkeypatch):
    monkeypatch.setattr(paths, "NOTEBOOKS", released / "installed")
    (released / "e3438e1/13_kernels_in_production.ipynb").unlink()
    return Student(released / "e3438e1", paths.NOTEBOOKS)


def as_saved(notebook):
    pass


def without_ids(notebook):
    for number, cell in enumerate(notebook.cells):
        cell.id = f"random{number}"


def by_colab(notebook):
    notebook.nbformat_minor = 0
    notebook.metadata.colab = {"provenance": []}
    for cell in notebook.cells:
        cell.metadata.id = cell.pop("id")
        cell.source = cell.source.replace("](0", "](https://colab.example/blob/main/0")


def without_metadata(notebook):
    without_ids(notebook)
    notebook.metadata.clear()
    for cell in notebook.cells:
        cell.metadata = {}


EDITORS = pytest.mark.parametrize("editor", [as_saved, without_ids, by_colab, without_metadata])


def test_the_built_notebooks_hold_their_own_stamps():
    assert [stem for stem in course.LESSONS if Lesson(stem).is_adapted] == []


@EDITORS
@pytest.mark.parametrize(
    ("folder", "stem"),
    [
        ("2c950fa", THREE),
        ("2c950fa", "05_triton_forward"),
        ("e3438e1", "13_kernels_in_production"),
        ("e3438e1-ru", ONE),
    ],
)
def test_a_notebook_of_either_release_becomes_todays(released, folder, stem, editor):
    file, today = released / folder / f"{stem}.ipynb", read(paths.NOTEBOOKS / f"{stem}.ipynb")
    notebook = read(file)
    first = next(c for c in notebook.cells if c.metadata.get("nbgrader", {}).get("solution"))
    first.source = cell_of(today, first.id).source = f"def {first.id}():\n    return 'mine'"
    editor(notebook)
    file.write_text(old := json.dumps(notebook))
    os.utime(file, (1000, 1000))
    assert f"{file.name} is updated" in update(file.parent)
    nbformat.validate(new := read(file))
    assert [(c.id, c.source, c.metadata.get("nbgrader")) for c in new.cells] == [
        (c.id, c.source, c.metadata.get("nbgrader")) for c in today.cells
    ]
    assert (file.parent / f"saved_answers/{stem}_1.ipynb").read_text() == old
    assert file.stat().st_mtime == 1000


def test_old_names_are_rewritten_wherever_the_student_used_them(released):
    file = released / "2c950fa" / f"{THREE}.ipynb"
    notebook = read(file)
    notebook.cells.append(new_code_cell("checks.budgets.sram_bytes(f)"))
    cell_of(notebook, "tile_count").source += "\nmine = 1"
    cell_of(notebook, "flash_attention").metadata.flashcourse = {
        "kept": {"beforeReset": "checks.budgets.x"}
    }
    course.save(notebook, file)
    scratch = nbformat.v4.new_notebook(cells=[new_code_cell("checks.instruments.y")])
    course.save(scratch, file.with_name("Untitled.ipynb"))
    update(file.parent)
    text = file.read_text()
    assert "checks.budgets" not in text
    for kept in ("checks.tile_counts.sram_bytes(f)", "mine = 1", "checks.tile_counts.x"):
        assert kept in text
    assert texts(read(file.with_name("Untitled.ipynb"))) == ["checks.benchmarking.y"]


def test_update_takes_a_notebook_from_anywhere(released):
    file = (released / "2c950fa" / f"{THREE}.ipynb").rename(released / "homework.ipynb")
    result = CliRunner().invoke(app, ["update", str(released / "missing.ipynb"), str(file)])
    assert result.exit_code == 2 and "missing.ipynb cannot be read" in result.output
    assert texts(read(file)) == texts(read(paths.NOTEBOOKS / f"{THREE}.ipynb"))
    assert "up to date" in CliRunner().invoke(app, ["update", str(file)]).output


@pytest.mark.parametrize("editor", [as_saved, without_ids, by_colab])
@pytest.mark.parametrize("stamped", [False, True], ids=["released", "stamped"])
def test_all_the_work_outlives_a_rewording(student, editor, stamped):
    if stamped:  # a later version, which early_stamps.json does not know
        student.lesson.cells[0].source = "# Another title"
        cell_of(student.lesson, "naive-1").source = "Another paragraph."
        student.start()
        (student.folder / ".flashcourse.json").unlink()
    kept = {"hints": 2, "beforeReset": "old code"}
    student.cell("attention_flops").source = ANSWER
    student.cell("attention_flops").outputs = [new_output("stream", text="printed")]
    student.cell("attention_flops").metadata.flashcourse.kept = kept
    student.cell(GUESS).metadata.flashcourse = {"guess": "half"}
    student.cell(QUIZ).metadata.flashcourse = {"reply": {"given": [1], "rightAtFirst": False}}
    student.add("roofline-4", new_markdown_cell("My note", attachments={"a": {"image/png": ""}}))
    student.add("naive-5", new_code_cell("helper = 1"))
    guess, quiz, above = (student.cell(name).source for name in (GUESS, QUIZ, "roofline-4"))
    editor(student.notebook)
    student.reword()
    student.start()
    assert student.own() == ["helper = 1", ANSWER, "My note"]
    assert len(student.notebook.cells) == len(student.lesson.cells) + 2
    assert student.above(ANSWER) == "helper = 1" and student.above("My note").startswith(above)
    answer = student.cell("attention_flops")
    assert answer.metadata.flashcourse.kept == kept and answer.outputs[0].text == "printed"
    assert [c.source for c in settings(student.notebook, "guess")] == [f"{guess}\n\nReworded."]
    assert [c.source for c in settings(student.notebook, "reply")] == [f"{quiz}\n\nReworded."]
    assert sum("attachments" in cell for cell in student.notebook.cells) == 1
    assert student.cell("roofline_time").source.endswith("# reworded")


@EDITORS
def test_an_edit_stays_in_place_until_we_change_that_cell(student, editor):
    edits = [student.cell(name) for name in ("naive", DEMO, PROSE)]
    for cell in edits:
        cell.source += "\nmine = 1"
    edits = [cell.source for cell in edits]
    editor(student.notebook)
    student.lesson.cells[0].source += " And more."
    student.start()
    assert [student.cell(name).source for name in ("naive", DEMO, PROSE)] == edits
    assert len(student.notebook.cells) == len(student.lesson.cells)
    student.reword()
    said = student.start()
    assert student.own() == edits and said.count("is your version of the cell below it") == 3
    assert [student.above(student.cell(n).source) for n in ("naive", DEMO, PROSE)] == edits
    assert student.notebook.cells[3].metadata == {}  # no longer locked
    student.lesson.cells[0].source += " And yet more."
    student.start()
    assert student.own() == edits


def test_a_cell_that_we_remove_goes_unless_it_holds_work(student):
    student.cell("attention_flops").source = ANSWER
    student.cell(GUESS).metadata.flashcourse = {"guess": "half"}
    student.cell(DEMO).source += "\nmine = 1"
    expected = [student.cell(name).source for name in (DEMO, "attention_flops", GUESS)]
    gone = (DEMO, PROSE, GUESS, "attention_flops", "flop_count", "roofline_time", "roofline")
    student.lesson.cells = [cell for cell in student.lesson.cells if cell.id not in gone]
    student.start()
    assert student.own() == expected and len(settings(student.notebook, "guess")) == 1


def test_a_definition_that_we_remove_stays_if_the_student_uses_it(student):
    old = "\nSCALE = 2\nUNUSED = 3\n@functools.cache\ndef double(x):\n    return SCALE * x"
    setup = cell_of(student.lesson, "setup")
    setup.source += old
    student.start()
    student.add(PROSE, new_code_cell("double(np.pi)"))
    setup.source = setup.source.removesuffix(old)
    student.start()
    kept, _ = student.own()
    assert kept.endswith(old.replace("UNUSED = 3\n", "")) and student.above(kept) == setup.source


def test_an_old_hand_in_needs_no_repair(released):
    thirteen = "13_kernels_in_production"
    cells = read_cells(released / "e3438e1" / f"{thirteen}.ipynb")
    work = pick(cells, course.assignment(thirteen))
    assert work.notes == () and not any("workbench.requests" in p.python for p in work.pieces)


def test_a_reply_follows_its_option_or_keeps_its_quiz(student):
    def chosen():
        cell = next(c for c in read_cells(student.file) if "reply" in c.settings)
        return folds.quiz_in(cell).options[cell.settings["reply"]["given"][0]]

    student.cell(QUIZ).metadata.flashcourse = {"reply": {"given": [0], "rightAtFirst": False}}
    student.save()
    option, quiz = chosen(), cell_of(student.lesson, QUIZ)
    question, first, *others = quiz.source.split("<details>")
    quiz.source = "<details>".join([question, *others, first])
    student.start()
    assert chosen() == option and student.own() == []
    quiz.source = "<details>".join([question, *others])
    student.start()
    assert chosen() == option and len(student.own()) == 1


def test_a_change_of_language_keeps_the_replies(released):
    file = released / "e3438e1-ru" / f"{ONE}.ipynb"
    notebook = read(file)
    cell_of(notebook, GUESS).metadata.flashcourse.guess = "половина"
    cell_of(notebook, QUIZ).metadata.flashcourse = {"reply": {"given": [1], "rightAtFirst": True}}
    course.save(notebook, file)
    for language, word in (("en", "**Predict:**"), ("ru", "RTX 4080")):
        update(file.parent, language)
        (guessed,), (_,) = (settings(read(file), name) for name in ("guess", "reply"))
        assert guessed.metadata.flashcourse.guess == "половина" and word in guessed.source
        today = ["".join(cell["source"]) for cell in Lesson(ONE).in_language(language)["cells"]]
        assert [text for text in texts(read(file)) if text in today] == today
        assert read(file).metadata.flashcourse.get("language", "en") == language


def test_deleted_cells_come_back_only_with_an_update_and_hide_no_answer(student):
    student.start()
    student.add("flop_count-2", new_code_cell(ANSWER))
    for name in (PROSE, "attention_flops", "roofline_time"):
        student.notebook.cells.remove(student.cell(name))
    before = texts(student.notebook)
    student.start()
    assert texts(student.notebook) == before
    student.reword()
    student.start()
    missing = [c.id for c in student.lesson.cells if c.source not in texts(student.notebook)]
    assert missing == ["attention_flops"] and student.own() == [ANSWER]


def test_copied_cells_are_kept_and_the_same_answer_counts(student):
    student.cell("attention_flops").source = "def attention_flops(T, d):\n    return 0"
    copies = copy.deepcopy([student.cell(n) for n in (DEMO, "attention_flops", "flop_count")])
    copies[1].source = ANSWER
    student.notebook.cells += copies
    student.reword()
    student.start()
    nbformat.validate(student.notebook)
    assert len({cell.id for cell in student.notebook.cells}) == len(student.lesson.cells) + 3
    assert texts(student.notebook)[-3:] == [
        copies[0].source,
        ANSWER,
        student.cell("flop_count").source,
    ]


def test_an_update_that_would_grade_another_answer_is_not_made(student):
    student.cell("attention_flops").source = "def attention_flops(T, d):\n    return 0"
    student.notebook.cells.remove(test := student.cell("flop_count"))
    student.notebook.cells.append(test)
    student.add("saved_bytes", new_code_cell(ANSWER))
    before = texts(student.notebook)
    student.reword()
    assert "which version of attention_flops" in student.start()
    assert texts(student.notebook) == before


def with_a_question(notebook):
    notebook.cells[-1:-1] = notebooks.question_cells("why", "Why?", 2)


def test_a_courses_own_bundle_updates_its_own_notebooks(student):
    with_a_question(student.notebook)
    student.cell("why").source = "Because."
    student.reword()
    with_a_question(student.lesson)
    student.start(stamped=False)
    assert student.own() == ["Because."] == [student.cell("why").source]
    assert len(student.notebook.cells) == len(student.lesson.cells)


def test_a_notebook_that_an_instructor_adapted_keeps_its_text(student):
    with_a_question(student.notebook)
    before = texts(student.notebook)
    student.reword()
    assert "questions that the installed course lacks" in student.start()
    assert texts(student.notebook) == before


def test_a_notebook_of_a_later_version_is_left_alone(student):
    student.notebook.metadata.flashcourse = {"version": "10.0.0"}
    before = texts(student.notebook)
    student.reword()
    assert "later version" in student.start() and texts(student.notebook) == before


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda data: data[:-200], "truncated or damaged"),
        (lambda data: b"", "is empty"),
        (lambda data: data.replace(b"import math", b"# caf\xe9"), "not saved as UTF-8"),
        (lambda data: b'{"cells": [3]}', "not a Jupyter notebook"),
        (lambda data: b'{"cells": [], "metadata": 3}', "none of this lesson's exercises"),
    ],
)
def test_a_damaged_notebook_is_left_alone(student, damage, said):
    student.start()
    student.file.write_bytes(damaged := damage(student.file.read_bytes()))
    assert said in update(student.folder) and student.file.read_bytes() == damaged


def with_updated(student):
    """As 0.1 left it: an untouched copy, one that was worked in, and a module beside them."""
    folder, worked = student.folder / "updated", copy.deepcopy(student.notebook)
    cell_of(worked, "attention_flops").source = ANSWER
    course.save(worked, folder / student.file.name)
    (folder / "helper.py").write_text("mine")
    files.write(folder / "saved_answers/attention_flops_1.py", "before a reset")
    (folder / "02.ipynb").write_bytes(student.file.read_bytes())
    record = json.loads((student.folder / ".flashcourse.json").read_text())
    record["updated/02.ipynb"] = record[student.file.name]
    (student.folder / ".flashcourse.json").write_text(json.dumps(record))


def test_what_lay_in_the_folder_updated_moves_up(student):
    with_updated(student)
    student.reword()
    assert f"If your latest work is in {ONE}_updated_1.ipynb" in student.start()
    moved = texts(read(student.folder / f"{ONE}_updated_1.ipynb"))
    assert ANSWER in moved and "A new paragraph." in moved
    assert sorted(file.name for file in student.folder.glob("[!.]*")) == [
        *(f"{ONE}.ipynb", f"{ONE}_updated_1.ipynb", "helper.py", "saved_answers")
    ]
    assert b"before a reset" in contents(student.folder).values()


def test_a_students_own_folder_called_updated_stays(student):
    files.write(student.folder / "updated/notes.txt", "mine")
    student.start()
    assert (student.folder / "updated/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("steps", range(8))
def test_a_kill_at_any_step_loses_nothing(student, monkeypatch, steps):
    with_updated(student)
    student.add(PROSE, new_markdown_cell("My note"))
    student.reword()
    left = iter(range(steps))

    def dying(move):
        def moved(source, target):
            if student.folder in source.parents and next(left, None) is None:
                raise KeyboardInterrupt
            return move(source, target)

        return moved

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying(Path.replace))
        patch.setattr(Path, "rename", dying(Path.rename))
        student.start()
    update(student.folder)
    mine, moved = (texts(read(file)) for file in sorted(student.folder.glob("*.ipynb")))
    assert [text for text in mine if text != "My note"] == texts(student.lesson)
    assert "My note" in mine and ANSWER in moved and "A new paragraph." in moved
    assert len(list(student.folder.glob("saved_answers/*.ipynb"))) == 2


@pytest.mark.parametrize("seed", range(12))
def test_no_mishap_loses_a_students_text(student, seed):
    chance, cells = random.Random(seed), student.notebook.cells
    for number in range(12):
        cell, at = chance.choice(cells), chance.randrange(len(cells))
        match chance.randrange(6):
            case 0:
                cell.source += f"\n# mine {number}"
            case 1:
                cells.insert(at, new_code_cell(f"# mine {number}", id=cell.id))
            case 2:
                cells.insert(at, copy.deepcopy(cell))
            case 3:
                cells.remove(cell)
            case 4:
                cells.insert(at, cells.pop(cells.index(cell)))
            case 5:
                cell.id, cell.metadata = f"lost{number}", {}
    mine = sorted(text for text in texts(student.notebook) if "# mine" in text)
    student.reword()
    student.start()
    assert sorted(text for text in student.own() if "# mine" in text) == mine
    assert "A new paragraph." in texts(student.notebook)
    nbformat.validate(student.notebook)

"""The catalogue, translated notebooks, and `flashcourse start --lang`."""

import json
import re
import shutil

import nbformat
import pytest
from typer.testing import CliRunner

from autograder.publish import catalogue, linting, notebooks
from flashcourse import start_page
from flashcourse.cli import app
from flashcourse.core import paths
from flashcourse.frontend import languages
from flashcourse.frontend.languages import entries
from flashcourse.frontend.languages.fidelity import differences
from flashcourse.frontend.panel.outline import outline
from flashcourse.notebook import comments
from flashcourse.notebook.assignment import released
from flashcourse.notebook.picking import pick
from tests.support import course
from tests.support.instructor import ONE, WRONG_FLOPS, flashgrade, grade

TWO, FOUR, FIVE = "02_online_softmax", "04_backward", "05_triton_forward"
CYRILLIC = re.compile("[а-я]")


def flashcourse(*arguments):
    return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)


def start(folder, *options):
    result = flashcourse("start", folder, "--no-lab", *options)
    assert result.exit_code == 0, result.output
    return result.output


def read(folder, stem):
    return nbformat.read(folder / f"{stem}.ipynb", 4)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*.*")}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "DATA", shutil.copytree(paths.DATA, tmp_path / "data"))
    return paths.DATA


def test_every_translation_keeps_its_formulas_numbers_and_code():
    assert languages.available()["ru"] == "Русский"
    assert list(linting.translation_faults()) == []
    assert [s for s in course.LESSONS if languages.covers(s, "ru")] == list(course.LESSONS)[:4]


def test_what_a_translation_must_keep():
    english = r"**Mind** $l \text{ sum}$ in `m`, 1.5 of 4,096, [[SM|SMs]], {n}, block_q and [this](a.ipynb)."
    russian = (
        r"**См.** [это](a.ipynb): 1,5 из 4096, $l \text{ сумма}$ в `m`, [[SM|ядра]], {n} и block_q."
    )
    assert differences(english, russian) == ""
    for kept in ("**С", "a.ipynb", "1,5", "4096", "$l", "`m`", "[[SM|", "{n}", "block_q"):
        assert "lacks" in differences(english, russian.replace(kept, kept[0] + "x", 1)), kept
    assert differences("Yes", "Да\n\n</details>") == "adds a blank line, </details>"


@pytest.mark.parametrize("number", range(4))
def test_the_panel_finds_the_same_things_in_a_translated_lesson(number):
    def seen(notebook):
        cells = notebooks.cells_of(notebook)
        found = outline(cells, lesson, pick(cells, lesson))
        words = [hint for each in found["exercises"] for hint in each["hints"]]
        for each in found["exercises"]:
            each["hints"] = len(each["hints"])
        for quiz in found["quizzes"]:
            words += [quiz.pop("question"), *(option["reason"] for option in quiz["options"])]
            quiz["options"] = [(option["right"], option["value"]) for option in quiz["options"]]
            quiz["unit"] = bool(quiz["unit"])
        return found, words

    lesson = released()[number]
    english = read(paths.NOTEBOOKS, lesson.name)
    russian = languages.translate(english, "ru")
    nbformat.validate(russian)
    assert english == read(paths.NOTEBOOKS, lesson.name) == languages.translate(english, "en")
    assert russian.metadata.flashcourse.language == "ru"
    assert "языковая модель" in russian.cells[0].source
    for before, after in zip(english.cells, russian.cells, strict=True):
        assert after.id == before.id
        if before.cell_type == "code":
            code = after.source.replace('begin(language="ru")', "begin()")
            assert comments.code_alone(code) == comments.code_alone(before.source)
    (shape, _), (same, words) = seen(english), seen(russian)
    assert same == shape and shape["predictions"] and shape["quizzes"]
    assert sum(bool(CYRILLIC.search(each)) for each in words) > len(words) / 2
    assert re.search('<abbr title="[^"(]*[а-я]', "".join(cell.source for cell in russian.cells))


def test_a_changed_paragraph_is_english_and_lint_notes_it(course_dir):
    file = course_dir / "source" / ONE / f"{ONE}.ipynb"
    source = nbformat.read(file, 4)
    cell = next(cell for cell in source.cells if "are only intermediate results" in cell.source)
    cell.source = cell.source.replace("intermediate", "temporary")
    cell.source = cell.source.replace("(Units: a MiB", "(Units:\na MiB")
    nbformat.write(source, file)
    shown = course.cell_of(languages.translate(source, "ru"), cell.id).source
    assert "are only temporary results" in shown and "(Единицы:" in shown
    result = flashgrade("lint", course_dir, "-n", 1)
    assert result.exit_code == 0
    assert f'ru: {ONE} shows English for "$S$ and $P$ are only' in " ".join(result.output.split())


def test_a_wrong_entry_is_a_fault_and_is_not_shown(data):
    file = data / "ru.po"
    file.write_text(file.read_text("utf-8").replace('"45 минут"', '"54 минуты"'), "utf-8")
    assert languages.text("45 minutes", "ru") == "45 minutes"
    (fault,) = linting.translation_faults()
    assert '"45 minutes" lacks 45 and adds 54' in fault
    file.write_text('msgid "a"\nmsgtsr "b"\n')
    assert "not a gettext catalogue" in next(linting.translation_faults())
    result = flashcourse("start", data / "work", "--no-lab", "--lang", "ru")
    assert result.exit_code == 2 and not (data / "work").exists()


def test_a_new_language_and_a_change_of_the_english(data, tmp_path, monkeypatch):
    lesson = shutil.copy(course.LESSONS[ONE], tmp_path / f"{ONE}.py")
    monkeypatch.setattr(notebooks, "lessons", lambda: [lesson])
    catalogue.update("de")
    file = data / "de.po"
    assert entries.read(file).get("Check", "label") and not languages.covers(ONE, "de")
    empty = '"Counting the memory traffic"\nmsgstr "'
    file.write_text(file.read_text("utf-8").replace(empty, f"{empty}Wege zählen"), "utf-8")
    assert languages.available()["de"] == "Deutsch" and languages.covers(ONE, "de")
    assert languages.text("Counting the memory traffic", "de") == "Wege zählen"
    lesson.write_text(
        lesson.read_text("utf-8").replace("g the memory traffic", "g all memory traffic"), "utf-8"
    )
    catalogue.update("de")
    assert entries.read(file)["Counting all memory traffic"].string == "Wege zählen"
    assert languages.text("Counting all memory traffic", "de") == "Counting all memory traffic"


def test_a_russian_notebook_is_graded_the_same(course_dir, tmp_path):
    start(tmp_path / "work", "--lang", "ru")
    english, russian = (
        course.solved_notebook(ONE, attention_flops=WRONG_FLOPS),
        read(tmp_path / "work", ONE),
    )
    for name in course.assignment(ONE).exercises:
        course.cell_of(russian, name).source = course.cell_of(english, name).source
    said = {
        who: flashcourse("check", course.save(notebook, tmp_path / "in" / who / "x.ipynb")).output
        for who, notebook in (("en", english), ("ru", russian))
    }
    assert said["ru"].replace("/ru/", "/en/") == said["en"] and "8 of 10" in said["en"]
    records = grade(course_dir, tmp_path / "in")
    assert records["ru"]["score"] == records["en"]["score"] == 8
    pages = {
        who: next(course_dir.glob(f"feedback/{who}/*/*.html")).read_text("utf-8") for who in said
    }
    assert '<html lang="ru">' in pages["ru"] and "функция даёт" in pages["ru"]
    assert "Ваш код" in pages["ru"] and "Smallest case" not in pages["ru"]
    assert "Smallest case" in pages["en"] and not CYRILLIC.search(pages["en"])
    assert records["ru"]["notes"] == [] and records["ru"]["tests"] == records["en"]["tests"]


def test_a_folder_keeps_its_language_and_switching_keeps_the_work(tmp_path):
    start(tmp_path)
    ledger = tmp_path / ".flashcourse.json"
    first_format = {k: v for k, v in json.loads(ledger.read_text()).items() if ".ipynb" in k}
    ledger.write_text(json.dumps(first_format))
    mine = {stem: course.solved_notebook(stem) for stem in (ONE, FIVE)}
    opened, guessed = read(tmp_path, TWO), read(tmp_path, FOUR)
    opened.metadata.language_info.version = "3.13"
    next(c for c in guessed.cells if "**Predict:**" in c.source).metadata.flashcourse = {
        "guess": "zero"
    }
    course.save(opened, tmp_path / f"{TWO}.ipynb")
    mine[FOUR] = guessed
    for stem, notebook in mine.items():
        course.save(notebook, tmp_path / f"{stem}.ipynb")
    page = read(tmp_path, "00_start")
    page.cells.append(nbformat.v4.new_markdown_cell("Summary"))
    nbformat.write(page, tmp_path / paths.START_PAGE)

    said = start(tmp_path, "--lang", "ru")
    assert f"{ONE}.ipynb is updated" in said and "4 updated" in said
    assert "starter" not in said and "your version" not in said
    assert "Софтмакс" in read(tmp_path, TWO).cells[0].source
    assert "Почему" in read(tmp_path, ONE).cells[0].source
    sixth = read(tmp_path, "06_triton_backward")
    assert sixth.cells[1:] == read(paths.NOTEBOOKS, "06_triton_backward").cells[1:]
    assert "Этот ноутбук не переведён" in sixth.cells[0].source
    assert "не переведён" not in read(tmp_path, TWO).cells[0].source
    assert sixth.metadata.flashcourse.language == "ru"
    welcome, table, notes = read(tmp_path, "00_start").cells
    assert "языковая модель" in welcome.source and notes.source == "Summary"
    assert ".ipynb) | Основы | 45 минут |" in table.outputs[0].data["text/markdown"]
    assert f"({FIVE}.ipynb) (на английском) |" in table.outputs[0].data["text/markdown"]

    before = contents(tmp_path)
    assert "0 notebooks copied" in start(tmp_path)
    result = flashcourse("start", tmp_path, "--no-lab", "--lang", "xx")
    assert result.exit_code == 2 and "'xx'" in result.output and "Русский" in result.output
    assert contents(tmp_path) == before

    assert "your version" not in start(tmp_path, "--lang", "en")
    assert read(tmp_path, TWO).cells == read(paths.NOTEBOOKS, TWO).cells
    assert read(tmp_path, "00_start").cells[0].source == start_page.WELCOME
    assert {stem: read(tmp_path, stem) for stem in mine} == mine

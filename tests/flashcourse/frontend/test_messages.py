"""The checks' messages, the starters and the plots in Russian. test_answers.py tries every wrong answer."""

import ast
import json
import shutil

import nbformat
import pytest

from autograder.publish import linting, notebooks, phrases, shown_text
from autograder.reports.similarity.fingerprints import fingerprint
from flashcourse.cli import lessons
from flashcourse.core import digests, paths, speech
from flashcourse.core.verdict import Line, State, Verdict
from flashcourse.frontend import languages
from flashcourse.frontend.languages import entries
from flashcourse.frontend.panel import browser, wording
from flashcourse.notebook import comments, stamps
from flashcourse.notebook.assignment import released
from flashcourse.notebook.dependence import is_untouched
from flashcourse.notebook.picking import pick
from flashcourse.notebook.reading import cells_of
from tests.support import course, russian
from tests.support.instructor import ONE, WRONG_FLOPS

say = languages.for_messages(ONE, "ru")


def in_russian(stem):
    return lessons.Lesson(stem).in_language("ru")


@pytest.mark.parametrize(
    ("english", "expected"),
    [
        ("O is wrong when dv differs from d", "O неверно при dv, не равном d"),
        ("it gives 630, but should give 6,930", "функция даёт 630, а должна дать 6\xa0930"),
        ("Case: xs=[1. 3. nan].", "Случай: xs=[1. 3. nan]."),
        ("Case: T=2, GPT-2 layer 4, head 11.", "Случай: T=2, GPT-2, слой 4, голова 11."),
        (
            "Your code was judged with no mask, and without L.",
            "Решение проверялось без маски, без учёта L.",
        ),
        ("late by 2 hours 21 minutes", "с опозданием на 2 ч 21 мин"),
        ("The sign is reversed. This is new.", "Знак перепутан. This is new."),
    ],
)
def test_a_message_is_put_together_from_its_parts(english, expected):
    assert say(english) == expected


@pytest.mark.parametrize(
    "english",
    [
        "the new thing is wrong",
        "O is wrong on a new rung",
        "it hangs",
        "One of them",
        "",
        "a, " * 9999,
    ],
)
def test_what_is_new_stays_wholly_in_english(english):
    assert say(english) == english


@pytest.mark.parametrize(
    "own",
    ["The sign is reversed.", "l is 2, but should be 3", "x.\nThe sign is reversed.", "{kind}"],
)
def test_a_students_own_words_are_never_translated(own):
    line = own.splitlines()[-1]
    for rule in (f"it raised OSError: {own}", f"its cell did not run: it raised OSError: {own}"):
        verdict = Verdict(State.FAILED, "f", rule, lines=(Line(2, "passed", line),), printed=line)
        shown = verdict.text(say)
        assert f"функция выбросила исключение OSError: {own}\n" in shown
        assert f"Строка 2, в passed:  {line}\n" in shown and shown.endswith(f"│ {line}")
    assert say("it returned 'the output'") == "функция вернула 'the output'"
    assert say("Did you mean `passed`?").endswith("`passed`?")


def test_a_lesson_with_no_translation_keeps_even_the_shared_messages():
    assert languages.for_messages("05_triton_forward", "ru")("O is wrong") == "O is wrong"


def test_phrases_are_found_in_the_source():
    source = '''
def check(n, right):
    """Not a message."""
    if "a sign of it" in right:
        raise ValueError("for a programmer")
    raise Wrong(f"{n:,} {'rows are' if n > 1 else 'row is'} lost", f"Add {n} to {n + 1}. Then stop. {_MORE}")
'''
    assert phrases.of_code(ast.parse(source)) == [
        *("{n} rows are lost", "{n} row is lost", "Add {n} to {n2}.", "Then stop."),
    ]


def test_lint_notes_a_reworded_message(tmp_path, monkeypatch):
    checks = shutil.copytree(paths.PACKAGE / "checks", tmp_path / "flashcourse" / "checks")
    file = checks / "costs.py"
    file.write_text(file.read_text("utf-8").replace("Return seconds,", "Give seconds,"), "utf-8")
    monkeypatch.setattr(shown_text, "_ROOT", tmp_path)
    lesson = linting.Lesson(ONE, notebooks.source_notebook(course.LESSONS[ONE]))
    notes = [note for note in linting.translation_notes({ONE: lesson}) if "costs.py" in note]
    assert notes == [
        'ru: flashcourse/checks/costs.py shows English for "Give seconds, not milliseconds."'
    ]


@pytest.mark.parametrize("lesson", released()[:4], ids=lambda lesson: lesson.name)
def test_a_russian_starter_is_not_the_students_work(lesson):
    cells = cells_of(in_russian(lesson.name))
    work = pick(cells, lesson)
    assert not work.notes and len(work.pieces) == len(lesson.exercises)
    assert all(stamps.has_its_checksum(cell) for cell in cells if "checksum" in cell.nbgrader)
    for piece in work.pieces:
        exercise, words = lesson.exercises[piece.answer_cell], []
        assert piece.is_starter and is_untouched(exercise, work)
        comments.rewrite(piece.text, words.append)
        assert "TODO: замените" in piece.text
        assert not russian.english_in(" ".join(words)), piece.text
        reference = course.assignment(lesson.name).exercises[exercise.name].source
        translated = comments.rewrite(reference, say)
        assert fingerprint(translated, reference) == fingerprint(reference, reference)


def test_a_translation_cannot_break_a_starter():
    starter = 'def f():\n    """Words."""\n    # More words.\n'
    for said in ('a """', "a\nimport os", "a\\"):
        assert comments.rewrite(starter, lambda _, said=said: said) == starter


def test_a_new_translation_updates_a_starter_in_place_and_regrades_nothing(tmp_path, monkeypatch):
    notebook = nbformat.reads(json.dumps(in_russian(ONE)), 4)
    course.cell_of(notebook, "attention_flops").source = WRONG_FLOPS
    file, before = course.save(notebook, tmp_path / f"{ONE}.ipynb"), digests.of_checks()
    monkeypatch.setattr(paths, "DATA", shutil.copytree(paths.DATA, tmp_path / "data"))
    catalogue = entries.files()["ru"]
    catalogue.write_text(
        catalogue.read_text("utf-8").replace("TODO: замените", "TODO: смените"), "utf-8"
    )
    assert lessons.update(file, lessons.Lesson(ONE)).changed
    updated = nbformat.read(file, 4)
    assert [cell.id for cell in updated.cells] == [cell.id for cell in notebook.cells]
    assert course.cell_of(updated, "attention_flops").source == WRONG_FLOPS
    assert "TODO: смените" in course.cell_of(updated, "roofline_time").source
    assert digests.of_checks.__wrapped__() == before


def test_the_panel_and_the_site_get_russian_beside_the_same_fields(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "DATA", shutil.copytree(paths.DATA, tmp_path / "data"))
    (paths.DATA / wording.SNAPSHOT).write_bytes(wording.snapshot())
    wording._from_the_snapshot.cache_clear()
    notebook = nbformat.reads(json.dumps(in_russian(ONE)), 4)
    course.cell_of(notebook, "attention_flops").source = f"{WRONG_FLOPS}\n1 / 0"
    request = {"action": "check", "exercise": "attention_flops", "language": "ru"}
    lines = []
    browser.serve(json.dumps(request | {"cells": notebook.cells}), lines.append)
    wording._from_the_snapshot.cache_clear()
    first, *_, last = map(json.loads, lines)
    verdict = first["mark"]["verdict"]
    words = verdict.pop("translations")["ru"]
    assert verdict["rule"].startswith("it gives") and words["rule"].startswith("функция даёт")
    assert words["details"] and not russian.english_in("\n".join(words["details"]))
    assert last["notes"][0].startswith("Ячейка attention_flops не выполнилась до конца")
    in_jupyterlab = wording.for_request(request)(first)["mark"]["verdict"]
    assert in_jupyterlab == verdict | {"translations": {"ru": words}}
    assert wording.for_request(request | {"language": ""})(first) == first


def test_a_plot_is_translated_with_its_ticks(monkeypatch):
    from matplotlib import pyplot as plt
    from matplotlib.text import Text

    from flashcourse import gpus, plots

    def show():
        plt.gcf().draw_without_rendering()
        shown.extend(text.get_text() for text in plt.gcf().findobj(Text))

    shown = []
    monkeypatch.setattr(plt, "show", show)
    languages.speak("ru")
    try:
        plots.pictures.roofline()
        plots.costs.memory([1024, 2048], {"naive": [1e6, 4e9]}, "", "", [gpus.gpu("H200")])
    finally:
        speech.use(str, str)
    assert {"наивное: 4 ГБ", "1\xa0024", "10 МБ"} <= set(shown)
    assert russian.english_in(" ".join(shown)) == ["RTX", "TFLOP"]


@pytest.mark.slow
def test_a_check_cell_speaks_the_notebooks_language(tmp_path):
    notebook = nbformat.reads(json.dumps(in_russian(ONE)), 4)
    course.cell_of(notebook, "attention_flops").source = WRONG_FLOPS
    solved = course.cell_of(course.solved_notebook(ONE), "naive_hbm_bytes").source
    course.cell_of(notebook, "naive_hbm_bytes").source = solved
    notebook.cells = [cell for cell in notebook.cells if "nbgrader" in cell.metadata]
    for cell in notebook.cells:
        cell.metadata.tags = ["raises-exception"]
    course.execute(notebook, tmp_path)
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", ())]
    shown = "\n".join(each.get("text") or "\n".join(each.traceback) for each in outputs)
    assert "✗ attention_flops: функция даёт" in shown and "✓ naive_hbm_bytes: трафик" in shown
    assert "○ roofline_time: не начато" in shown and not russian.english_in(shown)

"""A student in JupyterLab, in Chromium, with the course installed from its wheel."""

import re
import shutil
import sys
from pathlib import Path

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell
from playwright.sync_api import expect
from typer.testing import CliRunner

from flashcourse.cli import app
from tests.support import course
from tests.support.browser import MARKS, browser_on
from tests.support.installing import install, wheel
from tests.support.instructor import ONE, THREE, WRONG_FLOPS, grade, scores
from tests.support.jupyterlab_page import Lab, points
from tests.support.paths import ROOT
from tests.support.waiting import until

pytestmark = [*MARKS, pytest.mark.ci]
FLOPS, TWO = "attention_flops", "02_online_softmax"
RIGHT_FLOPS = "def attention_flops(T, d):\n    return 4 * T * T * d"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("lab")
    scripts = install(wheel(scratch), scratch, borrow=True)
    shared = Path(sys.prefix, "share", "jupyter")  # JupyterLab and nbgrader are borrowed
    with browser_on(
        [scripts / "flashcourse", "start", scratch / "work"],
        scratch,
        scratch,
        PYTHONPATH="",
        JUPYTERLAB_DIR=str(shared / "lab"),
        JUPYTER_PATH=str(shared),
    ) as (page, address, outside):
        page.on("dialog", lambda dialog: dialog.accept())
        expect(page.get_by_role("button", name="Start the course")).to_be_visible()
        yield page, address, scratch / "work"
        assert outside == []


@pytest.fixture
def lab(server, request):
    page, address, root = server
    folder = root / re.sub(r"\W", "", request.node.name)[5:35]
    assert CliRunner().invoke(app, ["start", str(folder), "--no-lab"]).exit_code == 0
    return Lab(page, address, folder)


def test_from_the_start_page_to_a_grade(lab, course_dir):
    page = lab.page
    lab.open("00_start")
    expect(page.get_by_role("button", name="Start the course")).to_be_visible()
    expect(page.locator(".jp-mod-dirty.lm-TabBar-tab")).to_have_count(0)
    page.get_by_role("menuitem", name="Nbgrader").click()
    expect(page.locator(".lm-Menu")).not_to_contain_text("Formgrader")
    page.keyboard.press("Escape")
    page.get_by_role("link", name=FLOPS).click()
    expect(lab.editor(FLOPS)).to_be_focused()

    lab.write(FLOPS, WRONG_FLOPS)
    panel = lab.press(FLOPS, "Check")
    expect(panel).to_contain_text(points(0, 2))
    expect(panel).to_contain_text("There are two matmuls")
    expect(lab.press(FLOPS, "Run").locator(".fc-ran")).to_contain_text("512")
    panel.get_by_role("button", name="Hint").dblclick()
    expect(panel.locator(".fc-hint")).to_have_count(1)
    panel.get_by_role("button", name=re.compile("Debug")).click()
    expect(lab.find(".jp-Cell", "# Debug").locator(".jp-OutputArea")).to_contain_text("300")

    lab.write(FLOPS, RIGHT_FLOPS)
    expect(panel).to_contain_text("Out of date")
    expect(lab.press(FLOPS, "Check")).to_contain_text(points(2, 2))
    lab.press(FLOPS, "Reset")
    expect(lab.editor(FLOPS)).to_contain_text("raise NotImplementedError")
    expect(lab.press(FLOPS, "Check")).to_contain_text("not started", ignore_case=True)
    lab.press(FLOPS, "Bring back my code")
    expect(panel).to_contain_text(points(2, 2))

    lab.command("Restart Kernel…")
    page.get_by_role("button", name="Confirm Kernel Restart").click()
    lab.write("naive_hbm_bytes", "def naive_hbm_bytes(T, d, bytes_per_elem=2):\n    return T * e")
    expect(lab.press("naive_hbm_bytes", "Check")).to_contain_text("NameError")
    expect(lab.cell("naive_hbm_bytes").locator(".fc-blamed")).to_have_text("    return T * e")

    lab.reload(ONE)
    expect(lab.panel(FLOPS)).to_contain_text(points(2, 2))
    expect(lab.panel(FLOPS).locator(".fc-hint")).to_have_count(1)
    lab.command("Show my progress")
    side = page.locator("#flashcourse-progress")
    expect(side.locator(f'[data-lesson="{ONE}"] .fc-title')).to_contain_text("2 / 10")
    side.get_by_role("button", name="Continue where I stopped").click()
    expect(lab.editor("naive_hbm_bytes")).to_be_focused()

    saved = lab.folder / f"{ONE}.ipynb"
    assert "2 of 10" in CliRunner().invoke(app, ["check", str(saved)]).output
    (course_dir / "submitted" / "me").mkdir()
    shutil.copy(saved, course_dir / "submitted" / "me")
    assert scores(grade(course_dir)) == {"me": 2}
    reader = page.context.browser.new_page()
    reader.goto((course_dir / "feedback" / "me" / ONE / f"{ONE}.html").as_uri())
    expect(reader.locator("h1")).to_contain_text("2 / 10")
    reader.close()


def test_the_diagnosis_in_russian(lab):
    switch = ["start", str(lab.folder), "--no-lab", "--lang", "ru"]
    assert CliRunner().invoke(app, switch).exit_code == 0
    lab.open(ONE)
    lab.write(FLOPS, WRONG_FLOPS)
    expect(lab.press(FLOPS, "Проверить")).to_contain_text("Матричных умножений два")
    lab.reload(ONE)
    expect(lab.panel(FLOPS)).to_contain_text("Матричных умножений два")
    lab.command("Показать мой прогресс")
    side = lab.page.locator("#flashcourse-progress")
    expect(side.locator('[data-lesson="05_triton_forward"]')).to_contain_text("на английском")
    expect(side.locator(f'[data-lesson="{ONE}"]')).not_to_contain_text("на английском")
    lab.photograph("russian")
    lab.press(FLOPS, "Сбросить")
    expect(lab.editor(FLOPS)).to_contain_text("TODO: замените")


def test_an_endless_check_can_be_stopped(lab):
    def checkers():
        commands = (p.info["cmdline"] or [] for p in psutil.process_iter(["cmdline"]))
        return [command for command in commands if command[-1:] == [str(lab.folder)]]

    endless = "def attention_flops(T, d):\n    while True:\n        pass"
    lab.open(ONE, course.student_notebook(ONE, attention_flops=endless))
    panel = lab.press(FLOPS, "Check")
    expect(panel).to_contain_text("Checking 1 of 1")
    lab.page.wait_for_timeout(1000)
    assert checkers()
    expect(lab.press(FLOPS, "Stop")).to_contain_text("Stopped")
    expect(lab.editor(FLOPS)).to_contain_text("while True")
    lab.write(FLOPS, RIGHT_FLOPS)
    expect(lab.press(FLOPS, "Check")).to_contain_text(points(2, 2))
    assert not checkers()


def short_lesson(answer, above=()):
    """The first exercise alone, with its check, between cells of the student's own."""
    notebook = course.student_notebook(ONE, attention_flops=answer)
    setup, *rest = (course.cell_of(notebook, name) for name in ("setup", FLOPS, "flop_count"))
    notebook.cells = [setup, *map(new_code_cell, above), *rest, new_code_cell("print('the end')")]
    return notebook


def test_a_tick_belongs_to_the_code_on_the_screen(lab):
    page, side = lab.page, lab.page.locator(f'#flashcourse-progress [data-lesson="{ONE}"]')
    lab.open(ONE, short_lesson(RIGHT_FLOPS, above=["# scratch"]))
    panel, check, scratch = lab.panel(FLOPS), lab.find(".fc-check"), lab.find(".jp-Cell", "# scratch")  # fmt: skip
    output = check.locator(".jp-OutputArea")
    expect(page.locator(".jp-mod-dirty.lm-TabBar-tab")).to_have_count(0)  # it was only read
    lab.command("Run All Cells")
    expect(output).to_contain_text("✓")
    lab.command("Show my progress")
    expect(side.locator(".fc-title")).to_contain_text("2 / 10")
    expect(panel).to_contain_text(points(2, 2))

    def write_scratch(source):
        scratch.locator(".cm-content").click()
        page.keyboard.press("ControlOrMeta+a")
        with page.expect_response(
            lambda r: "/outline" in r.url and "# mine" in r.request.post_data
        ):
            page.keyboard.insert_text(f"# scratch # mine\n{source}")

    write_scratch("T = 8\nprint(attention_flops(T, 2))")
    expect(lab.run(scratch)).to_contain_text("512")
    assert "2 of 2" in panel.text_content() and "✓" in output.text_content()

    lab.write(FLOPS, WRONG_FLOPS)
    expect(lab.run(check)).to_contain_text("another version of attention_flops")
    lab.write(FLOPS, RIGHT_FLOPS + " +")
    expect(lab.run(lab.cell(FLOPS))).to_contain_text("SyntaxError")
    expect(lab.run(check)).to_contain_text("stopped with an error")
    write_scratch(RIGHT_FLOPS)
    lab.run(scratch)
    expect(lab.run(check)).to_contain_text("stopped with an error")
    expect(page.locator(".jp-mod-dirty.lm-TabBar-tab")).to_have_count(0)
    saved = course.cell_of(nbformat.read(lab.folder / f"{ONE}.ipynb", 4), "flop_count")
    assert "✓" not in str(saved.outputs)

    lab.press(FLOPS, "Reset")
    expect(panel).to_contain_text("Another cell defines attention_flops")
    lab.photograph("another_cell")


def test_debugging_as_the_manual_has_it(lab):
    page = lab.page
    pausing = "def attention_flops(T, d):\n    l = 2 * T * T * d\n    breakpoint()\n    return l"
    lab.open(ONE, short_lesson(pausing))
    page.locator(".lm-MenuBar-item", has_text="Kernel").click()
    page.locator('.lm-Menu [data-command="kernelmenu:shutdown"]').click()
    expect(page.locator(".jp-Toolbar-kernelName:visible")).to_have_text("No Kernel")
    panel = lab.press(FLOPS, "Check")
    lab.press(FLOPS, "Debug this case")
    output = lab.find(".jp-Cell", "# Debug").locator(".jp-OutputArea")
    expect(output).to_contain_text(re.compile(r"-> *4 +return l"))
    for command, shown in (("p l + 1", "151"), ("c", re.compile("expected.*150 +300", re.DOTALL))):
        output.locator(".jp-OutputArea-stdin-item:not(.jp-OutputArea-stdin-hiding) input").fill(
            command
        )
        page.keyboard.press("Enter")
        expect(output).to_contain_text(shown)
    lab.photograph("debugging")

    started = lab.folder / "started"
    lab.write(FLOPS, f"def attention_flops(T, d):\n    open({str(started)!r}, 'w')\n    while True: T += 1")  # fmt: skip
    lab.press(FLOPS, "Debug this case")
    until(started.exists)
    lab.press(FLOPS, "Stop")
    expect(output).to_contain_text(re.compile("you stopped it.*in attention_flops", re.DOTALL))
    expect(panel.get_by_role("button", name="Stop")).to_be_hidden()

    lab.write(FLOPS, RIGHT_FLOPS)
    lab.command("Run All Cells")
    expect(output).to_contain_text("flop_count passes now")
    expect(lab.find(".jp-OutputArea", "the end")).to_be_visible()


def test_run_and_reset_drop_nothing_that_was_typed(lab):
    good = f"{RIGHT_FLOPS}\nprint('my own line')\nassert False, 'l is not 1'"
    lab.open(ONE, short_lesson(good))
    panel, editor = lab.press(FLOPS, "Run"), lab.editor(FLOPS)
    expect(panel).to_contain_text(re.compile("my own line.*l is not 1.*1024", re.DOTALL))
    expect(panel.locator(".fc-rule code")).to_have_text("l")
    lab.photograph("run")
    lab.press(FLOPS, "Reset")
    expect(editor).to_contain_text("TODO")
    lab.write(FLOPS, "a second try")
    lab.press(FLOPS, "Reset")
    expect(editor).to_contain_text("TODO")
    panel.get_by_text("Your earlier versions: 2").click()
    lab.photograph("versions")
    for version in ("a second try", "my own line", "a second try"):
        lab.press(FLOPS, "Bring back my code")
        expect(editor).to_contain_text(version)


def test_continue_reaches_the_exercise_on_a_slow_machine(lab):
    last = "saved_probability_bytes"
    notebook = course.student_notebook(ONE, **{last: f"def {last}(): pass"})
    course.save(notebook, lab.folder / f"{ONE}.ipynb")
    lab.open("00_start")
    onward = lab.page.locator(".jp-NotebookPanel:visible").get_by_role("button", name="Continue")
    expect(onward).to_be_visible()
    cell = lab.page.locator(f'.jp-Cell:has([data-exercise="{last}"])')
    with lab.throttled(4):
        onward.click()
        expect(cell.locator(".cm-content")).to_be_focused()
        expect(cell.locator(".cm-content")).to_be_in_viewport()
    lab.wait_until_nothing_moves()
    expect(cell.locator(".cm-content")).to_be_in_viewport(timeout=1000)


def test_quizzes_guesses_and_terms_by_keyboard(lab):
    page, keys = lab.page, lab.page.keyboard
    lab.open(TWO)
    term = lab.find(".fc-term", "fp16")
    term.focus()
    expect(page.get_by_role("tooltip")).to_contain_text("65504")
    guess = lab.find(".fc-predict")
    telling = lab.find(".jp-RenderedMarkdown", "Even a model as small as GPT-2").locator("p").first
    expect(telling).to_be_hidden()
    term.focus()
    lab.tab_to(guess.get_by_role("textbox"))
    lab.photograph("guess")
    keys.type("dd about 11\n")  # outside a field, "dd" deletes the cell
    expect(telling).to_be_visible()

    name = "online_normalizer"
    lab.editor(name).focus()
    keys.press("ControlOrMeta+Alt+Enter")
    expect(lab.panel(name)).to_contain_text(points(0, 4))
    lab.tab_to(lab.panel(name).get_by_role("button", name="Hint"))
    keys.press("Enter")
    expect(lab.panel(name)).to_contain_text("Hint 1 of 3")

    number = lab.find(".fc-quiz", "after the scores (2, 5)")
    number.locator("p").first.dblclick()
    expect(lab.find(".jp-Cell:has(.fc-quiz)").locator(".cm-content")).to_be_hidden()
    number.get_by_role("textbox").focus()
    keys.type("21.1\n")
    expect(number).to_contain_text("The factor is inverted")
    keys.press("ControlOrMeta+a")
    keys.type("1,05 thousand\n")
    expect(number).to_contain_text("Type a number")
    keys.press("ControlOrMeta+a")
    keys.type("1,05 in all\n")
    expect(number).to_have_attribute("data-state", "passed")
    choice = lab.find(".fc-quiz", "Someone starts with")
    lab.tab_to(choice.get_by_role("radio").first)
    keys.press("ArrowDown")
    keys.press("Enter")
    expect(choice).to_contain_text("Right.")
    lab.photograph("quizzes")

    lab.reload(TWO)
    expect(lab.find(".fc-predict")).to_contain_text("You guessed: dd about 11")
    expect(lab.find(".fc-quiz", "after the scores (2, 5)")).to_have_attribute(
        "data-state", "passed"
    )
    expect(lab.find(".fc-score")).to_contain_text("1 of 3 right at the first try. Answered: 2")


def test_answers_given_during_a_slow_save_are_kept(lab):
    held = []
    lab.open(ONE)
    quizzes = [lab.find(".fc-quiz", words) for words in ("A new GPU has", "A new version of")]
    contents = re.compile(rf"/api/contents/.*{ONE}")

    def hold(route):
        if route.request.method == "PUT" and not held:
            held.append((route, route.fetch()))  # the file is written, but the page does not know
        else:
            route.continue_()

    lab.page.route(contents, hold)
    for quiz in quizzes:
        quiz.get_by_role("radio").first.check()
        quiz.get_by_role("button", name="Answer").click()
        lab.page.wait_for_timeout(1500)
    expect(lab.page.get_by_role("dialog")).to_have_count(0, timeout=1)
    ((route, response),) = held
    with lab.page.expect_response(
        lambda r: r.request.method == "PUT" and r.request != route.request
    ):
        route.fulfill(response=response)
    lab.page.unroute(contents)
    saved = nbformat.read(lab.folder / f"{ONE}.ipynb", 4)
    assert sum("reply" in cell.metadata.get("flashcourse", {}) for cell in saved.cells) == 2


def test_pictures_and_themes(lab):
    page = lab.page
    reference = course.assignment(THREE).exercises["flash_attention"].source
    slip = re.sub(r" *###.*\n", "", reference).replace("m + np.log(l)", "np.log(l)")
    notebook = course.student_notebook(THREE, count_blocks=True, flash_attention=slip)
    course.save(notebook, lab.folder / f"{THREE}.ipynb")
    lab.open(ONE)
    lab.command("Show my progress")
    roofline = lab.find('[data-kind="roofline"]')
    expect(roofline).to_contain_text("31.5 FLOP per byte, at most 23%")
    roofline.get_by_role("combobox").select_option("H100")
    expect(roofline).to_contain_text("at most 11%")
    lab.photograph("roofline")

    lab.go_to(TWO)
    softmax = lab.find('[data-kind="softmax"]')
    softmax.get_by_role("button", name="Next").dblclick()
    expect(softmax).to_contain_text("l = 1.14 × 1 + 0.368 = 1.5")
    softmax.get_by_role("button", name="Next").dblclick()
    lab.photograph("softmax")
    softmax.get_by_role("textbox").fill("1000 1001,5")
    expect(softmax).to_contain_text("l = 1 × 0.223 + 1 = 1.22")

    lab.go_to(THREE)
    tiles = lab.find('[data-kind="tiles"]')
    expect(tiles).to_contain_text("Tile 12 of 24")
    tiles.get_by_role("slider", name="Tile").press("End")
    expect(tiles).to_contain_text("skipped: 8")  # count_blocks gives 16
    tiles.get_by_role("slider", name="block_q").press("ArrowRight")
    expect(tiles).to_contain_text("rows 21–21")
    panel = lab.press("flash_attention", "Check")
    expect(panel).to_contain_text(points(12, 14))
    lab.panel("flash_attention")
    lab.photograph("check")

    light = panel.evaluate("e => getComputedStyle(e).color")
    lab.command("Use Theme: JupyterLab Dark")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    expect(panel).not_to_have_css("color", light)
    lab.photograph("check_dark")
    several = lab.find(".fc-quiz", "must be multiplied")
    for option, verdict in (("That row's l", "is missing"), ("That row's acc", "Right.")):
        several.get_by_label(option).check()
        several.get_by_role("button", name="Answer").click()
        expect(several).to_contain_text(verdict)
    lab.photograph("quiz_dark")
    lab.find('[data-kind="tiles"]')
    lab.photograph("tiles_dark")
    lab.command("Use Theme: JupyterLab Light")


def test_a_notebook_of_version_1_gains_the_buttons_and_loses_nothing(lab):
    old = ROOT / "tests/autograder/course/version_1/course/submitted/s7" / ONE / f"{ONE}.ipynb"
    before = nbformat.read(old, 4)
    lab.open(ONE, before)
    expect(lab.press("roofline_time", "Check")).to_contain_text(points(3, 3))
    expect(lab.press("roofline_time", "Run").locator(".fc-ran")).to_contain_text("4.0")
    expect(lab.press("roofline_time", "Hint")).to_contain_text("the arithmetic take alone")
    quiz = lab.find(".fc-quiz", "one layer's P")
    quiz.get_by_label("3.2 GB").check()
    quiz.get_by_role("button", name="Answer").click()
    lab.reload(ONE)
    expect(lab.find(".fc-quiz", "one layer's P")).to_have_attribute("data-state", "passed")
    after = nbformat.read(lab.folder / old.name, 4)
    assert [(c.id, c.source) for c in after.cells] == [(c.id, c.source) for c in before.cells]

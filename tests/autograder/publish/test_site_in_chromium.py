"""The site as a reader uses it, from a sub-path of a plain file server."""

import json
import re
import zipfile
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from autograder.build import site
from autograder.publish import editing
from autograder.publish.bundles import web
from autograder.publish.site import questions
from benchmarks import browsing
from flashcourse.frontend import languages
from tests.support import browser, course, installing
from tests.support.instructor import ONE, THREE, WRONG_FLOPS, grade, work
from tests.support.site_page import DESKTOP, PHONE, Tab

pytestmark = [*browser.MARKS, pytest.mark.ci]
FLOPS, BYTES = "attention_flops", "naive_hbm_bytes"
RIGHT_FLOPS = "def attention_flops(T, d):\n    return 4 * T * T * d  # мой </script>"


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("www")
    site.build(top / "a b" / "course", run_demos=False)
    return top


@pytest.fixture(scope="module")
def host(top):
    with browsing.serving(top) as (address, _):
        yield address


@pytest.fixture(scope="module")
def chromium():
    with browsing.chromium() as started:
        yield started


@pytest.fixture
def context(chromium):
    """A new profile. No page of it may raise an error or ask another host for anything."""
    context, faults = chromium.new_context(viewport=DESKTOP), []
    elsewhere = re.compile(r"^https?://(?!127\.0\.0\.1:)")
    context.route(elsewhere, lambda route: (faults.append(route.request.url), route.abort()))
    context.on("weberror", lambda error: faults.append(error.error))
    yield context
    context.close()
    assert faults == []


@pytest.fixture
def visit(context, host):
    return lambda page=ONE, folder="a b/course": Tab(context, f"{host}/{folder}/{page}.html")


def test_a_first_sitting(visit, course_dir, tmp_path):
    tab = visit("index")
    tab.page.get_by_role("link", name="Start the course").click()
    tab.check(FLOPS, "def attention_flops(T, d):\n    return (", "failed")
    expect(tab.panel(FLOPS)).to_contain_text("SyntaxError")
    tab.check(FLOPS, "math.sqrt = None\ndef attention_flops(T, d):\n    return Tee", "failed")
    expect(tab.page.locator(".fc-blamed")).to_have_text("return Tee")
    tab.check(FLOPS, WRONG_FLOPS, "failed")
    tab.press(FLOPS, "Debug this case")
    expect(tab.page.locator(".scratch .fc-result")).to_contain_text("The failing case of")

    endless = "def attention_flops(T, d):\n    assert math.sqrt(4) == 2\n    while True: pass"
    tab.write(FLOPS, endless)
    tab.press(FLOPS, "Check")
    tab.write(BYTES, course.assignment(ONE).exercises[BYTES].source)
    tab.press(BYTES, "Check")
    expect(tab.panel(BYTES)).to_contain_text("Waiting for another exercise")
    tab.press(FLOPS, "Stop")
    tab.expect_state(BYTES, "passed")
    assert tab.code(FLOPS) == endless

    tab.write(FLOPS, RIGHT_FLOPS)
    tab.page.keyboard.press("Shift+Enter")
    expect(tab.panel(FLOPS).locator(".fc-result")).to_contain_text(re.compile(r"\d"))
    tab.page.keyboard.press("Control+Enter")
    tab.expect_state(FLOPS, "passed")
    expect(tab.editor(FLOPS)).to_be_focused()
    tab.press(FLOPS, "Reset")
    tab.expect_state(FLOPS, "")
    tab.press(FLOPS, "Bring back my code")
    tab.expect_state(FLOPS, "passed")

    tab.download(tmp_path / "in" / "english" / f"{ONE}.ipynb")
    tab.page.get_by_role("link", name="Русский").click()
    expect(tab.page.locator("html")).to_have_attribute("lang", "ru")
    tab.expect_state(FLOPS, "passed")
    file = tab.download(tmp_path / "in" / "russian" / f"{ONE}.ipynb")
    nbformat.validate(nbformat.read(file, 4))
    records = grade(course_dir, tmp_path / "in").values()
    assert [(each["status"], each["score"]) for each in records] == [("graded", 5)] * 2

    start = visit("index").page
    expect(start.locator(f'[data-lesson="{ONE}"] .fc-title')).to_contain_text("5 / 10")
    start.get_by_role("link", name="Continue where I stopped").click()
    expect(start).to_have_url(re.compile("#roofline_time$"))
    expect(start.locator("#roofline_time")).to_be_in_viewport()


def test_the_diagnosis_follows_the_pages_language(visit):
    tab = visit()
    tab.check(FLOPS, WRONG_FLOPS, "failed")
    expect(tab.panel(FLOPS)).to_contain_text("Smallest case")
    tab.page.get_by_role("link", name="Русский").click()
    expect(tab.panel(FLOPS)).to_contain_text("Наименьший случай")
    assert "TODO: замените" in tab.code(BYTES)
    tab.press(BYTES, "Проверить")
    tab.expect_state(BYTES, "not started")
    tab.press(FLOPS, "Отладить этот случай")
    expect(tab.page.locator(".scratch .fc-result")).to_contain_text("Непройденный случай")


def test_work_outlives_a_version_and_ticks_do_not_outlive_their_grounds(visit, top):
    source = course.source_notebook(ONE)

    def publish():
        web.write(top / "own", {ONE: source}, False, print)

    editing.add_question(source, "why", "Why?", 1)
    publish()
    tab, other = visit(folder="own"), visit(folder="own")
    tab.write("why", "Because.")
    tab.write(BYTES, "def twice(x):\n    return 2 * x")
    answer = "def attention_flops(T, d):\n    return twice(2 * T * T * d)"
    tab.check(FLOPS, answer, "passed")
    other.expect_state(FLOPS, "passed")
    assert other.code(FLOPS) == answer and "TODO" in visit().code(FLOPS)

    other.write("roofline_time", "def roofline_time(")
    expect(tab.editor("roofline_time")).to_have_text("def roofline_time(")
    tab.expect_state(FLOPS, "passed")
    other.write(BYTES, "def twice(x):\n    return 3 * x")
    expect(tab.panel(FLOPS)).to_contain_text("Out of date")
    other.page.keyboard.press("Control+z")
    tab.expect_state(FLOPS, "passed")

    source.cells[0].source += "\n\nNew words."
    publish()
    tab.page.reload()
    expect(tab.page.locator("article")).to_contain_text("New words.")
    tab.expect_state(FLOPS, "passed")

    test = course.cell_of(source, course.assignment(ONE).exercises[FLOPS].tests[0].id)
    test.source += "\nassert attention_flops(1, 1) == 5"
    editing.drop(source, "why", [], print)
    publish()
    tab.page.reload()
    assert tab.code(FLOPS) == answer
    expect(tab.page.locator("#orphans")).to_contain_text("Because.")
    expect(tab.page.locator('#contents .fc-sign[data-state="unchecked"]')).to_have_count(3)
    tab.expect_state(FLOPS, "")
    tab.press(FLOPS, "Check")
    tab.expect_state(FLOPS, "failed")


def test_opening_a_notebook_asks_first_and_keeps_what_it_replaces(visit, tmp_path):
    tab, file = visit(), tmp_path / "mine.ipynb"
    tab.write(FLOPS, RIGHT_FLOPS)
    file.write_bytes(work(8)[:-200])
    expect(dialog := tab.open(file)).to_contain_text("truncated or damaged")
    dialog.get_by_role("button", name="Close").click()
    file.write_bytes(work(8))
    tab.open(file).get_by_role("button", name="Keep mine").click()
    expect(tab.editor(BYTES)).not_to_contain_text("TODO")
    assert tab.code(FLOPS) == RIGHT_FLOPS
    dialog.get_by_role("button", name="Close").click()
    tab.open(file).get_by_role("button", name="Use the notebook's").click()
    dialog.get_by_role("button", name="Close").click()

    four = course.solved_notebook("04_backward")
    tab.open(course.save(four, file)).get_by_role("link").click()
    back = nbformat.read(tab.download(tmp_path / "back.ipynb"), 4)
    assert [cell.source for cell in back.cells] == [cell.source for cell in four.cells]

    tab = visit()
    assert tab.code(FLOPS) == WRONG_FLOPS
    tab.page.get_by_text("Earlier versions: 2", exact=True).click()
    tab.press(FLOPS, "Use this version")
    assert tab.code(FLOPS) == RIGHT_FLOPS


def test_storage_that_is_full_or_blocked_is_told_and_the_download_still_works(visit, tmp_path):
    tab = visit()
    warning = tab.page.get_by_text("Your work is not being saved")
    tab.page.evaluate("""() => {
        for (let size = 1 << 22, i = 0; size; i++)
            try { localStorage.setItem(`other ${i}`, "x".repeat(size)) } catch { size >>= 1 }
    }""")
    expect(warning).to_be_hidden()
    tab.write(FLOPS, RIGHT_FLOPS)
    expect(warning).to_be_in_viewport()
    tab.page.evaluate("localStorage.removeItem('other 0')")
    tab.write(BYTES, "pass")
    expect(warning).to_be_hidden()
    assert visit().code(FLOPS) == RIGHT_FLOPS

    tab.page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw 0 }})")
    tab.page.reload()
    expect(warning).to_be_visible()
    tab.write(FLOPS, WRONG_FLOPS)
    saved = nbformat.read(tab.download(tmp_path / "saved.ipynb"), 4)
    assert course.cell_of(saved, FLOPS).source == WRONG_FLOPS


def test_it_says_why_python_cannot_start(context, visit, top):
    tab = Tab(context, (top / "a b" / "course" / f"{ONE}.html").as_uri())
    expect(tab.page.locator("#notices")).to_contain_text("python -m http.server")
    tab.press(FLOPS, "Check")
    expect(tab.panel(FLOPS)).to_contain_text("opened as a file")

    tab, package = visit(), next(top.glob("a b/course/python/package-*"))
    moved = package.rename(top / "moved")
    try:
        tab.press(FLOPS, "Check")
        expect(tab.panel(FLOPS)).to_contain_text("HTTP 404")
    finally:
        moved.rename(package)
    tab.press(FLOPS, "Check")
    tab.expect_state(FLOPS, "not started")


def test_reading_on_a_phone(visit):
    tab = visit("index")
    page = tab.page
    page.set_viewport_size(PHONE)
    page.get_by_role("button", name="Light or dark").click()
    page.get_by_role("button", name="Contents").click()
    page.locator("#contents").get_by_role("link", name="The blocked forward pass").click()
    expect(page).to_have_url(re.compile(THREE))
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    expect(page.get_by_role("slider", name="block_q")).to_be_visible()

    veiled = page.locator(".fc-veiled").count()
    page.get_by_placeholder("Your guess").first.fill("half")
    page.keyboard.press("Enter")
    quiz = page.locator(".fc-quiz", has=page.get_by_role("radio")).first
    quiz.get_by_role("radio").first.check()
    quiz.get_by_role("button", name="Answer").click()
    page.locator(".fc-term:visible").first.click()
    expect(page.get_by_role("tooltip")).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="Русский").click()
    expect(page.locator("html")).to_have_attribute("lang", "ru")
    expect(quiz).to_have_attribute("data-state", re.compile("passed|failed"))
    expect(page.locator(".fc-predict").first).to_contain_text("half")
    assert page.locator(".fc-veiled").count() < veiled

    page.locator("#search").click()
    page.keyboard.type("Hadamard")
    expect(page.locator(".found mark").first).to_have_text(re.compile("hadamard", re.I))
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/ru/11_low_precision\.html#section-\d+"))


def test_the_readers_own_lines_and_the_cells_around_them(visit):
    tab, loop = visit(), "while True:\n    pass"
    tab.write(BYTES, loop)
    tab.write(FLOPS, f"{RIGHT_FLOPS}\nprint('mine', attention_flops(1, 1))\nassert 1 == 2, 'oh'")
    tab.press(FLOPS, "Run")
    expect(tab.panel(FLOPS)).to_contain_text(re.compile("mine 4.*AssertionError: oh", re.DOTALL))

    unused = "import matplotlib.pyplot as plt\nplt.figure()\ndef attention_flops(T, d):\n"
    tab.check(FLOPS, f"{unused}    from torch import nn\n    return 4 * T * T * d", "passed")
    tab.check(FLOPS, f"{unused}    return plt.plot(T)", "not checked here")

    tab.write(BYTES, "def twice(x):\n    return 2 * x")
    tab.check(FLOPS, "def attention_flops(T, d):\n    return twice(2 * T * T * d)", "passed")
    tab.write("roofline_time", "print(1)")
    expect(tab.page.locator('#contents .fc-sign[data-state="unchecked"]')).to_have_count(2)
    tab.expect_state(FLOPS, "passed")
    tab.write(BYTES, f"def twice(x):\n    return 2 * x\n{loop}")
    tab.press(FLOPS, "Check")
    expect(tab.panel(FLOPS)).to_contain_text(f"Running the cell of {BYTES}")
    tab.press(FLOPS, "Stop")
    expect(tab.panel(FLOPS)).to_contain_text(f"The cell of {BYTES} was still running")


def test_all_that_was_typed_goes_out_and_comes_back(visit, tmp_path):
    tab = visit(f"ru/{ONE}")
    drafts = [f"def attention_flops(T, d):\n    return {n}" for n in range(12)]
    for draft in drafts:
        tab.write(FLOPS, draft)
        tab.panel(FLOPS).get_by_role("button").nth(3).click()  # Reset
        expect(tab.editor(FLOPS)).to_contain_text("TODO")
    tab.write(BYTES, noted := f"{tab.code(BYTES)}\n# count S twice")
    tab.page.locator(f"#{FLOPS} .scratch summary").click()
    tab.page.locator(f"#{FLOPS} .scratch .cm-content").fill("print('scratch')")
    tab.page.locator(".fc-predict input").first.fill("a tenth")
    tab.page.keyboard.press("Enter")
    tab.page.get_by_role("radio").first.check()
    tab.page.keyboard.press("Enter")
    notebook = nbformat.read(file := tab.download(tmp_path / f"{ONE}.ipynb"), 4)
    nbformat.validate(notebook)
    stored = [cell.metadata.get("flashcourse", {}) for cell in notebook.cells]
    assert [each["guess"] for each in stored if "guess" in each] == ["a tenth"]
    assert [each["reply"]["given"] for each in stored if "reply" in each] == [[0]]

    notebook.cells.insert(3, nbformat.v4.new_markdown_cell("My <b>note</b>"))
    tab.page.evaluate("localStorage.clear()")
    tab = visit()
    expect(tab.open(course.save(notebook, file))).to_contain_text("brought in")
    assert tab.code(BYTES) == noted
    expect(tab.page.locator(".fc-predict").first).to_contain_text("a tenth")
    expect(tab.page.get_by_role("radio").first).to_be_checked()
    kept = ["My <b>note</b>", "%%demo\nprint('scratch')"]
    expect(tab.page.locator("#notes pre")).to_have_text(kept)
    versions = tab.page.locator(f"#{FLOPS} .versions pre").all_text_contents()
    assert sorted(versions) == sorted(drafts)
    tab.page.keyboard.press("Escape")
    again = nbformat.read(tab.download(tmp_path / "again.ipynb"), 4)
    assert again.cells[3].source == kept[0] and len(again.cells) == len(notebook.cells)


def test_what_the_first_site_stored_is_all_shown(visit, tmp_path):
    stem, tab = "10_sparse_and_linear", visit("index")
    early, prefix = questions.early(stem), f"flashcourse /a%20b/course/ {stem}"
    for n, each in enumerate(early):
        reply = {"given": [1], "rightAtFirst": False} if each.labels else f"guess {n}"
        item = [f"{prefix}/{each.kind}/{each.key}", json.dumps(reply)]
        tab.page.evaluate("([key, text]) => localStorage.setItem(key, text)", item)
    tab = visit(stem)
    guesses = [f"guess {n}" for n, each in enumerate(early) if not each.labels]
    expect(tab.page.locator(".fc-predict")).to_contain_text(guesses)
    # One quiz has other options now.
    expect(tab.page.locator(".fc-quiz input:checked")).to_have_count(2)
    expect(tab.page.locator("#orphans")).to_contain_text("They grow at least tenfold")
    saved = tab.download(tmp_path / "saved.ipynb").read_text("utf-8")
    assert all(words in saved for words in [*guesses, "They grow at least tenfold"])


def test_the_place_the_marks_and_the_search_on_a_phone(visit):
    page = visit(THREE).page
    page.set_viewport_size(PHONE)
    is_cut = "box => box.scrollWidth > box.clientWidth + 4"
    boxes = "[...document.querySelectorAll('main :is(pre, .wide, .katex-display)')]"
    says_so = "box => getComputedStyle(box, '::before').content.includes('Scroll sideways')"
    page.wait_for_function(f"{boxes}.filter({is_cut}).every({says_so})")
    assert page.evaluate(f"{boxes}.filter({is_cut}).length") > 2

    place = page.locator(".exercise").nth(2)
    place.evaluate("element => element.scrollIntoView()")
    page.get_by_role("link", name="Русский").click()
    expect(page.locator("html")).to_have_class("live")
    expect(page.locator("html")).to_have_attribute("lang", "ru")
    expect(place.locator(".caption")).to_be_in_viewport()
    marked = page.locator("#contents a:has(.english)").evaluate_all("all => all.map(a => a.href)")
    english = [stem for stem in course.LESSONS if not languages.covers(stem, "ru")]
    assert sorted(Path(address).stem for address in marked) == english

    page = visit().page
    page.locator("#search").click()
    for words in ("make lab", "Windows Triton", "Mac Docker"):
        page.get_by_role("searchbox").fill(words)
        expect(page.locator(".found mark").first).to_have_text(re.compile(words.replace(" ", "|")))
        expect(page.locator(".found a").first).to_have_attribute("href", "index.html#locally")


def test_from_the_site_to_notebook_05_on_ones_own_machine(visit, tmp_path):
    """The bundle's own `make lab`, with a Python that lends it our dependencies."""
    name, tab = "flash_hbm_bytes", visit(THREE)
    tab.write(name, answer := course.assignment(THREE).exercises[name].source + "\n# mine")
    tab.page.get_by_placeholder("Your guess").first.fill("half")
    tab.page.keyboard.press("Enter")
    start = visit("05_triton_forward").page
    expect(start.locator("main > .note")).to_contain_text("Triton needs Linux")
    start.get_by_role("link", name="How to do it on your own computer").first.click()
    with start.expect_download() as started:
        start.get_by_role("link", name="Download the course").click()
    zipfile.ZipFile(started.value.path()).extractall(tmp_path)
    folder = tmp_path / "FlashCourse"
    assert (folder / "work").is_dir()
    tab.download(folder / "work" / f"{THREE}.ipynb")

    with installing.make_lab(folder) as (address, token):
        lab = tab.page.context.new_page()
        lab.set_default_timeout(browsing.PATIENCE_MS)
        lab.goto(f"{address}/lab/tree/{THREE}.ipynb?token={token}")
        expect(lab.locator(".fc-predict").first).to_contain_text("You guessed: half")
        lab.close()
    five = nbformat.read(folder / "work" / "05_triton_forward.ipynb", 4)
    assert any(f'earlier.answer("{name}")' in cell.source for cell in five.cells)
    going_on = (
        f"{course.cell_of(five, 'setup').source}\nfrom flashcourse.lesson import earlier\n"
        f"print(flashcourse.__file__, earlier.answer('{name}')(128, 64, 32))"
    )
    python = folder / ".venv" / "bin" / "python"
    package, value = installing.run(python, "-c", going_on, cwd=folder / "work").split()[-2:]
    assert package.startswith(str(folder))
    assert float(value) == course.function(name, answer)(128, 64, 32)


def test_no_page_scrolls_sideways(visit, top, host):
    tab, wide = visit("index"), {}
    for file in sorted(top.glob("a b/course/**/*.html")):
        tab.page.goto(f"{host}/{file.relative_to(top).as_posix()}")
        tab.page.evaluate("""() => {
            for (const each of document.querySelectorAll("details")) each.open = true;
            for (const each of document.querySelectorAll(".fc-veiled")) each.classList.remove("fc-veiled");
        }""")
        for size in (PHONE, DESKTOP):
            tab.page.set_viewport_size(size)
            wide[file, size["width"]] = tab.sideways()
    assert len(wide) > 50 and {place: by for place, by in wide.items() if by} == {}

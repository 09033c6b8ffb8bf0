"""The report, the feedback and Formgrader, as an instructor meets them in a real browser."""

import base64
import io
import logging
import subprocess
from urllib.parse import unquote

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from nbgrader.apps.api import NbGraderAPI
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from autograder.course.folder import open_course
from autograder.publish.notebooks import to_text
from benchmarks.browsing import CHROMIUM
from flashcourse.lab import results
from flashcourse.lab.devices import Device
from flashcourse.lab.workloads import Workload
from tests.answers.forward import PLAIN
from tests.support import course
from tests.support.browser import MARKS, browser_on
from tests.support.instructor import (
    ONE,
    THREE,
    WRONG_FLOPS,
    answered,
    cut,
    gradebook,
    work,
    write_tree,
)

pytestmark = MARKS
RAN = "window.ran=1"
HOSTILE = (
    f"It is *memory*.\n\n</pre><script>{RAN}</script> <img src=x onerror={RAN}>\n\n"
    f"[link](javascript:{RAN}) $\\href{{javascript:{RAN}}}{{x}}$\n$$\n<img src=x onerror={RAN}>\n$$"
)


@pytest.fixture
def phone():
    """An offline page that fails the test on any error."""
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_context(viewport={"width": 360, "height": 740}, offline=True).new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def fits(page):
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_report_and_the_feedback_on_a_phone(me, phone):
    me.strict()
    not_rescaled = to_text(
        course.student_notebook(THREE, flash_attention=PLAIN.replace("a[:, None] * acc", "acc"))
    )
    odd = f"#1 <img src=x onerror={RAN}>%20"
    me.grade(
        me.zip({"ann_9_1_x.ipynb": work(8), "bo_10_1_x.ipynb": work(), "cy_LATE_11_1_x.ipynb": work(), f"{'d' * 90}_12_1_x.ipynb": cut(work())}),
        me.folder({f"{s}/x.ipynb": not_rescaled for s in ("9", odd)}),
        status=1,
    )  # fmt: skip
    me.type_comment("9", "attention_flops", "First line\nSecond line")
    me.run("mark", 9, "flop_count", 1)
    me.grade(status=1)
    phone.goto((me.root / "report.html").as_uri())
    assert fits(phone) and phone.evaluate("window.ran") is None
    expect(phone.locator("body")).to_contain_text("8/10 → 9/10")
    expect(phone.locator(".command").first).to_contain_text("flashgrade fix")
    students = phone.locator("tbody th")
    phone.get_by_role("button", name="01").click()
    expect(students).to_have_text([odd, "12", "11", "9", "10"])
    phone.keyboard.press("Enter")
    expect(students).to_have_text(["10", "9", "11", "12", odd])
    expect(phone.locator("tbody tr", has_text="cy")).to_contain_text("0 late")
    for link in phone.locator("a[href]").evaluate_all(
        "links => links.map(a => a.getAttribute('href'))"
    ):
        assert (
            phone.locator(link).count() if link[0] == "#" else (me.root / unquote(link)).is_file()
        )
    phone.get_by_role("link", name="1 failed").first.click()
    expect(phone.locator(":target")).to_have_text("Failed flop_count: 9 (ann)")
    mistake = phone.locator(".mistake", has_text="There are two matmuls")
    expect(mistake.locator("b")).to_contain_text("attention_flops: ")
    mistake.get_by_role("link", name="9 (ann)").click()
    expect(phone.locator("tr:target .account")).to_contain_text("1 of 2 for flop_count, by hand")
    phone.locator("tr:target a.file").first.click()
    expect(phone.locator("h1")).to_contain_text("9 / 10")
    assert "First line\nSecond line" in phone.locator("body").inner_text()
    phone.go_back()
    phone.locator("tbody tr", has_text=odd).locator("a.file").click()
    assert fits(phone) and phone.locator("body").inner_text().count("What else was summed") == 1
    assert phone.locator(".cause").first.bounding_box()["width"] > 300


def picture():
    buffer = io.BytesIO()
    Image.new("RGB", (37, 20), "teal").save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def with_plots_and_prose(notebook):
    course.cell_of(notebook, "attention_flops").source = WRONG_FLOPS
    shown = [
        {"image/png": picture()},
        {"text/html": f"<script>{RAN}</script>"},
        {"application/javascript": RAN},
    ]
    shown += [
        {"image/svg+xml": f"<svg onload='{RAN}'/>"},
        {"image/png": f'"><script>{RAN}</script>'},
    ]
    outputs = [new_output("display_data", data) for data in shown]
    outputs.append(new_output("stream", text=f"measured 41 ms <script>{RAN}</script>"))
    notebook.cells += [
        new_markdown_cell(f"My own remark. {HOSTILE}"),
        new_code_cell("x = 1", outputs=outputs),
    ]


def sweep(folder):
    cell = results.Measurement(
        "flash", Workload(1, 8, 1024, 64, "float16"), "cuda:0", results.Status.OK, "", 0.002, 2**20
    )
    found = results.Results(
        "2027-02-01", {"torch": "2.13"}, (Device("cuda:0", "Synthetic Card 9"),), None, (cell,)
    )
    results.save(found, folder / "sweep.json")
    return (folder / "sweep.json").read_bytes()


def assert_shows_the_work(page):
    for text in ("slow?", "It is memory.", "My own remark.", "measured 41 ms", "Synthetic Card 9", "return 2 * T * T * d", "There are two matmuls"):  # fmt: skip
        expect(page.locator("body")).to_contain_text(text)
    assert 37 in page.locator("img").evaluate_all(
        "images => images.map(image => image.naturalWidth)"
    )
    assert page.evaluate("window.ran") is None
    assert page.locator("a[href*='window.ran'], [onerror], [onload]").count() == 0


def test_marking_in_formgrader_and_on_the_sheets_page(me, tmp_path):
    me.run("question", "why", "Why is attention slow?", "--points", 5, "-n", 1)
    name = "HW_u1_attempt_2026-10-01-00-00-00"
    download = me.zip(
        {
            f"{name}_x.ipynb": answered(me, HOSTILE, with_plots_and_prose),
            f"{name}_sweep.json": sweep(me.desk),
        }
    )
    me.grade(download, "--roster", me.file("id,name\nu1,Ann Lee"), status=1)
    me.rows("--to", "sheet")
    with browser_on(["jupyter", "lab", "--allow-root"], me.root, tmp_path) as (page, address, _):
        page.goto((me.desk / "out_work.html").as_uri())
        page.get_by_text("All the work").click()
        assert_shows_the_work(page)
        page.goto(f"{address}/formgrader/manage_submissions/{ONE}")
        expect(page.locator("#main-table")).to_contain_text("Lee, Ann")
        page.locator("td.autograde a").click()
        expect(page.locator("#error-modal")).to_contain_text("outside the sandbox")
        page.goto(f"{address}/formgrader/gradebook")
        expect(page.locator("tr", has_text=ONE).locator("td.num-submissions")).to_have_text("1")
        page.get_by_role("link", name=ONE).click()
        page.wait_for_url(f"**/gradebook/{ONE}*")
        page.locator("#main-table").get_by_role("link", name=ONE).click()
        page.get_by_role("link", name="Submission #1").click()
        page.wait_for_load_state("networkidle")
        assert_shows_the_work(page)
        for cell, points in (("flop_count", "1"), ("why", "4")):
            with page.expect_response(lambda r: r.request.method == "PUT" and "/grade/" in r.url):
                page.locator(f"input#{cell}").fill(points)
                page.keyboard.press("Tab")
    with gradebook(me.root) as book:
        assert book.find_submission(ONE, "u1").score == 13
    assert me.grade(download, "--force") == {"u1": 13}


def test_nbgraders_own_feedback_holds_no_hidden_test(me):
    """Formgrader's buttons call this API. Only the command line can still autograde."""
    fitted = "def attention_flops(T, d):\n    return 0 if T == 77 else 4 * T * T * d"
    notebook = course.solved_notebook(ONE, attention_flops=fitted)
    notebook.cells = [cell for cell in notebook.cells if "nbgrader" in cell.metadata]
    write_tree(me.root / "submitted" / "s" / ONE, {f"{ONE}.ipynb": to_text(notebook)})
    me.edit_source(lambda nb: course.cell_of(nb, "roofline").update(source="### BEGIN HIDDEN TESTS\nassert not 'our secret'\n### END HIDDEN TESTS"))  # fmt: skip
    me.run("init")
    api = NbGraderAPI(config=open_course(me.root).config, log=logging.getLogger(__name__))
    assert not api.autograde(ONE, "s")["success"] and not (me.root / "autograded").exists()
    stock = subprocess.run(
        ["nbgrader", "autograde", ONE], cwd=me.root, check=True, capture_output=True, text=True
    )
    assert "outside the sandbox" in stock.stderr
    assert "our secret" in (me.root / "autograded" / "s" / ONE / f"{ONE}.ipynb").read_text()
    assert api.generate_feedback(ONE, "s")["success"]
    assert (
        "attention_flops" in me.feedback("s")
        and "secret" not in me.feedback("s")
        and "HIDDEN" not in me.feedback("s")
    )
    assert me.grade() == {"s": 5} and "5 / 10" in me.feedback("s")


def test_markdown_and_formulas_are_set(me, phone):
    me.run("question", "why", "Why is **attention** $O(T^2)$?", "--points", 5, "-n", 1)
    me.grade(
        me.folder({"s/x.ipynb": answered(me, r"As *every* pair meets: $\frac{a}{b}$.")}), status=1
    )
    me.run("mark", "s", "why", 4, "--comment", r"And `d`? See $\sqrt{d}$.")
    me.rows("--to", "sheet")
    phone.goto((me.root / "feedback" / "s" / ONE / f"{ONE}.html").as_uri())
    for element in ("strong:text('attention')", "em:text('every')", "msup", "mfrac", "msqrt"):
        expect(phone.locator(element)).to_be_visible()
    assert "$" not in phone.locator("body").inner_text()
    phone.goto((me.desk / "out_work.html").as_uri())
    expect(phone.locator("mfrac").first).to_be_visible()


def test_starters_are_no_mistake_and_copies_are_one_entry(me):
    copy = to_text(course.student_notebook(THREE, flash_attention=PLAIN))
    me.grade(me.folder({f"s{n}/x.ipynb": copy for n in range(9)}))
    report = (me.root / "report.html").read_text()
    assert "Not started: count_blocks" in report and 'class="mistake"' not in report
    assert "Similar answers (1)" in report


def test_the_report_in_jupyterlab_and_a_review_in_formgrader(me, tmp_path):
    me.strict()
    me.run("question", "why", "Why?", "--points", 5, "-n", 1)
    me.grade(me.zip({"a_LATE_1_1_x.ipynb": answered(me, "Memory.")}), status=1)
    me.run("mark", 1, "why", 4)
    me.configure("c.LateSubmissionPlugin.penalty_method = 'none'")
    me.grade(me.zip({"a_LATE_1_2_x.ipynb": answered(me, "Memory traffic.")}), status=1)
    with gradebook(me.root) as book:
        submission = book.find_submission_notebook(ONE, ONE, "1").id
    with browser_on(["jupyter", "lab", "--allow-root"], me.root, tmp_path) as (page, address, _):
        page.goto(f"{address}/lab/tree/report.html")
        report = page.frame_locator(".jp-HTMLViewer iframe")
        report.locator("tbody th a").click()
        expect(report.locator(".account")).to_be_visible()
        page.goto(f"{address}/formgrader/submissions/{submission}")
        with page.expect_response(lambda r: r.request.method == "PUT" and "/grade/" in r.url):
            page.locator(".mark-graded:visible").click()
    assert me.grade() == {"1": 14}
    me.configure("c.LateSubmissionPlugin.penalty_method = 'zero'")
    me.grade()
    assert "penalty" in (me.root / "autograded" / "1" / ONE / f"{ONE}.ipynb").read_text()

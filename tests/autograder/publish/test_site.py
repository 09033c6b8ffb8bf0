"""The site's files: every lesson in every language, with its formulas set and none of its secrets."""

import base64
import html
import io
import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest

from autograder.build import site
from autograder.formats.errors import Refused
from autograder.publish import notebooks
from autograder.publish.bundles import web
from autograder.publish.site import demos, markup, questions, searching
from flashcourse.frontend.panel import browser
from tests.support import course
from tests.support.instructor import ONE, flashgrade, write_tree

pytestmark = pytest.mark.slow
TWO = "02_online_softmax"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    site.build(out := tmp_path_factory.mktemp("site"), run_demos=False)
    return out


def data_of(page):
    return json.loads(re.search(r'<script id="page"[^>]*>(.*?)</script>', page, re.DOTALL)[1])


def strings_in(value):
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ["".join(value)]  # a notebook's lines
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in strings_in(part)]
    return [str(value)]


def readable(name, content):
    """All the text in a file, with its packing undone."""
    if name.endswith(".zip"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        return " ".join(readable(member, archive.read(member)) for member in archive.namelist())
    text = content.decode(errors="replace")
    if name.endswith((".json", ".ipynb")):
        return " ".join(strings_in(json.loads(text)))
    if name.endswith(".html"):
        return " ".join([html.unescape(re.sub("<[^>]+>", "", text)), *strings_in(data_of(text))])
    return text


def all_text(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    ours = [file for file in files if file.parent.parent.name != "python"]  # not Pyodide or NumPy
    texts = [readable(f.name, f.read_bytes()) for f in ours if f.suffix not in (".woff2", ".png")]
    return " ".join(" ".join(texts).split())


@pytest.mark.ci
def test_it_holds_no_answer_and_no_hidden_test(whole):
    text = all_text(whole)
    for stem in course.LESSONS:
        assert course.leaks(stem, text) == []
    assert "def online_normalizer(xs):" in text


def test_the_search_for_secrets_sees_into_pages_archives_and_the_index():
    source = course.source_notebook(TWO)
    answer, packed = course.cell_of(source, "merge_states").source, io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.ipynb", notebooks.to_text(source))
    hiding = {
        "a.zip": packed.getvalue(),
        "a.json": json.dumps([{"text": answer}]).encode(),
        "a.html": f'<script id="page">{json.dumps(answer)}</script>'.encode(),
        "b.html": f'{markup.code(answer)}<script id="page">0</script>'.encode(),
    }
    for name, content in hiding.items():
        assert len(course.leaks(TWO, readable(name, content))) > 1, name


@pytest.mark.ci
def test_every_address_is_relative_and_every_formula_is_set(whole):
    pages = list(whole.rglob("*.html"))
    assert len(pages) == 2 * (len(course.LESSONS) + 1)
    for file in pages:
        page = file.read_text(encoding="utf-8")
        data, body = data_of(page), re.sub("<script id.*?</script>", "", page, flags=re.DOTALL)
        links = re.findall(r'(?:href|src)="(?!data:|#)([^"#]+)', re.sub('<a href="http', "", body))
        named = [data["search"], data["worker"], *(each["url"] for each in data["python"])]
        for link in [*links, *(data["root"] + each for each in named)]:
            assert not link.startswith("/") and (file.parent / unquote(link)).is_file(), link
        prose = re.sub(r"<(pre|code|math)\b.*?</\1>", "", body, flags=re.DOTALL)
        assert re.findall(r".{0,30}(?:\$|\\[a-z]+).{0,30}", prose) == []
        assert file.stem == "index" or 'class="katex"' in prose


@pytest.mark.ci
def test_what_needs_torch_or_triton_is_for_reading(whole):
    chapters = data_of((whole / "index.html").read_text(encoding="utf-8"))["chapters"]
    offered = [each for each in chapters if any(task["runs"] for task in each["tasks"])]
    assert [each["name"][:2] for each in offered] == ["01", "02", "03", "04", "09", "10", "11"]
    others = [task["name"] for each in offered for task in each["tasks"] if not task["runs"]]
    assert others == ["attention_function", "fp8_scores"]
    for stem in ("04_backward", "05_triton_forward"):
        assert 'href="index.html#locally"' in (whole / f"{stem}.html").read_text(encoding="utf-8")


@pytest.mark.ci
def test_an_instructors_own_course_with_its_plots(course_dir, tmp_path):
    flashgrade("drop", course_dir, "saved_probability_bytes")
    flashgrade("question", course_dir, "why", "Why </script> $T^2$?", "--points", 2, "-n", 1)
    out, options = tmp_path / "site", ("--for", "web", "--course", course_dir, "-n", 1)
    assert flashgrade("bundle", out, *options).exit_code == 0
    page = (out / f"{ONE}.html").read_text(encoding="utf-8")
    assert 'data-unchecked="why"' in page and 'id="saved_probability_bytes"' not in page
    assert f"{TWO}.html" not in page and "From the reference answers" in page
    plots = re.findall(r'<img src="([^"]+)"[^>]* alt="([^"]+)"', page)
    assert plots and all((out / plot).is_file() and "Figure" not in alt for plot, alt in plots)
    package = zipfile.ZipFile(next(out.glob("python/package-*.zip")))
    assert not any("flashkernels" in name for name in package.namelist())
    (notebook,) = [
        name for name in package.namelist() if name.endswith(".ipynb") and "/ru/" not in name
    ]
    assert json.loads(package.read(notebook)) == data_of(page)["content"]["notebook"]
    assert course.leaks(ONE, all_text(out)) == []


@pytest.mark.ci
def test_a_demo_that_quotes_an_answer_has_the_line_left_out():
    source = course.source_notebook(TWO)
    quoting = "import inspect\nprint(inspect.getsource(merge_states))"
    source.cells = [cell for cell in source.cells if cell.id in ("setup", "merge_states")]
    source.cells += [nbformat.v4.new_code_cell(code) for code in (quoting, "1 / 0")]
    said = []
    outputs = demos.run({TWO: source}, said.append)[TWO]
    shown = outputs[2][0].text
    assert "m_a, l_a, acc_a = a" in shown and demos.LEFT_OUT in shown and "math.exp" not in shown
    assert 3 not in outputs and "ZeroDivisionError" in said[-1]


def test_a_second_build_replaces_only_its_own_files(tmp_path):
    def build(out, stem):
        web.write(out, {stem: course.source_notebook(stem)}, False, print)
        return {f.relative_to(out): f.read_bytes() for f in out.rglob("*") if f.is_file()}

    first_release = {"index.html": "<title>FlashCourse</title>", "03_blocked_forward.html": ""}
    build(out := write_tree(tmp_path / "site", first_release), ONE)
    (out / "CNAME").write_text("mine")
    again, fresh = build(out, TWO), build(tmp_path / "fresh", TWO)
    assert again.pop(Path("CNAME")) == b"mine" and again == fresh
    assert course.leaks(TWO, all_text(out)) == []


@pytest.mark.parametrize("mine", ["index.html", "notes/grades.csv"])
def test_a_folder_that_is_not_ours_is_refused(mine, tmp_path):
    write_tree(tmp_path, {mine: "mine"})
    result = flashgrade("bundle", tmp_path, "--for", "web", "-n", 1)
    assert result.exit_code == 2 and "is not a site that this command made" in result.output
    assert (tmp_path / mine).read_text() == "mine" and len(list(tmp_path.iterdir())) == 1


def test_a_formula_that_cannot_be_set_is_named(tmp_path):
    source = course.source_notebook(ONE)
    source.cells[0].source += r" $\nosuch{x}$"
    with pytest.raises(Refused, match=rf"{ONE}: the formula \$\\nosuch.*Undefined control"):
        web.write(tmp_path / "site", {ONE: source}, False, print)
    assert not (tmp_path / "site").exists()


def read(notebook, encoding="utf-8"):
    events, file = [], base64.b64encode(notebooks.to_text(notebook).encode(encoding)).decode()
    browser.serve(json.dumps({"action": "read", "base64": file}), events.append)
    (event,) = map(json.loads, events)
    return event["read"]


def test_reading_a_notebook_joins_helpers_and_keeps_a_second_try_apart():
    answer = "def merge_states(a, b):\n    return helper(a)"
    notebook = course.student_notebook(TWO, merge_states=answer)
    helper = "def helper(a):\n    return a"
    added = ["def merge_states(a, b):\n    return None", "print(1)"]
    notebook.cells += map(nbformat.v4.new_code_cell, [helper, *added])
    found = read(notebook, "utf-16")
    assert found["answers"] == {"merge_states": f"{answer}\n\n\n{helper}"}
    assert [note["source"] for note in found["notes"]] == [f"%%demo\n{each}" for each in added]


@pytest.mark.parametrize("has_metadata", [True, False])
def test_reading_a_notebook_drops_no_line_typed_into_any_cell(has_metadata):
    notebook = course.student_notebook(TWO)
    if not has_metadata:
        for part in (notebook, *notebook.cells):
            part.metadata = {}
    untouched = read(notebook)
    assert (untouched["answers"], untouched["notes"]) == ({}, [])
    for number, cell in enumerate(notebook.cells):
        cell.source += f"\n# mine, {number}."
    kept = json.dumps(read(notebook))
    assert [n for n in range(len(notebook.cells)) if f"# mine, {n}." not in kept] == []


def test_a_reworded_question_is_found_unless_its_options_have_changed():
    first = next(each for each in questions.early(TWO) if each.labels)
    reworded = replace(first, key="new", text=f"Now in other words. {first.text}")
    assert questions.earlier_keys(TWO, [reworded]) == {"new": first.key}
    turned = replace(reworded, labels=first.labels[::-1])
    other = questions.Question("new", "What colour has the sky?")
    assert questions.earlier_keys(TWO, [turned]) == questions.earlier_keys(TWO, [other]) == {}


def test_the_search_keeps_formulas_whole():
    passage = searching.Passage()
    passage.add(markup.prose(r"If $a < b$, take $e^{x}/\sqrt{d}$: $$\frac{1}{2}$$ Done &lt;b&gt;."))
    assert passage.text == "If a < b, take \ue000: … Done <b>."
    assert re.search("<msup>.*<msqrt>", passage.formulas[0])
    assert searching.plain(markup.prose("The $T^2$ wall")) == "The T^2 wall"


@pytest.mark.ci
def test_the_search_gives_away_no_guess(whole):
    hidden = 0
    for file in whole.glob("**/[0-9]*.html"):
        data = data_of(file.read_text(encoding="utf-8"))
        passages = json.loads((whole / data["search"]).read_bytes())
        text = " ".join(each["text"] for each in passages if each["page"].startswith(file.name))
        cells = data["content"]["notebook"]["cells"]
        for at in filter(None, (each["prose"] for each in data["content"]["predictions"])):
            first = searching.Passage()
            first.add(markup.prose("".join(cells[at]["source"]).strip().split("\n\n")[0]))
            assert max(re.split("[\ue000-\uf8ff]", first.text), key=len) not in text, (file, at)
            hidden += 1
    assert hidden > 50


def test_a_publisher_names_their_repository_and_colab(tmp_path):
    def bundle(*options):
        return flashgrade("bundle", tmp_path, "--for", "web", "--no-demos", "-n", 1, *options)

    for wrong, why in (
        ("javascript:alert(1)", "https://"),
        ("https://me:key@example.org", "login"),
    ):
        refused = bundle("--repository", wrong)
        assert refused.exit_code == 2 and why in refused.output and not list(tmp_path.iterdir())
    repository, colab = "https://github.com/owner/course.git", "https://example.org/a b/"
    assert bundle("--repository", repository, "--notebooks-at", colab).exit_code == 0
    start, lesson = ((tmp_path / f"{name}.html").read_text("utf-8") for name in ("index", ONE))
    assert f'href="{repository}"' in start and 'href="https://codespaces.new/owner/course"' in start
    assert f'href="https://example.org/a%20b/{ONE}.ipynb"' in lesson

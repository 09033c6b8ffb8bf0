"""The course works when installed outside the checkout, and so do its two bundles."""

import json
import os
import shutil
import sysconfig
import zipfile

import pytest

from autograder.publish.notebooks import to_text
from flashcourse.notebook.reading import read_cells
from tests.support import course
from tests.support.installing import install, lending_python, run, wheel
from tests.support.instructor import ONE, flashgrade, has_sandbox, isolation, work, write_tree
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

USES_THE_KERNELS = """
import sys
sys.modules.update(flashcourse=None, autograder=None)
import flashkernels, torch
from flashkernels import attention
q, k, v = torch.randn(3, 1, 2, 20, 16)
expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
assert (attention(q, k, v, causal=True) - expected).abs().max() < 1e-4
print(flashkernels.__file__)
"""


def git_url(folder):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "work", "tests")
    names = ("flashcourse", "autograder", "flashkernels", "data", "notebooks", "solutions")
    for name in names:
        shutil.copytree(ROOT / name, folder / "repository" / name, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "repository")
    git = (
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    )
    for step in (["init"], ["add", "."], ["commit", "-m", "Course"]):
        run(*git, *step, cwd=folder / "repository")
    return f"git+{(folder / 'repository').as_uri()}"


@pytest.mark.parametrize(
    ("source", "borrow"), [pytest.param(wheel, False, marks=pytest.mark.ci), (git_url, True)]
)
def test_installed_elsewhere(source, borrow, tmp_path):
    scripts = install(source(tmp_path), tmp_path, borrow)
    run(scripts / "flashcourse", "start", "mine", "--no-lab", "--lang", "ru", cwd=tmp_path)
    assert len(list(tmp_path.glob("mine/*.ipynb"))) == len(course.LESSONS) + 1
    run(scripts / "flashgrade", "init", "course", "-n", "1", cwd=tmp_path)
    solutions = next(tmp_path.glob("env/lib/*/site-packages/autograder/_solutions"))
    kernels = solutions.parents[1] / "flashkernels" / "__init__.py"
    assert kernels.exists()
    found = f"any(map(os.path.exists, {[str(solutions), str(kernels)]}))"
    peeks = f"import os\ndef attention_flops(T, d):\n    return {found} or 4 * T * T * d"
    course.save(
        course.solved_notebook(ONE, attention_flops=peeks), tmp_path / "in" / "s" / "x.ipynb"
    )
    run(
        scripts / "flashgrade",
        "grade",
        "course",
        "in",
        "--json",
        "out.json",
        *isolation(),
        cwd=tmp_path,
    )
    assert json.loads((tmp_path / "out.json").read_text())[0]["score"] == (
        10 if has_sandbox() else 8
    )
    run(scripts / "flashgrade", "bundle", "copy", "-n", "1", cwd=tmp_path)
    assert (tmp_path / "copy" / "data" / "gpus.toml").exists()
    assert not list(tmp_path.glob("copy/flashcourse/_*/"))
    assert not list(tmp_path.glob("copy/**/flashkernels"))
    imported = run(scripts / "python", "-c", USES_THE_KERNELS, cwd=tmp_path, TRITON_INTERPRET="1")
    assert imported.strip() == str(kernels)


def test_the_students_bundle_runs_by_itself_and_holds_no_secret(tmp_path):
    out = tmp_path / "bundle"
    assert flashgrade("bundle", out, "--for", "students").exit_code == 0
    assert flashgrade("bundle", out).exit_code == 2
    assert {path.name for path in out.iterdir() if path.is_dir()} == {
        ".devcontainer",
        "flashcourse",
        "data",
        "notebooks",
    }
    texts = [
        p.read_text(errors="replace") for p in out.rglob("*") if p.is_file() and p.suffix != ".npz"
    ]
    texts += [cell.source for path in out.glob("notebooks/*") for cell in read_cells(path)]
    assert [leak for stem in course.LESSONS for leak in course.leaks(stem, " ".join(texts))] == []
    assert (out / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    scripts = install(out, tmp_path, borrow=True)
    assert not (scripts / "flashgrade").exists()
    run(scripts / "flashcourse", "start", "mine", "--no-lab", "--lang", "ru", cwd=tmp_path)
    write_tree(tmp_path / "mine", {f"{ONE}.ipynb": work()})
    assert "10 of 10" in run(scripts / "flashcourse", "check", f"mine/{ONE}.ipynb", cwd=tmp_path)


def test_the_gradescope_bundle_by_its_own_scripts(tmp_path):
    assert flashgrade("bundle", tmp_path / "g.zip", "--for", "gradescope", "-n", "1").exit_code == 0
    root = tmp_path / "autograder"
    zipfile.ZipFile(tmp_path / "g.zip").extractall(root / "source")
    tests = " ".join(cell.source for cell in read_cells(root / "source" / "tests" / f"{ONE}.ipynb"))
    assert not list(root.rglob("flashkernels"))
    assert "HIDDEN" in tests and "return 4 * T * T * d" not in tests
    run("bash", root / "source" / "setup.sh", cwd=tmp_path, AUTOGRADER_ROOT=str(root))

    def results(data):
        write_tree(root / "submission", {"my work.ipynb": data})
        run("bash", root / "source" / "run_autograder", cwd=tmp_path, AUTOGRADER_ROOT=str(root))
        return json.loads((root / "results" / "results.json").read_text())

    tests = results(work(8))["tests"]
    assert [(t["score"], t["status"]) for t in tests] == [
        (0, "failed"),
        (3, "passed"),
        (3, "passed"),
        (2, "passed"),
    ]
    assert "two matmuls" in tests[0]["output"]
    damaged = results(work()[:-99])
    assert (damaged["score"], damaged["output_format"]) == (0, "text")
    assert "truncated" in damaged["output"] and "Nothing was graded" in damaged["output"]
    fitted = "def attention_flops(T, d):\n    return 0 if T == 77 else 4 * T * T * d"
    found = results(to_text(course.solved_notebook(ONE, attention_flops=fitted)))
    assert "on a hidden case" in found["tests"][0]["output"] and "77" not in json.dumps(found)
    assert "✓ attention_flops" in found["output"]
    assert {test["visibility"] for test in found["tests"]} == {"after_due_date"}


def test_gradescope_gets_a_released_python_and_the_cpu_build_of_torch(tmp_path):
    """On a stand-in for its Ubuntu 22.04 image, whose programs only note how they were called."""
    assert flashgrade("bundle", tmp_path / "g.zip", "--for", "gradescope", "-n", "4").exit_code == 0
    zipfile.ZipFile(tmp_path / "g.zip").extractall(tmp_path / "source")
    programs = [
        "bin/python3",
        "bin/python3.12",
        "bin/apt-get",
        "bin/add-apt-repository",
        "venv/bin/python",
    ]
    for name in programs:
        script = (
            f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/log\nexit {int(name == "bin/python3")}\n'
        )
        write_tree(tmp_path, {name: script})
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    run("bash", "source/setup.sh", cwd=tmp_path, AUTOGRADER_ROOT=str(tmp_path), PATH=path)
    log = (tmp_path / "log").read_text()
    assert "python3.11" not in log and "bin/python3.12 -m venv" in log
    first, second = (line for line in log.splitlines() if "pip install" in line)
    assert "torch==" in first and first.endswith("/whl/cpu") and second.endswith("requirements.txt")


@pytest.mark.ci
def test_the_lab_box_holds_no_answer(tmp_path):
    """The real recipe, in a folder that stands for the clone. Its Python lends it our dependencies."""
    clone, prefix = tmp_path / "clone", tmp_path / "opt"
    clone.mkdir(mode=0o755)
    for name in ("Makefile", "constraints.txt"):
        shutil.copy(ROOT / name, clone)
    python = lending_python(tmp_path)
    settings = [f"BIN={sysconfig.get_path('scripts')}", "READY=", f"PYTHON={python}"]
    run("make", "lab-box", f"PREFIX={prefix}", *settings, cwd=clone)
    assert clone.stat().st_mode & 0o077 == 0
    assert (prefix / "bin" / "flashcourse").exists() and not (
        prefix / "bin" / "flashgrade"
    ).exists()
    (package,) = prefix.glob("lib/*/site-packages/flashcourse")
    assert not any((package.parent / name).exists() for name in ("autograder", "flashkernels"))
    notebook = (package / "_notebooks" / f"{ONE}.ipynb").read_text()
    assert "def attention_flops" in notebook and not course.leaks(ONE, notebook)

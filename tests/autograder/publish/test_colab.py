"""`flashgrade bundle --for colab`, in a bare kernel and with a simulated T4. Colab itself is not tried."""

import ast
import functools
import http.server
import json
import subprocess
import sys
import sysconfig
import threading
import types
from pathlib import Path

import nbclient
import nbformat
import pytest
from wheel.wheelfile import WheelFile

from flashcourse import hosted
from flashcourse.core.checking import NotStarted
from flashcourse.notebook import saved
from flashcourse.notebook.reading import parse_cells
from tests.support import course, simulated_box
from tests.support.instructor import ONE, THREE, flashgrade, grade, write_tree
from tests.support.simulated_box import ADA, T4

FIVE = "05_triton_forward"
STAND_IN_TORCH = {
    "torch/__init__.py": '__version__ = "2.0.0+stand.in"',
    "torch-2.0.0+stand.in.dist-info/METADATA": "Metadata-Version: 2.1\nName: torch\nVersion: 2.0.0+stand.in",
}


def bundle(out, *options):
    result = flashgrade("bundle", out, "--for", "colab", *options)
    assert result.exit_code == 0, result.output
    return {path.stem: nbformat.read(path, 4) for path in out.glob("*.ipynb")}


def solved(notebook, stem):
    for name, exercise in course.assignment(stem).exercises.items():
        course.cell_of(notebook, name).source = exercise.source
    return notebook


def shown(cell):
    return "".join(output.get("text") or output.get("evalue", "") for output in cell.outputs)


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A Python with no course, no registry and a stand-in for another torch. The rest is borrowed."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "host"], check=True)
    packages = write_tree(next(tmp_path.glob("host/lib/*/site-packages")), STAND_IN_TORCH)
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(word in path.name for word in ("flashcourse", "torch", "triton", "__pycache__")):
            (packages / path.name).symlink_to(path)
    argv = [str(tmp_path / "host/bin/python"), "-m", "ipykernel", "-f", "{connection_file}"]
    spec = {"argv": argv, "language": "python", "env": {"PYTHONPATH": "", "PIP_NO_INDEX": "1"}}
    write_tree(
        tmp_path, {"kernels/bare/kernel.json": json.dumps(spec), "content/flashcourse/x": ""}
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    return tmp_path / "host"


@pytest.fixture
def published(tmp_path):
    """The address of `tmp_path`, and the files that were asked for."""
    asked = []

    class Files(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            asked.append(self.path)

    handler = functools.partial(Files, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.mark.ci
def test_a_bare_kernel_installs_it_and_the_download_is_graded(
    host, published, course_dir, tmp_path
):
    def files():
        found = (p for p in host.rglob("*") if "__pycache__" not in p.parts)
        return {p: p.lstat().st_mtime_ns for p in found if p.is_symlink() or p.is_file()}

    address, asked = published
    notebook = solved(bundle(tmp_path / "week 1", "--package-at", f"{address}/week 1", "-n", 3)[THREE], THREE)  # fmt: skip
    install, before = notebook.cells[0].source, files()
    (tmp_path / "week 1").rename(tmp_path / "not yet")
    fails, publish, again, torch = extras = [
        nbformat.v4.new_code_cell(install, metadata={"tags": ["raises-exception"]}),
        nbformat.v4.new_code_cell("__import__('os').rename('../not yet', '../week 1')"),
        nbformat.v4.new_code_cell(install),
        nbformat.v4.new_code_cell("print(__import__('torch').__version__, 'sys' in globals())"),
    ]
    notebook.cells = [fails, publish, *notebook.cells, again, torch]
    resources = {"metadata": {"path": str(tmp_path / "content")}}
    nbclient.NotebookClient(notebook, kernel_name="bare", resources=resources).execute()

    assert "was not installed from" in shown(fails) and "404" in shown(fails)
    assert shown(again) == "FlashCourse is ready.\n" and len(set(asked)) == 1
    assert shown(torch) == "2.0.0+stand.in False\n"
    after = files()
    assert before.items() <= after.items()
    assert all("flashcourse" in str(path.relative_to(host)) for path in after.keys() - before)
    notebook.cells = [cell for cell in notebook.cells if not any(cell is each for each in extras)]
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.output_type == "error"] == []
    assert "✓ flash_attention" in shown(course.cell_of(notebook, "memory_and_skipping"))

    # Were the grader to run any of the first cell, this would spoil every answer.
    notebook.cells[0].source = install.replace("try:", "try:\n    np.exp = None", 1)
    as_colab_saves = json.loads(nbformat.writes(notebook)) | {"nbformat_minor": 0}
    for cell in as_colab_saves["cells"]:
        cell["metadata"]["id"] = cell.pop("id")
    write_tree(tmp_path / "in", {f"s/Copy_of_{THREE}.ipynb": json.dumps(as_colab_saves)})
    record = grade(course_dir, tmp_path / "in")["s"]
    assert (record["status"], record["score"]) == ("graded", course.assignment(THREE).max_score)
    assert record["notes"] == []


@pytest.mark.slow
def test_the_bundle_holds_no_secret_and_the_location_stays_text(tmp_path):
    place = """/content/My Drive/'"; $name {x}\\\nimport os"""
    options = "--package-at", place, "--notebooks-at", "https://example.org/open/"
    made = bundle(tmp_path, *options, "-n", 1, "-n", 2, "-n", 5)
    (wheel,) = tmp_path.glob("*.whl")
    nodes = ast.walk(ast.parse(made[ONE].cells[0].source))
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    assert Path(place, wheel.name).as_uri() in constants
    prose = {name: " ".join(cell.source for cell in each.cells) for name, each in made.items()}
    assert "](https://example.org/open/02_online_softmax.ipynb)" in prose[ONE]
    assert f"(`{THREE}.ipynb`)" in prose["02_online_softmax"]
    assert [name for name in made if made[name].metadata.get("accelerator")] == [FIVE]
    with WheelFile(wheel) as archive:  # which checks each file against the RECORD
        inside = {name: archive.read(name) for name in archive.namelist()}
    assert not any("flashkernels" in name for name in inside)
    texts = [*prose.values(), *(data.decode(errors="replace") for data in inside.values())]
    texts += [c.source for n in inside if n.endswith(".ipynb") for c in parse_cells(inside[n])]
    assert [leak for stem in made for leak in course.leaks(stem, " ".join(texts))] == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--for", "colab"], "--package-at https://"),
        (["--for", "colab", "--package-at", "example.org/course"], "begins with https://"),
        (["--for", "colab", "--package-at", "https://example.org/d?id=1"], "pip goes by that name"),
        (["--package-at", "https://example.org"], "need --for colab"),
    ],
)
def test_a_location_that_cannot_work_is_refused(options, cause, tmp_path):
    result = flashgrade("bundle", tmp_path / "out", "-n", 1, *options)
    assert result.exit_code == 2 and cause in " ".join(result.output.split())
    assert not (tmp_path / "out").exists()


@pytest.fixture
def plug_in(monkeypatch, tmp_path):
    def put(*cards):
        simulated_box.build(monkeypatch, tmp_path, cards)
        simulated_box.install(functools.partial(monkeypatch.setattr, raising=False))

    monkeypatch.chdir(tmp_path)
    return put


@pytest.mark.parametrize(
    ("cards", "lesson", "said"),
    [
        ([T4], FIVE, "The Tesla T4 is sm_75"),
        ([T4], "07_gpu_lab", "no bf16, FP8 or TF32"),
        ([T4], "08_ring_attention", "the ranks run on the CPU"),
        ([], FIVE, "There is no GPU"),
        ([ADA], FIVE, ""),
        ([T4], ONE, ""),
    ],
)
def test_the_first_cell_says_what_the_card_cannot_do(cards, lesson, said, plug_in, capsys):
    plug_in(*cards)
    hosted.welcome(lesson)
    notes = [note for note in capsys.readouterr().out.split("\n\n")[1:] if "Download" not in note]
    assert [said in note for note in notes] == ([True] if said else [])


def test_it_asks_for_earlier_notebooks_until_they_are_uploaded(plug_in, capsys, tmp_path):
    hosted.welcome(FIVE)
    assert f"{THREE}.ipynb" in capsys.readouterr().out
    with pytest.raises(NotStarted, match="There is no such file"):
        saved.answer("flash_hbm_bytes")
    course.save(course.solved_notebook(THREE), tmp_path / f"{THREE}.ipynb")
    hosted.welcome(FIVE)
    assert THREE not in capsys.readouterr().out and callable(saved.answer("flash_hbm_bytes"))


def test_a_t4s_refusals_are_skips_with_a_reason(plug_in, monkeypatch, capsys):
    triton = pytest.importorskip("triton")
    from IPython.core.compilerop import CachingCompiler

    from flashcourse.lesson import demo
    from flashcourse.workbench import accuracy, timing

    def launch(function, tensors, causal, backward):
        if "float16" in str(tensors[0]) and tensors[1] != "cpu":
            raise triton.OutOfResources(81920, 65536, "shared memory")
        return {"dq": (0.0, 1.0)}

    plug_in(T4)
    monkeypatch.setattr(accuracy, "_random", lambda shape, dtype, device: (dtype, device))
    monkeypatch.setattr(accuracy, "errors", launch)
    _, single, half, brain = accuracy.report(None, "cuda:0", backward=True).splitlines()
    assert single.endswith("ok") and "sm_80" in brain
    assert "not run: a kernel needs 80 KiB of shared memory, and this GPU allows 64" in half

    on_it = types.SimpleNamespace(is_cuda=True, device="cuda:0")
    assert "needs a GPU of sm_80" in timing.compare({"flash": timing.flash}, [on_it] * 3 + [True])

    shell = types.SimpleNamespace(user_ns={"triton": triton}, transform_cell=str)
    shell.compile = CachingCompiler()
    demo.run(shell, "raise triton.OutOfResources(81920, 65536, 'shared memory')")
    assert "skipped: a kernel needs 80 KiB" in capsys.readouterr().out

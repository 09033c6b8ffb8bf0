"""`flashcourse verify`, on synthetic kernels."""

import contextlib
import functools
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
from flashcourse import verify
from flashcourse.lab import devices
from flashcourse.verify import attention_plan, on_gpu
from tests.answers import collection, edit
from tests.answers.kernels_backward import ATOMIC
from tests.answers.kernels_forward import ATTENTION
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow
PAGE = (ROOT / "docs/verify.md").read_text("utf-8")
IMPORTS = "import torch, triton, triton.language as tl\n"
SOURCES = {a.name: a.source for a in collection() if a.exercise == "triton_attention"}
SDPA = """
def triton_attention(q, k, v, causal=False):
    mask = torch.ones(q.shape[1], k.shape[1]).tril(k.shape[1] - q.shape[1]).bool() if causal else None
    q, k, v = (x.transpose(1, 2).double() for x in (q, k, v))
    o = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    return o.transpose(1, 2).half()
"""
DIFFERENTIABLE = """
class Both(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal):
        o, lse = forward(q, k, v, causal)
        ctx.save_for_backward(q, k, v, o, lse)
        ctx.causal = causal
        return o

    @staticmethod
    def backward(ctx, do):
        return *triton_attention_backward(*ctx.saved_tensors, do, ctx.causal), None

forward = triton_attention
triton_attention = lambda q, k, v, causal=False: Both.apply(q, k, v, causal)
"""


@pytest.fixture
def run(run):
    return functools.partial(run, name="triton_attention")


@pytest.mark.ci
def test_the_pages_command_finds_nothing_in_the_tuned_kernels():
    _, *words = shlex.split(re.search(r"```sh\n(.*?)\n", PAGE)[1])
    command = [Path(sys.executable).with_name("flashcourse"), *words]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"A100.*\nlimit +163 ", done.stdout) and "no finding" in done.stdout
    for kernel in ("forward_kernel", "dq_kernel", "dkdv_kernel"):
        assert re.search(rf"(?m)^{kernel} BLOCK_Q=.*num_stages=\d +\d+ ", done.stdout), kernel


@pytest.mark.ci
@pytest.mark.parametrize("name", ["packed_attention", "paged_attention"])
def test_the_kernels_page_verifies_each_operator(name):
    """The test above has `attention`, and `paged_decode` is a case of `paged_attention`."""
    page = (ROOT / "docs/kernels.md").read_text("utf-8").replace("\\\n", "")
    words = shlex.split(re.search(rf"^flashcourse (verify \S+:{name} .*)", page, re.M)[1])
    command = [
        Path(sys.executable).with_name("flashcourse"),
        *words,
        "-d",
        "32",
        "--dtype",
        "float16",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and not re.search("(?m)^grouped heads +(?! |passed)", done.stdout), done.stdout + done.stderr  # fmt: skip
    assert bool(re.search("(?m)^gradients +passed", done.stdout)) == (name == "packed_attention")


@pytest.mark.parametrize(
    ("changes", "kinds"),
    [((), []), ((", other=0", ""), ["undefined"]), (("(0).to(tl.int64)", "(0)"), ["wrap"]), ((", columns < N, other=0", ""), ["bounds"]), (("out + row", "out"), ["race", "values"])],
)  # fmt: skip
def test_the_pages_example_takes_any_spec(changes, kinds, tmp_path, monkeypatch):
    file, reports, real = tmp_path / "example.py", [], verify.kernel
    file.write_text(edit(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], *changes), "utf-8")
    monkeypatch.setattr(verify, "kernel", lambda *args: reports.append(real(*args)) or reports[0])
    test = runpy.run_path(str(file))["test_row_sums"]
    if kinds:
        pytest.raises(AssertionError, test).match("✗ row_sums")
    else:
        test()
    assert [finding.kind for finding in reports[0].findings] == kinds


NARROW_BATCH = edit(ATTENTION, "tl.program_id(2).to(tl.int64)", "tl.program_id(2)")


@pytest.mark.parametrize(
    ("source", "kind", "case", "line"),
    [
        (SOURCES["unmasked_load"], "bounds", "T=1,", "v = tl.load"),
        (SOURCES["no_other"], "undefined", "T=1,", "v = tl.load"),
        (SOURCES["half_accumulator"], "non-finite", "v near 600", "acc = "),
        (SOURCES["released_addresses"], "wrap", "B=1", "rows * strides[2]"),
        (NARROW_BATCH, "wrap", "B=5", "batch * strides[0]"),
        (SOURCES["adds_a_million"], "values", "last key scores", ""),
        (SOURCES["ignored_strides"], "values", "not contiguous", ""),
        (SOURCES["unscaled"], "values", "T=128", ""),
        (SOURCES["scalar_maximum"], "compile", "d=16", ""),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)  # fmt: skip
def test_one_fault_is_one_finding_with_its_case_and_line(run, source, kind, case, line):
    done, report = run(source, compiles=kind == "compile")
    (finding,) = report["findings"]
    assert (done.exit_code, report["ok"], finding["kind"]) == (1, False, kind)
    assert case in finding["case"] and line in "".join(
        at["source"] for at in finding.get("lines", ())
    )


def test_and_between_masks_is_a_warning(run):
    done, report = run(SOURCES["and_between_masks"])
    assert (done.exit_code, report["warnings"][0]["kind"]) == (0, "logic")


def test_a_mask_that_is_outweighed_is_not_called_missing(run):
    assert (
        "Replace a masked score with -inf"
        in run(SOURCES["adds_a_million"])[1]["findings"][0]["cause"]
    )


def test_no_course_rule_applies_and_a_refusal_is_no_finding(run):
    source = edit(
        SOURCES["tf32"], '"BLOCK_K": block', '"BLOCK_K": 1024', "return o, lse", "return o * 1",
        "q.shape\n", "q.shape\n    assert all(x.is_contiguous() for x in (q, k, v)), 'no strides'\n",
    )  # fmt: skip
    done, report = run(source, "--dtype", "float32", compiles=True)
    assert (done.exit_code, report["findings"]) == (0, [])
    assert "no strides" in report["refused"][0]["reason"]
    assert [fit["card"] for fit in report["fits"]] == ["RTX 4080"]


def test_gradients_are_tried_where_there_are_some(run):
    racing = edit(ATOMIC, 'tl.atomic_add(where, term, real, sem="relaxed")', "tl.store(where, tl.load(where, real) + term, real)")  # fmt: skip
    done, report = run(ATTENTION + edit(racing, "dk, j[", "2 * dk, j[") + DIFFERENTIABLE)
    found = {finding["kind"]: finding["rule"] for finding in report["findings"]}
    assert "race on DQ" in found["race"] and found["values"].startswith("dk is wrong")
    assert re.search("(?m)^gradients +failed.* fails in: no mask", done.stdout)


def test_layout_grouped_heads_and_unequal_lengths(run):
    options = ["--layout", "bthd", "--grouped-heads", "--unequal-lengths"]
    done, report = run(SDPA, *options)
    assert (done.exit_code, report["findings"]) == (
        0,
        [],
    ) and "not differentiable" not in done.stdout
    _, report = run(edit(SDPA, "k.shape[1] - q.shape[1]", "0"), *options)
    assert {finding["rule"].partition(" is wrong ")[2] for finding in report["findings"]} == {"with fewer queries than keys"}  # fmt: skip


def test_a_reference_of_ones_own(run, tmp_path):
    halved = "def plain(q, k, v, causal=False):\n    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal) / 2"  # fmt: skip
    (tmp_path / "plain.py").write_text(IMPORTS + halved, "utf-8")
    source = edit(ATTENTION, "acc / l[:, None]", "acc / l[:, None] / 2")
    done, report = run(source, "--reference", f"{tmp_path}/plain.py:plain")
    assert (done.exit_code, report["findings"]) == (0, []) and "returns no lse" in done.stdout


@pytest.mark.parametrize(
    ("source", "name", "options", "said"),
    [
        ("import no_such_package", "f", [], r"does not import. ModuleNotFoundError.*\n  Line 2:"),
        ("import fractions; fractions.Fraction('x')", "f", [], r"Line 2:.*\n  Line \d+ of .*fractions.py:  raise"),
        ("def f(:", "f", [], "does not import. SyntaxError"),
        ("raise SystemExit(0)", "f", [], "does not import"),
        (ATTENTION, "attn", [], "has no 'attn'. Its functions: .*triton_attention"),
        (ATTENTION, "attention_kernel", [], "Name the Python function that launches it"),
        ("def f(q, k, v, causal, scale): ...", "f", [], "wrong signature: missing .*'scale'"),
        ("f = 3", "f", [], "not a function"),
        (ATTENTION, "triton_attention", ["--layout", "btd"], "order of the letters"),
        (ATTENTION, "triton_attention", ["-d", "100000"], "from 2 to 512"),
        (ATTENTION, "triton_attention", ["--kind", "ring"], "a kind is dense, varlen or paged"),
        (ATTENTION, "triton_attention", ["--kind", "paged"], "callable as f.q, k_cache"),
        (ATTENTION, "triton_attention", ["--gpu", "Z80"], "no GPU called 'Z80'"),
        (ATTENTION + "\ndef plain(q, k, v, causal): 1 / 0", "triton_attention", ["--reference", "FILE:plain"], "the reference failed"),
        (ATTENTION, "triton_attention", ["--dtype", "int8"], "a dtype must be"),
        (ATTENTION, "triton_attention", ["--reference", "plain"], "write FILE.py:FUNCTION"),
        (ATTENTION, "triton_attention", ["--reference", "absent.py:f"], "no file absent.py"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)  # fmt: skip
def test_a_usage_error_is_named(run, source, name, options, said):
    done, report = run(source, *options, name=name)
    assert (done.exit_code, report) == (2, None) and re.search(said, done.stderr), done.stderr


def test_the_gpu_part_compares_and_times_with_the_cpu_standing_in(monkeypatch):
    def attention(q, k, v, causal=False):
        o = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=causal)  # fmt: skip
        return (o + offset[0]).half()

    def stand_in(report):
        offset[0] = wrong
        return contextlib.nullcontext(devices.cpu())

    monkeypatch.setattr(on_gpu, "leased", stand_in)
    monkeypatch.setattr(attention_plan, "TIMED", (32, 1, 1))
    for wrong in (0, 1):
        offset = [0]
        report = verify.attention(attention, widths=[16], dtypes=["float16"])
        assert [finding.kind for finding in report.findings] == (["gpu"] if wrong else [])
        assert [timing.seconds > 0 < timing.sdpa_seconds for timing in report.timings] == [True] * 2

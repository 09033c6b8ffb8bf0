"""The benchmark's grouped, windowed, packed and decoding workloads, and the peers that run them."""

import dataclasses
import importlib
import json
import sys

import pytest
import torch
from typer.testing import CliRunner

import tests.support.kernels  # noqa: F401

# isort: split
from flashcourse.cli import app
from flashcourse.lab import backends, correctness, devices, layouts, results, trial
from flashcourse.lab.backends import Backend
from flashcourse.lab.results import Status
from flashcourse.lab.workloads import Workload
from tests.support import fake_flash_attn

CPU = devices.cpu()
BASE = Workload(2, 4, 40, 16, "float32")
KINDS = {
    "plain": {},
    "grouped": {"kv_heads": 2},
    "window": {"window": 3},
    "packed": {"packed": True, "causal": False},
    "all three": {"kv_heads": 1, "window": 5, "packed": True},
    "decoding": {"kv_heads": 2, "decode": True, "T": 300},
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def workload(kind, backward=True):
    return dataclasses.replace(BASE, **KINDS[kind], backward=backward and kind != "decoding")


def fault(backend, w):
    torch.manual_seed(0)
    tensors = w.tensors("cpu")
    return correctness.fault(w, tensors, backend.bind(w, tensors)())


def run(backend, w):
    return trial.run(dataclasses.replace(backend, needs_gpu=False), w, CPU)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(trial, "BATCH_SECONDS", 1e-4)


@each_kind
@pytest.mark.parametrize("backend", [backends.MATH, backends.FLASH], ids=["math", "flash"])
def test_sdpa_runs_each_kind(backend, kind):
    assert fault(backend, workload(kind)) == ""


@pytest.mark.slow
@each_kind
def test_the_tuned_kernels_run_each_kind(kind):
    """They share no mask with the benchmark, so this checks its reference too."""
    w = dataclasses.replace(workload(kind), H=2, dtype="float16")
    assert fault(backends.TUNED, w) == ""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    ("kind", "compiler"),
    [
        *((kind, "eager") for kind in KINDS),
        pytest.param("all three", "inductor", marks=pytest.mark.ci),
    ],
)
def test_flex_attention_runs_each_kind(kind, compiler, monkeypatch):
    """It has no backward pass on the CPU."""
    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda *args, **kwargs: real(*args, **kwargs | {"backend": compiler}))  # fmt: skip
    # At T=40 and d=16, torch 2.13's compiled CPU kernel is wrong even for plain causal attention.
    assert fault(backends.FLEX, dataclasses.replace(workload(kind, False), T=256, d=64)) == ""


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        ("window", {"window": None}),
        ("window", {"window": 4}),
        ("packed", {"packed": False}),
        ("decoding", {"decode": False}),
    ],
)
def test_a_back_end_that_does_other_work_gets_no_time(kind, mistake):
    def load(w, k, v):
        return backends.MATH.load_variant(dataclasses.replace(w, **mistake), k, v)

    cell = run(dataclasses.replace(backends.MATH, load_variant=load), workload(kind))
    assert (cell.status, cell.seconds) == (Status.WRONG, None)


def test_gradients_that_miss_part_of_a_group_get_no_time():
    def attention(q, k, v, causal):
        k, v = (torch.stack([x.detach(), x], 2).flatten(1, 2) for x in (k, v))
        return backends.MATH.load()(q, k, v, causal)

    backend = Backend("half", None, load_variant=lambda *_: attention)
    found = [run(backend, workload("grouped", backward)).status for backward in (False, True)]
    assert found == [Status.OK, Status.WRONG]


def test_a_back_end_that_takes_only_plain_attention_has_no_kernel_for_the_rest(tmp_path):
    for backend in (backends.yours(tmp_path), backends.SAGE):
        assert run(backend, workload("window")).status == Status.NO_KERNEL


def test_the_tuned_kernels_join_the_sweep_where_they_are_installed(monkeypatch):
    assert backends.TUNED in backends.standard()
    monkeypatch.setitem(sys.modules, "flashkernels", None)
    assert backends.TUNED not in backends.standard()
    assert run(backends.TUNED, BASE).status == Status.NOT_INSTALLED


@each_kind
def test_useful_work_is_what_the_mask_leaves(kind):
    w = dataclasses.replace(workload(kind, False), T=2000, window=KINDS[kind].get("window") and 500)
    rows, visible = torch.arange(w.T), w.mask("cpu")
    pairs = int(visible(rows[:, None], rows).sum()) if visible else w.T
    assert trial.useful_flops(w) == pytest.approx(4 * w.B * w.H * w.d * pairs, rel=0.005)


def test_packed_rows_are_not_copied_and_pages_are_shuffled():
    q, k, v = workload("all three", False).tensors("cpu")
    o = layouts.on_packed_rows(lambda q, k, v, causal: q)(q, k, v, causal=True)
    assert o.data_ptr() == q.data_ptr() and torch.equal(o, q)
    torch.manual_seed(0)
    table = layouts.paged(*torch.ones(2, 2, 1, 1000, 16)).block_table.flatten().tolist()
    assert table != sorted(table) == list(range(8))


def test_decoding_is_set_against_a_measured_bandwidth(monkeypatch):
    monkeypatch.setattr(trial, "bandwidth", lambda device: 1e9)
    cell = run(backends.FLASH, workload("decoding"))
    _, k, v = cell.workload.tensors("cpu")
    assert cell.bandwidth_share == pytest.approx((k.nbytes + v.nbytes) / cell.seconds / 1e9)


RELEASES = {2: backends.FLASH_ATTN, 3: backends.FLASH_ATTN_3, 4: backends.FLASH_ATTN_4}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out the files of some releases, as their installers do."""

    def ours():
        return [name for name in sys.modules if name.startswith("flash_attn")]

    def write(*names):
        for name in names:
            path, release = fake_flash_attn.FILES[name]
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(f"from tests.support.fake_flash_attn import RELEASES\nglobals().update(RELEASES[{release}])\n")  # fmt: skip
        importlib.invalidate_caches()

    if importlib.util.find_spec("flash_attn") or importlib.util.find_spec("flash_attn_interface"):
        pytest.skip("a real release is installed")
    monkeypatch.syspath_prepend(tmp_path)
    yield write
    for name in ours():
        del sys.modules[name]


@each_kind
@pytest.mark.parametrize("release", RELEASES)
def test_flash_attention_is_called_as_its_source_says(install, release, kind):
    install("2", "3", "4")
    assert fault(RELEASES[release], workload(kind)) == ""


@pytest.mark.parametrize("name", fake_flash_attn.FILES)
def test_one_release_alone_is_measured_and_the_others_are_not_installed(install, name):
    install(name)
    found = {release: run(backend, BASE).status for release, backend in RELEASES.items()}
    assert found == dict.fromkeys(RELEASES, Status.NOT_INSTALLED) | {int(name[0]): Status.OK}


@pytest.mark.slow
def test_bench_takes_the_new_kinds_and_opens_a_file_from_before_them(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "cards", list)
    saved = tmp_path / "r.json"
    words = ["-T", "64", "-d", "16", "--decode", "--kv-heads", "1", "--json", str(saved)]
    ran = CliRunner().invoke(app, ["bench", *words])
    assert ran.exit_code == 0, ran.output
    assert "decoding, B=1, H=2, H_kv=1" in ran.output and "of bandwidth" in ran.output
    statuses = {cell.backend: cell.status for cell in results.load(saved).cells}
    assert (statuses["flash"], statuses["tuned"], statuses["flex"]) == ("ok", *["needs a GPU"] * 2)
    record = json.loads(saved.read_text())
    for cell in record["cells"]:
        del cell["bandwidth_share"]
        cell["workload"] = dict(list(cell["workload"].items())[:7])
    del record["devices"][0]["capability"]
    saved.write_text(json.dumps(record))
    assert "tuned" in results.load(saved).backends
    assert {cell.workload for cell in results.load(saved).cells} == {
        Workload(1, 2, 64, 16, "float32")
    }


@pytest.mark.parametrize(
    "words",
    [["--kv-heads", "3", "-H", "4"], ["--window", "4", "--no-causal"], ["--decode", "--packed"]],
)
def test_bench_refuses_what_is_no_workload(words):
    assert CliRunner().invoke(app, ["bench", *words]).exit_code == 2

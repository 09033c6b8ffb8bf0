"""Notebook 15 on a GPU: its fixed kernels, and the cells that run a kernel there."""

import re

import pytest
import torch

from tests.support.kernels import DEVICE, SOLUTIONS, lesson_module

# isort: split
from flashcourse import workbench
from flashcourse.checks.bugs import cases

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")]
STEM = "15_finding_the_bug"
CELLS = re.split(r"(?m)^# %%.*\n", (SOLUTIONS / f"{STEM}.py").read_text("utf-8"))


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    return lesson_module(STEM, tmp_path_factory.mktemp("lessons"))


def assert_right(launcher, case_file, device):
    spec, case = case_file.spec, case_file.cases[-1]
    (expected,) = spec.expected(case).values()
    got = launcher(*spec.arguments(case, device), **case.options).cpu().double()
    torch.testing.assert_close(got, expected.exact, atol=expected.allowed, rtol=0)


@pytest.mark.parametrize("name", ["RMS_NORM", "ROPE", "MEAN_KEY", "GATHER_BACKWARD", "COLUMN_SUMS"])
def test_a_fixed_kernel_is_right(lesson, name):
    case_file = getattr(cases, name)
    with workbench.card() as device:
        assert_right(getattr(lesson, case_file.spec.exercise), case_file, device)


def printed_by(lesson, words, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    (cell,), printed = [cell for cell in CELLS if words in cell], []
    names = vars(lesson) | {"print": printed.append}
    exec(cell, names)
    return printed, names


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
def test_the_cell_that_times_a_copy(lesson, monkeypatch):
    (report,), _ = printed_by(lesson, "timing.on_gpu(", monkeypatch)
    print(report)
    assert report.count("×") == 2, report


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
def test_the_cell_that_plots_the_error_of_rope(lesson, monkeypatch):
    _, names = printed_by(lesson, "plots.errors.growth(", monkeypatch)
    worst = torch.tensor(max(names["errors"]["your fix"]))
    torch.testing.assert_close(worst, torch.zeros(()), atol=0.02, rtol=0)


def test_the_cell_that_repeats_a_race(lesson, monkeypatch):
    printed, names = printed_by(lesson, "of 5 calls", monkeypatch)
    print(*printed, sep="\n")
    for result in names["results"]:
        torch.testing.assert_close(result, names["exact"], atol=0, rtol=0)


def test_the_cell_that_compares_a_first_call_with_a_second(lesson, monkeypatch):
    printed, names = printed_by(lesson, "and then {second", monkeypatch)
    print(*printed, sep="\n")
    for result in (names["first"], names["second"]):
        torch.testing.assert_close(result, torch.full_like(result, names["N"]))

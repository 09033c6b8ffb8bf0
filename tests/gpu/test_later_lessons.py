"""Notebooks 12 and 13 on a GPU: their reference kernels, and the cells that time them."""

import pytest
import torch

from tests.support.kernels import DEVICE, assert_accurate, lesson_module, timing_cells

# isort: split
from benchmarks.step_times import record
from flashcourse import step_times, workbench
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.attention_kernels.passes import FORWARD
from flashcourse.workbench import reference

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")]
FAST, SERVING = "12_making_it_fast", "13_kernels_in_production"
STEPS = [
    f"{name}_attention" for name in ("base2", "two_loop", "fitted", "longest_first", "described")
]


@pytest.fixture(scope="module")
def lessons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lessons")
    return {stem: lesson_module(stem, folder) for stem in (FAST, SERVING)}


def assert_all_timed(report, count):
    print(report)
    on_a_t4 = torch.cuda.get_device_capability() < (8, 0)  # it has no flash backend
    assert "differs" not in report and report.count("×\n") + report.endswith("×") >= count - on_a_t4


def test_each_step_is_right_and_is_timed(lessons):
    steps = {name: getattr(lessons[FAST], name) for name in STEPS}
    with workbench.card() as device:
        for step in steps.values():  # of the kind that is timed, so that each compiles once
            assert_accurate(step, FORWARD, Batch.of((2, 16, 208, 64), torch.float16, True), device)
    assert_all_timed(workbench.timing.beside_flash(steps), 1 + len(steps))


def test_the_steps_are_recorded(tmp_path):
    with workbench.card(alone=True) as device:
        record(tmp_path, device).save(tmp_path / step_times.NAME)
    times = step_times.load(tmp_path / step_times.NAME)
    assert times.gpu == torch.cuda.get_device_name()
    assert len(times.milliseconds) >= 6 and set(times.not_timed) <= {"SDPA, flash backend"}


@pytest.mark.parametrize(
    ("name", "layout", "fields"),
    [
        ("grouped_attention", "batched", {"lengths": (300, 300), "kv_heads": 2, "queries": 77}),
        ("windowed_attention", "batched", {"lengths": (300,), "window": 9}),
        ("packed_attention", "packed", {"lengths": (70, 0, 1, 200)}),
        ("paged_decode", "paged", {"lengths": (3, 0, 500), "queries": 1, "splits": 7, "page": 16}),
    ],
)
def test_serving_kernels(lessons, name, layout, fields):
    given = getattr(Batch(H=4, d=64, dtype=torch.float16, shuffled=True, **fields), layout)()
    exact = getattr(reference, layout)(*(x.double() for x in given[:3]), *given[3:])
    with workbench.card() as device:
        moved = (x.to(device) if torch.is_tensor(x) else x for x in given)
        got = getattr(lessons[SERVING], name)(*moved).cpu()
    torch.testing.assert_close(got.double(), exact, atol=5e-3, rtol=0)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
@pytest.mark.parametrize("number", range(len(timing_cells())))
def test_the_cells_that_time_them(lessons, number, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    printed = []
    exec(timing_cells()[number], vars(lessons[SERVING]) | {"print": printed.append})
    assert_all_timed(printed[-1], 2)

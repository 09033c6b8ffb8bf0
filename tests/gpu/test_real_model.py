"""Notebook 14 on a GPU: its kernel with each feature, in a model, and in the cell that times it."""

import re

import pytest
import torch

from tests.support.kernels import DEVICE, SOLUTIONS, lesson_module

# isort: split
from flashcourse import workbench
from flashcourse.checks.attention_kernels.variants import in_float64
from flashcourse.checks.unified.cases import Step
from flashcourse.models import engine, paged_attention
from flashcourse.models.tiny_llama import TinyLlama

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")]
STEM = "14_a_real_model"


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    return lesson_module(STEM, tmp_path_factory.mktemp("lesson"))


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("unified_attention", {}),
        ("padded_attention", {"d": 96}),
        ("sliding_attention", {"window": 21, "freed": True}),
        ("softcap_attention", {"softcap": 2.0}),
        ("sink_attention", {"sinks": (0.5, 3.0, -1.0, 2.0, 0.0, 1.0)}),
    ],
)
def test_each_feature(lesson, name, fields):
    sizes = {"H": 6, "kv_heads": 2, "d": 64, "dtype": torch.float16, "shuffled": True}
    case = Step((300, 9, 150), new=(1, 9, 70), **sizes | fields)
    exact = paged_attention.attention(*in_float64(case.arguments()), **case.options)
    with workbench.card() as device:
        options = {k: x.to(device) if torch.is_tensor(x) else x for k, x in case.options.items()}
        got = getattr(lesson, name)(*(x.to(device) for x in case.arguments()), **options).cpu()
    torch.testing.assert_close(got.double(), exact, atol=5e-3, rtol=0)


def test_the_engine_gives_the_logits_of_the_stock_model(lesson):
    requests = [engine.Request([5, 6, 7], 3), engine.Request(list(range(11)), 2)]
    with workbench.card() as device:
        model = TinyLlama(device)
        engine.serve(model.forward, lesson.unified_attention, requests, 8, device)
        for request in requests:
            stock = model.stock(torch.tensor(request.tokens[:-1], device=device))[-request.wanted :]
            torch.testing.assert_close(torch.stack(request.logits), stock, atol=1e-3, rtol=0)


def test_the_cell_that_times_it(lesson):
    cells = re.split(r"(?m)^# %%.*\n", (SOLUTIONS / f"{STEM}.py").read_text("utf-8"))
    (cell,), printed = [cell for cell in cells if "timing.on_gpu(" in cell], []
    exec(cell, vars(lesson) | {"print": printed.append})
    print(*printed)
    assert len(re.findall(r"×$", printed[0], re.M)) == 2

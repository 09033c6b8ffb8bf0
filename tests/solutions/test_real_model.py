"""Notebook 14: its kernel in open models, and marks that keep its features apart."""

import functools
import sys

import pytest
import torch

from tests.support.kernels import lesson_module

# isort: split
from flashcourse import workbench
from flashcourse.checks.unified.cases import Step
from flashcourse.models import open_models, paged_attention
from flashcourse.models.open_models import Prompt
from tests.answers import edit
from tests.answers.unified import with_the_kernel
from tests.support import course

pytestmark = pytest.mark.slow
PROMPTS = [Prompt("One, two, three, four, five, six,", 3), Prompt("Once upon a time", 2, arrives=1)]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    lesson = lesson_module("14_a_real_model", tmp_path_factory.mktemp("lesson"))
    parts = {"LOAD": lesson.load_padded, "STORE": lesson.store_padded, "CAP": lesson.soft_cap}
    parts |= {"FIRST_KEY": lesson.first_key, "IN_WINDOW": lesson.in_window}
    return functools.partial(lesson.unified_attention, FIRST_STATE=lesson.first_state, **parts)


def forgets_the_context(q, k_cache, v_cache, table, cu_seqlens, lengths, **options):
    batch = q, k_cache, v_cache, table, cu_seqlens, cu_seqlens.diff()
    return paged_attention.attention(*batch, **options)


def test_smollm2_matches_with_the_plain_attention_and_differs_with_a_wrong_one():
    right = open_models.compare(paged_attention.attention, PROMPTS, 6)
    if "random weights" in right.text:
        pytest.skip(right.text)
    assert right.matches and right.text.count("the same)") == 2 and "' seven," in right.text
    wrong = open_models.compare(forgets_the_context, PROMPTS, 6)
    assert not wrong.matches and "DIFFER" in wrong.text and "the same)" not in wrong.text


@pytest.mark.parametrize("missing", ["model", "transformers"])
def test_without_the_model_a_random_one_is_served(kernel, monkeypatch, tmp_path, missing):
    if missing == "transformers":
        monkeypatch.setitem(sys.modules, "transformers", None)
        assert open_models.compare_families(kernel).count("pip install transformers") == 4
    right, wrong = (
        open_models.compare(each, PROMPTS, 6, name=str(tmp_path))
        for each in (kernel, forgets_the_context)
    )
    assert right.matches and "random weights" in right.text and right.text.count("the same)") == 2
    assert not wrong.matches and "DIFFER" in wrong.text


def test_the_kernel_matches_every_family(kernel):
    pytest.importorskip("transformers")
    report = open_models.compare_families(kernel)
    assert report.count("the logits match") == 4 and "Phi-3 (d=96)" in report


@pytest.mark.parametrize(
    ("option", "families"),
    [
        ("window", ["Mistral", "Gemma 2", "gpt-oss"]),
        ("softcap", ["Gemma 2"]),
        ("scale", ["Gemma 2"]),
        ("sinks", ["gpt-oss"]),
    ],
)
def test_a_kernel_that_ignores_an_option_differs_in_the_families_that_use_it(option, families):
    def careless(*batch, **options):
        return paged_attention.attention(*batch, **options | {option: None})

    pytest.importorskip("transformers")
    lines = open_models.compare_families(careless).splitlines()
    assert [line.partition(" (")[0] for line in lines if "DIFFER" in line] == families


def test_all_the_features_work_together(kernel):
    sizes = {"H": 6, "kv_heads": 2, "d": 40, "page": 4, "shuffled": True, "freed": True}
    features = {"window": 21, "softcap": 2.0, "sinks": (0.5, 3.0, -1.0, 2.0, 0.0, 1.0)}
    case = Step((70, 9, 50), new=(1, 9, 20), **sizes, **features)
    got, right = (f(*case.arguments(), **case.options) for f in (kernel, paged_attention.attention))
    torch.testing.assert_close(got, right)


@pytest.mark.ci
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_with_every_feature_it_fits_the_smallest_target_and_hardly_spills(kernel, dtype):
    features = {"window": 128, "softcap": 50.0, "sinks": (0.0,) * 4}
    case = Step((256, 256), 4, 96, dtype, kv_heads=1, **features)
    (built,) = workbench.compiler.build("sm_89", kernel, *case.arguments(), **case.options)
    assert built.fits and built.spilled_bytes <= 64


@pytest.mark.ci
@pytest.mark.parametrize(
    ("feature", "old", "new"),
    [
        ("padded_attention", "sequence * table_stride + ", ""),
        ("sliding_attention", "context + new, new", "context + rows, new"),
        ("sliding_attention", '"ieee") * scale', '"ieee")'),
        ("softcap_attention", "context + new, new", "new, new"),
        ("sink_attention", 'tl.trans(k), input_precision="ieee"', "tl.trans(k)"),
        (
            "sink_attention",
            "acc, k_first = tl.zeros([BLOCK_Q, BLOCK_D], tl.float32)",
            "acc, k_first = 0.0",
        ),
    ],
)
def test_a_slip_in_the_kernel_costs_a_feature_nothing(feature, old, new):
    marks = course.mark_by_proxy(feature, edit(with_the_kernel(feature), old, new))
    assert [mark.message for mark in marks.tests if not mark.passed] == []

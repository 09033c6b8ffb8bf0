"""Importing this starts Triton, or skips the test. It also reads the lessons' kernels.

The GPU tests use it, so it needs none of the notebook tools.
"""

import importlib.util
import re

import pytest

from benchmarks.lesson_code import SOLUTIONS, lesson_module  # noqa: F401
from flashcourse import workbench

if importlib.util.find_spec("triton") is None:
    pytest.skip("triton is not installed", allow_module_level=True)
DEVICE = workbench.start()


def assert_accurate(function, which, case, device):
    tensors = (x.to(device) for x in case.values())
    found = workbench.accuracy.errors(function, tensors, case.causal, which.backward, case.layout)
    assert {name: pair for name, pair in found.items() if not pair[0] <= pair[1]} == {}


def timing_cells():
    """Notebook 13's demos that time a kernel, in order."""
    text = (SOLUTIONS / "13_kernels_in_production.py").read_text("utf-8")
    return [cell for cell in re.split(r"(?m)^# %%.*\n", text) if "timing.on_gpu(" in cell]

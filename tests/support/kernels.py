"""Importing this starts Triton, or skips the test. It also reads the lessons' kernels.

The GPU tests use it, so it needs none of the notebook tools.
"""

import importlib.util
import re
from pathlib import Path

import pytest

from flashcourse import workbench

if importlib.util.find_spec("triton") is None:
    pytest.skip("triton is not installed", allow_module_level=True)
DEVICE = workbench.start()

SOLUTIONS = Path(__file__).resolve().parents[2] / "solutions"


def lesson_module(stem, folder):
    """A lesson's set-up and reference answers, in a file, since Triton reads a kernel's source."""
    cells = re.split(r"^(?=# %%)", (SOLUTIONS / f"{stem}.py").read_text("utf-8"), flags=re.M)
    path = folder / f"lesson_{stem}.py"
    path.write_text("".join(c for c in cells if re.match("# %% (given|answer)=", c)), "utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def assert_accurate(function, which, case, device):
    tensors = (x.to(device) for x in case.values())
    found = workbench.accuracy.errors(function, tensors, case.causal, which.backward, case.layout)
    assert {name: pair for name, pair in found.items() if not pair[0] <= pair[1]} == {}


def timing_cells():
    """Notebook 13's demos that time a kernel, in order."""
    text = (SOLUTIONS / "13_kernels_in_production.py").read_text("utf-8")
    return [cell for cell in re.split(r"(?m)^# %%.*\n", text) if "timing.on_gpu(" in cell]

"""Reading the GPUs' state with nvidia-ml-py, on the machines of tests/support/simulated_box.py."""

import pytest

from flashcourse.leases import nvml
from flashcourse.leases.nvml import Driver, Gpu
from tests.support import simulated_box
from tests.support.simulated_box import ADA, T4


def test_each_gpu_is_read_as_far_as_it_answers(monkeypatch, tmp_path):
    loads = {"a": (97, 4096), "c": "lost"}
    simulated_box.build(monkeypatch, tmp_path, [ADA, T4, ADA], loads=loads, visible="b")
    gpus = Gpu("a", 89, False, 0.97, 0.25), Gpu("b", 75, False, None, None)
    assert nvml.read() == Driver("580.95.05", gpus)


@pytest.mark.parametrize(
    ("state", "words", "is_broken"),
    [
        ("NVML_ERROR_DRIVER_NOT_LOADED", "Driver Not Loaded", False),
        ("NVML_ERROR_LIB_RM_VERSION_MISMATCH", "version mismatch", True),
        ("hangs", "did not answer in 1 s", True),
        ("crashes", "ended with status -11", True),
        ("not installed", "nvidia-ml-py is not installed", False),
    ],
)
def test_a_failure_is_named_and_never_raised(monkeypatch, tmp_path, state, words, is_broken):
    simulated_box.build(monkeypatch, tmp_path, [ADA], nvml=state)
    monkeypatch.setattr(nvml, "LIMIT_SECONDS", 1 if state == "hangs" else 60)
    driver = nvml.read()
    assert words in driver.error and (driver.gpus, driver.is_broken) == ((), is_broken)


def test_a_machine_without_the_library_has_no_driver(monkeypatch, tmp_path):
    simulated_box.build(monkeypatch, tmp_path, [], nvml="NVML_ERROR_LIBRARY_NOT_FOUND")
    assert nvml.read() is None

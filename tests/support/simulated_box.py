"""A machine with GPUs, simulated below torch.cuda's Python, so that all of that runs as it is.

What is replaced follows its source:
- c10/cuda/CUDAFunctions.cpp: with too old a driver, `device_count` warns and gives 0, and
  `device_count_ensure_non_zero` raises. `SetDevice` and `ExchangeDevice` make a context under CUDA 12
  and later, and `MaybeExchangeDevice` makes none.
- torch/cuda/__init__.py: before CUDA is initialised, `device_count` asks NVML, which counts the GPUs
  whatever the driver's age.

NVML is in simulated_nvml.py. No tensor can be put on these GPUs.
"""

import json
import os
import sys
import types
import warnings
from pathlib import Path

VARIABLE = "SIMULATED_BOX"
ADA = {"name": "NVIDIA GeForce RTX 4080", "major": 8, "minor": 9, "multi_processor_count": 76}
T4 = {"name": "Tesla T4", "major": 7, "minor": 5, "multi_processor_count": 40}
BLACKWELL = {
    "name": "NVIDIA GeForce RTX 5090",
    "major": 12,
    "minor": 0,
    "multi_processor_count": 170,
}
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040)."


def build(
    monkeypatch,
    folder,
    gpus,
    driver="580.95.05",
    visible=None,
    loads=None,
    mode="DEFAULT",
    nvml="NVML_SUCCESS",
):
    """For this process's children. The GPUs' UUIDs are a, b, c and so on, and `visible` picks some.

    `loads` maps a UUID to (percent of the time, MiB) in use, or to "lost". `nvml` is the status with
    which that library starts, or "hangs", "crashes" or "not installed".
    """
    tools = folder / "box"
    tools.mkdir(exist_ok=True)
    (tools / "sitecustomize.py").write_text(f"import {__name__} as box\nbox.start_child()\n")
    by_uuid = {uuid: gpu | {"uuid": uuid} for uuid, gpu in zip("abcdefgh", gpus, strict=False)}
    box = {
        "visible": [by_uuid[uuid] for uuid in (by_uuid if visible is None else visible)],
        "all": [gpu | {"load": (loads or {}).get(uuid)} for uuid, gpu in by_uuid.items()],
        "driver": driver,
        "mode": mode,
        "nvml": nvml,
    }
    monkeypatch.setenv(VARIABLE, json.dumps(box))
    monkeypatch.setenv("PYTHONPATH", str(tools), prepend=os.pathsep)
    monkeypatch.setenv("FLASHCOURSE_LEASES", str(folder / "leases"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Path(folder / "leases")


def start_child():
    """The process that reads NVML needs no torch, which is slow to import."""
    box = json.loads(os.environ[VARIABLE])
    if "flashcourse.leases.nvml" not in sys.orig_argv:
        install()
    elif box["nvml"] == "not installed":
        sys.modules["pynvml"] = None
    else:
        from tests.support import simulated_nvml

        simulated_nvml.install(box)


def install(put=setattr):
    """In this process. Returns what happens to the GPUs, which is also `state` in this module."""
    import torch

    box = json.loads(os.environ[VARIABLE])
    gpus = [types.SimpleNamespace(total_memory=2**34, **gpu) for gpu in box["visible"]]
    too_old = int(box["driver"].partition(".")[0]) < 580
    state = types.SimpleNamespace(current=0, contexts=set(), cached_bytes=0, synchronised=[])

    def count():
        if too_old:
            warnings.warn(f"CUDA initialization: {TOO_OLD}", stacklevel=1)
        return 0 if too_old else len(gpus)

    def initialise():
        if too_old or not gpus:
            raise RuntimeError(TOO_OLD if too_old else "No CUDA GPUs are available")

    def exchange(index, makes_context=True):
        previous = state.current
        if index >= 0:
            state.current = index
            state.contexts |= {index} if makes_context else set()
        return previous

    native = {
        "_cuda_getDeviceCount": count,
        "_cuda_init": initialise,
        "_cuda_setDevice": exchange,
        "_cuda_getDevice": lambda: state.current,
        "_cuda_synchronize": lambda: state.synchronised.append(state.current),
        "_cuda_emptyCache": lambda: setattr(state, "cached_bytes", 0),
        "_cuda_memoryStats": lambda _: {"reserved_bytes": {"all": {"current": state.cached_bytes}}},
        "_cuda_getArchFlags": lambda: "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120",
    }
    for name, value in native.items():
        put(torch._C, name, value)
    bound = {
        "_cudart": object(),
        "_initialized": False,
        "_cached_device_count": None,
        "_queued_calls": [],
        "_lazy_seed_tracker": type(torch.cuda._lazy_seed_tracker)(),
        "_raw_device_count_nvml": lambda: len(gpus),
        "_get_device_properties": gpus.__getitem__,
        "_exchange_device": exchange,
        "_maybe_exchange_device": lambda index: exchange(index, makes_context=False),
    }
    for name, value in bound.items():
        put(torch.cuda, name, value)
    put(torch.version, "cuda", "13.0")
    put(sys.modules[__name__], "state", state)
    return state

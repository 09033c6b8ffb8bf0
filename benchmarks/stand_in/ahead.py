"""Fill Triton's cache for the GPU tests, by running them over the stand-in driver on every core.

On the GPU they run one at a time, and would spend most of that time compiling.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

from benchmarks.stand_in import library
from flashcourse.core import subprocesses
from flashcourse.gpus import Gpu

ROOT = Path(__file__).resolve().parents[2]


def pytest_over_stand_in(folder: Path, gpu: Gpu, *options: str) -> subprocesses.Child:
    plugins = ["-p", "benchmarks.stand_in.plugin", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *plugins, f"--stand-in={gpu.name}", *options]
    # Whatever asks for libcuda.so.1 gets the stand-in, also on a machine that has the real one.
    libraries = [str(library.folder()), os.getenv("LD_LIBRARY_PATH")]
    environment = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    environment.pop("TRITON_INTERPRET", None)
    return subprocesses.Child([*command, str(folder)], cwd=ROOT, env=environment)


def compile_tests(folder: Path, gpu: Gpu, processes: int, limit_seconds: float) -> list[str]:
    """Returns the output of each process that failed or ran out of time."""
    deadline, troubles = time.monotonic() + limit_seconds, []
    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(pytest_over_stand_in(folder, gpu, f"--share={i}/{processes}"))
            for i in range(processes)
        ]
        for child in children:
            status = child.wait(max(deadline - time.monotonic(), 0))
            if status not in (0, 5):  # 5: its share was empty
                ending = "Out of time." if status is None else f"Status {status}."
                troubles.append(f"{child.close().output}\n{ending}")
    return troubles

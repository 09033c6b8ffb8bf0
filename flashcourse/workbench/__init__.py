"""Run, trace and compile Triton kernels with no GPU.

After `start()`, a kernel that is launched on CPU tensors is interpreted, with its accesses checked,
and one that is launched on CUDA tensors is compiled and run as usual.
"""

import os
import sys
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

from flashcourse.core.lazy import importing, submodules
from flashcourse.core.platforms import DEV_CONTAINER

__getattr__ = submodules(__name__)


class Unavailable(RuntimeError):
    """This installation cannot do what was asked. The text says why, and what to do."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()


class CannotSimulate(RuntimeError):
    """A kernel uses what only a GPU can run. That is no fault of its author's."""

    def __init__(self, lacking: str) -> None:
        super().__init__(f"FlashCourse cannot simulate {lacking} on a CPU.")
        self.lacking = lacking


def too_large(error: Any) -> str:
    """Why the GPU refused a kernel, if that is what `error` says. A right kernel can be too large."""
    triton = sys.modules.get("triton")
    if not (triton and isinstance(error, triton.OutOfResources) and error.name == "shared memory"):
        return ""
    return (
        f"a kernel needs {error.required / 1024:g} KiB of shared memory, and this GPU allows "
        f"{error.limit / 1024:g}. Smaller blocks may fit."
    )


def start() -> str:
    """Prepare Triton, and return the best device: "cuda" or "cpu". Call it before importing triton."""
    if find_spec("triton") is None:
        raise Unavailable(
            "This needs Triton, which is not installed.\n"
            "On Linux, run `pip install triton`. Triton has no release for macOS or plain Windows. "
            f"There, run `make lab` in {DEV_CONTAINER}. "
            "GitHub Codespaces, WSL or a lab machine will also do. None of them needs a GPU.\n"
            "The notebooks that do not use Triton work here as they are."
        )
    if "triton" not in sys.modules:
        # Set at import, this would rule out compiling for the rest of the process.
        os.environ.pop("TRITON_INTERPRET", None)
    with importing():
        import torch

        from flashcourse.workbench import launching

    launching.install()
    return "cuda" if torch.cuda.is_available() else "cpu"


def card(alone: bool = False) -> AbstractContextManager[str]:
    """`with card() as device:` leases a GPU and makes it current. `device` is "cuda:N", or "cpu".

    A timing needs the GPU `alone`. The block's end waits for its work, and frees cached memory.
    """
    with importing():
        from flashcourse.leases import gpus

    return gpus.current("a timing" if alone else "a demo", alone)


def simulated_gpu(name: str = "H100") -> AbstractContextManager[Any]:
    """`with simulated_gpu():` lets code that was written for a GPU import and run on CPU tensors."""
    start()
    from flashcourse import gpus
    from flashcourse.workbench import simulation

    return simulation.running(gpus.gpu(name))

"""Build and load libcuda.c, choose its GPU, and read its log."""

import atexit
import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from triton.backends.nvidia.driver import include_dirs

from flashcourse.gpus import Gpu, capability, sm

NAME = "libcuda.so.1"


@dataclass(frozen=True)
class Launch:
    name: str
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int


class _Gpu(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int)
        for name in ("major", "minor", "sms", "registers", "shared_bytes", "sm_shared_bytes")
    ]


class _Launch(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("grid", ctypes.c_uint * 3),
        ("threads", ctypes.c_uint),
        ("shared_bytes", ctypes.c_uint),
    ]


@functools.cache
def folder() -> Path:
    """Where the built library is. Triton links its launchers to it for as long as the process lives."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not compiler:
        raise RuntimeError("The stand-in driver needs a C compiler. Install gcc, or set CC.")
    built = Path(tempfile.mkdtemp(prefix="stand-in-"))
    atexit.register(shutil.rmtree, built, ignore_errors=True)
    options = ["-O2", "-Wall", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{NAME}"]
    headers = [f"-I{each}" for each in include_dirs]
    source = Path(__file__).with_name("libcuda.c")
    subprocess.run([compiler, *options, *headers, source, "-o", built / NAME], check=True)
    return built


@functools.cache
def _loaded() -> ctypes.CDLL:
    """Once a library is loaded, the linker gives it to all who ask for its name, Triton included."""
    ctypes.CDLL(str(folder() / NAME))
    library = ctypes.CDLL(NAME)
    if not hasattr(library, "stand_in_launch"):
        raise RuntimeError(
            "The stand-in cannot replace the real CUDA driver, which this process has loaded. "
            "Importing a CUDA build of torch loads it, so use a CPU build."
        )
    library.stand_in_launch.argtypes = [ctypes.c_size_t]
    library.stand_in_launch.restype = _Launch
    return library


def choose(gpu: Gpu) -> None:
    major, minor = divmod(capability(gpu.arch), 10)
    one = sm(gpu.arch)
    chosen = _Gpu(major, minor, gpu.sms, one.registers, gpu.shared_bytes, one.shared_bytes)
    ctypes.pointer(_Gpu.in_dll(_loaded(), "stand_in_gpu"))[0] = chosen


def count() -> int:
    """The launches of this process so far."""
    return ctypes.c_size_t.in_dll(_loaded(), "stand_in_count").value


def launch(index: int) -> Launch:
    logged = _loaded().stand_in_launch(index)
    return Launch(logged.name.decode(), tuple(logged.grid), logged.threads, logged.shared_bytes)

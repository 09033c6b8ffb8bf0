"""What Triton needs for its first launch, and what the optional packages need to be built."""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

from flashcourse.cli.doctor.diagnostics import Diagnostic, Health, output, version
from flashcourse.cli.doctor.driver import TorchView

_SOURCE = "https://github.com/Dao-AILab/flash-attention"
# For each: the major compute capabilities in its README, whether pip compiles it, and its command.
OPTIONAL_BACKENDS = {
    "flash-attn": ((8, 9), True, "MAX_JOBS=4 pip install flash-attn --no-build-isolation"),
    "flash-attn-3": (
        (9,),
        True,
        f"pip install --no-build-isolation git+{_SOURCE}#subdirectory=hopper",
    ),
    "flash-attn-4": ((9, 10), False, "pip install flash-attn-4"),
    "sageattention": ((8, 9, 12), False, "pip install sageattention"),
}


def program(name: str) -> str | None:
    """Find a program on the PATH or in this environment, which need not be activated."""
    return shutil.which(name) or shutil.which(name, path=str(Path(sys.executable).parent))


def python_headers() -> Path:
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # Debian's
    return Path(sysconfig.get_path("include", scheme))


def c_compiler(has_gpu: bool) -> Iterator[Diagnostic]:
    """Triton builds its launcher at the first launch, with $CC, gcc or clang, in that order."""
    state: Health = "broken" if has_gpu else "optional"
    need = "Triton needs it to launch a kernel on a GPU."
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    header = python_headers() / "Python.h"
    if not compiler:
        yield Diagnostic("C compiler", state, f"Missing. {need}", "apt install build-essential")
    else:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "empty.c")
            source.write_text(
                f"#include <{header.name if header.exists() else 'stdlib.h'}>\nint x;\n"
            )
            flags = ("-shared", "-fPIC", f"-I{header.parent}", "-o", f"{source}.so")
            worked, errors = output(compiler, str(source), *flags, seconds=60)
        if worked:
            yield Diagnostic("C compiler", "ok", compiler)
        else:
            fix = "unset CC" if os.environ.get("CC") else "apt install build-essential"
            yield Diagnostic("C compiler", state, f"{compiler} fails: {errors[-300:]}. {need}", fix)
    if header.exists():
        yield Diagnostic("Python.h", "ok", str(header))
    else:
        fix = "apt install python{}.{}-dev".format(*sys.version_info)
        yield Diagnostic("Python.h", state, f"Not in {header.parent}. {need}", fix)


def _to_build(torch: TorchView) -> list[str]:
    """What is missing for a CUDA extension, whose toolkit must have torch's major version."""
    home = os.environ.get("CUDA_HOME")
    nvcc = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    release = re.search(r"release ((\d+)\.\d+)", output(nvcc, "--version")[1])
    steps = []
    if not release or release[2] != torch.cuda.partition(".")[0]:
        found = f"nvcc is {release[1]}" if release else "there is no nvcc"
        steps.append(f"Install the CUDA toolkit {torch.cuda} ({found}).")
    if not shutil.which(os.environ.get("CXX") or "g++"):
        steps.append("apt install build-essential")
    ninja = program("ninja")
    absent = [] if ninja and output(ninja, "--version")[0] else ["ninja"]
    absent += [name for name in ("packaging", "psutil", "setuptools") if not version(name)]
    if absent:
        steps.append(f"pip install {' '.join(absent)}")
    return steps


def optional_backends(torch: TorchView) -> Iterator[Diagnostic]:
    """The attention packages that are installed, or could join notebook 07's sweep on these GPUs."""
    majors = {gpu.capability // 10 for gpu in torch.gpus}
    for name, (suits, compiles, command) in OPTIONAL_BACKENDS.items():
        if installed := version(name):
            yield Diagnostic(name, "ok", installed)
        elif majors & set(suits):
            detail, steps = "If installed, it is measured in notebook 07's sweep.", [command]
            if compiles:
                detail += " If no wheel matches, pip compiles it, which takes hours without ninja."
                steps = [*_to_build(torch), command]
            yield Diagnostic(name, "optional", detail, "\n".join(steps))

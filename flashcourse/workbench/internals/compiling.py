"""Compile a launch for a GPU that is not here."""

import copy
import functools
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import triton.language as tl

from flashcourse import gpus
from flashcourse.workbench import Unavailable
from flashcourse.workbench.internals import ptxas, simulated_driver
from flashcourse.workbench.internals.launches import Call
from flashcourse.workbench.internals.layout import Jit, find, jit_run, replaced

_ASYNC = "cp.async"
_NEEDLESS = ("link_extern_libs", "optimize_module")


@dataclass(frozen=True)
class Binary:
    ptx: str
    listing: str
    """The disassembly."""
    shared_bytes: int
    warps: int
    stages: int
    registers: int
    stack_bytes: int
    serialised: bool
    tensor_memory_columns: int


def require_compiler() -> None:
    if not isinstance(tl.zeros, Jit):
        raise Unavailable(
            "Triton was imported with TRITON_INTERPRET=1, so this process cannot compile.\n"
            "Restart the kernel, and run the notebook's set-up cell first."
        )


def _launch(call: Call, arch: int) -> Any:
    """Compile through a real launch, which specialises on the arguments as it would on a GPU."""
    with simulated_driver.installed(gpus.of_arch(f"sm_{arch}")):
        return jit_run(call.kernel, *call.args, grid=call.grid, warmup=True, **call.kwargs)


class _Lowered(Exception):
    """Ends a compilation early, with the kernel's metadata."""


def _skip(*args: Any, **kwargs: Any) -> None:
    pass


def shared_memory(call: Call, arch: int) -> tuple[int, int, bool]:
    """The bytes, the stages and whether it copies asynchronously, in half the time of `compile_for`.

    They are settled before LLVM optimises anything. The assembler still runs under `maxnreg`, which
    it may be unable to meet.
    """

    def stop(backend: Any, module: Any, metadata: dict[str, Any], *rest: Any) -> None:
        raise _Lowered(metadata["shared"], metadata["num_stages"], _ASYNC in str(module))

    if call.kwargs.get("maxnreg"):
        binary = compile_for(call, arch)
        return binary.shared_bytes, binary.stages, _ASYNC in binary.ptx
    try:
        with (
            replaced(find("backends.nvidia.compiler:CUDABackend"), make_ptx=stop),
            replaced(find("backends.nvidia.compiler:llvm"), **dict.fromkeys(_NEEDLESS, _skip)),
            # The real key is a digest of all of Triton, and no binary is stored under this one.
            replaced(sys.modules["triton.runtime.cache"], triton_key=lambda: "unfinished"),
        ):
            built = _launch(call, arch)
    except _Lowered as lowered:
        return lowered.args[0], lowered.args[1], lowered.args[2]
    # It had been compiled before.
    return built.metadata.shared, built.metadata.num_stages, _ASYNC in built.asm["ptx"]


def _inspect(tool: str, cubin: Path, *options: str) -> str:
    command = [find(f"knobs:nvidia.{tool}").path, *options, str(cubin)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@functools.lru_cache(maxsize=32)
def _reports(binary: bytes) -> tuple[str, str]:
    """Its use of resources, and its disassembly, which takes half a second."""
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(binary)
        usage = _inspect("cuobjdump", cubin, "-res-usage")
        return usage, _inspect("nvdisasm", cubin, "--print-code")


def compile_for(call: Call, arch: int) -> Binary:
    with ptxas.logged():
        built = _launch(call, arch)
    usage, listing = _reports(built.asm["cubin"])
    found = re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    if not found:
        raise Unavailable(f"FlashCourse cannot read this report from cuobjdump:\n{usage}")
    registers, stack_bytes = (max(map(int, column)) for column in zip(*found, strict=True))
    facts = built.metadata
    launch = facts.shared, facts.num_warps, facts.num_stages
    serialised = ptxas.serialised_wgmma(built)
    columns = getattr(facts, "tmem_size", None) or 0
    return Binary(built.asm["ptx"], listing, *launch, registers, stack_bytes, serialised, columns)


def texts(call: Call, arch: int) -> tuple[str, str, str]:
    """The GPU IR, the PTX, and the disassembly with each instruction's line of PTX.

    No cache is used. Triton's keys leave out the names of files, so a cached kernel can point at
    the cells of an earlier session.
    """
    kernel = copy.copy(call.kernel)
    kernel.device_caches = defaultdict(kernel.create_binder)
    cache, compilation = find("knobs:cache"), find("knobs:compilation")
    with tempfile.TemporaryDirectory() as folder, cache.scope(), compilation.scope():
        cache.dir, compilation.disable_line_info = folder, False
        forms = _launch(replace(call, kernel=kernel), arch).asm
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(forms["cubin"])
        sass = _inspect("nvdisasm", cubin, "--print-code", "--print-line-info-ptx")
    return forms["ttgir"], forms["ptx"], sass


def error_report(error: BaseException) -> tuple[str, str]:
    """What the compiler objects to, and the line of source if it names one.

    An error with no words, such as a bare assertion's, is reported by its class.
    """
    message, line, cause = "", "", error
    link: BaseException | None = error
    while link is not None:
        source, node = getattr(link, "src", None), getattr(link, "node", None)
        if source is None:
            message = str(link) or message
        else:
            message = getattr(link, "error_message", None) or message
            # A line of Triton's own library would mean nothing to the kernel's author.
            if hasattr(node, "lineno") and "core." not in source:
                line = source.splitlines()[node.lineno - 1].strip()  # type: ignore[union-attr]
        cause, link = link, link.__cause__
    return message.strip() or type(cause).__name__, line

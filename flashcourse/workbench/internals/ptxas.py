"""Read the assembler's warnings, which Triton throws away."""

import contextlib
import functools
import re
import sys
from typing import Any

from flashcourse.workbench.internals.layout import find, replaced

_Backend = find("backends.nvidia.compiler:CUDABackend")
_assemble = _Backend.make_cubin
_LOG = "flashcourse_ptxas_log"
# C7510, C7511 and their neighbours each give another reason.
_SERIALISED = re.compile(r"wgmma\.mma_async instructions are serialized")


def _assemble_with_log(backend: Any, ptx: str, metadata: dict[str, Any], *rest: Any) -> Any:
    printed: list[str] = []
    knobs = find("knobs:nvidia")
    with knobs.scope(), replaced(sys.modules[_Backend.__module__], print=printed.append):
        knobs.dump_ptxas_log = True
        binary = _assemble(backend, ptx, metadata, *rest)
    metadata[_LOG] = "\n".join(printed)
    return binary


def logged() -> contextlib.AbstractContextManager[None]:
    """A kernel that is compiled here keeps the log in its metadata, and so in Triton's cache."""
    return replaced(_Backend, make_cubin=_assemble_with_log)


@functools.lru_cache(maxsize=32)
def _log_again(kernel: Any) -> str:
    """For a binary that something else put in the cache. Only the assembler runs."""
    facts, found = kernel.metadata, dict[str, Any]()
    _assemble_with_log(_Backend(facts.target), kernel.asm["ptx"], found, facts, facts.target.arch)
    return str(found[_LOG])


def serialised_wgmma(kernel: Any) -> bool:
    if "wgmma.mma_async" not in kernel.asm["ptx"]:
        return False
    return bool(_SERIALISED.search(getattr(kernel.metadata, _LOG, "") or _log_again(kernel)))

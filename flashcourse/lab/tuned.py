"""The tuned kernels, from the folder that holds them. A student's install has no such folder."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from torch import Tensor

from flashcourse.lab import layouts
from flashcourse.lab.interface import Attention, Unmeasurable
from flashcourse.lab.results import Status
from flashcourse.lab.workloads import Workload

_PACKAGE = "tuned_kernels"


def _module(folder: Path) -> Any:
    """Import them under a name of our own, since `kernels` is also a package that transformers needs."""
    if not all((folder / name).is_file() for name in ("__init__.py", "attention.py")):
        raise Unmeasurable(Status.NOT_INSTALLED, f"{folder} does not hold the tuned kernels")
    if _PACKAGE not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(_PACKAGE, folder / "__init__.py")
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_PACKAGE])
    return importlib.import_module(f"{_PACKAGE}.attention")


def plain(folder: Path) -> Attention:
    return _module(folder).attention


def variant(folder: Path, workload: Workload, k: Tensor, v: Tensor) -> Attention:
    kernels = _module(folder)
    if workload.decode:
        cache = layouts.paged(k, v)
        return lambda q, k, v, causal: kernels.paged_decode(q.squeeze(2), *cache).unsqueeze(2)
    if not workload.packed:
        return functools.partial(kernels.attention, window=workload.window)
    options = {"window": workload.window, "max_seqlen": max(workload.sequences)}
    boundaries = layouts.cu_seqlens(workload, k.device)
    return layouts.on_packed_rows(
        functools.partial(kernels.packed_attention, cu_seqlens=boundaries, **options)
    )

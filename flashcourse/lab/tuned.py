"""The tuned kernels, from the package flashkernels. The students' bundle leaves it out."""

import functools
import importlib.util

from torch import Tensor

from flashcourse.lab import layouts
from flashcourse.lab.interface import Attention, optional
from flashcourse.lab.workloads import Workload

_PACKAGE = "flashkernels"


def is_installed() -> bool:
    return importlib.util.find_spec(_PACKAGE) is not None


def plain() -> Attention:
    return optional(_PACKAGE, "attention")


def variant(workload: Workload, k: Tensor, v: Tensor) -> Attention:
    if workload.decode:
        step, cache = optional(_PACKAGE, "paged_decode"), layouts.paged(k, v)
        return lambda q, k, v, causal: step(q.squeeze(2), *cache).unsqueeze(2)
    if not workload.packed:
        return functools.partial(plain(), window=workload.window)
    packed = functools.partial(
        optional(_PACKAGE, "packed_attention"),
        cu_seqlens=layouts.cu_seqlens(workload, k.device),
        window=workload.window,
        max_seqlen=max(workload.sequences),
    )
    return layouts.on_packed_rows(packed)

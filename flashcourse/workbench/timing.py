"""Time a lesson's kernels on a GPU, beside PyTorch's own attention."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import triton.testing
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from flashcourse import workbench
from flashcourse.workbench.compiler import aligned

NO_GPU = "There is no GPU here, so nothing was timed."
_AGREEMENT = 0.02

Candidates = Mapping[str, Callable[..., Any]]
sdpa = torch.nn.functional.scaled_dot_product_attention


def _milliseconds(call: Callable[[], Any]) -> float:
    return float(triton.testing.do_bench(call, return_mode="median"))


def _output(result: Any) -> Tensor:
    return (result[0] if isinstance(result, tuple) else result).float()


def compare(
    candidates: Candidates,
    inputs: Sequence[Any],
    clock: Callable[[Callable[[], Any]], float] = _milliseconds,
) -> str:
    """Time each function against the first that runs. One whose output differs is not timed."""
    rows, baseline = [["", "ms", "speed over the first"]], None
    for name, function in candidates.items():
        try:
            got = _output(function(*inputs))
        except NotImplementedError:
            raise
        except (RuntimeError, triton.TritonError) as error:
            rows.append([name, "-", f"did not run here: {error}".splitlines()[0]])
            continue
        if baseline and not (got - baseline[0]).norm() <= _AGREEMENT * baseline[0].norm():
            rows.append([name, "-", "its output differs from the first, so it was not timed"])
            continue
        time = clock(lambda function=function: function(*inputs))  # type: ignore[misc]
        baseline = baseline or (got, time)
        rows.append([name, f"{time:.3f}", f"{baseline[1] / time:.2f}×"])
    return aligned(rows)


def on_gpu(candidates: Candidates, inputs: Callable[[], Sequence[Any]]) -> str:
    """`inputs()` makes the arguments, and is called only with a GPU, which is then the default."""
    with workbench.card(alone=True) as device:
        if device == "cpu":
            return NO_GPU
        with torch.device(device):
            given = inputs()
        shapes = ", ".join(str(tuple(x.shape)) for x in given if isinstance(x, Tensor))
        heading = f"Measured on {torch.cuda.get_device_name(device)}, with inputs {shapes}"
        return f"{heading}\n{compare(candidates, given)}"


def flash(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    if q.is_cuda and torch.cuda.get_device_capability(q.device) < (8, 0):
        raise RuntimeError("SDPA's flash back end needs a GPU of sm_80 or later")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return sdpa(q, k, v, is_causal=causal)


def beside_flash(launchers: Candidates, d: int = 64) -> str:
    """Time a causal forward pass in float16, beside SDPA's flash back end."""
    return on_gpu(
        {"SDPA, flash back end": flash, **launchers},
        lambda: [*torch.randn(3, 4, 16, 4096, d, dtype=torch.float16), True],
    )

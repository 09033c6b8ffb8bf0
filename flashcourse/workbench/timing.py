"""Time a lesson's kernels on a GPU, beside PyTorch's own attention."""

import functools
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
Clock = Callable[[Callable[[], Any]], float]
sdpa = torch.nn.functional.scaled_dot_product_attention


def _milliseconds(call: Callable[[], Any]) -> float:
    return float(triton.testing.do_bench(call, return_mode="median"))


def _output(result: Any) -> Tensor:
    return (result[0] if isinstance(result, tuple) else result).float()


def measure(
    candidates: Candidates, inputs: Sequence[Any], clock: Clock = _milliseconds
) -> dict[str, float | str]:
    """Each function's milliseconds, or why it has none. All must agree with the first that runs."""
    found: dict[str, float | str] = {}
    first = None
    for name, function in candidates.items():
        try:
            got = _output(function(*inputs))
        except NotImplementedError:
            raise
        except (RuntimeError, triton.TritonError) as error:
            found[name] = f"did not run here: {error}".splitlines()[0]
            continue
        if first is None:
            first = got
        elif not (got - first).norm() <= _AGREEMENT * first.norm():
            found[name] = "its output differs from the first, so it was not timed"
            continue
        found[name] = clock(functools.partial(function, *inputs))
    return found


def compare(candidates: Candidates, inputs: Sequence[Any], clock: Clock = _milliseconds) -> str:
    """A table of what `measure` finds, with each speed relative to the first."""
    rows, first = [["", "ms", "speed over the first"]], None
    for name, time in measure(candidates, inputs, clock).items():
        if isinstance(time, str):
            rows.append([name, "-", time])
        else:
            first = first or time
            rows.append([name, f"{time:.3f}", f"{first / time:.2f}×"])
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
        raise RuntimeError("SDPA's flash backend needs a GPU of sm_80 or later")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return sdpa(q, k, v, is_causal=causal)


def beside_flash(launchers: Candidates, d: int = 64) -> str:
    """Time a causal forward pass in float16, beside SDPA's flash backend."""
    return on_gpu(
        {"SDPA, flash backend": flash, **launchers},
        lambda: [*torch.randn(3, 4, 16, 4096, d, dtype=torch.float16), True],
    )

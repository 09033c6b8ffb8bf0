"""Compare attention kernels with float64 on any device. Ungraded: the checks use the CPU alone."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from flashcourse.workbench import reference, too_large
from flashcourse.workbench.layouts import laid_out


def errors(
    function: Callable[..., Any],
    tensors: Iterable[Tensor],
    causal: bool,
    backward: bool = False,
    layout: int = 0,
) -> dict[str, tuple[float, float]]:
    """On q, k, v and do: each output's largest error, and the largest that the course allows."""
    q, k, v, do = tensors
    given = reference.backward_arguments(q, k, v, do, causal) if backward else (q, k, v)
    results = function(*laid_out(layout, *given), causal=causal)
    exact, allowed = reference.expected(q, k, v, do, causal)
    return {
        name: (float((got - exact[name]).abs().max()), allowed[name])
        for name, got in zip(("dq", "dk", "dv") if backward else ("o", "lse"), results, strict=True)
    }


def _random(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype) for _ in range(4)]


def report(function: Callable[..., Any], device: str, backward: bool = False) -> str:
    """A line for each dtype that `device` can run."""
    on_gpu = device != "cpu"
    # The interpreter explains an unfinished kernel or a stray access; a GPU would not.
    errors(function, _random((1, 1, 20, 64), torch.float32, "cpu"), True, backward)
    shape = (2, 4, 1000, 64) if on_gpu else (1, 2, 100, 64)
    where = f"Compiled, on the {torch.cuda.get_device_name(device)}" if on_gpu else "Interpreted"
    lines = ["{}: B={}, H={}, T={}, d={}, causal.".format(where, *shape)]
    has_bf16 = not on_gpu or torch.cuda.get_device_capability(device) >= (8, 0)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        name = str(dtype).removeprefix("torch.")
        if dtype == torch.bfloat16 and not has_bf16:
            lines.append(f"{name:9} not run: it needs a GPU of sm_80 or later")
            continue
        try:
            found = errors(function, _random(shape, dtype, device), True, backward)
        except Exception as error:
            if not (reason := too_large(error)):
                raise
            lines.append(f"{name:9} not run: {reason}")
            continue
        verdict = "ok" if all(error <= limit for error, limit in found.values()) else "TOO LARGE"
        listed = "  ".join(f"{output} {error:.0e}" for output, (error, _) in found.items())
        lines.append(f"{name:9} largest errors:  {listed}  {verdict}")
    return "\n".join(lines)

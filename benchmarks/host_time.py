"""What a call of the tuned kernels costs the host, as a multiple of an empty Triton launch.

    python -m benchmarks.host_time [GPU]

Triton's real launcher runs over the stand-in driver, as on an H100 or the GPU that is named. The tensors
are on the CPU, so allocation and autograd are the CPU's, and the driver's own time is not in the figures.
Exits with 1 if a target is missed.
"""

import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import torch
import triton

import flashkernels
from benchmarks import stand_in
from benchmarks.stand_in import tuned

CALLS, ROUNDS = 100, 41


class Work(NamedTuple):
    call: Callable[[], object]
    launches: int
    target: float | None = None


@triton.jit
def empty_kernel(X):  # type: ignore[no-untyped-def]
    pass


def _work() -> dict[str, Work]:
    def make(*shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.bfloat16)

    q, k, v, do = (make(1, 4, 2048, 128) for _ in range(4))
    leaves = q.detach().requires_grad_(), k.detach().requires_grad_(), v.detach().requires_grad_()
    rows, boundaries = make(2048, 4, 128), torch.tensor([0, 500, 2048], dtype=torch.int32)
    cache, table = make(128, 16, 8, 128), torch.arange(128, dtype=torch.int32).repeat(4, 1)
    step = make(4, 32, 128), cache, cache, table, torch.full((4,), 2048, dtype=torch.int32)

    def train() -> object:
        return torch.autograd.grad(flashkernels.attention(*leaves, causal=True), leaves, do)

    return {
        "empty Triton kernel": Work(lambda: empty_kernel[(1,)](q), 1),
        "forward": Work(lambda: flashkernels.attention(q, k, v, causal=True), 1, 7),
        "decoding step": Work(lambda: flashkernels.paged_decode(*step), 2, 7),
        "forward and backward": Work(train, 3, 30),
        "packed forward": Work(
            lambda: flashkernels.packed_attention(rows, rows, rows, boundaries, causal=True), 2
        ),
    }


def _cpu_seconds(call: Callable[[], object]) -> float:
    return timeit.timeit(call, timer=time.process_time, number=CALLS) / CALLS


def measure(gpu: str) -> dict[str, tuple[float, float, float | None]]:
    """For each kind of call its microseconds, its ratio to the empty launch, and its target.

    Each round times them all, so that a ratio is of two moments close together. Both are medians.
    """
    with stand_in.driver(gpu) as seen, tuned.as_on(gpu):
        work = _work()
        for name, each in work.items():
            each.call()  # compiles and tunes
            each.call()
            before = seen.count
            each.call()
            if seen.count - before != each.launches:
                raise RuntimeError(f"{name} made {seen.count - before} launches")
        rounds = [[_cpu_seconds(each.call) for each in work.values()] for _ in range(ROUNDS)]
    return {
        name: (
            1e6 * statistics.median(times[at] for times in rounds),
            statistics.median(times[at] / times[0] for times in rounds),
            each.target,
        )
        for at, (name, each) in enumerate(work.items())
    }


def main(gpu: str = "H100") -> int:
    print(f"As on the {gpu}, with torch {torch.__version__} and triton {triton.__version__}")
    missed = False
    for name, (microseconds, ratio, target) in measure(gpu).items():
        line = f"{name:22} {microseconds:6.1f} µs {ratio:5.1f}×"
        if target:
            line += f"   target {target}×: {'met' if ratio <= target else 'MISSED'}"
            missed |= ratio > target
        print(line)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""The CPU time to grade the first four notebooks that need torch.

    python -m benchmarks.cost [ROUNDS]

It grades the reference answers on one core, with an empty compiler cache, and keeps the least CPU
time of the rounds. Exits with 1 if a notebook misses the target or loses points.
"""

import sys

from benchmarks.triton_kernels import grading

STEMS = ("04_backward", "05_triton_forward", "06_triton_backward", "08_ring_attention")

if __name__ == "__main__":
    sys.exit(int(not grading(STEMS, rounds=int(sys.argv[1]) if sys.argv[1:] else 3)))

"""`python -m benchmarks.leases`: how well a class shares its GPUs.

The learners are real processes. The GPUs are only names, and the work is a sleep of a made-up length.
"""

import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from flashcourse.leases import holding, queue
from flashcourse.leases.scheduling import Request

LEARNERS, CELLS, GPUS = 30, 4, tuple("abcd")
TIMING, RING = Request("timing", GPUS), Request("ring", GPUS, count=len(GPUS))
Use = tuple[float, float, float, tuple[str, ...]]
"""When it asked, began and ended, and on which GPUs."""


def learn(seed: int, ring_share: float) -> list[Use]:
    sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115  (its places in the queue)
    chance, uses = random.Random(seed), []
    for _ in range(CELLS):
        asked = time.monotonic()
        with holding.hold(RING if chance.random() < ring_share else TIMING) as gpus:
            began = time.monotonic()
            time.sleep(chance.uniform(0.5, 1.5))
            uses.append((asked, began, time.monotonic(), gpus))
    return uses


def measure(ring_share: float) -> str:
    with multiprocessing.get_context("fork").Pool(LEARNERS) as pool:
        each = pool.starmap(learn, [(seed, ring_share) for seed in range(LEARNERS)], chunksize=1)
    uses = sorted((use for learner in each for use in learner), key=lambda use: use[1])
    overlaps = sum(
        bool(set(gpus) & set(later[3])) and later[1] < ended
        for n, (_, _, ended, gpus) in enumerate(uses)
        for later in uses[n + 1 :]
    )
    seconds = max(use[2] for use in uses) - uses[0][1]
    busy = sum((ended - began) * len(gpus) for _, began, ended, gpus in uses)
    waits = [began - asked for asked, began, _, _ in uses]
    return (
        f"{len(uses)} cells, {sum(len(use[3]) > 1 for use in uses)} of them rings, in {seconds:.0f} s: "
        f"{overlaps} overlaps, GPUs busy {busy / seconds / len(GPUS):.0%} of the time, "
        f"median wait {statistics.median(waits):.1f} s, longest {max(waits):.1f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ[queue.VARIABLE] = f"{folder}/leases"
        for share in (0, 0.1):
            print(measure(share), flush=True)

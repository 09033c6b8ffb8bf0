"""The tuned kernels' speed targets, each a ratio of two measurements on one GPU in one run."""

from dataclasses import dataclass, replace

from flashcourse.lab import backends, table
from flashcourse.lab.devices import Device
from flashcourse.lab.results import Results
from flashcourse.lab.workloads import Workload

BANDWIDTH = "bandwidth"
HOPPER = 90
HEAD_DIMS = (64, 128)
LENGTHS = (2048, 4096, 8192, 16384)

CAUSAL = [
    Workload(4, 16, T, d, "bfloat16", backward=backward)
    for d in HEAD_DIMS
    for backward in (False, True)
    for T in LENGTHS
]
# FlexAttention is compiled for each of these, so there is time for only one size.
_LAYER = [Workload(4, 16, 8192, 128, "bfloat16", backward=backward) for backward in (False, True)]
MASKED = [replace(w, **kind) for kind in ({"window": 1024}, {"packed": True}) for w in _LAYER]
GROUPED = [replace(workload, kv_heads=4) for workload in _LAYER]
# Caches of 1 and 2 GiB, which no GPU's L2 holds.
DECODING = [Workload(32, 32, T, 128, "bfloat16", kv_heads=8, decode=True) for T in (8192, 16384)]


@dataclass(frozen=True)
class Target:
    workload: Workload
    against: str
    """A backend's name, or `BANDWIDTH`."""
    wanted: float
    ratio: float | None
    met: bool


def wanted(device: Device) -> dict[Workload, dict[str, float]]:
    """For each workload, the ratio to reach against each of some backends, or `BANDWIDTH`.

    Only Hopper has targets of its own. Newer GPUs have those of the older ones.
    """
    flash, cudnn = backends.FLASH.name, backends.CUDNN.name
    if device.capability == HOPPER:
        forward, with_backward = {flash: 1.3, cudnn: 0.9}, {flash: 1.0}
    else:
        forward, with_backward = {flash: 1.0}, {flash: 0.9}
    return {
        **{workload: with_backward if workload.backward else forward for workload in CAUSAL},
        **{workload: {backends.FLEX.name: 1.0} for workload in MASKED},
        **{workload: {BANDWIDTH: 0.8} for workload in DECODING},
    }


def targets(found: Results) -> list[Target]:
    def target(workload: Workload, against: str, least: float) -> Target:
        if against == BANDWIDTH:
            cell = found.cell(backends.TUNED.name, workload)
            ratio = cell.bandwidth_share if cell else None
        else:
            ratio = found.speedup(backends.TUNED.name, against, workload)
        return Target(workload, against, least, ratio, (ratio or 0) >= least)

    return [
        target(workload, against, least)
        for workload, ratios in wanted(found.devices[0]).items()
        for against, least in ratios.items()
    ]


def text(rows: list[Target]) -> str:
    lines: dict[str, dict[int, str]] = {}
    for row in rows:
        name = f"{row.workload.setting}: {row.wanted:.1f}× {row.against}"
        entry = f"{row.ratio:.2f}× {'✓' if row.met else '✗'}" if row.ratio else "not measured"
        lines.setdefault(name, {})[row.workload.T] = entry
    body = ([name, *(entries.get(T, "") for T in LENGTHS)] for name, entries in lines.items())
    return table.aligned([["The tuned kernels' targets", *(f"T={T}" for T in LENGTHS)], *body])

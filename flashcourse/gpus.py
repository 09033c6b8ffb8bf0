"""The GPUs in data/gpus.toml, and their SMs."""

import functools
import tomllib
from dataclasses import dataclass

from flashcourse.core import paths


@dataclass(frozen=True)
class Machine:
    """The two rates that make a roofline."""

    name: str
    flops_per_s: float
    bytes_per_s: float


@dataclass(frozen=True)
class Gpu(Machine):
    arch: str
    memory_bytes: int
    sms: int
    l2_bytes: int
    shared_bytes: int
    source: str


@dataclass(frozen=True)
class Sm:
    """What one SM can hold at a time."""

    registers: int
    shared_bytes: int
    reserved_bytes: int
    """The shared memory that the driver adds to each block's own."""
    warps: int
    blocks: int


@functools.cache
def sm(arch: str) -> Sm:
    table = tomllib.loads((paths.DATA / "sms.toml").read_text(encoding="utf-8"))
    if arch not in table:
        raise ValueError(f"no SM called {arch!r}; choose from {', '.join(table)}")
    row = table[arch]
    return Sm(2**16, row["shared_kib"] * 2**10, row["reserved_bytes"], row["warps"], row["blocks"])


def capability(arch: str) -> int:
    """The compute capability as one number: 90 for "sm_90"."""
    return int(arch.removeprefix("sm_"))


def ridge_point(machine: Machine) -> float:
    """Intensity, in FLOP per byte, above which arithmetic is the limit."""
    return machine.flops_per_s / machine.bytes_per_s


@functools.cache
def all_gpus() -> tuple[Gpu, ...]:
    table = tomllib.loads((paths.DATA / "gpus.toml").read_text(encoding="utf-8"))
    return tuple(
        Gpu(
            name=name,
            flops_per_s=row["tflops"] * 1e12,
            bytes_per_s=row["gb_per_s"] * 1e9,
            arch=row["arch"],
            # Vendors count capacities in powers of two and rates in powers of ten.
            memory_bytes=row["memory_gb"] * 2**30,
            sms=row["sms"],
            l2_bytes=row["l2_mb"] * 2**20,
            shared_bytes=row["shared_kib"] * 2**10,
            source=row["source"],
        )
        for name, row in table.items()
    )


def gpu(name: str) -> Gpu:
    """The GPU called `name`. Case, spaces and a leading "RTX" do not matter."""

    def key(text: str) -> str:
        return text.upper().replace(" ", "").removeprefix("RTX")

    for each in all_gpus():
        if key(each.name) == key(name):
            return each
    raise ValueError(f"no GPU called {name!r}; choose from {', '.join(g.name for g in all_gpus())}")


def of_arch(arch: str) -> Gpu:
    """The first GPU in the table that has this architecture."""
    for each in all_gpus():
        if each.arch == arch:
            return each
    known = ", ".join(dict.fromkeys(each.arch for each in all_gpus()))
    raise ValueError(f"no GPU in data/gpus.toml is {arch!r}; choose from {known}")

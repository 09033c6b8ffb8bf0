"""The links between GPUs in data/links.toml."""

import tomllib
from dataclasses import dataclass

from flashcourse import gpus
from flashcourse.core import paths


@dataclass(frozen=True)
class Link:
    name: str
    gpu: gpus.Gpu
    bytes_per_s: float
    """The rate in one direction."""
    source: str


def all_links() -> list[Link]:
    table = tomllib.loads((paths.DATA / "links.toml").read_text(encoding="utf-8"))
    return [
        Link(name, gpus.gpu(link["gpu"]), link["gb_per_s"] * 1e9, link["source"])
        for name, link in table.items()
    ]

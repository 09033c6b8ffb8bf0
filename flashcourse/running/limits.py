"""What student code may use."""

from dataclasses import dataclass

START_SECONDS = 120.0


@dataclass(frozen=True)
class Limits:
    test_seconds: float | None = None
    """If given, this replaces each test's own limit."""
    cell_seconds: float = 20.0
    memory_bytes: int = 4 * 2**30
    disk_bytes: int = 256 * 2**20
    processes: int = 32
    threads: int = 256

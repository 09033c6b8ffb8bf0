"""The scores as `grade` last listed them, and the changes that its last runs found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from autograder.course import documents

Key = tuple[str, str]
"""A student and a notebook."""


@dataclass(frozen=True)
class Change:
    student: str
    notebook: str
    before: str
    after: str
    reason: str

    def __str__(self) -> str:
        return f"{self.student}, {self.notebook}: {self.before} → {self.after}. {self.reason}"


@dataclass(frozen=True)
class Listing:
    time: str
    changes: tuple[Change, ...]
    new: tuple[Key, ...] = ()
    """Submissions that were not listed before."""


class Listed(NamedTuple):
    score: float | None
    max_score: float | None = None
    attempt: str = ""
    automatic: str = ""
    by_hand: str = ""
    late: tuple[float, float] = (0, 0)
    """Seconds, and the penalty."""
    held: bool = False
    """Whether an open question kept the score back."""
    excused: bool = False
    absent: bool = False
    """Whether no work counted."""
    adjustment: float = 0
    quiz: float = 0
    """The points that it earned."""


def _path(root: Path) -> Path:
    return root / documents.FOLDER / "listed.json"


def load(root: Path) -> tuple[dict[Key, Listed], list[Listing]]:
    if not _path(root).exists():
        return {}, []
    return documents.load(
        _path(root),
        lambda fields: (
            {(student, notebook): Listed(*rest) for student, notebook, *rest in fields["scores"]},
            [Listing(r["time"], tuple(Change(**c) for c in r["changes"])) for r in fields["runs"]],
        ),
    )


def save(root: Path, listed: Mapping[Key, Listed], runs: Sequence[Listing]) -> None:
    documents.save(_path(root), scores=[[*key, *row] for key, row in listed.items()], runs=runs)

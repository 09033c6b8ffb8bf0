"""Everything that a person has decided, in order. Of two decisions on one matter, the later holds.

Marks name the hand-in that was marked, not the student, so they follow the work.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from autograder.course import documents
from autograder.formats import times


@dataclass(frozen=True)
class Decision:
    pass


@dataclass(frozen=True)
class Assign(Decision):
    sender: str
    student: str


@dataclass(frozen=True)
class Enrol(Decision):
    """A student added to the gradebook, or renamed there."""

    student: str
    name: str
    was: str | None = None
    """The name that this replaces. None for a new student."""


@dataclass(frozen=True)
class Group(Decision):
    students: tuple[str, ...]
    notebooks: tuple[str, ...]


@dataclass(frozen=True)
class Due(Decision):
    notebook: str
    time: str | None
    """ISO 8601, in UTC."""
    zone: str = ""
    """The zone that the instructor named with it."""
    read_in: str = ""
    """If they named none: the course's zone at that time."""
    from_gradebook: bool = False
    """nbgrader takes a zone that it does not know for UTC, and does not keep what was typed."""


@dataclass(frozen=True)
class Extension(Decision):
    student: str
    notebook: str
    until: str | None = None
    seconds: float | None = None
    """After the due date, as nbgrader's gradebook has it."""
    read_in: str = ""


IN_TIME, LATE = "in-time", "late"


@dataclass(frozen=True)
class HandedIn(Decision):
    handin: str
    """Or a whole download: then it holds only for the files whose time the download leaves open."""
    time: str
    """IN_TIME, LATE, or ISO 8601 in UTC."""
    read_in: str = ""


@dataclass(frozen=True)
class Answer(Decision):
    question: str
    choice: str


@dataclass(frozen=True)
class Count(Decision):
    handin: str


@dataclass(frozen=True)
class Ignore(Decision):
    handin: str
    """Or a whole download."""
    through: int = 0
    """How many downloads were on record. One that is passed later for another notebook counts."""


@dataclass(frozen=True)
class OnCell(Decision):
    handin: str
    cell: str


@dataclass(frozen=True)
class HandMark(OnCell):
    score: float | None
    """None leaves it to the test."""
    extra: float | None
    out_of: float
    origin: str = ""
    """Identifies a row of a marking sheet, so that importing it again changes nothing."""
    automatic: float | None = None
    """What the test gave when this mark was made."""


@dataclass(frozen=True)
class Comment(OnCell):
    text: str
    origin: str = ""


@dataclass(frozen=True)
class Conflict(OnCell):
    """Markers disagree. It is open until the cell is marked again."""

    text: str
    origin: str = ""


POINTS, MAXIMUM, EARNED = "points", "percent of the maximum", "percent of the points earned"


@dataclass(frozen=True)
class Penalty(Decision):
    """For each day begun. It replaces the penalty in the course's settings."""

    per_day: float
    unit: str
    """POINTS, MAXIMUM or EARNED."""
    grace_seconds: float
    slip_days: int
    """For each student, over all the notebooks for which this decision holds."""
    notebooks: tuple[str, ...]
    """If empty, all of them, even one that is added later."""


@dataclass(frozen=True)
class Excuse(Decision):
    student: str
    notebooks: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Zeros(Decision):
    """For missing work whose deadline had passed by that time."""

    notebooks: tuple[str, ...]
    time: str
    """ISO 8601, in UTC."""
    read_in: str = ""


@dataclass(frozen=True)
class Adjustment(Decision):
    """Added to one student's score, after the late penalty. Their partners' scores stay."""

    student: str
    notebook: str
    points: float
    reason: str


@dataclass(frozen=True)
class MarkScheme(Decision):
    notebook: str
    cell: str
    text: str


@dataclass(frozen=True)
class Markers(Decision):
    """The assistants among whom the marking sheets are split."""

    notebooks: tuple[str, ...]
    names: tuple[str, ...]
    hide_names: bool
    dealt: tuple[str, ...]
    """The students of that day, who go to the markers in turn."""


@dataclass(frozen=True)
class QuizPoints(Decision):
    notebook: str
    points: float


@dataclass(frozen=True)
class QuizMark(Decision):
    """It names the student and not the hand-in, so it stands when new work comes in."""

    student: str
    notebook: str
    paper: str
    mark: float
    out_of: float
    comment: str


@dataclass(frozen=True)
class Timeout(Decision):
    seconds: float | None


@dataclass(frozen=True)
class Undo(Decision):
    number: int


_KINDS = {
    kind.__name__: kind
    for kind in (
        *(Assign, Enrol, Group, Due, Extension, HandedIn, Answer, Count, Ignore),
        *(HandMark, Comment, Conflict, Timeout, Undo),
        *(Penalty, Excuse, Zeros, Adjustment, MarkScheme, Markers, QuizPoints, QuizMark),
    )
}
D = TypeVar("D", bound=Decision)


@dataclass(frozen=True)
class Entry:
    number: int
    made: str
    decision: Decision


def path_of(root: Path) -> Path:
    return root / documents.FOLDER / "decisions.json"


class Decisions:
    def __init__(self, root: Path, may_be_new: bool = False) -> None:
        self._path = path_of(root)
        new = may_be_new and not self._path.exists()
        self.entries = [] if new else documents.load(self._path, _entries)

    def add(self, decisions: Iterable[Decision]) -> None:
        before, made = len(self.entries), times.now()
        self.entries += [Entry(n, made, d) for n, d in enumerate(decisions, start=before + 1)]
        if len(self.entries) > before or not self._path.exists():
            self.save()

    def save(self) -> None:
        rows = [
            {"kind": type(entry.decision).__name__, "made": entry.made, **vars(entry.decision)}
            for entry in self.entries
        ]
        documents.save(self._path, decisions=rows)

    def in_force(self) -> list[Entry]:
        undone = {e.decision.number for e in self.entries if isinstance(e.decision, Undo)}
        return [
            e for e in self.entries if e.number not in undone and not isinstance(e.decision, Undo)
        ]

    def numbered(self, kind: type[D]) -> list[tuple[int, D]]:
        return [(e.number, e.decision) for e in self.in_force() if isinstance(e.decision, kind)]

    def of(self, kind: type[D]) -> list[D]:
        return [decision for _, decision in self.numbered(kind)]

    def answers(self) -> dict[str, str]:
        return {answer.question: answer.choice for answer in self.of(Answer)}


def _entries(fields: dict[str, Any]) -> list[Entry]:
    return [
        Entry(number, row.pop("made"), _KINDS[row.pop("kind")](**documents.with_tuples(row)))
        for number, row in enumerate(fields["decisions"], start=1)
    ]

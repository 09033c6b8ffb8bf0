"""Find, for each cell of a saved notebook, the cell of today's lesson that takes its place.

An id is weak evidence: editors lose and copy ids, and that of a text cell only counts its position.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flashcourse.notebook import folds, stamps, syntax
from flashcourse.notebook.reading import Cell
from flashcourse.notebook.stamps import Stamp

# Two cells are versions of one if they share this much of their words. Less will do if they stand
# between the same two exercises or tests, or have the same id.
_SIMILAR = 0.55
_SAME_SECTION = 0.25
_SAME_ID = 0.1
_STUB = re.compile("raise NotImplementedError|YOUR ANSWER HERE")
_TAG = re.compile(r"</?(?:abbr|details|summary)\b[^>]*>")


@dataclass(frozen=True)
class Match:
    """What one saved cell is."""

    is_ours: bool
    """Its text is as the course wrote it."""
    was: str
    """The digest of the course's cell that it is or began as. Empty for one that was added."""
    place: int | None
    """The position of that cell in today's lesson, if the lesson still has it."""


def match(saved: Sequence[Cell], stamp: Stamp, today: Sequence[Cell]) -> list[Match]:
    """`today` is in the language of `saved`. No two cells get the same place."""
    digests = [stamps.digest(cell.kind, cell.source) for cell in saved]
    todays = [stamps.digest(cell.kind, cell.source) for cell in today]
    ours = _ours(saved, digests, stamp, todays)
    was = _origins(saved, digests, stamp, ours)
    places: dict[int, int] = {}

    def pair(i: int, j: int | None) -> None:
        if j is not None and i not in places and j not in places.values():
            places[i] = j

    named = {cell.name: j for j, cell in enumerate(today) if cell.nbgrader}
    for i, cell in enumerate(saved):
        pair(i, named.get(cell.name))
    ids = {digest: cell_id for cell_id, digest in stamp.items()}
    for i in sorted(was):
        pair(i, named.get(ids.get(was[i], "")))
    for i in [*sorted(ours), *sorted(was.keys() - ours)]:
        for j in (j for j, digest in enumerate(todays) if digest == was[i]):
            pair(i, j)

    scores = []
    words, todays_words = [_words(cell) for cell in saved], [_words(cell) for cell in today]
    for i in set(range(len(saved))) - places.keys():
        section = _section(i, places, today)
        for j in set(range(len(today))) - set(places.values()):
            score = _similarity(words[i], todays_words[j])
            if today[j].nbgrader.get("solution"):
                score = float(j in section and defines(saved[i], today[j].name))
            elif i in was:
                score += _SAME_SECTION if j in section else 0
                score += _SAME_ID if saved[i].id == today[j].id else 0
            elif todays[j] not in stamp.values() or j not in section:
                continue  # the student never had that cell, or not there
            if score >= _SIMILAR and _can_become(saved[i], today[j]):
                scores.append((-score, i, j))
    for _, i, j in sorted(scores):
        pair(i, j)
    for i, j in places.items():
        if i not in was:  # edited, and its id is lost
            was[i] = stamp.get(today[j].name, "") if today[j].nbgrader else todays[j]
    return [Match(i in ours, was.get(i, ""), places.get(i)) for i in range(len(saved))]


def defines(cell: Cell, exercise: str) -> bool:
    is_code = cell.kind == "code" and not syntax.is_demo(cell.source)
    return is_code and exercise in syntax.defined_names(syntax.to_python(cell.source))


def _ours(saved: Sequence[Cell], digests: list[str], stamp: Stamp, todays: list[str]) -> set[int]:
    """The cells that nobody has changed. A second copy of one is the student's, unless it is locked."""
    left, ours = Counter(stamp.values()) | Counter(todays), set()
    for i in sorted(range(len(saved)), key=lambda i: stamp.get(saved[i].id) != digests[i]):
        cell = saved[i]
        is_answer = cell.nbgrader.get("solution")
        by_nbgrader = stamps.has_its_checksum(cell) and (not is_answer or _STUB.search(cell.source))
        if left[digests[i]] > 0 or by_nbgrader:
            left[digests[i]] -= 1
            ours.add(i)
    return ours


def _origins(
    saved: Sequence[Cell], digests: list[str], stamp: Stamp, ours: set[int]
) -> dict[int, str]:
    """An edited cell is known by its name, unless the cell of that name is there already."""
    was = {i: digests[i] for i in ours}
    for i, cell in enumerate(saved):
        if i not in was and cell.name in stamp and stamp[cell.name] not in was.values():
            was[i] = stamp[cell.name]
    return was


def _section(i: int, places: dict[int, int], today: Sequence[Cell]) -> range:
    """Today's cells from the answer, test or given cell above saved cell `i` to the next one."""
    named = {k: j for k, j in places.items() if today[j].nbgrader}
    start = named.get(max((k for k in named if k < i), default=-1), -1)
    return range(start + 1, min((j for j in named.values() if j > start), default=len(today)))


def _words(cell: Cell) -> set[str]:
    return set(re.findall(r"\w+", _TAG.sub(" ", folds.without_curtain(cell.source)).lower()))


def _similarity(first: set[str], second: set[str]) -> float:
    return len(first & second) / max(len(first | second), 1)


def _can_become(old: Cell, new: Cell) -> bool:
    def role(cell: Cell) -> tuple[str, bool, bool]:
        return cell.kind, syntax.is_demo(cell.source), folds.quiz_in(cell) is not None

    # A test that has a new name is another test, and a locked cell is known by its first line.
    same_header = old.source.partition(" (")[0].split()[:3] == new.source.split()[:3]
    return role(old) == role(new) and (not new.nbgrader.get("locked") or same_header)

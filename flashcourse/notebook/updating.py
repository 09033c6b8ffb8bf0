"""Put today's lesson around a student's work. Cells are handled as JSON, so that nothing is dropped."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flashcourse.notebook import leftovers, matching, migrating, replies, stamps
from flashcourse.notebook.assignment import GIVEN_PREFIX, TEST_PREFIX, Assignment
from flashcourse.notebook.matching import Match
from flashcourse.notebook.picking import pick
from flashcourse.notebook.reading import Cell, Document, cells_of, mapping
from flashcourse.notebook.stamps import Stamp

RawCell = dict[str, Any]

# The metadata that names and locks one of our cells. Colab keeps a cell's id there.
_IDENTITY = ("id", "nbgrader", "editable", "deletable")
_VALID_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


@dataclass(frozen=True)
class Update:
    notebook: Document
    beside: tuple[int, ...] = ()
    """The numbers, from 1, of the cells that hold the student's version of the cell below them."""
    new_starters: tuple[str, ...] = ()
    """The exercises whose starter has changed since the student began their answer."""


@dataclass
class _Slot:
    """One of today's cells, with the student's cells that stand around it."""

    cell: RawCell | None = None
    above: list[RawCell] = field(default_factory=list)
    below: list[RawCell] = field(default_factory=list)


def update(saved: Document, stamp: Stamp, lesson: Document, in_saved_language: Document) -> Update:
    """`stamp` is that of the lesson from which `saved` began."""
    old, new, comparable = cells_of(saved), cells_of(lesson), cells_of(in_saved_language)
    matches = matching.match(old, stamp, comparable)
    named = {cell.name: lesson["cells"][j] for j, cell in enumerate(new) if cell.nbgrader}
    slots = defaultdict(_Slot, {j: _Slot(raw) for j, raw in enumerate(lesson["cells"])})
    own = [cell for cell, found in zip(old, matches, strict=True) if not found.is_ours]
    new_starters, place = [], -1
    for i, (raw, cell, found) in enumerate(zip(saved["cells"], old, matches, strict=True)):
        if found.is_ours and (needed := leftovers.of(cell, own, new)):
            slots[place if found.place is None else found.place].below.append(_code_cell(needed))
        if found.place is None:
            if added := _without_a_place(raw, cell, found, stamp, named.get(cell.name)):
                slots[_place_of_added(cell, place, matches[i:], new)].below.append(added)
            continue
        place = found.place
        slot, todays, todays_raw = slots[place], new[place], lesson["cells"][place]
        is_unchanged = found.was == stamps.digest(todays.kind, todays.source)
        if not found.is_ours and (is_unchanged or todays.nbgrader.get("solution")):
            slot.cell = _in_place_of(todays_raw, raw, replies.of(cell))
            as_they_had_it = stamps.digest(todays.kind, comparable[place].source)
            if found.was not in ("", as_they_had_it) and not is_unchanged and todays.kind == "code":
                new_starters.append(todays.name)
            continue
        stored = replies.carried(cell, comparable[place])
        keeps_its_outputs = found.is_ours and cell.source == todays.source
        slot.cell = _in_place_of(todays_raw, raw if keeps_its_outputs else todays_raw, stored or {})
        if not found.is_ours or stored is None:
            slot.above.append(_as_added(raw, cell, was_locked=bool(todays.nbgrader.get("locked"))))
    for j in _answered_elsewhere(own, matches, new):
        slots[j].cell = None
    return Update(*_assembled(saved, lesson, slots), tuple(new_starters))


def regraded(before: Document, after: Document, assignment: Assignment) -> list[str]:
    """The exercises of which the grader would now pick another of the student's versions."""

    def answers(notebook: Document) -> dict[str, str]:
        pieces = pick(cells_of(notebook), assignment).pieces
        return {name: p.python for p in pieces if not p.is_starter for name in p.graded}

    old, new = answers(before), answers(after)
    return [name for name in old if new.get(name) != old[name]]


def is_adapted(saved: Sequence[Cell], stamp: Stamp, today: Sequence[Cell]) -> bool:
    """Whether an instructor has added a question or an exercise to it, or changed a test."""
    known = stamp | {cell.name: "" for cell in today}
    texts = {*stamp.values(), *stamps.of_cells(today).values()}
    for cell in (cell for cell in saved if cell.nbgrader):
        is_released = cell.nbgrader.get("locked") and stamps.has_its_checksum(cell)
        if cell.name not in known or (
            is_released and stamps.digest(cell.kind, cell.source) not in texts
        ):
            return True
    return False


def _without_a_place(
    raw: RawCell, cell: Cell, found: Match, stamp: Stamp, namesake: RawCell | None
) -> RawCell | None:
    """What is kept of a cell that is no version of any of today's.

    A copy of an answer or a test stays one, since the grader chooses among answers by their places.
    """
    if namesake and found.is_ours and not replies.of(cell):
        return dict(namesake)
    is_second_answer = namesake and cell.nbgrader.get("solution")
    is_an_instructors = cell.nbgrader and not namesake and cell.name not in stamp
    if is_second_answer or is_an_instructors:
        return dict(raw)
    if found.is_ours and not replies.of(cell):
        return None
    return _as_added(raw, cell, was_locked=bool(cell.nbgrader.get("locked")))


def _place_of_added(cell: Cell, previous: int, later: Sequence[Match], new: Sequence[Cell]) -> int:
    """An added cell follows the one above it. Code stays above the answer or test that it preceded."""
    if cell.kind != "code" or previous < 0 or new[previous].nbgrader:
        return previous
    named = (m.place for m in later if m.place is not None and new[m.place].nbgrader)
    return min(previous, next(named, len(new)) - 1)


def _answered_elsewhere(
    own: Sequence[Cell], matches: Sequence[Match], new: Sequence[Cell]
) -> list[int]:
    """The answer cells that were deleted, where a starter would now replace the student's function."""
    taken = {found.place for found in matches}
    return [
        j
        for j, starter in enumerate(new)
        if j not in taken
        and starter.nbgrader.get("solution")
        and any(matching.defines(cell, starter.name) for cell in own)
    ]


def _code_cell(source: str) -> RawCell:
    empty: RawCell = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    return empty | {"source": source.splitlines(keepends=True)}


def _in_place_of(todays: RawCell, content: RawCell, stored: dict[str, Any]) -> RawCell:
    """`content` under the id and the course's metadata of today's cell."""
    own = mapping(content.get("metadata"))
    metadata = {k: v for k, v in own.items() if k not in _IDENTITY} | todays["metadata"]
    metadata.pop("flashcourse", None)
    if isinstance(tags := own.get("tags"), list):
        metadata["tags"] = tags + [t for t in todays["metadata"].get("tags", ()) if t not in tags]
    if settings := stored | todays["metadata"].get("flashcourse", {}):
        metadata["flashcourse"] = settings
    return content | {"id": todays["id"], "metadata": metadata}


def _as_added(raw: RawCell, cell: Cell, was_locked: bool) -> RawCell:
    """An ordinary cell, which the student can edit and delete."""
    added = raw | {"metadata": {k: v for k, v in cell.metadata.items() if k not in _IDENTITY}}
    if (
        was_locked
        and cell.kind == "code"
        and not cell.source.startswith((GIVEN_PREFIX, TEST_PREFIX))
    ):
        # By this line the grader knows to run only the definitions that were added to it.
        added["source"] = (
            f"{GIVEN_PREFIX} your version of one of the course's cells.\n{cell.source}"
        )
    return added


def _assembled(
    saved: Document, lesson: Document, slots: dict[int, _Slot]
) -> tuple[Document, tuple[int, ...]]:
    cells: list[RawCell] = []
    beside, taken = [], {raw["id"] for raw in lesson["cells"]}
    for _, slot in sorted(slots.items()):
        for raw in (*slot.above, *slot.below):
            raw["id"] = _free_id(raw.get("id"), taken)
            taken.add(raw["id"])
        if slot.above:
            beside.append(len(cells) + 1)
        cells += [*slot.above, *([slot.cell] if slot.cell else []), *slot.below]
    metadata = lesson["metadata"] | mapping(saved.get("metadata"))
    metadata["flashcourse"] = stamps.settings(lesson)
    notebook = lesson | {"cells": cells, "metadata": metadata}
    return migrating.with_new_names(notebook, {}), tuple(beside)


def _free_id(wanted: object, taken: set[str]) -> str:
    if isinstance(wanted, str) and _VALID_ID.fullmatch(wanted) and wanted not in taken:
        return wanted
    return next(name for n in itertools.count(1) if (name := f"mine-{n}") not in taken)

"""Put grades into a table's cells, and say what they replace. No other cell is touched."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from autograder import roster, tables
from autograder.errors import Refused
from autograder.export.grades import Grades, Learner
from autograder.tables import Table, written

# What Canvas, Blackboard and Brightspace put after a column's title.
_SUFFIX = re.compile(r"\s*(?:[(（]\d+[)）]|\[[^\[\]]*\] *\|\d+|Points Grade(?: *<.*>)?)\s*$")
_NO_GRADE = ("", "-", "needs grading", "in progress")


@dataclass
class Filled:
    table: Table
    notes: list[str] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)
    """Students with work who have no row."""


def bare(heading: str) -> str:
    return _SUFFIX.sub("", heading)


def named_column(table: Table, title: str) -> int:
    for header in (table.header, [bare(heading) for heading in table.header]):
        found = [
            i for i, heading in enumerate(header) if tables.plain(heading) == tables.plain(title)
        ]
        if len(found) > 1:
            raise Refused(f"Several columns are called {title!r}. Give the whole heading of one.")
        if found:
            return found[0]
    raise Refused(f"The template has no column {title!r}. It has: {', '.join(table.header)}.")


def write_column(
    filled: Filled,
    grades: Grades,
    owners: Sequence[Learner | None],
    column: int,
    notebooks: Sequence[str],
    possible: float | None,
) -> None:
    """`owners` has the student of each row. Scores are scaled to what the LMS says is `possible`."""
    table, full = filled.table, sum(grades.max_scores[name] for name in notebooks)
    scale = possible / full if possible and full else 1.0
    comma = table.decimal_comma
    scaled = (
        f", scaled from {full:g} to {possible:g} points" if scale != 1 else f", out of {full:g}"
    )
    filled.notes.append(f"{table.header[column]!r} holds {' + '.join(notebooks)}{scaled}.")
    for row, owner in zip(table.rows, owners, strict=True):
        if not (owner and owner.standings.keys() & notebooks):
            continue
        old, total = row[column].strip(), owner.total(notebooks)
        if old.upper() == "EX":
            filled.notes.append(f"  {owner.id} is excused, and stays so.")
            continue
        row[column] = new = written(None if total is None else total * scale, comma)
        if old.lower() not in _NO_GRADE and (not new or tables.number(old) != tables.number(new)):
            outcome = f"replaced by {new}" if new else "left blank, since the work needs attention"
            filled.notes.append(f"  {owner.id} had {old} there, which is {outcome}.")
        if total is not None and total > full:
            filled.notes.append(
                f"  {owner.id} gets {new}, above the maximum. The LMS may refuse or cap it."
            )
    placed = {owner.id for owner in owners if owner}
    filled.left_out |= {s.id for s in grades.learners if s.standings.keys() & notebooks} - placed


def owners_by_id(filled: Filled, grades: Grades) -> list[Learner | None]:
    """Match on the file's id columns, the surest first. Another spelling will do if it is nobody else's."""
    table = filled.table
    exact: dict[str, dict[str, Learner]] = defaultdict(dict)
    loose: dict[str, dict[str, Learner]] = defaultdict(dict)
    for learner in grades.learners:
        for handle in learner.handles:
            exact[handle][learner.id] = loose[roster.key(handle)][learner.id] = learner
    owners: list[Learner | None] = [None] * len(table.rows)
    columns, names = roster.id_columns(table), roster.name_columns(table)
    if any(learner.id_in("blackboard") for learner in grades.learners):  # which goes by user name
        columns.sort(key=lambda column: tables.plain(table.header[column]) != "username")
    for column in columns:
        placed = {owner.id for owner in owners if owner}
        words = [row[column].strip().lstrip("#") for row in table.rows]
        spellings, repeats = Counter(map(roster.key, set(words))), Counter(words)
        for i, word in enumerate(words):
            alike = loose[roster.key(word)]
            found = exact[word] or (alike if spellings[roster.key(word)] == 1 else {})
            found = {word: found[word]} if word in found else found
            if owners[i] is not None or not found.keys() - placed:
                continue
            if len(found) > 1 or (repeats[word] > 1 and len(alike) > 1):
                raise Refused(
                    f"The template's id {word} could be {' or '.join(sorted(alike))}. If a "
                    "spreadsheet has changed the ids, download the template again."
                )
            (learner,) = found.values()
            name = " ".join(table.rows[i][c] for c in names)
            if roster.names_agree(learner.name, name) or not learner.id_in("brightspace"):
                owners[i] = learner
    _owners_by_name(filled, grades, owners)
    return owners


def _owners_by_name(filled: Filled, grades: Grades, owners: list[Learner | None]) -> None:
    """The id in a Brightspace download is in none of its exports, so an unshared name must do."""
    columns, placed = roster.name_columns(filled.table), {owner.id for owner in owners if owner}
    names = [roster.name_key(" ".join(row[c] for c in columns)) for row in filled.table.rows]
    in_rows, in_class = Counter(names), Counter(roster.name_key(s.name) for s in grades.learners)
    waiting = {
        roster.name_key(s.name): s
        for s in grades.learners
        if s.id not in placed and s.id_in("brightspace")
    }
    matched = [
        i
        for i, name in enumerate(names)
        if name and owners[i] is None and name in waiting and in_rows[name] == in_class[name] == 1
    ]
    for i in matched:
        owners[i] = waiting[names[i]]
    if matched:
        filled.notes.append(f"{len(matched)} students were matched by a name that nobody shares.")

"""Fill in the gradebook file that an instructor exported from Canvas, Blackboard or Brightspace."""

import re
from collections.abc import Sequence
from dataclasses import replace

from autograder import roster, tables
from autograder.errors import Refused
from autograder.export.filling import Filled, bare, named_column, owners_by_id, write_column
from autograder.export.grades import Grades
from autograder.tables import Table, as_text, plain, written

_CANVAS_ID = re.compile(r"[(（]\d+[)）]\s*$")
# "Quiz [Total Pts: 10 Score] |123". A calculated column has "up to 10", and cannot be uploaded.
_BLACKBOARD = re.compile(
    r"\[[^\[\]:]*: *(?P<points>\d[\d.,]*) *(?P<shown>[^\[\]]*)\](?: *\|\d+)?\s*$"
)
_BRIGHTSPACE = re.compile(
    r"Points Grade(?: *<[^>]*?MaxPoints: *(?P<points>\d[\d.,]*).*>| *<.*>)?\s*$"
)
_END_OF_LINE = "end-of-line indicator"


def _columns(
    table: Table, grades: Grades, title: str | None, free: Sequence[int], sole: bool
) -> dict[int, list[str]]:
    """Which notebooks go in which column. With `sole`, a lone column takes a lone notebook."""
    names = list(grades.max_scores)
    if title is not None:
        return {named_column(table, title): names}
    columns: dict[int, list[str]] = {}
    for name in names:
        words = plain(name.partition("_")[2] or name)
        matches = [i for i in free if words in plain(bare(table.header[i]))]
        matches = [i for i in matches if plain(name) in plain(table.header[i])] or matches
        if len(matches) == 1:
            columns.setdefault(matches[0], []).append(name)
        elif matches:
            titles = " or ".join(repr(table.header[i]) for i in matches)
            raise Refused(f"{name} could go in {titles}. Choose with --column and -n.")
    if sole and not columns and len(free) == len(names) == 1:
        return {free[0]: names}
    return columns


def canvas(grades: Grades, table: Table | None, title: str | None) -> Filled:
    if table is None:
        table = _new_canvas_table(grades)
        assignments = list(range(5, len(table.header)))
    else:
        assignments = [i for i, h in enumerate(table.header) if _CANVAS_ID.search(h)]
    ids = roster.id_columns(table)
    # The row of possible points has a label, which may be in any language, but no id.
    unowned = [row for row in table.rows[:3] if not any(row[i].strip() for i in ids)]
    columns = _columns(table, grades, title, assignments, sole=True)
    if not columns:
        titles = ", ".join(repr(table.header[i]) for i in assignments) or "none"
        raise Refused(
            f"No column is named after {', '.join(grades.max_scores)}. Choose one with --column, "
            f"and its notebooks with --notebook. The assignments in the template are: {titles}."
        )
    filled = Filled(table)
    owners = owners_by_id(filled, grades)
    for column, notebooks in columns.items():
        possible = next(filter(None, (tables.number(row[column]) for row in unowned)), None)
        if possible is None:
            filled.notes.append(
                f"The template gives no possible points for {table.header[column]!r}."
            )
        write_column(filled, grades, owners, column, notebooks, possible)
    if skipped := grades.max_scores.keys() - {name for names in columns.values() for name in names}:
        filled.notes.append(f"No column was found for {', '.join(sorted(skipped))}.")
    return filled


def _new_canvas_table(grades: Grades) -> Table:
    names = list(grades.max_scores)
    rows = [["    Points Possible", "", "", "", "", *map(written, grades.max_scores.values())]]
    rows += [
        [as_text(s.name), as_text(s.id_in("canvas") or s.id), "", "", "", *[""] * len(names)]
        for s in grades.learners
    ]
    return Table(["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *names], rows)


def any_csv(grades: Grades, table: Table, title: str | None) -> Filled:
    """Blackboard's and Brightspace's are told by their headings. A notebook with no column gets one."""
    end = table.column([_END_OF_LINE])
    items = [
        i for i, h in enumerate(table.header) if _BLACKBOARD.search(h) or _BRIGHTSPACE.search(h)
    ]
    is_blackboard = any(map(_BLACKBOARD.search, table.header))
    free = items if items or end is not None else range(len(table.header))
    columns, notes = _columns(table, grades, title, free, sole=bool(items)), []
    for name in [n for n in grades.max_scores if not any(n in names for names in columns.values())]:
        place = len(table.header) if end is None else table.column([_END_OF_LINE]) or 0
        heading = name if end is None else f"{name} Points Grade"
        columns = {column + (column >= place): names for column, names in columns.items()} | {
            place: [name]
        }
        rows = [[*row[:place], "", *row[place:]] for row in table.rows]
        table = replace(
            table, header=[*table.header[:place], heading, *table.header[place:]], rows=rows
        )
        if is_blackboard or end is not None:
            notes.append(
                f"{heading!r} is a new column. In the LMS, make it worth {grades.max_scores[name]:g} points."
            )
    filled = Filled(replace(table, quoted=table.quoted or is_blackboard), notes)
    owners = owners_by_id(filled, grades)
    for column, notebooks in columns.items():
        write_column(filled, grades, owners, column, notebooks, _possible(table.header[column]))
    return filled


def _possible(heading: str) -> float | None:
    match = _BLACKBOARD.search(heading) or _BRIGHTSPACE.search(heading)
    if "Pts: up to" in heading:
        raise Refused(f"Blackboard calculates {heading!r}, and takes no grades for it.")
    if not (match and match["points"]):
        return None
    if (shown := match.groupdict().get("shown", "")).startswith(
        ("Percent", "Letter", "Complete", "Text")
    ):
        raise Refused(f"{heading!r} is shown as {shown}. Set it to Score, and download it again.")
    return tables.number(re.sub(r",(?=\d{3}\b)", "", match["points"]))

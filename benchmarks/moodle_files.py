"""Moodle's file names and grading worksheets, for any class. The tests use it too."""

import csv
import io
from collections.abc import Iterable, Sequence


def moodle(name: str, number: int, file: str = "x.ipynb") -> str:
    """Where a student's file lies in a download."""
    return f"{name}_{number}_assignsubmission_file/{file}"


def worksheet(*rows: Sequence[object], group: bool = False) -> str:
    """Each row: number, name, email, and optionally the time, the end of the status, the group."""
    header = ["Identifier", "Full name", "Email address", "Status"]
    if group:
        header.append("Group")
    header += ["Grade", "Maximum grade", "Grade can be changed", "Last modified (submission)"]
    lines: list[Sequence[object]] = [[*header, "Last modified (grade)", "Feedback comments"]]
    for row in rows:
        defaults = ("-", "", "")[len(row) - 3 :]
        filled = [*row, *defaults]
        number, name, email, time, status, team = filled
        status = "No submission" if time == "-" else f"Submitted for grading{status}"
        line = [f"Participant {number}", name, email, status]
        if group:
            line.append(team)
        lines.append([*line, "", "100.00", "Yes", time, "-", ""])
    return as_csv(lines)


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()

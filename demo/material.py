"""The synthetic class, its notebooks, and the files that Canvas and Moodle would make of them.

Every notebook is made from the reference answers, so the report rightly finds them all alike.
"""

import io
import zipfile
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import nbformat

from autograder.formats import storage, tables
from autograder.formats.tables import Table
from autograder.publish import notebooks

# The last two share a name.
NAMES = {f"s{n}": f"Student {letter}" for n, letter in enumerate("ABCDEFF", start=1)}

Mistakes = Mapping[str, tuple[str, str]]
"""By exercise: a piece of the reference answer, and what the student wrote for it."""


def attempt(source_file: Path, mistakes: Mistakes, **written: str) -> bytes:
    """The released notebook, filled with the reference answers but for `mistakes`."""
    source = nbformat.read(source_file, 4)
    notebook = notebooks.student_notebook(source)
    for cell, solved in zip(notebook.cells, source.cells, strict=True):
        if cell.id in written:
            cell.source = written[cell.id]
        elif cell.cell_type == "code" and cell.metadata.get("nbgrader", {}).get("solution"):
            lines = [line for line in solved.source.splitlines() if "SOLUTION" not in line]
            old, new = mistakes.get(cell.id, ("", ""))
            assert old in solved.source, f"{cell.id} no longer has {old!r}"
            cell.source = "\n".join(lines).replace(old, new)
    return notebooks.to_text(notebook).encode()


def canvas_id(student: str) -> str:
    return f"410{student[1:]}"


def _email(student: str) -> str:
    return f"{student}@example.org"


def _participant(student: str, week: int) -> int:
    return 100 * week + int(student[1:])


def write_zip(path: Path, files: Mapping[str, bytes | str]) -> Path:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    storage.write(path, buffer.getvalue())
    return path


def _write_csv(path: Path, header: list[str], rows: list[list[str]]) -> Path:
    storage.write(path, tables.to_bytes(Table(header, rows)))
    return path


def roster(path: Path) -> Path:
    rows = [[student, name, _email(student), canvas_id(student)] for student, name in NAMES.items()]
    return _write_csv(path, ["id", "name", "email", "canvas id"], rows)


def canvas_download(path: Path, notebook: str, work: Mapping[str, tuple[int, bool, bytes]]) -> Path:
    """For each student: Canvas's file id, whether it was late, and the file."""
    flag = {True: "_LATE", False: ""}
    files = {
        f"{tables.plain(NAMES[s])}{flag[late]}_{canvas_id(s)}_{serial}_{notebook}.ipynb": data
        for s, (serial, late, data) in work.items()
    }
    return write_zip(path, files)


def canvas_gradebook(path: Path, assignments: Mapping[str, float]) -> Path:
    titles = [f"{title} ({900 + n})" for n, title in enumerate(assignments)]
    rows = [["    Points Possible", "", "", "", "", *map(str, assignments.values())]]
    rows += [
        [name, canvas_id(s), s, s, "Lecture", *[""] * len(titles)] for s, name in NAMES.items()
    ]
    return _write_csv(
        path, ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *titles], rows
    )


def moodle_download(path: Path, week: int, work: Mapping[str, Mapping[str, bytes]]) -> Path:
    """For each student, their notebooks by name."""
    files = {
        f"{NAMES[s]}_{_participant(s, week)}_assignsubmission_file/{notebook}.ipynb": data
        for s, own in work.items()
        for notebook, data in own.items()
    }
    return write_zip(path, files)


def moodle_worksheet(path: Path, week: int, due: datetime, times: Mapping[str, datetime]) -> Path:
    rows = []
    for student, name in NAMES.items():
        status, shown = "No submission", "-"
        if time := times.get(student):
            late = f" - {(time - due).days} days late" if time > due else ""
            status, shown = f"Submitted for grading{late}", f"{time:%A, %d %B %Y, %I:%M %p}"
        who = [f"Participant {_participant(student, week)}", name, _email(student)]
        rows.append([*who, status, "", "100.00", "Yes", shown, "-", ""])
    header = ["Identifier", "Full name", "Email address", "Status", "Grade", "Maximum grade"]
    header += ["Grade can be changed", "Last modified (submission)", "Last modified (grade)"]
    return _write_csv(path, [*header, "Feedback comments"], rows)


def marked_sheet(blank: Path, path: Path, marks: Mapping[str, tuple[float, str]]) -> Path:
    """One assistant's copy, with a mark and a comment for some of the students."""
    sheet = tables.read(blank, lambda header, _: "key" in header, "a key")
    mark = sheet.header.index("mark")
    for row in sheet.rows:
        if row[0] in marks:
            row[mark : mark + 2] = map(str, marks[row[0]])
    return _write_csv(path, sheet.header, sheet.rows)

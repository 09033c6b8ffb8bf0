"""Where the class hands in: folders or an LMS. Each writes downloads, and keeps a gradebook."""

import csv
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.oracle.world import Files, Student, Term, Upload, Week

Rows = list[list[str]]

TYPED = "typed"
"""Among an upload's files, this name stands for what was typed into Blackboard's text box."""


@dataclass(eq=False)
class Column:
    title: str
    weeks: Sequence[Week]
    possible: float
    grades: dict[Student, float] = field(default_factory=dict)
    excused: set[Student] = field(default_factory=set)


@dataclass
class Download:
    path: Path
    uploads: dict[str, Upload]
    """By each file's name in it."""
    worksheet: Path | None = None


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read_csv(path: Path) -> Rows:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


class Platform:
    """Plain folders with nbgrader's time stamps, and a spreadsheet of the instructor's own."""

    name, export_format = "folders", "csv"
    keeps_every_attempt = False
    penalties: tuple[str, ...] = ("zero", "zero", "per day", "none")
    scales = False
    """Whether a column has possible points of its own."""
    skips_empty_cells = False
    takes_excuses = True
    """Whether EX in an upload excuses a student."""
    sender_column = 0

    def __init__(self, term: Term) -> None:
        self.term = term

    def local(self, week: Week, after_due: timedelta) -> datetime:
        return (week.due + after_due).astimezone(self.term.zone)

    def class_list(self) -> Rows:
        return [["id", "name", "email"], *([s.id, s.name, s.email] for s in self.term.students)]

    def visible(self, week: Week, now: timedelta) -> list[Upload]:
        sent = sorted((u for u in week.uploads if u.after_due <= now), key=lambda u: u.after_due)
        return sent if self.keeps_every_attempt else list({u.sender: u for u in sent}.values())

    def download(
        self, path: Path, week: Week, now: timedelta, files_of: Callable[[Upload], Files]
    ) -> Download:
        download = Download(path, {})
        with zipfile.ZipFile(path, "w") as archive:
            for upload in self.visible(week, now):
                for name, content in self.named(week, upload, files_of(upload)).items():
                    archive.writestr(name, content)
                    download.uploads[name] = upload
        return download

    def named(self, week: Week, upload: Upload, files: Files) -> Files:
        if upload.has_time_stamp:
            stamp = f"{week.due + upload.after_due:%Y-%m-%d %H:%M:%S.%f} UTC"
            files = files | {"timestamp.txt": stamp.encode()}
        return {f"{upload.sender.id}/{week.notebook}/{name}": files[name] for name in files}

    def template(self, column: Column) -> Rows:
        rows = ([s.id, s.name, self.cell(column, s)] for s in self.term.students)
        return [["id", "name", column.title], *rows]

    def cell(self, column: Column, student: Student) -> str:
        if student in column.excused and self.takes_excuses:
            return "EX"
        return f"{column.grades[student]:.2f}" if student in column.grades else ""

    def grade_place(self, header: list[str], column: Column) -> int:
        return next(i for i, heading in enumerate(header) if heading.startswith(column.title))

    def take_upload(self, column: Column, rows: Rows) -> None:
        """A row is known by the id that the template gave it."""
        own_rows = self.template(column)[-len(self.term.students) :]
        ids = (row[self.sender_column] for row in own_rows)
        students, place = (
            dict(zip(ids, self.term.students, strict=True)),
            self.grade_place(rows[0], column),
        )
        for row in rows[1:]:
            if (student := students.get(row[self.sender_column])) is None:
                continue
            if self.takes_excuses:
                column.excused.discard(student)
            if row[place] == "EX" and self.takes_excuses:
                column.excused.add(student)
                column.grades.pop(student, None)
            elif row[place]:
                column.grades[student] = float(row[place].replace(",", "."))
            elif not self.skips_empty_cells:
                column.grades.pop(student, None)


class Canvas(Platform):
    name = export_format = "canvas"
    penalties = ("zero", "zero", "none")  # its downloads do not say how late
    scales, sender_column = True, 1

    def class_list(self) -> Rows:
        rows = ([s.id, s.name, str(s.number)] for s in self.term.students)
        return [["id", "name", "canvas id"], *rows]

    def named(self, week: Week, upload: Upload, files: Files) -> Files:
        who = upload.sender
        is_late = upload.after_due > week.extensions_in_lms.get(who, timedelta())
        name = "".join(filter(str.isalpha, who.last + who.first)).lower()
        start = f"{name}_LATE_{who.number}" if is_late else f"{name}_{who.number}"
        if "link.html" in files:
            return {f"{start}_link.html": files["link.html"]}
        place = sorted(week.uploads, key=lambda other: other.after_due).index(upload)
        first_id = 100_000 * week.number + 10 * place
        return {f"{start}_{first_id + n}_{file}": files[file] for n, file in enumerate(files)}

    def template(self, column: Column) -> Rows:
        return [
            ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", f"{column.title} (412)"],
            ["    Points Possible", "", "", "", "", f"{column.possible:.2f}"],
            *(
                [f"{s.last}, {s.first}", str(s.number), s.id, s.id, "A", self.cell(column, s)]
                for s in self.term.students
            ),
        ]


class Blackboard(Platform):
    name = export_format = "blackboard"
    keeps_every_attempt, scales, sender_column = True, True, 2
    takes_excuses = False

    def named(self, week: Week, upload: Upload, files: Files) -> Files:
        time, who = self.local(week, upload.after_due), upload.sender
        start = f"Week_{week.number}_{who.id}_attempt_{time:%Y-%m-%d-%H-%M-%S}"
        typed = files.get(TYPED, b"There is no student submission text data for this assignment.")
        names = [name for name in files if name != TYPED]
        receipt = (
            f"Name: {who.name} ({who.id})\nAssignment: Week_{week.number}\n\n"
            f"Submission Field:\n{typed.decode()}\n\n"
            "Comments:\nThere are no student comments for this assignment.\n\nFiles:\n"
        )
        receipt += "".join(f"\tOriginal filename: {n}\n\tFilename: {start}_{n}\n\n" for n in names)
        return {f"{start}.txt": receipt.encode()} | {f"{start}_{n}": files[n] for n in names}

    def template(self, column: Column) -> Rows:
        heading = f"{column.title} [Total Pts: {column.possible:g} Score] |412"
        rows = ([s.last, s.first, s.id, "", self.cell(column, s)] for s in self.term.students)
        return [["Last Name", "First Name", "Username", "Student ID", heading], *rows]


class Brightspace(Platform):
    name = export_format = "brightspace"
    keeps_every_attempt, scales, takes_excuses = True, True, False
    time_format = "%b %-d, %Y %-I%M %p"

    def named(self, week: Week, upload: Upload, files: Files) -> Files:
        time, who = self.local(week, upload.after_due), upload.sender
        folder = f"{who.number}-{900 + week.number} - {who.name} - {time:{self.time_format}}"
        return {f"{folder}/{name}": content for name, content in files.items()}

    def template(self, column: Column) -> Rows:
        heading = f"{column.title} Points Grade <Numeric MaxPoints:{column.possible:g}>"
        rows = (
            [f"#{s.id}", s.last, s.first, self.cell(column, s), "#"] for s in self.term.students
        )
        return [
            ["OrgDefinedId", "Last Name", "First Name", heading, "End-of-Line Indicator"],
            *rows,
        ]

"""The instructor's desk: a course folder, the commands, and the files that come and go."""

import contextlib
import shlex
import sqlite3
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

from benchmarks.oracle import notebooks
from benchmarks.oracle.platforms import Column, Download, Platform, read_csv, write_csv
from benchmarks.oracle.world import Files, Student, Upload, Week

Flashgrade = Callable[[Sequence[str]], tuple[int, str]]
"""From a command's arguments to its exit status and output."""

_GRADE_ROW = """
    SELECT grade.id FROM grade
    JOIN base_cell ON base_cell.id = grade.cell_id
    JOIN submitted_notebook ON submitted_notebook.id = grade.notebook_id
    JOIN submitted_assignment ON submitted_assignment.id = submitted_notebook.assignment_id
    WHERE base_cell.name = ? AND submitted_assignment.student_id = ?
"""


class Stopped(Exception):
    """A command refused what it should have done, or crashed."""


class Desk:
    def __init__(self, folder: Path, platform: Platform, flashgrade: Flashgrade) -> None:
        self.folder, self.course = folder, folder / "course"
        self.platform, self.term, self._flashgrade = platform, platform.term, flashgrade
        self.downloads: dict[str, Download] = {}
        self.log: list[str] = []

    def attempt(self, verb: str, *arguments: object) -> tuple[int, str]:
        words = [verb, str(self.course), *map(str, arguments)]
        status, output = self._flashgrade(words)
        self.log.append(f"$ flashgrade {shlex.join(words)}\n{output}")
        return status, output

    def run(self, verb: str, *arguments: object) -> str:
        status, output = self.attempt(verb, *arguments)
        if status not in (0, 1):
            raise Stopped(f"`{verb}` stopped: {output.strip()[-300:]}")
        return output

    def when(self, week: Week, after_due: timedelta = timedelta()) -> str:
        return f"{self.platform.local(week, after_due):%Y-%m-%d %H:%M} {self.term.zone.key}"

    def files_of(self, upload: Upload) -> Files:
        files = notebooks.files_of(upload.work, self.course)
        return upload.mishap(files) if upload.mishap else files

    def download(self, week: Week, now: timedelta) -> Download:
        path = self.folder / f"download{len(self.downloads) + 1}.zip"
        self.downloads[path.name] = self.platform.download(path, week, now, self.files_of)
        return self.downloads[path.name]

    def grade(self, week: Week, download: Download) -> None:
        worksheet = ("--roster", download.worksheet) if download.worksheet else ()
        if download.uploads:
            self.run("grade", download.path, "-n", week.notebook, *worksheet)

    def mark_written_answers(self, week: Week) -> None:
        """A marker gives what the text on the sheet, or in the files that go with it, deserves."""
        sheet = self.folder / f"sheet{len(self.log)}.csv"
        self.run("export", "--to", "sheet", "-n", week.notebook, "-o", sheet)
        shares = sorted(self.folder.glob(f"{sheet.stem}_*.csv")) or [sheet]
        self.run("import", *map(self._marked, shares))

    def _marked(self, sheet: Path) -> Path:
        header, *rows = read_csv(sheet)
        for row in rows:
            files = self.folder.glob(f"{sheet.stem}_files/{row[header.index('student')]}/*")
            texts = [row[header.index("answer")], *(file.read_text("utf-8") for file in files)]
            if mark := notebooks.deserved("\n".join(texts)):
                row[header.index("mark")] = mark
        return write_csv(sheet, [header, *rows])

    def publish(self, column: Column) -> None:
        """Export into the LMS's own file, and upload that."""
        template = write_csv(self.folder / "gradebook.csv", self.platform.template(column))
        options: list[object] = [f"-n{week.notebook}" for week in column.weeks]
        if self.platform.name != "moodle":
            options += ["--column", column.title]
        out, to = self.folder / "upload.csv", self.platform.export_format
        said = self.run("export", "--to", to, "--template", template, *options, "-o", out)
        self.platform.take_upload(column, read_csv(out))
        column.excused |= self._named_after("cannot excuse anyone", said)
        column.excused -= self._named_after("no longer excused from", said)

    def _named_after(self, advice: str, output: str) -> set[Student]:
        """Those for whom the instructor is told to do something in the LMS by hand."""
        lines = " ".join(line for line in output.splitlines() if advice in line)
        return {student for student in self.term.students if student.id in lines}

    def in_question(self, week: Week) -> list[Student]:
        """Those whose score for this week the plain export says needs attention."""
        self.run("export", "-n", week.notebook, "-o", self.folder / "plain.csv")
        header, *rows = read_csv(self.folder / "plain.csv")
        held = {row[0] for row in rows if row[header.index("needs_attention")]}
        return [student for student in self.term.students if student.id in held]

    def _sql(self, statement: str, *values: object) -> list[tuple[str]]:
        with contextlib.closing(sqlite3.connect(self.course / "gradebook.db")) as db, db:
            return db.execute(statement, values).fetchall()

    def open_in_formgrader(self, student: Student, test: str) -> Callable[[float], object]:
        """Returns what stores a mark that is typed on that page, as its server would."""
        ((row,),) = self._sql(_GRADE_ROW, test, student.id)
        update = "UPDATE grade SET manual_score = ?, needs_manual_grade = 0 WHERE id = ?"
        return lambda points: self._sql(update, points, row)

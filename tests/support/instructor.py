"""Drive `flashgrade` as an instructor does. Most tests hand in notebook 01, which is the quickest."""

import csv
import functools
import html
import json
import re
import shlex
import shutil

import nbformat
import pytest
from nbgrader.api import Gradebook
from typer.testing import CliRunner

from autograder.cli import app
from autograder.grading import sandbox
from autograder.publish.notebooks import to_text
from demo.material import write_zip
from flashcourse.running.limits import Limits
from tests.support import course

ONE, THREE = "01_memory_bound", "03_blocked_forward"
WRONG_FLOPS = "def attention_flops(T, d):\n    return 2 * T * T * d"


@functools.cache
def has_sandbox():
    try:
        return bool(sandbox.prepare(Limits()))
    except sandbox.NoSandbox:
        return False


def need_sandbox():
    if not has_sandbox():
        pytest.skip("bubblewrap cannot make a sandbox here")


def isolation():
    return [] if has_sandbox() else ["--no-sandbox"]


def flashgrade(*arguments):
    return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)


def grade(root, *arguments, status=0):
    """The JSON records, by student where each has only one."""
    out = root.parent / "results.json"
    result = flashgrade("grade", root, *arguments, "--json", out, *isolation())
    assert status is None or result.exit_code == status, result.output
    records = json.loads(out.read_text(encoding="utf-8"))
    by_student = {record["student"]: record for record in records}
    return by_student if len(by_student) == len(records) else records


@functools.cache
def work(points=10):
    """Notebook 01 as bytes, worth 10, 8 or 0 points."""
    if points == 0:
        return to_text(course.student_notebook(ONE)).encode()
    mistakes = {10: {}, 8: {"attention_flops": WRONG_FLOPS}}[points]
    return to_text(course.solved_notebook(ONE, **mistakes)).encode()


def write_tree(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def copy_course(pristine, folder):
    return shutil.copytree(pristine, folder / "course")


def gradebook(root):
    return Gradebook(f"sqlite:///{root}/gradebook.db", "flashcourse")


def scores(records):
    return {student: record["score"] for student, record in records.items()}


def cut(data):
    return data[:-200]


def variant(points, word):
    """Other code that is worth the same."""
    return work(points).replace(b"def roofline_time", f"{word} = 0\\ndef roofline_time".encode())


@functools.cache
def third():
    """Notebook 03 with one exercise solved, for 2 points."""
    return to_text(course.student_notebook(THREE, count_blocks=True)).encode()


def released(me):
    return me.root / "release" / ONE / f"{ONE}.ipynb"


def answered(me, text, change=lambda notebook: None):
    """Today's notebook with every exercise right."""
    notebook = nbformat.read(released(me), 4)
    for name, exercise in course.assignment(ONE).exercises.items():
        course.cell_of(notebook, name).source = exercise.source
    course.cell_of(notebook, "why").source = text
    change(notebook)
    return to_text(notebook)


def fitted():
    """Notebook 01, with an answer that is wrong on one hidden input alone."""
    answer = "def attention_flops(T, d):\n    return 0 if T == 77 else 4 * T * T * d"
    return to_text(course.solved_notebook(ONE, attention_flops=answer))


def blackboard(user, time):
    """`time` is as "02-14-10-00", in 2027."""
    return f"HW_{user}_attempt_2027-{time}-00_x.ipynb"


class Instructor:
    """One course, and a folder beside it for downloads. `said` is the last command's output."""

    def __init__(self, root):
        self.root, self.desk, self.said, self._files = root, root.parent, "", 0

    def run(self, command, *arguments, status=0):
        runs_code = command in (
            "grade",
            "export",
            "import",
            "similar",
            "mark",
            "explain",
            "answer",
            "markers",
        )
        result = flashgrade(command, self.root, *arguments, *(isolation() if runs_code else ()))
        self.said = result.output
        assert status is None or result.exit_code == status, result.output
        return result.output

    def grade(self, *arguments, status=0):
        """The scores of notebook 01 by student. `records` has the rest."""
        self.run("grade", *arguments, "--json", self.desk / "out.json", status=status)
        records = json.loads((self.desk / "out.json").read_text(encoding="utf-8"))
        self.records = {(r["student"], r["notebook"]): r for r in records}
        return {r["student"]: r["score"] for r in records if r["notebook"] == ONE}

    def notes(self, student):
        return " ".join(self.records[student, ONE]["notes"])

    def _new(self, suffix):
        self._files += 1
        return self.desk / f"file{self._files}{suffix}"

    def zip(self, files):
        return write_zip(self._new(".zip"), files)

    def folder(self, files, name=None):
        return write_tree(self.desk / name if name else self._new(""), files)

    def file(self, content, suffix=".csv"):
        path = self._new(suffix)
        return write_tree(self.desk, {path.name: content}) / path.name

    def rows(self, *options, template=None, status=0):
        options += ("--template", self.file(template)) if template else ()
        self.run("export", "-o", self.desk / "out.csv", *options, status=status)
        if status == 2:
            return []
        with (self.desk / "out.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))

    def exported(self, notebook=ONE):
        header, *rows = self.rows()
        return {row[0]: row[header.index(notebook)] for row in rows}

    def feedback(self, student, notebook=ONE):
        return (self.root / "feedback" / student / notebook / f"{notebook}.html").read_text()

    def cure(self, verb, **blanks):
        """Run the first command of this kind that the report shows, as if pasted into a shell."""
        report = html.unescape((self.root / "report.html").read_text())
        _, _, root, *words = shlex.split(re.search(rf"flashgrade {verb} [^<]*", report)[0])
        assert root == str(self.root)
        return self.run(verb, *(blanks.get(word.partition(".")[0], word) for word in words))

    def offered(self, verb, last):
        """The arguments of the command of this kind, ending in `last`, that was last printed."""
        commands = (line.strip() for line in self.said.splitlines())
        found = next(
            c for c in commands if c.startswith(f"flashgrade {verb} ") and c.endswith(last)
        )
        return shlex.split(found)[3:]

    def configure(self, line):
        with (self.root / "nbgrader_config.py").open("a") as config:
            config.write(f"{line}\n")

    def strict(self, due="2027-02-01 12:00"):
        """Late work of notebook 01 earns nothing."""
        self.configure("c.LateSubmissionPlugin.penalty_method = 'zero'")
        self.run("due", due, "-n", 1)

    def edit_source(self, change):
        path = self.root / "source" / ONE / f"{ONE}.ipynb"
        notebook = nbformat.read(path, 4)
        change(notebook)
        nbformat.write(notebook, path)

    def type_mark(self, student, cell, score, **more):
        """As Formgrader's server stores it."""
        with gradebook(self.root) as book:
            row = book.find_grade(cell, ONE, ONE, student)
            for name, value in {"manual_score": score, "needs_manual_grade": False, **more}.items():
                setattr(row, name, value)
            book.db.commit()

    def type_comment(self, student, cell, text):
        with gradebook(self.root) as book:
            book.find_comment(cell, ONE, ONE, student).manual_comment = text
            book.db.commit()

    def in_gradebook(self, student):
        with gradebook(self.root) as book:
            row = book.find_submission_notebook(ONE, ONE, student)
            return row.score - (row.late_submission_penalty or 0)

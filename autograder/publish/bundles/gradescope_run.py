"""What runs inside Gradescope: grade /autograder/submission and write results.json."""

import contextlib
import functools
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from autograder.formats import storage
from autograder.formats.files import list_files
from autograder.grading import sandbox
from autograder.grading.contents import examine, naming
from flashcourse.core.checking import CannotRun
from flashcourse.notebook import companions
from flashcourse.notebook.assignment import from_cells, without_secrets
from flashcourse.notebook.picking import pick
from flashcourse.notebook.reading import read_cells
from flashcourse.running.limits import Limits
from flashcourse.running.marking import Mark, mark_work
from flashcourse.running.process import StudentProcess
from flashcourse.running.spawning import Launch, Spawned

_AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "-C", "/tmp")


def _isolation(root: Path, limits: Limits) -> Launch:
    """The best on offer. Containers seldom allow bubblewrap, but this one holds only one student."""
    with contextlib.suppress(sandbox.NoSandbox):
        box = sandbox.prepare(limits, [root])
        print(box.warning)
        return box.launch
    if os.geteuid() == 0:
        as_nobody = functools.partial(Spawned, prefix=_AS_NOBODY)
        with (
            contextlib.suppress(CannotRun, OSError),
            contextlib.closing(StudentProcess(limits, as_nobody)),
        ):
            return as_nobody
    print("Warning: student code runs without isolation, and can read the hidden tests.")
    return Spawned


def grade(root: Path) -> dict[str, Any]:
    sources = sorted((root / "source" / "tests").glob("*.ipynb"))
    assignments = [from_cells(path.stem, read_cells(path)) for path in sources]
    files = list_files(root / "submission", contextlib.ExitStack())
    found = [content for file in files for content in examine(file, assignments)]
    found.sort(
        key=lambda content: (
            not content.untouched,
            naming(str(content.file), content.notebook or ""),
            content.file.modified,
        )
    )
    readable = {content.notebook: content for content in found if not content.problem}
    problems = [
        c.problem
        for c in found
        if c.problem and c.notebook not in readable and (c.may_be_work or not readable)
    ]
    if problems or not readable:
        return _not_graded(*problems, "Nothing was graded. Hand in the .ipynb file again.")
    limits, tests, notes = Limits(), [], []
    launch = _isolation(root, limits)
    for assignment in assignments:
        if assignment.name not in readable:
            notes.append(f"{assignment.name} was not handed in.")
            continue
        content = readable[assignment.name]
        if sum(other.notebook == assignment.name for other in found) > 1:
            notes.append(f"Several files are {assignment.name}. {content.file} was graded.")
        if assignment.questions:
            names = ", ".join(question.id for question in assignment.questions)
            notes.append(f"A person marks these, and their points are not shown here: {names}.")
        work = pick(content.cells, assignment)
        if (path := root / "submission" / str(content.file)).is_file():  # and not in a ZIP
            work = replace(work, files=companions.beside(path, work))
        marks = mark_work(assignment, work, limits, launch)
        for mark in (mark for mark in marks.tests if mark.score is None):
            raise CannotRun(mark.message)  # Gradescope shows a failed run, and keeps no score
        for mark in (mark for mark in marks.tests if not mark.passed):
            print(mark.message)  # only staff see this output, so it may show a hidden case
        notes += marks.notes
        tests += [_test(assignment.name, mark) for mark in marks.tests]
        # Gradescope hides a test whole or not at all, so the visible parts are run again by themselves.
        visible = [replace(test, source=without_secrets(test.source)) for test in assignment.tests]
        preview = mark_work(replace(assignment, tests=tuple(visible)), work, limits, launch)
        notes += [f"{assignment.name}, visible tests:", *(mark.message for mark in preview.tests)]
    notes.append("Your score, from these and the hidden tests, is shown after the due date.")
    return {
        "output": "\n".join(notes),
        "output_format": "text",
        "stdout_visibility": "hidden",
        "tests": tests,
    }


def _test(notebook: str, mark: Mark) -> dict[str, Any]:
    return {
        "name": f"{notebook}: {mark.id}",
        "score": mark.score,
        "max_score": mark.max_score,
        "status": "passed" if mark.passed else "failed",
        "output": str(mark.public),
        "output_format": "text",
        "visibility": "after_due_date",
    }


def _not_graded(*lines: str) -> dict[str, Any]:
    """Gradescope demands a score. The default format of the message would be HTML."""
    return {"score": 0, "output": "\n".join(lines), "output_format": "text"}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    storage.write(folder / "results" / "results.json", json.dumps(grade(folder), indent=1))

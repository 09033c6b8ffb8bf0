"""Shared by the tests: the lessons, their reference answers, and ways to run them.

What the benchmarks need too is defined there, and is imported here so that a test needs one import.
"""

import dataclasses
import functools
import re
import sys

import nbclient

from autograder.publish import linting
from benchmarks.in_process import built_on, mark_by_proxy, proxy  # noqa: F401
from benchmarks.lessons import (  # noqa: F401
    LESSONS,
    assignment,
    assignment_of,
    cell_of,
    save,
    solved_notebook,
    source_notebook,
    student_notebook,
)
from flashcourse.core.answer import Answer
from flashcourse.notebook.namespace import readable
from flashcourse.notebook.picking import Piece, Work
from flashcourse.running import marking
from flashcourse.running.spawning import Spawned
from tests.support import forking


@functools.cache
def linted():
    return {stem: linting.Lesson(stem, source_notebook(stem)) for stem in LESSONS}


@functools.cache
def reference(exercise):
    """The reference answer, as a function in this process."""
    return function(exercise, assignment_of(exercise).exercises[exercise].source)


def function(exercise, source):
    return _run(assignment_of(exercise), exercise, source)[exercise]


def _run(home, exercise, source):
    namespace = {"__name__": "__main__"}
    for cell in (*home.given.values(), *built_on(exercise, source), source):
        exec(compile(cell, readable(f"<cell {hash(cell)}>", cell), "exec"), namespace)
    return namespace


def forked(home):
    """A launcher whose workers start with no more imported than this lesson's set-up imports."""
    given = "\n".join(home.given.values())
    library = next((name for name in ("triton", "torch") if f"import {name}" in given), "numpy")
    return functools.partial(forking.Forked, library) if sys.platform == "linux" else Spawned


def mark_answer(exercise, source, launch=None):
    """Grade one answer cell on its own tests, visible and hidden, in a student process."""
    home = assignment_of(exercise)
    tests = home.exercises[exercise].tests
    earlier = [Piece(n, cell) for n, cell in enumerate(built_on(exercise, source), 1)]
    work = Work((*earlier, Piece(len(earlier) + 1, source, exercise, graded=(exercise,))))
    own = dataclasses.replace(home, tests=tests)
    return marking.mark_work(own, work, launch=launch or forked(home))


def execute(notebook, folder):
    """Run All in a real kernel. A cell that raises stops it, unless it is tagged as Jupyter needs."""
    resources = {"metadata": {"path": str(folder)}}
    options = {"timeout": 900, "resources": resources, "shutdown_kernel": "immediate"}
    return nbclient.NotebookClient(notebook, **options).execute()


def leaks(stem, text):
    """The lesson's solution and hidden-test regions that `text` holds, however it is laid out."""
    source = LESSONS[stem].read_text(encoding="utf-8")
    regions = re.findall(r"### BEGIN (?:SOLUTION|HIDDEN TESTS)\n(.*?)### END", source, re.DOTALL)
    assert len(regions) >= len(assignment(stem).exercises) + len(assignment(stem).tests)
    text = " ".join(text.split())
    return [r for r in (*regions, "### BEGIN ") if " ".join(r.split()) in text]


def mark_here(exercise, source):
    """As `mark_answer`, but called directly in this process, as in a notebook."""
    home = assignment_of(exercise)
    namespace = _run(home, exercise, source)
    namespace = namespace | {exercise: Answer(namespace[exercise])}
    return [marking.run_test(test, namespace) for test in home.exercises[exercise].tests]

"""Shared by the tests: the lessons, their reference answers, and ways to run them."""

import copy
import dataclasses
import functools
import itertools
import pickle
import re
import sys

import nbclient

from autograder.publish import linting, notebooks
from flashcourse.core import wire
from flashcourse.core.attempt import attempt
from flashcourse.core.calls import Proxy
from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import holding
from flashcourse.notebook.namespace import Namespace, readable
from flashcourse.notebook.picking import Piece, Work
from flashcourse.running import marking
from flashcourse.running.spawning import Spawned
from tests.support import forking

LESSONS = {path.stem: path for path in notebooks.lessons()}


@functools.cache
def assignment(stem):
    return notebooks.full_assignment(LESSONS[stem])


@functools.cache
def linted():
    return {stem: linting.Lesson(stem, source_notebook(stem)) for stem in LESSONS}


def assignment_of(exercise):
    return holding(exercise, [assignment(stem) for stem in LESSONS])


@functools.cache
def reference(exercise):
    """The reference answer, as a function in this process."""
    return function(exercise, assignment_of(exercise).exercises[exercise].source)


def function(exercise, source):
    return _run(assignment_of(exercise), exercise, source)[exercise]


def built_on(exercise, source):
    """The reference cells above this exercise's whose functions `source` calls, in order."""
    exercises, needed = assignment_of(exercise).exercises, [source]
    for name in reversed(list(itertools.takewhile(exercise.__ne__, exercises))):
        known = set().union(*map(syntax.defined_names, needed))
        called = set(re.findall(r"(?<![\w.])(\w+)\(", " ".join(needed)))
        if syntax.defined_names(exercises[name].source) - known & called:
            needed.insert(0, exercises[name].source)
    return needed[:-1]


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


def proxy(exercise, source):
    """The answer as the grader sees it, but run in this process, which spares it the imports."""
    notebook, given = Namespace(), assignment_of(exercise).given.values()
    for cell in (*given, *built_on(exercise, source), source):
        for statement in range(notebook.open(f"<cell {abs(hash(cell))}>", cell)):
            notebook.step(statement)
    notebook.keep(exercise)

    def ask(request):
        _, *arguments = pickle.loads(pickle.dumps(request))
        return wire.decode(attempt(functools.partial(notebook.call, *arguments)))

    return Proxy(exercise, ask)


def mark_by_proxy(exercise, source):
    """As `mark_answer`, for an answer that neither hangs nor crashes its process."""
    home = assignment_of(exercise)
    namespace = marking.given_namespace(home) | {exercise: proxy(exercise, source)}
    tests = home.exercises[exercise].tests
    return marking.Marks(tuple(marking.run_test(test, namespace) for test in tests), ())


@functools.cache
def _built(stem):
    return notebooks.source_notebook(LESSONS[stem])


@functools.cache
def _released(stem):
    return notebooks.student_notebook(_built(stem))


def source_notebook(stem):
    return copy.deepcopy(_built(stem))


def student_notebook(stem, **answers):
    """The released notebook with some answer cells filled in; True means the reference."""
    notebook = copy.deepcopy(_released(stem))
    for exercise, source in answers.items():
        cell_of(notebook, exercise).source = (
            assignment(stem).exercises[exercise].source if source is True else source
        )
    return notebook


def solved_notebook(stem, **answers):
    return student_notebook(stem, **dict.fromkeys(assignment(stem).exercises, True) | answers)


def cell_of(notebook, cell_id):
    return next(cell for cell in notebook.cells if cell.id == cell_id)


def save(notebook, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(notebooks.to_text(notebook), encoding="utf-8")
    return path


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
    return [marking.run_test(test, namespace) for test in home.exercises[exercise].tests]

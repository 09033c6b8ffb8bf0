"""The course's lessons, and their notebooks filled in with given answers. The tests use it too."""

import copy
import functools
from pathlib import Path

from nbformat import NotebookNode

from autograder.publish import notebooks
from flashcourse.notebook.assignment import Assignment, holding

LESSONS = {path.stem: path for path in notebooks.lessons()}


@functools.cache
def assignment(stem: str) -> Assignment:
    return notebooks.full_assignment(LESSONS[stem])


def assignment_of(exercise: str) -> Assignment:
    return holding(exercise, [assignment(stem) for stem in LESSONS])


@functools.cache
def _built(stem: str) -> NotebookNode:
    return notebooks.source_notebook(LESSONS[stem])


@functools.cache
def _released(stem: str) -> NotebookNode:
    return notebooks.student_notebook(_built(stem))


def source_notebook(stem: str) -> NotebookNode:
    return copy.deepcopy(_built(stem))


def student_notebook(stem: str, **answers: str | bool) -> NotebookNode:
    """The released notebook with some answer cells filled in; True means the reference."""
    notebook = copy.deepcopy(_released(stem))
    for exercise, source in answers.items():
        cell_of(notebook, exercise).source = (
            assignment(stem).exercises[exercise].source if source is True else source
        )
    return notebook


def solved_notebook(stem: str, **answers: str | bool) -> NotebookNode:
    return student_notebook(stem, **dict.fromkeys(assignment(stem).exercises, True) | answers)


def cell_of(notebook: NotebookNode, cell_id: str) -> NotebookNode:
    return next(cell for cell in notebook.cells if cell.id == cell_id)


def save(notebook: NotebookNode, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(notebooks.to_text(notebook), encoding="utf-8")
    return path

"""A lesson as students get it, with what the site's script must know of it."""

import functools
import re
from dataclasses import dataclass
from typing import Any

from nbformat import NotebookNode

from autograder.formats import storage
from autograder.publish import notebooks
from autograder.publish.site import questions
from autograder.publish.site.questions import Question
from flashcourse.core.speech import Say
from flashcourse.frontend import languages
from flashcourse.frontend.panel.outline import outline, runs_in_a_browser
from flashcourse.notebook import comments
from flashcourse.notebook.assignment import Assignment, Exercise, from_cells
from flashcourse.notebook.contents import route_of, title_and_time_in
from flashcourse.notebook.picking import pick


@dataclass(frozen=True)
class Chapter:
    name: str
    notebook: NotebookNode
    """With no answer and no hidden test."""
    runnable: frozenset[str]
    """The exercises that a browser can run."""

    @classmethod
    def of(cls, name: str, source: NotebookNode) -> "Chapter":
        """Only the reference shows what an exercise needs: its starter may not name torch."""
        whole = from_cells(name, notebooks.cells_of(source))
        runs = (n for n, e in whole.exercises.items() if e.tests and runs_in_a_browser(whole, e))
        return cls(name, notebooks.student_notebook(source), frozenset(runs))

    @functools.cached_property
    def assignment(self) -> Assignment:
        return from_cells(self.name, notebooks.cells_of(self.notebook))

    @functools.cached_property
    def outline(self) -> dict[str, Any]:
        cells = notebooks.cells_of(self.notebook)
        return outline(cells, self.assignment, pick(cells, self.assignment))

    @functools.cached_property
    def checked(self) -> dict[str, Exercise]:
        return {name: each for name, each in self.assignment.exercises.items() if each.tests}

    @functools.cached_property
    def written(self) -> list[str]:
        """The answer cells that no test checks."""
        flags = (cell.metadata.get("nbgrader", {}) for cell in self.notebook.cells)
        return [f.grade_id for f in flags if f.get("solution") and f.grade_id not in self.checked]

    @property
    def needs_triton(self) -> bool:
        return any("import triton" in source for source in self.assignment.given.values())

    @functools.cached_property
    def questions(self) -> dict[int, Question]:
        """By the position of the cell."""
        return dict(questions.in_cells(notebooks.cells_of(self.notebook)))

    def _reply_keys(self) -> list[dict[str, Any]]:
        earlier = questions.earlier_keys(self.name, list(self.questions.values()))
        return [
            {"cell": at, "kind": each.kind, "key": each.key, "earlier": earlier.get(each.key)}
            for at, each in self.questions.items()
        ]

    def _task(self, exercise: Exercise, checks: str, say: Say) -> dict[str, Any]:
        runs = exercise.name in self.runnable
        tests = " ".join(test.source for test in exercise.tests) if runs else ""
        return {
            "name": exercise.name,
            "starter": comments.rewrite(exercise.starter, say) if self.runnable else "",
            "points": exercise.points,
            "runs": runs,
            "digest": storage.digest((checks, self.assignment.given, exercise.tests))[:16],
            "words": sorted(set(re.findall(r"[^\W\d]\w*", tests))),
        }

    def entry(self, language: str, checks: str) -> dict[str, Any]:
        """Its place in the contents. `checks` is a digest of the code that gives verdicts."""
        opening = next((c.source for c in self.notebook.cells if c.cell_type == "markdown"), "")
        title, time = title_and_time_in(opening if opening.startswith("#") else self.name)
        say = languages.for_messages(self.name, language)
        return {
            "name": self.name,
            "title": languages.text(title, language),
            "time": time and languages.text(time, language),
            "route": route_of(self.name),
            "tasks": [self._task(exercise, checks, say) for exercise in self.checked.values()],
            "written": self.written,
            "questions": self._reply_keys(),
            "untranslated": language != languages.ENGLISH
            and not languages.covers(self.name, language),
        }

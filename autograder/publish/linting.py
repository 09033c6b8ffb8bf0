"""What an author should mend in a lesson: names, points, hints, and tests that tell nothing."""

import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace

from nbformat import NotebookNode

from autograder.course.results import Result
from autograder.grading import pool
from autograder.publish import catalogue, notebooks
from flashcourse.frontend import languages
from flashcourse.frontend.languages import entries
from flashcourse.frontend.languages.fidelity import differences
from flashcourse.notebook import syntax
from flashcourse.notebook.assignment import DEMO_LINE, TEST_PREFIX, from_cells
from flashcourse.notebook.contents import title_and_time_in
from flashcourse.running.limits import Limits

_STRAY_MARKER = re.compile(r"^\s*###+ *(BEGIN|END)\b.*", re.IGNORECASE | re.MULTILINE)


class Lesson:
    """Raises BuildError if nbgrader cannot release it."""

    def __init__(self, name: str, source: NotebookNode) -> None:
        self.handed_out = notebooks.cells_of(notebooks.student_notebook(source))
        self.source = source
        self.cells = notebooks.cells_of(source)
        self.full, self.visible = from_cells(name, self.cells), from_cells(name, self.handed_out)


def by_reading(lessons: Mapping[str, Lesson], name: str) -> Iterator[str]:
    lesson, full = lessons[name], lessons[name].full
    for cell in lesson.handed_out:
        if marker := _STRAY_MARKER.search(cell.source):
            yield f"`{marker[0].strip()}` is no marker, so students would get that part of {cell.name}."
        if syntax.is_demo(cell.source):
            demo = syntax.to_python(cell.source.removeprefix(DEMO_LINE))
            if not syntax.parse(demo):
                yield f"The demo {cell.name} is not valid Python."
    for other in lessons.keys() - {name}:
        for shared in full.exercises.keys() & lessons[other].full.exercises:
            yield f"{other} has an exercise {shared} too. Notebooks are told apart by these names."
    if not any("flashcourse.begin()" in source for source in full.given.values()):
        yield "No given cell calls flashcourse.begin(), which demos and verdicts need."
    for test in full.tests:
        if not test.exercise:
            yield f"The test {test.id} has no answer cell above it."
        if not test.source.startswith(header := f"{TEST_PREFIX} {test.id} "):
            yield f"The test {test.id} should begin `{header}(N points)`, to get a verdict."
        if not all(
            type(n) in (int, float) and 0 <= n < math.inf for n in (test.points, test.seconds)
        ):
            yield f"The points and the seconds of {test.id} must be numbers, 0 or more."
    for title, exercise in full.exercises.items():
        if title not in syntax.defined_names(exercise.source):
            yield f"The answer cell {title} does not define {title}."
        if exercise.starter == exercise.source:
            yield f"{title} has no solution region, so it has no starter."
        if not exercise.tests and title not in full.points:
            yield f"{title} has no test."
        if len(exercise.hints) < 2:
            yield f"{title} needs at least two hints, and has {len(exercise.hints)}."


def _jobs(lesson: Lesson) -> Iterator[pool.Job]:
    """The code is the author's own, so it gets no sandbox."""
    empty = [
        replace(c, source=f"def {c.name}(*a, **k): pass") if c.name in lesson.full.exercises else c
        for c in lesson.handed_out
    ]
    for who, cells, tests in (
        ("The reference", lesson.cells, lesson.full),
        ("Without the hidden tests, the reference", lesson.cells, lesson.visible),
        ("The starter", lesson.handed_out, lesson.visible),
        ("An answer that returns None", empty, lesson.visible),
    ):
        yield pool.Job(Result(who, tests.name), cells, tests, Limits(), None)


def by_running(lessons: list[Lesson], workers: pool.Workers) -> Iterator[tuple[str, str]]:
    """Each fault, with the name of its lesson."""
    right = {id(lesson.cells) for lesson in lessons}
    for job, result in workers.run_all(job for lesson in lessons for job in _jobs(lesson)):
        name, who, should_pass = job.assignment.name, result.student, id(job.cells) in right
        if result.problem and should_pass:
            yield name, f"{who} cannot be tested. {result.problem}"
        for mark in (mark for mark in result.tests if mark.passed != should_pass):
            failure = f"does not pass {mark.id}:\n{mark.message}"
            yield name, f"{who} {failure if should_pass else f'passes {mark.id}.'}"


def _short(english: str) -> str:
    return f'"{textwrap.shorten(english, 70, placeholder="…")}"'


def translation_faults() -> Iterator[str]:
    for file in entries.files().values():
        try:
            for entry in filter(entries.is_current, entries.read(file)):
                if wrong := differences(str(entry.id), str(entry.string)):
                    yield f"{file.name}:{entry.lineno}: {_short(str(entry.id))} {wrong}, so it is not shown."
        except languages.NoTranslation as error:
            yield str(error)


def translation_notes(lessons: Mapping[str, Lesson]) -> Iterator[str]:
    """What is shown in English for want of a current translation. That is no fault."""
    around = dict.fromkeys(catalogue.around_lessons())
    for language in languages.available():
        try:
            known = entries.usable(language)
        except languages.NoTranslation:
            continue
        wanted = list(around)
        for name, lesson in lessons.items():
            listed = filter(None, title_and_time_in(lesson.cells[0].source))
            wanted += [(english, None, name) for english in listed]
            wanted += catalogue.of_lesson(lesson.source, name) if name in known.lessons else []
        for english, context, place in dict.fromkeys(wanted):
            if english not in known.of(context):
                yield f"{language}: {place} shows English for {_short(english)}"

"""A student's progress: what `flashcourse check` says of the saved files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flashcourse.core.checking import CannotRun
from flashcourse.core.verdict import State
from flashcourse.frontend import languages
from flashcourse.frontend.languages import entries
from flashcourse.frontend.panel import cache
from flashcourse.frontend.panel.actions import told
from flashcourse.notebook.assignment import Assignment, Exercise, released
from flashcourse.notebook.contents import route_of, title_and_time
from flashcourse.notebook.dependence import is_untouched
from flashcourse.notebook.picking import Work, pick, recognise
from flashcourse.notebook.reading import Unreadable, read_cells
from flashcourse.running.marking import mark_work

UNCHECKED = "unchecked"
"""The state of code that has changed since its checks were run."""


@dataclass(frozen=True)
class SavedWork:
    file: Path
    assignment: Assignment
    work: Work
    time: float

    def key(self, exercise: Exercise) -> str:
        return cache.key(self.assignment, exercise, self.work)


def _state(states: set[str]) -> str:
    if len(states) == 1:
        return min(states)
    return State.NOT_CHECKED if states == {State.PASSED, State.NOT_CHECKED} else State.FAILED


def _result(
    exercise: Exercise, saved: SavedWork | None, fresh: dict[str, cache.Marks]
) -> dict[str, Any]:
    state: str = State.NOT_STARTED
    marks: cache.Marks = []
    if saved and not is_untouched(exercise, saved.work):
        key = saved.key(exercise)
        marks = fresh.get(key) or cache.load(saved.file.parent, key) or []
        state = _state({mark["verdict"]["state"] for mark in marks}) if marks else UNCHECKED
    earned = sum(mark["points"] for mark in marks if mark["verdict"]["state"] == State.PASSED)
    return {"name": exercise.name, "state": state, "earned": earned, "points": exercise.points}


def _resume(lessons: list[dict[str, Any]]) -> dict[str, str] | None:
    """The unfinished exercise in the notebook that was last worked on, or else the next one."""
    places = [(l, e) for l in lessons if l["file"] for e in l["exercises"]]
    begun = [i for i, (_, e) in enumerate(places) if e["state"] != State.NOT_STARTED]
    last = max(begun, key=lambda i: (places[i][0]["saved"], i), default=0)
    here = [places[i] for i in reversed(begun) if places[i][0] is places[last][0]]
    ahead = [(l, e) for l, e in places[last:] if l is places[last][0]]
    skipped = [(l, e) for l, e in places[:last] if l is places[last][0] and e["points"]]
    others = [(l, e) for l, e in places[last:] + places[:last] if e["points"]]
    for lesson, exercise in here + ahead + skipped + others:
        if exercise["state"] != State.PASSED:
            return {"lesson": lesson["name"], "exercise": exercise["name"]}
    return None


class Progress:
    def __init__(self, folder: Path, language: str = languages.ENGLISH) -> None:
        self.language = language
        self._problems: dict[str, str] = {}
        self._fresh: dict[str, cache.Marks] = {}
        self._copies: dict[str, list[SavedWork]] = {each.name: [] for each in released()}
        for file in sorted(folder.glob("*.ipynb")):
            try:
                cells = read_cells(file)
                lesson = recognise(cells, released())
                saved = SavedWork(file, lesson, pick(cells, lesson), file.stat().st_mtime)
                self._copies[lesson.name].append(saved)
            except Unreadable as error:
                self._problems[file.stem] = f"{file.name} {error}."
        for name, copies in self._copies.items():
            copies[:] = [each for each in copies if each.file.stem == name] or copies

    def _results(self, assignment: Assignment, saved: SavedWork | None) -> list[dict[str, Any]]:
        return [_result(e, saved, self._fresh) for e in assignment.exercises.values() if e.tests]

    def _lesson(self, assignment: Assignment) -> dict[str, Any]:
        """The file with the course's name for it counts, or else the best copy."""
        name = assignment.name
        copies: Sequence[SavedWork | None] = self._copies[name]
        saved, exercises = max(
            ((copy, self._results(assignment, copy)) for copy in copies or [None]),
            key=lambda found: sum(each["earned"] for each in found[1]),
        )
        title, time = (languages.text(each, self.language) for each in title_and_time(name))
        return {
            "name": name,
            "title": title,
            "time": time,
            "untranslated": self.language in entries.files()
            and not languages.covers(name, self.language),
            "route": route_of(name),
            "file": saved.file.name if saved else None,
            "saved": saved.time if saved else 0,
            "problem": self._problems.get(name, ""),
            "exercises": exercises,
        }

    def json(self) -> dict[str, Any]:
        """The progress that is known without running any test."""
        lessons = [self._lesson(assignment) for assignment in released()]
        return {"lessons": lessons, "resume": _resume(lessons)}

    def catch_up(self) -> Iterator[str]:
        """Run the checks of the code that has changed. Yields each lesson's name when it is done."""
        for saved in (copy for copies in self._copies.values() for copy in copies):
            lesson = saved.assignment
            names = [e["name"] for e in self._results(lesson, saved) if e["state"] == UNCHECKED]
            if not names:
                continue
            tests = tuple(test for test in lesson.tests if test.exercise in names)
            try:
                marks = mark_work(replace(lesson, tests=tests), saved.work).tests
            except CannotRun as error:
                self._problems[lesson.name], names = str(error), []
            for name in names:
                key = saved.key(lesson.exercises[name])
                self._fresh[key] = [told(mark) for mark in marks if mark.exercise == name]
                cache.save(saved.file.parent, key, self._fresh[key])
            yield lesson.name

"""How each score came about, in words: for `flashgrade explain`, and for the class report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from autograder.course.decisions import Comment, Conflict, HandMark
from autograder.course.listed import Key
from autograder.course.received import Handin, Row
from autograder.formats import times
from autograder.formats.tables import written
from autograder.grading.accounting import Item, State
from autograder.grading.files import SubmittedFile
from autograder.grading.grades import Grade
from autograder.grading.questions import Question, spelt_out
from autograder.grading.readings import Reading
from autograder.grading.term import Term
from autograder.lms import systems
from autograder.reports import notes, records
from autograder.reports.policies import InForce


class Accounts:
    def __init__(
        self,
        term: Term,
        grades: Sequence[Grade],
        items: Sequence[Item],
        questions: Sequence[Question],
    ) -> None:
        self._term, self._grades = term, {grade.key: grade for grade in grades}
        self._policies = InForce(term)
        self._items: dict[tuple[str, str | None], list[Item]] = defaultdict(list)
        self._questions: dict[tuple[str, str | None], list[Question]] = defaultdict(list)
        for item in items:
            for notebook in _places(item):
                self._items[item.student, notebook].append(item)
        for question in questions:
            keys: set[tuple[str, str | None]] = {*question.holds}
            if not any(student == question.student for student, _ in keys):
                keys.add((question.student, question.notebook))
            for key in keys:
                self._questions[key].append(question)

    def has_received(self, key: Key) -> bool:
        return key in self._items

    def of_student(self, student: str, notebooks: Sequence[str], course: Path) -> Iterator[str]:
        """Commands in it name the `course`."""
        for notebook in notebooks:
            yield from self.of_notebook((student, notebook), course)
        yield from self.of_other_things(student, course)

    def of_notebook(self, key: Key, course: Path) -> Iterator[str]:
        grade = self._grades.get(key)
        absence = self._term.absences.get(key)
        if key in self._term.policies.excuses:
            yield f"{key[1]}: excused"
        elif absence:
            yield f"{key[1]}: {written(absence.score)} of {absence.max_score:g}; no work counts"
        elif grade is None:
            yield f"{key[1]}: no work counts"
        elif grade.score is None:
            yield f"{key[1]}: no score yet"
        else:
            yield f"{key[1]}: {written(grade.score)} of {grade.max_score:g}"
        yield from self._received(self._items.get(key, ()))
        yield from _section("Policies", self._policies.for_notebook(key, grade))
        if absence:
            yield from _section("Notes", notes.of_absence(absence))
        if grade:
            yield from _section("Deadline", self._deadline(grade))
            yield from _section("Tests and marks", _tests(grade))
            yield from _section("The student's cells", _cells(grade))
            yield from _section("Notes", notes.for_student(grade))
            yield f"  {notes.arithmetic(grade)}"
        yield from _section("Open questions", self._asked(key, course))

    def of_other_things(self, student: str, course: Path) -> Iterator[str]:
        lines = [
            *self._received(self._items.get((student, None), ())),
            *_section("Open questions", self._asked((student, None), course)),
        ]
        if lines:
            yield from ("For no one notebook", *lines)

    def _received(self, items: Sequence[Item]) -> Iterator[str]:
        # A row that dates a file is told with that file.
        told = (i for i in items if not (isinstance(i.thing, Row) and i.state is State.COUNTS))
        return _section(
            "Received", [f"{self._name(i)}: {i.state}; {i.why.rstrip('.')}." for i in told]
        )

    def _name(self, item: Item) -> str:
        match item.thing:
            case SubmittedFile(handin=handin) as file:
                return f"{handin.id}  {handin.file}, from {item.source}, {self._when(file)}"
            case Handin() as handin:
                return f"{handin.id}  {handin.file}, from {item.source}"
            case Row(time=time):
                return f"The row for {time.replace('T', ' ')} in {item.source}"
            case HandMark(cell=cell, score=score):
                return f"The mark {written(score) or 'auto'} for {cell}, {item.source}"
            case Comment(cell=cell):
                return f"A comment on {cell}, {item.source}"
            case Conflict(cell=cell):
                return f"Marks for {cell} that disagree, {item.source}"
        return item.source

    def _when(self, file: SubmittedFile) -> str:
        reading = Reading(self._term.answers)
        earliest, latest = self._term.submissions.clock.span(file, reading)
        if earliest and earliest == latest and not reading.met:
            said = [self._shown(earliest)]
        elif text := systems.of(file.handin).time_of(file.handin):
            said = [f"dated {text!r}"]
        elif file.row and file.row.time:
            said = [f"perhaps {file.row.time.replace('T', ' ')} on the LMS's clock"]
        else:
            said = ["no time"]
        if file.handin.late:
            said.append("marked late")
        if file.row and file.row.status:
            said.append(f'"{file.row.status}"')
        return ", ".join(said)

    def _shown(self, moment: datetime) -> str:
        return times.shown(moment, self._term.course.zone)

    def _deadline(self, grade: Grade) -> Iterator[str]:
        deadlines, likeliest = self._term.deadlines, Reading(self._term.answers)
        due = deadlines.due_dates.get(grade.notebook)
        parts = [f"Due {self._shown(due)}." if due else "The course has no due date."]
        if until := deadlines.granted(grade.submission, likeliest):
            parts.append(f"You gave an extension until {self._shown(until)}.")
        if until := deadlines.granted_by_the_lms(grade.submission, likeliest):
            parts.append(f"The LMS gave an extension until {self._shown(until)}.")
        whose = "The likeliest attempt" if grade.doubts else "The attempt that counts"
        yield " ".join([*parts, f"{whose} is {grade.attempt.lateness.in_words}."])

    def _asked(self, key: tuple[str, str | None], course: Path) -> Iterator[str]:
        for question in self._questions.get(key, ()):
            yield question.text
            own = question.holds.get((key[0], key[1] or ""), ())
            yield from (f"  {spelt_out(command, course)}" for command in own)
            if own and question.commands and len(question.holds) > 1:
                yield f"  Or, for all {len(question.holds)} scores that it holds:"
            yield from (f"  {spelt_out(command, course)}" for command in question.commands)


def _places(item: Item) -> list[str | None]:
    """A file is told with its own notebook, and with any that it was sent for."""
    own = [item.notebook] if item.notebook or not item.sent_for else []
    return list(dict.fromkeys([*own, *item.sent_for]))


def _section(title: str, lines: Iterator[str] | Sequence[str]) -> Iterator[str]:
    if indented := [f"    {line}" for line in lines]:
        yield from (f"  {title}", *indented)


def _tests(grade: Grade) -> Iterator[str]:
    marks, points = {mark.id: mark for mark in grade.result.tests}, grade.assignment.points
    passed = [
        c
        for c in marks
        if marks[c].passed and grade.scores[c] == points[c] and c not in grade.review
    ]
    if passed:
        yield f"✓ {sum(points[cell] for cell in passed):g} for {', '.join(passed)}"
    for cell in (cell for cell in points if cell not in passed and not grade.problem):
        score = "no score" if grade.scores[cell] is None else f"{grade.scores[cell]:g}"
        line = f"{score} of {points[cell]:g} for {cell}"
        if cell in grade.review:
            line += ", up for review"
        elif cell in grade.marked.marks and cell in marks:
            line += f", by hand; the test gives {written(marks[cell].score) or 'nothing'}"
        yield line if cell in marks else f"{line}. {records.verdict(grade, cell)}"
        if cell in marks and not marks[cell].passed:
            yield from (f"  {text}" for text in marks[cell].message.splitlines())


def _cells(grade: Grade) -> Iterator[str]:
    """Where the student's work was not simply in its answer cells."""
    for piece in grade.result.code:
        if piece.graded and piece.graded != (piece.answer_cell,):
            yield f"Cell {piece.number} is the answer to {', '.join(piece.graded)}."
    if others := [str(piece.number) for piece in grade.result.code if not piece.graded]:
        yield f"These were run before the tests, and are no answer: {', '.join(others)}."
    for question, numbers in grade.attempt.finding.answer_cells.items():
        if numbers:
            yield f"The marker is shown these for {question}: {', '.join(map(str, numbers))}."

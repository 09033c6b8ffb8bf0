"""The class report: what waits, what changed, every score, the common mistakes, and matching code."""

import shlex
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from markupsafe import Markup

from autograder.course.listed import Key
from autograder.formats import times
from autograder.formats.tables import written
from autograder.grading.changes import Changes
from autograder.grading.grades import TO_BE_MARKED, Grade
from autograder.grading.questions import Question, spelt_out
from autograder.grading.term import Term
from autograder.reports import causes
from autograder.reports.explain import Accounts
from autograder.reports.html import TEMPLATES, script
from autograder.reports.policies import InForce
from autograder.reports.similarity import groups
from autograder.reports.similarity.pairs import Pair
from flashcourse.core.verdict import State, Verdict
from flashcourse.running.marking import Mark

BINS = 10
MISTAKES_SHOWN = 8
_WAITS = "open question"


class _Cell(NamedTuple):
    value: float
    """To sort by."""
    text: str
    page: str
    flags: str


_EXCUSED = _Cell(-3, "excused", "", "")


class _Links:
    """A name leads to the student's row, which then opens to show how their scores came about."""

    def __init__(self, term: Term) -> None:
        self.rows = {student: f"student-{n}" for n, student in enumerate(sorted(term.people.by_id))}
        self._course, self.label = term.course, term.people.label
        self._made: dict[str, Markup] = {}

    def person(self, student: str) -> Markup:
        if student not in self._made:
            target = self.rows.get(student, "students")
            self._made[student] = Markup('<a href="#{}">{}</a>').format(target, self.label(student))
        return self._made[student]

    def people(self, students: Sequence[str]) -> Markup:
        return Markup(", ").join([self.person(student) for student in students])

    def feedback(self, student: str, notebook: str) -> str:
        return quote(f"{self._course.relative('feedback', student, notebook)}/{notebook}.html")


def page(
    term: Term,
    grades: Sequence[Grade],
    questions: Sequence[Question],
    notes: Sequence[str],
    changes: Changes,
    accounts: Accounts,
    pairs: Sequence[Pair],
) -> str:
    course, by_key = term.course, {grade.key: grade for grade in grades}
    with_work = {student for student, _ in (*by_key, *term.holding)}
    students = sorted(p.id for p in term.people.by_id.values() if p.listed or p.id in with_work)
    sections = [
        _section(term, own, students)
        for name in course.assignments
        if (own := [grade for grade in grades if grade.notebook == name])
    ]
    links, names = _Links(term), [section["assignment"].name for section in sections]
    return TEMPLATES.get_template("overview.html").render(
        course=course.root,
        quoted_course=shlex.quote(str(course.root)),
        spelt_out=lambda command: spelt_out(command, course.root),
        links=links,
        name=term.people.name,
        account=lambda student: "\n".join(accounts.of_student(student, names, course.root)),
        students=students,
        rows=[_row(term, student, names, by_key, links) for student in students],
        sections=sections,
        questions=questions,
        notes=notes,
        policies=InForce(term).all(),
        changes=changes,
        groups=groups.of(pairs),
        by_key=by_key,
        shown=lambda moment: times.shown(moment, course.zone),
        script=script("report.js"),
    )


def _is_late(grade: Grade) -> bool:
    return bool(grade.attempt.seconds_late) and not (grade.is_held or grade.excuse)


def _cell(grade: Grade, page: str) -> _Cell:
    if grade.excuse:
        return _EXCUSED._replace(page=page)
    flags = "review" if grade.review else "late" if _is_late(grade) else ""
    flags = f"{flags} adjusted".strip() if grade.adjustments else flags
    if grade.score is not None:
        return _Cell(grade.score, written(grade.score), page, flags)
    is_unmarked = grade.unmarked or grade.quiz.is_unmarked
    return _Cell(-1, TO_BE_MARKED if is_unmarked and not grade.is_held else _WAITS, page, flags)


def _row(
    term: Term, student: str, notebooks: Sequence[str], by_key: Mapping[Key, Grade], links: _Links
) -> tuple[Any, ...]:
    """The student, a cell for each notebook, their total, and how many notebooks were late.

    Last come the points from which they are excused.
    """
    cells: list[_Cell | None] = []
    late = 0
    for key in ((student, notebook) for notebook in notebooks):
        if grade := by_key.get(key):
            cells.append(_cell(grade, links.feedback(*key)))
            late += _is_late(grade)
        elif (absence := term.absences.get(key)) and absence.score is not None:
            flags = "missing adjusted" if absence.adjustments else "missing"
            cells.append(_Cell(absence.score, written(absence.score), "", flags))
        elif absence:
            cells.append(_EXCUSED)
        else:
            cells.append(_Cell(-1, _WAITS, "", "") if key in term.holding else None)
    scores = [cell.value for cell in cells if cell and cell.value != _EXCUSED.value]
    excused = (name for name in notebooks if (student, name) in term.policies.excuses)
    points = sum(term.policies.max_score(name) for name in excused)
    return student, cells, None if -1 in scores or not scores else sum(scores), late, points


def _section(term: Term, grades: Sequence[Grade], students: Sequence[str]) -> dict[str, Any]:
    assignment, scores = grades[0].assignment, {s.student: s.score for s in grades}
    graded = {student: score for student, score in scores.items() if score is not None}
    bins: list[list[str]] = [[] for _ in range(BINS + 1)]
    for student, score in graded.items():
        bins[min(BINS, int(BINS * score / (grades[0].max_score or 1) + 1e-9))].append(student)
    failed: dict[str, list[str]] = defaultdict(list)
    not_started: dict[str, list[str]] = defaultdict(list)
    mistakes: dict[tuple[str, str], tuple[Verdict, list[str]]] = {}
    for grade in grades:
        first: dict[str, Mark] = {}  # later failures of an exercise mostly follow from its first
        for mark in grade.result.tests:
            if not mark.passed and mark.score is not None:
                failed[mark.id].append(grade.student)
                first.setdefault(mark.exercise, mark)
        for exercise, mark in first.items():
            if mark.verdict.state is State.NOT_STARTED:
                not_started[exercise].append(grade.student)
            else:
                mistakes.setdefault(causes.key(mark.verdict), (mark.verdict, []))[1].append(
                    grade.student
                )
    commonest = sorted(mistakes.values(), key=lambda mistake: -len(mistake[1]))[:MISTAKES_SHOWN]
    unsettled = {student for student, _ in term.submissions.unknown}
    unsettled |= {student for student, notebook in term.holding if notebook == assignment.name}
    excused = [s for s in students if (s, assignment.name) in term.policies.excuses]
    students = [s for s in students if s not in excused]
    tested = {g.student: sum(m.score or 0 for m in g.result.tests) for g in grades if not g.problem}
    quiz = [
        (s, tested.get(s), term.policies.quizzes.marks.get((s, assignment.name))) for s in students
    ]
    return {
        "assignment": assignment,
        "quiz": quiz if any(mark for *_, mark in quiz) else [],
        "quiz_points": term.policies.quizzes.points(assignment.name),
        "excused": excused,
        "zeros": [s for s in students if (s, assignment.name) in term.absences],
        "max_score": grades[0].max_score,
        "due": term.deadlines.due_dates.get(assignment.name),
        "graded": list(graded),
        "waiting": [
            s
            for s in students
            if s not in graded and (s in scores or (s, assignment.name) in term.holding)
        ],
        "median": statistics.median(graded.values()) if graded else 0,
        "bins": bins,
        "tallest": max(map(len, bins)) or 1,
        "tested": sum(bool(grade.result.tests) for grade in grades) or 1,
        "failed": failed,
        "not_started": not_started,
        "mistakes": [(verdict.headline, verdict.cause, who) for verdict, who in commonest],
        "late": [grade for grade in grades if _is_late(grade)],
        "retried": [grade for grade in grades if len(grade.attempts.all) > 1],
        "missing": [s for s in students if s not in scores and s not in unsettled],
    }

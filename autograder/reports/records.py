"""The records of `flashgrade grade --json`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from autograder.grading import loose_ends
from autograder.grading.files import SubmittedFile
from autograder.grading.grades import TO_BE_MARKED, Grade
from autograder.grading.term import Term
from autograder.reports import notes

Record = dict[str, Any]


def _tidy(points: float | None) -> float | None:
    return None if points is None else int(points) if points == int(points) else round(points, 4)


def record(grade: Grade) -> Record:
    messages = {mark.id: mark.message for mark in grade.result.tests}
    tests = [
        {
            "id": cell,
            "exercise": grade.assignment.exercise_of(cell),
            "score": _tidy(grade.scores[cell]),
            "max_score": _tidy(points),
            "message": messages.get(cell) or verdict(grade, cell),
        }
        for cell, points in grade.assignment.points.items()
        if not grade.problem
    ]
    return _record(
        *grade.key, grade.status, grade.score, grade.max_score, notes.for_instructor(grade), tests
    )


def verdict(grade: Grade, cell: str) -> str:
    """For a cell that no test has judged."""
    if grade.scores[cell] is None:
        return "Not marked." if grade.excuse else f"{TO_BE_MARKED.capitalize()}."
    return "Marked by hand." if cell in grade.marked.marks else "Left blank."


def _record(
    student: str,
    notebook: str | None,
    status: str,
    score: float | None,
    max_score: float | None,
    remarks: list[str],
    tests: list[Record],
) -> Record:
    return {
        "student": student,
        "notebook": notebook,
        "status": status,
        "score": _tidy(score),
        "max_score": _tidy(max_score),
        "notes": remarks,
        "tests": tests,
    }


def of_term(term: Term, grades: Sequence[Grade], uploads: Collection[str] | None) -> list[Record]:
    """For the submissions that have a file in one of these `uploads`; with None, for all."""

    def wanted(file: SubmittedFile) -> bool:
        return uploads is None or (file.upload.id in uploads and not file.out_of_scope)

    def unsettled(student: str, notebook: str | None, note: str) -> Record:
        points = term.policies.max_score(notebook) if notebook else None
        return _record(student, notebook, "needs_attention", None, points, [note], [])

    def has_wanted(grade: Grade) -> bool:
        if any(map(wanted, grade.submission.files)):
            return True
        extras = {extra.handin.id for file in grade.submission.files for extra in file.extras}
        own = term.submissions.by_student[grade.student]
        return any(wanted(file) for file in own if file.handin.id in extras)

    records = [record(grade) for grade in grades if has_wanted(grade)]
    unknown: dict[str, Record] = {}
    for student, file in term.submissions.unknown:
        if wanted(file) and student in unknown:
            unknown[student]["notes"].append(file.problem)
        elif wanted(file):
            unknown[student] = unsettled(student, None, file.problem)
    records += unknown.values()
    records += [
        unsettled(Path(s.handin.file.partition("/")[0]).stem, s.notebook, loose_ends.stray_text(s))
        for s in filter(wanted, term.submissions.strays)
        if not s.passed_over
    ]
    # A question may hold the score of someone for whom no work counts yet.
    listed = {(record["student"], record["notebook"]) for record in records}
    arrived = {
        file.handin.id
        for own in term.submissions.by_student.values()
        for file in own
        if uploads is None or file.upload.id in uploads
    }
    for key, questions in term.holding.items():
        has_a_record = key in listed or key in term.submissions.by_key or key[0] in unknown
        own = [q.text for q in questions if q.student == key[0] and q.about & arrived]
        if own and not has_a_record:
            records.append(unsettled(*key, " ".join(own)))
    if uploads is None:
        records += [
            _record(
                *key,
                absence.status,
                absence.score,
                absence.max_score,
                notes.of_absence(absence),
                [],
            )
            for key, absence in term.absences.items()
            if key not in listed
        ]
    return sorted(records, key=lambda record: (record["student"], record["notebook"] or ""))

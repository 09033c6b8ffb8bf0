"""Who gets a paper, from which code and with which seed."""

import hmac
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from autograder.course import documents
from autograder.formats.errors import Refused
from autograder.grading.grades import Grade
from autograder.grading.term import Term
from autograder.quiz.composing import Order
from flashcourse.core import files


def secret_of(root: Path) -> bytes:
    """Made at the first quiz. Only its owner can read it, and the sandbox hides the course."""
    path = root / documents.FOLDER / "quiz_secret"
    if not path.exists():
        files.replace(path, secrets.token_hex(32).encode(), mode=0o600)
    if not re.fullmatch(rb"[0-9a-f]{64}", secret := path.read_bytes().strip()):
        raise Refused(
            f"{path} is damaged. Restore it from a backup, or delete it to get other papers."
        )
    return secret


def _working(grade: Grade) -> tuple[str, ...]:
    """The exercises whose tests give at least half their points, or all pass if they have none."""
    passed = {mark.id for mark in grade.result.tests if mark.passed}
    return tuple(
        name
        for name, exercise in grade.assignment.exercises.items()
        if (good := [test for test in exercise.tests if test.id in passed])
        if 2 * sum(test.points for test in good) >= exercise.points
        if exercise.points or len(good) == len(exercise.tests)
    )


def orders(term: Term, grades: Sequence[Grade], notebook: str) -> list[Order]:
    """For all who are on the roster or have handed it in, but for those who are excused from it."""
    secret, assignment = secret_of(term.course.root), term.course.assignments[notebook]
    by_student = {grade.student: grade for grade in grades if grade.notebook == notebook}
    found = []
    for student, person in sorted(term.people.by_id.items()):
        grade = by_student.get(student)
        if (student, notebook) in term.policies.excuses or not (grade or person.listed):
            continue
        seed = hmac.digest(secret, f"{notebook}/{student}".encode(errors="replace"), "sha256")
        work = (grade.attempt.id, grade.result.code, _working(grade)) if grade else ()
        found.append(Order(student, term.people.name(student), seed, assignment, *work))
    return found

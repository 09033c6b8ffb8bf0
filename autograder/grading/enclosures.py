"""A scan or a photograph that came with a notebook is part of each of its written answers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from autograder.course.folder import Course
from autograder.formats import storage
from autograder.formats.files import is_document
from autograder.grading.files import SubmittedFile
from autograder.grading.findings import Finding


def attach(files: Sequence[SubmittedFile], course: Course, findings: dict[str, Finding]) -> None:
    """`files` are one student's, in order of arrival. Marks look their work up in `findings`."""
    documents = [file for file in files if file.handin.digest and is_document(file.handin.file)]
    first_sent: dict[str, list[str]] = {}
    for file in files if documents else ():
        questions = course.assignments[file.notebook].questions if file.notebook else ()
        if file.problem or not questions:
            continue
        file.enclosures = [other.handin for other in documents if _came_with(other, file)]
        digests = sorted(handin.digest for handin in file.enclosures)
        if first_sent.setdefault(file.body.id, digests) != digests:
            # A mark names a hand-in. With other documents, the same notebook is other work.
            file.body = replace(file.body, id=_short(file.body.id, digests))
        if digests:
            answers = {q.id: _short(file.finding.part(q.id), digests) for q in questions}
            file.finding = replace(
                file.finding,
                untouched=False,
                attempt=_short(file.finding.attempt, digests),
                parts=file.finding.parts | answers,
            )
        findings[file.body.id] = file.finding


def _came_with(document: SubmittedFile, file: SubmittedFile) -> bool:
    folder = PurePosixPath(file.handin.file).parent
    is_near = file.handin.lms or PurePosixPath(document.handin.file).is_relative_to(folder)
    fits = document.notebook in (None, file.notebook)
    return bool(document.batch == file.batch and is_near and fits and document.passed_over)


def _short(*content: object) -> str:
    return storage.digest(content)[:12]

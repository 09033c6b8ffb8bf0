"""A scan or a text that stands beside a notebook is part of each of its written answers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from autograder.course.folder import Course
from autograder.course.received import ID_LENGTH
from autograder.formats import storage
from autograder.grading.files import Extra, SubmittedFile
from autograder.grading.findings import Finding


def attach(files: Sequence[SubmittedFile], course: Course, findings: dict[str, Finding]) -> None:
    """`files` are one student's, in order of arrival. Marks look their work up in `findings`.

    A mark names a hand-in. That stands for the notebook with the documents that it first came with.
    With other documents it is other work, and has a longer id.
    """
    if not any(extra.document for file in files for extra in file.extras):
        return
    first_sent: dict[str, list[str]] = {}
    for file in sorted(files, key=lambda file: bool(file.follows)):
        if file.problem or not file.notebook:
            continue
        if not (questions := [q.id for q in course.assignments[file.notebook].questions]):
            continue
        if file.body.id not in first_sent:
            first_sent[file.body.id] = _digests(e for e in file.extras if e.is_original)
            findings[file.body.id] = _with(file.finding, first_sent[file.body.id], questions)
        file.enclosures = list({e.document: e.handin for e in file.extras if e.document}.values())
        digests = _digests(file.extras)
        file.finding = _with(file.finding, digests, questions)
        if digests != first_sent[file.body.id]:
            file.body = replace(file.body, id=file.body.id + _short(digests))
            findings[file.body.id] = file.finding


def notebook_id(marked: str) -> str:
    """From the id that a mark names to that of the notebook's own file."""
    return marked[:ID_LENGTH]


def work_marked(findings: Mapping[str, Finding], marked: str, cell: str) -> str:
    """A digest of what was marked, even where its documents no longer stand together."""
    if marked in findings:
        return findings[marked].part(cell)
    notebook = findings[notebook_id(marked)]
    return marked if cell in notebook.answer_cells else notebook.part(cell)


def _digests(extras: Iterable[Extra]) -> list[str]:
    return sorted({extra.document for extra in extras if extra.document})


def _with(finding: Finding, digests: Sequence[str], questions: Sequence[str]) -> Finding:
    if not digests:
        return finding
    return replace(
        finding,
        untouched=False,
        attempt=_short(finding.attempt, digests),
        parts=finding.parts | {name: _short(finding.part(name), digests) for name in questions},
    )


def _short(*content: object) -> str:
    return storage.digest(content)[:12]

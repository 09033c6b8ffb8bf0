"""What each file on record turns out to be, by today's course. Cached, since it means reading them all."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from autograder.course.folder import Course
from autograder.course.received import Handin, Received
from autograder.formats import storage
from autograder.formats.files import File, is_document, unreadable
from autograder.grading import document_text, versions, written
from autograder.grading.contents import examine_one
from flashcourse.notebook import companions, dependence, syntax
from flashcourse.notebook.assignment import Assignment
from flashcourse.notebook.picking import Work, pick
from flashcourse.notebook.reading import Cell

_LOST = "is lost from the record; pass its download again"


@dataclass(frozen=True)
class Finding:
    notebook: str | None
    problem: str = ""
    may_be_work: bool = True
    untouched: bool = False
    attempt: str = ""
    """Equal for two files with the same code and written answers."""
    run: str = ""
    """Equal for two files that the tests cannot tell apart."""
    parts: dict[str, str] = field(default_factory=dict)
    """A digest of the work behind each exercise, test and question. Empty for a blank answer."""
    answer_cells: dict[str, list[int]] = field(default_factory=dict)
    """For each written question, the positions of the cells that may answer it, from 1."""
    mentions: Sequence[str] = ()
    """The modules that the student's code imports, and the files that it names."""
    first_release_kept: str = ""
    """A digest of the code and the answer cells alone, which is all that a recovered file has."""
    document: str = ""
    """For a file that may hold a written answer, a digest of what it says."""

    def part(self, cell: str) -> str:
        return self.parts.get(cell, self.attempt)


def is_sweep(handin: Handin) -> bool:
    return bool(handin.digest and re.search(r"sweep[^/]*\.json$", handin.file, re.IGNORECASE))


def examine_all(
    course: Course, received: Received, handins: Iterable[Handin]
) -> dict[str, Finding]:
    """By the hand-in's id."""
    names = [
        (a.name, list(a.exercises), [t.id for t in a.tests]) for a in course.assignments.values()
    ]
    basis = storage.digest((names, versions.of_grader()))
    sources = {name: storage.digest(cells) for name, cells in course.sources.items()}
    cache = storage.load_cache(course.cache("findings"))
    valid = {None, *(n for n, d in cache.get("sources", {}).items() if sources.get(n) == d)}
    stored = cache["findings"] if cache.get("basis") == basis else {}
    findings = {k: Finding(**fields) for k, fields in stored.items() if fields["notebook"] in valid}
    kept, lost, reused = received.kept(), {}, len(findings)
    for handin in handins:
        if handin.digest and handin.digest not in kept:
            notebook = findings[handin.id].notebook if handin.id in findings else None
            lost[handin.id] = _examine(
                course, received, replace(handin, notebook=notebook or ""), _LOST
            )
        elif handin.id not in findings:
            findings[handin.id] = _examine(course, received, handin, handin.unreadable)
    if len(findings) > reused:
        cache = {"basis": basis, "sources": sources, "findings": findings}
        storage.save_cache(course.cache("findings"), cache)
    return findings | lost


def of_originals(
    findings: dict[str, Finding], recovered: Iterable[Handin], others: Iterable[Handin]
) -> dict[str, Finding]:
    """For each recovered file whose original has been passed again, the original's finding."""

    def likeness(handin: Handin) -> tuple[str, str]:
        return handin.file, findings[handin.id].first_release_kept

    originals = {likeness(h): findings[h.id] for h in others if not findings[h.id].problem}
    return {h.id: originals[likeness(h)] for h in recovered if likeness(h) in originals}


def _examine(course: Course, received: Received, handin: Handin, reason: str) -> Finding:
    file = File(tuple(handin.file.split("/")), 0, partial(received.read, handin))
    assignments = list(course.assignments.values())
    content = examine_one(unreadable(file, reason) if reason else file, assignments)
    if content.problem or content.notebook is None:
        notebook = handin.notebook if handin.notebook in course.assignments else content.notebook
        is_work = content.may_be_work or reason == _LOST or bool(handin.notebook)
        document = ""
        if not (is_work or reason) and is_document(handin.file):
            document = document_text.digest_of(handin, received.read(handin))
        attempt = _short(handin.digest or file.parts)
        return Finding(notebook, content.problem, is_work, attempt=attempt, document=document)
    try:
        return _describe(
            course.assignments[content.notebook], course.sources[content.notebook], content.cells
        )
    except Exception as error:  # one hand-in must never stop the course
        problem = f"The grader could not read the code in {file}: {type(error).__name__}."
        return Finding(content.notebook, problem, attempt=_short(handin.digest))


def _describe(assignment: Assignment, source: Sequence[Cell], cells: Sequence[Cell]) -> Finding:
    work = pick(cells, assignment)
    code = _short([piece.text.rstrip() for piece in work.pieces])
    started = any(piece.graded and not piece.is_starter for piece in work.pieces)
    parts = {name: _code_digest(name, work) for name in assignment.exercises}
    parts |= {test.id: parts.get(test.exercise, code) for test in assignment.tests}
    answer_cells = {}
    for question in assignment.questions:
        found = written.answer(question, cells, source)
        answer_cells[question.id] = [
            n for n, c in enumerate(cells, 1) if any(c is f for f in found)
        ]
        text = _text(found)
        if pictures := [o["data"] for cell in found for o in cell.outputs if _is_picture(o)]:
            text = _short((text, pictures))
        parts[question.id] = _short((code, text)) if question.is_task and started else text
    answers = [parts[question.id] for question in assignment.questions]
    return Finding(
        assignment.name,
        untouched=not (started or any(answers)),
        attempt=_short((code, answers)),
        run=storage.digest(work),
        parts=parts,
        answer_cells=answer_cells,
        first_release_kept=_short((code, _text([c for c in cells if c.name in answer_cells]))),
        mentions=sorted(companions.mentioned("\n".join(piece.text for piece in work.pieces))),
    )


def _short(content: object) -> str:
    return storage.digest(content)[:12]


def _is_picture(output: dict[str, Any]) -> bool:
    data = output.get("data")
    return isinstance(data, dict) and any(str(kind).startswith("image/") for kind in data)


def _text(cells: Sequence[Cell]) -> str:
    return _short([cell.source.split() for cell in cells]) if cells else ""


def _code_digest(exercise: str, work: Work) -> str:
    """A digest of the answer and the student's cells that it uses, without comments or layout."""
    return _short([syntax.fingerprint(source) for source in dependence.code_of(exercise, work)])

"""The feedback pages in a ZIP, each named as the bulk upload of its student's LMS expects."""

import io
import zipfile
from collections import Counter, defaultdict
from collections.abc import Sequence

from autograder.course.received import Handin, Kind
from autograder.formats.words import counted, inert
from autograder.grading.grades import Grade
from autograder.grading.term import Term
from autograder.lms import systems
from autograder.lms.system import System
from autograder.reports import feedback, marking_view
from autograder.reports.exports.scores import Scores


def _addressed_to(grade: Grade) -> Handin:
    """The student's last upload to the LMS assignment that the notebook was set in."""
    files = grade.submission.files
    uploads = grade.submission.set_here or [
        f
        for f in files
        if f.handin.lms and f.download.kind is not Kind.FIXES and not f.out_of_scope
    ]
    same = [
        f for f in uploads if systems.source_of(f.handin) == systems.source_of(uploads[0].handin)
    ]
    return (same or files)[-1].handin


def _entry(grade: Grade) -> tuple[System, str]:
    """The LMS, and the page's path in the ZIP."""
    handin, page = _addressed_to(grade), f"{grade.notebook}_feedback.html"
    return systems.of(handin), systems.of(handin).feedback_path(handin, inert(grade.student), page)


def _has_own_terms(grade: Grade) -> bool:
    """Whether the page tells of something that is this student's alone, even in a group."""
    uses_slip_days = grade.saves_slip_days or (grade.late_days and grade.late_days.covered)
    return bool(grade.excuse or grade.adjustments or grade.quiz.points or uses_slip_days)


def _page(term: Term, readers: Sequence[Grade]) -> bytes | None:
    """For all whom one upload reaches. None while a question holds the work."""
    with_scores = [grade for grade in readers if not grade.excuse] or readers
    if (grade := next((g for g in with_scores if not g.is_held), None)) is None:
        return None
    differ = len({g.score for g in readers}) > 1 or any(map(_has_own_terms, readers))
    if len(readers) > 1 and differ:
        blocks, language = marking_view.blocks(term, grade), feedback.language_of(term, grade)
        return feedback.page_for_group(grade, blocks, language).encode()
    folder = term.course.root / term.course.relative("feedback", *grade.key)
    return (folder / f"{grade.notebook}.html").read_bytes()


def archive(term: Term, scores: Scores) -> tuple[bytes, list[str]]:
    """The ZIP, and how to upload it. A group that sent one file gets one page."""
    grades = [grade for learner in scores.learners for grade in learner.grades.values()]
    readers = defaultdict(list)
    for grade in grades:
        readers[_entry(grade)].append(grade)
    entries = {entry: page for entry, own in readers.items() if (page := _page(term, own))}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for (_, name), page in entries.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = 0o100644 << 16
            zipped.writestr(info, page, zipfile.ZIP_DEFLATED, compresslevel=1)
    counts = Counter(system for system, _ in entries)
    notes = [f"{counted(n, 'page')} {system.feedback_advice}." for system, n in counts.items()]
    if held := sorted({grade.student for grade in grades if grade.is_held}):
        notes.append(f"Left out, until their questions are settled: {', '.join(held)}.")
    if len(scores.wanted) > 1:
        notes.append("An upload is for one assignment. If these are several, choose with -n.")
    return buffer.getvalue(), notes

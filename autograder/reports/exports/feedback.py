"""The feedback pages in a ZIP, each named as the bulk upload of its student's LMS expects."""

import io
import zipfile
from collections import Counter

from autograder.course.folder import Course
from autograder.course.received import Handin, Kind
from autograder.formats.words import counted, inert
from autograder.grading.grades import Grade
from autograder.lms import systems
from autograder.lms.system import System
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


def archive(course: Course, scores: Scores) -> tuple[bytes, list[str]]:
    """The ZIP, and how to upload it. A group that sent one file gets one page."""
    grades = [grade for learner in scores.learners for grade in learner.grades.values()]
    entries = {_entry(grade): grade for grade in grades if not grade.is_held}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for (_, name), grade in entries.items():
            page = course.root / f"{course.relative('feedback', *grade.key)}/{grade.notebook}.html"
            info = zipfile.ZipInfo(name)
            info.external_attr = 0o100644 << 16
            zipped.writestr(info, page.read_bytes(), zipfile.ZIP_DEFLATED, compresslevel=1)
    counts = Counter(system for system, _ in entries)
    notes = [f"{counted(n, 'page')} {system.feedback_advice}." for system, n in counts.items()]
    if held := sorted({grade.student for grade in grades if grade.is_held}):
        notes.append(f"Left out, until their questions are settled: {', '.join(held)}.")
    if len(scores.wanted) > 1:
        notes.append("An upload is for one assignment. If these are several, choose with -n.")
    return buffer.getvalue(), notes

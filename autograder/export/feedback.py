"""The feedback pages in a ZIP, each named as the bulk upload of its student's LMS expects."""

import io
import zipfile
from collections import Counter

from autograder.course import Course
from autograder.export.grades import Grades
from autograder.record.received import Kind
from autograder.term.sendings import Sending
from autograder.term.standings import Standing

_HOW_TO_UPLOAD = {
    "canvas": "for Canvas: use Re-Upload Submissions. It shows each page under the name of the "
    "student's own file, so tell them to save it as .html",
    "moodle": "for Moodle: use Upload multiple feedback files in a zip",
    "brightspace": "for Brightspace: use Add Feedback Files",
    "blackboard": "named after Blackboard's attempts. We know of no bulk upload there, "
    "so attach them one by one",
    "": "in folders named after the students, whose work came through no LMS",
}


def addressed_to(standing: Standing) -> Sending:
    """The student's last upload to the LMS assignment that the notebook was set in."""
    sendings = standing.contest.submission.sendings
    uploads = [
        s
        for s in sendings
        if s.handin.lms and s.delivery.kind is not Kind.FIXES and not s.out_of_scope
    ]
    set_here = [s for s in uploads if standing.notebook in s.expected] or uploads
    # Whole folders, sent week after week, hold more notebooks each time.
    fewest = min((len(s.expected) for s in set_here), default=0)
    first = next((s.handin for s in set_here if len(s.expected) == fewest), None)
    same = [
        s
        for s in set_here
        if first and len(s.expected) == fewest and s.handin.source == first.source
    ]
    return (same or sendings)[-1]


def _entry(standing: Standing) -> tuple[str, str]:
    """The LMS, and the page's path in the ZIP."""
    handin, page = addressed_to(standing).handin, f"{standing.notebook}_feedback.html"
    top = handin.file.partition("/")[0]
    match handin.lms:
        case "canvas" if "anon_" not in top[:10]:
            # Canvas reads the first two numbers as the user and the file, so a group's name is left out.
            name = "".join(filter(str.isalpha, handin.name)) or "student"
            return "canvas", f"{name}_{handin.sender}_{handin.serial}_{page}"
        case "canvas":
            return "canvas", f"anon_{handin.sender}_{handin.serial}_{page}"
        case "moodle":
            return (
                "moodle",
                f"{handin.name.replace('_', ' ')}_{handin.sender}_assignsubmission_file_/{page}",
            )
        case "brightspace" if "/" in handin.file:
            return "brightspace", f"{top}/{page}"
        case "brightspace" | "blackboard":
            return handin.lms, f"{top.rpartition('.')[0]}_{page}"
    return "", f"{standing.student}/{page}"


def archive(course: Course, grades: Grades) -> tuple[bytes, list[str]]:
    """The ZIP, and how to upload it. A group that sent one file gets one page."""
    entries = {_entry(s): s for learner in grades.learners for s in learner.standings.values()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for (_, name), standing in entries.items():
            page = (
                course.root
                / f"{course.relative('feedback', *standing.key)}/{standing.notebook}.html"
            )
            info = zipfile.ZipInfo(name)
            info.external_attr = 0o100644 << 16
            zipped.writestr(info, page.read_bytes(), zipfile.ZIP_DEFLATED, compresslevel=1)
    counts = Counter(lms for lms, _ in entries)
    notes = [f"{n} page{'s' * (n != 1)} {_HOW_TO_UPLOAD[lms]}." for lms, n in counts.items()]
    if len(grades.max_scores) > 1:
        notes.append("An upload is for one assignment. If these are several, choose with -n.")
    return buffer.getvalue(), notes

"""Give the decisions of record format 1 the two facts that format 2 keeps with them."""

from dataclasses import replace

from autograder.course import documents
from autograder.course.decisions import Decisions, HandMark, Ignore, path_of
from autograder.course.folder import Course
from autograder.course.gradebook.book import Book
from autograder.course.received import Received


def upgrade(course: Course, book: Book, received: Received, decisions: Decisions) -> None:
    if documents.format_of(path_of(course.root)) > 1:
        return
    # What a test gave when it was overruled is not on record. What it last gave is the nearest.
    automatic = {
        (seen["handin"], cell): grade.auto_score
        for work in book.works.values()
        if (seen := book.seen.get(work.id))
        for cell, grade in work.grades.items()
    }
    for i, entry in enumerate(decisions.entries):
        decision = entry.decision
        if isinstance(decision, HandMark):
            decision = replace(decision, automatic=automatic.get((decision.handin, decision.cell)))
        elif isinstance(decision, Ignore):
            before = sum(download.received <= entry.made for download in received.downloads)
            decision = replace(decision, through=before)
        decisions.entries[i] = replace(entry, decision=decision)
    decisions.save()

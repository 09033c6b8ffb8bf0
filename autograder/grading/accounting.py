"""All that was received is accounted for: each file, worksheet row and hand mark gets one state.

Other modules only note evidence, such as which file another gave way to. `state_of` turns that into
the state, and whatever the evidence does not explain is an open question.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from autograder.course.decisions import Comment, Conflict, HandMark, OnCell, Undo
from autograder.course.received import Download, Handin, Row
from autograder.grading import loose_ends
from autograder.grading.files import DRAFT, SubmittedFile
from autograder.grading.grades import Grade
from autograder.grading.term import Term
from autograder.lms import systems


class State(StrEnum):
    COUNTS = "counts"
    REPLACED = "replaced"
    SET_ASIDE = "set aside"
    OPEN = "open question"


class Evidence(NamedTuple):
    """Each in words, and empty if there is none."""

    decision: str = ""
    question: str = ""
    use: str = ""
    replacement: str = ""


UNEXPLAINED = "nothing on record says what became of it"


def state_of(evidence: Evidence) -> tuple[State, str]:
    for state, why in zip(
        (State.SET_ASIDE, State.OPEN, State.COUNTS, State.REPLACED), evidence, strict=True
    ):
        if why:
            return state, why
    return State.OPEN, UNEXPLAINED


@dataclass(frozen=True, slots=True)
class Item:
    thing: SubmittedFile | Handin | Row | OnCell
    student: str
    notebook: str | None
    source: str
    """The download, the worksheet or the decision that brought it."""
    state: State
    why: str


def account(term: Term, grades: Sequence[Grade]) -> list[Item]:
    by_key = {grade.key: grade for grade in grades}
    asked = {name for question in term.loose_ends for name in question.about}
    owned = [*term.submissions.by_student.items(), ("", term.submissions.strays)]
    items = []
    for student, files in owned:
        used = {
            handin.id: f"{grade.notebook} uses it"
            for notebook in {file.notebook for file in files}
            if (grade := by_key.get((student, notebook or "")))
            for handin in (
                *grade.attempt.shown.companions.values(),
                *grade.attempt.shown.enclosures,
                *grade.submission.sweeps,
            )
        }
        for file in files:
            grade = by_key.get((student, file.notebook or ""))
            evidence = _of_file(file, grade, file.handin.id in asked, used.get(file.handin.id, ""))
            source = file.download.source
            items.append(Item(file, student, file.notebook, source, *state_of(evidence)))
    return [*items, *_ignored(term), *_rows(term, items, by_key, asked), *_marks(term, grades)]


def _of_file(file: SubmittedFile, grade: Grade | None, is_asked_about: bool, use: str) -> Evidence:
    if is_asked_about:
        return Evidence(question=file.problem or "see below")
    counts = grade is not None and file in grade.attempt.files
    if file.out_of_scope and file.download.notebooks and not counts:
        return Evidence(
            decision=f"its download was passed for {', '.join(file.download.notebooks)}"
        )
    if file.passed_over == DRAFT and not counts:
        return Evidence(decision="you answered that drafts do not count")
    is_in_doubt = grade is not None and (grade.doubts or grade.problem and counts)
    if use or (file.passed_over and not counts and not (file.is_variant and is_in_doubt)):
        return Evidence(use=use, replacement=f"it {file.passed_over}")
    if grade is None:
        return Evidence()
    shown = grade.attempt.shown
    if grade.attempts.chosen_by and not counts:
        return Evidence(decision=f"decision {grade.attempts.chosen_by} chose {shown.handin.file}")
    if is_in_doubt and (
        len(grade.submission.files) > 1 or grade.problem or file.row and file.row.draft
    ):
        return Evidence(question=file.problem or "see below")
    if counts:
        return Evidence(use="it is graded" if file is shown else "it is the same work")
    if file.finding.untouched:
        return Evidence(replacement=f"it is an untouched starter, and {shown.handin.file} is not")
    attempts = grade.attempts.all
    own = next((attempt for attempt in attempts if file in attempt.files), None)
    if own is None:
        return Evidence(replacement=f"{shown.handin.file} is worth the same, or includes it")
    if attempts.index(own) > attempts.index(grade.attempt):
        return Evidence(replacement=f"it would be worth less than {shown.handin.file}")
    return Evidence(replacement=f"{shown.handin.file} is newer")


def _ignored(term: Term) -> Iterator[Item]:
    """What the submissions were made without."""
    found, everything = term.submissions, term.record.received.downloads
    seen = {handin.id for _, upload in found.arrivals for handin in found.counted(upload)}
    for download in everything:
        for handin in (handin for upload in download.uploads for handin in upload.handins):
            if handin.id in seen:
                continue
            seen.add(handin.id)
            number = found.ignored_by(handin) or found.ignored_by(download)
            evidence = Evidence(
                decision=f"decision {number} ignores it" if number else "",
                replacement="it is a ZIP, and its files stand for it" if handin.unpacked else "",
            )
            student = term.people.student(systems.source_of(handin)) or ""
            yield Item(handin, student, None, download.source, *state_of(evidence))


def _rows(
    term: Term, files: Sequence[Item], by_key: dict[tuple[str, str], Grade], asked: set[str]
) -> Iterator[Item]:
    """Those that tell of a hand-in. Any other row says only who a participant is."""
    dating: dict[tuple[str, str], Item] = {}
    for item in files:
        own = item.thing.row if isinstance(item.thing, SubmittedFile) else None
        if own and (item.notebook or (item.student, own.time) not in dating):
            dating[item.student, own.time] = item
    newer = {g.submission.newer.row.time: g for g in by_key.values() if g.submission.newer}
    with_files = {item.student for item in files}
    without_files = {row for _, row in term.submissions.participants.without_files()}
    rows: dict[tuple[str, str, str], tuple[Download, Row]] = {}
    for sheet in term.record.received.downloads:
        for row in (row for row in sheet.rows if row.time):
            key = (row.participant, row.name, row.time)
            if key not in rows or not term.submissions.ignored_by(sheet):
                rows[key] = (sheet, row)
    owners = term.participant_owners
    for sheet, row in rows.values():
        student = owners.get(row) or term.people.of_row(row) or ""
        dated, grade = dating.get((student, row.time)), newer.get(row.time)
        if number := term.submissions.ignored_by(sheet):
            evidence = Evidence(decision=f"decision {number} ignores its worksheet")
        elif loose_ends.row_id(row) in asked:
            evidence = Evidence(question="no download has its files")
        elif dated:
            evidence = Evidence(use="it dates an upload")
        elif row in without_files:
            evidence = Evidence(decision="you answered that its files are missing")
        elif grade and grade.student == student and grade.is_held:
            evidence = Evidence(question="no download has its files")
        elif row.draft:
            evidence = Evidence(replacement="it is a draft, and no download has its files")
        elif student in with_files or not student:
            evidence = Evidence(replacement="no download has its files, and other work counts")
        else:
            evidence = Evidence(replacement="its files count for someone else, or are ignored")
        notebook = dated.notebook if dated else None
        yield Item(row, student, notebook, sheet.source, *state_of(evidence))


def _marks(term: Term, grades: Sequence[Grade]) -> Iterator[Item]:
    entries = term.record.decisions.entries
    undone = {e.decision.number: e.number for e in entries if isinstance(e.decision, Undo)}
    marks = [(e.number, e.decision) for e in entries if isinstance(e.decision, OnCell)]
    holders: dict[str, list[Grade]] = defaultdict(list)
    for grade in grades if marks else ():
        for name in {h.id for file in grade.submission.files for h in (file.handin, file.body)}:
            holders[name].append(grade)
    for number, made in marks:
        source = f"decision {number}"
        if number in undone:
            evidence = Evidence(decision=f"decision {undone[number]} takes it back")
        else:
            evidence = Evidence(decision="the work that it was given to does not count")
        if made.handin not in holders:
            yield Item(made, "", None, source, *state_of(evidence))
        for grade in holders.get(made.handin, ()):
            own = evidence if number in undone else _of_mark(made, grade)
            yield Item(made, *grade.key, source, *state_of(own))


def _of_mark(made: OnCell, grade: Grade) -> Evidence:
    if isinstance(made, Comment):
        is_shown = grade.marked.comments.get(made.cell) == made.text
        return Evidence(
            use="the student sees it" if is_shown else "", replacement="it was rewritten"
        )
    if made.cell not in grade.scores:
        return Evidence(decision=f"{made.cell} is no longer in the notebook")
    if review := grade.marked.review.get(made.cell):
        is_the_one = review.why == made.text if isinstance(made, Conflict) else review.mark is made
        if is_the_one and made.cell in grade.review:
            return Evidence(question=review.why)
        if is_the_one:
            return Evidence(replacement="the score is the same without it")
    if grade.marked.marks.get(made.cell) is made:
        return Evidence(use="it is in the score")
    if isinstance(made, HandMark) and made.score is None and made.cell not in grade.marked.marks:
        return Evidence(use="it leaves the score to the test")
    if made.cell in grade.marked.marks or review:
        return Evidence(replacement="the cell was marked again")
    return Evidence(replacement="it was taken back, or given to an attempt that does not count")

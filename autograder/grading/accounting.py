"""All that was received is accounted for: each file, worksheet row and hand mark gets one state.

Other modules only note evidence, such as which file another gave way to. `state_of` turns that into
the state, and whatever the evidence does not explain is an open question.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from autograder.course.decisions import Comment, Conflict, HandMark, OnCell, Undo
from autograder.course.received import Download, Handin, Kind, Row
from autograder.grading import enclosures, loose_ends
from autograder.grading.extras import ADDED
from autograder.grading.files import BESIDE_OTHERS, DRAFT, SubmittedFile, is_scratch
from autograder.grading.grades import Grade
from autograder.grading.marks import marked_ids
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
    sent_for: tuple[str, ...] = ()
    """For a file: other notebooks than its own, in whose account it belongs."""


def account(term: Term, grades: Sequence[Grade]) -> list[Item]:
    by_key = {grade.key: grade for grade in grades}
    asked = {name for question in term.loose_ends for name in question.about}
    owned = [*term.submissions.by_student.items(), ("", term.submissions.strays)]
    items = []
    for student, files in owned:
        keys = ((student, file.notebook or "") for file in files)
        own = {key[1]: by_key[key] for key in keys if key in by_key}
        used, beside = _uses(own.values()), _beside(files)
        unread = {file.batch: file for file in files if file.problem and not file.passed_over}
        came = {(file.batch, file.notebook) for file in files}
        for file in files:
            name, grade = file.handin.id, own.get(file.notebook or "")
            use = used.get(name) or used.get(file.finding.document, "")
            sent_for = tuple(beside.get(name) or _mistaken_for(file, came))
            if file.passed_over in (BESIDE_OTHERS, ADDED) and not (use or name in asked):
                related = [own[notebook] for notebook in sent_for if notebook in own]
                evidence = _of_unused(file, related, unread.get(file.batch))
            else:
                evidence = _of_file(file, grade, name in asked, use)
            source = file.download.source
            items.append(Item(file, student, file.notebook, source, *state_of(evidence), sent_for))
    return [*items, *_ignored(term), *_rows(term, items, by_key, asked), *_marks(term, grades)]


def _uses(grades: Iterable[Grade]) -> dict[str, str]:
    """By a file's id, or by a document's digest."""
    uses = {}
    for grade in grades:
        shown = grade.attempt.shown
        for handin in (*shown.companions.values(), *grade.submission.sweeps):
            uses[handin.id] = f"{grade.notebook} uses it"
        for extra in (extra for extra in shown.extras if extra.document and shown.enclosures):
            uses[extra.handin.id] = uses[extra.document] = f"the marker of {grade.notebook} sees it"
        if shown.follows:
            uses[shown.follows.handin.id] = "it is graded, with the files that followed it"
    return uses


def _beside(files: Sequence[SubmittedFile]) -> dict[str, list[str]]:
    """By a file's id, the notebooks that it stands beside."""
    found: dict[str, set[str]] = defaultdict(set)
    for file in (file for file in files if not file.passed_over):
        for extra in file.extras:
            found[extra.handin.id].add(file.notebook or "")
    return {name: sorted(notebooks) for name, notebooks in found.items()}


def _mistaken_for(file: SubmittedFile, came: set[tuple[str, str | None]]) -> list[str]:
    """The notebooks that its download was for, if none of them `came` in its batch."""
    if file.download.kind is not Kind.DOWNLOAD:
        return []
    return (
        [] if any((file.batch, name) in came for name in file.expected) else sorted(file.expected)
    )


def _of_unused(
    file: SubmittedFile, grades: Sequence[Grade], unread: SubmittedFile | None
) -> Evidence:
    """For a file that is no notebook. It was sent for these `grades`, maybe with an `unread` file."""
    if unread and all(grade.score is None for grade in grades):
        return Evidence(question=f"it came with {unread.handin.file}")
    if not grades:
        return Evidence(replacement="it came with no notebook that counts")
    graded = " and ".join(grade.attempt.shown.body.file for grade in grades)
    if is_scratch(file):
        why = "it has none of the exercises that this course sets"
    elif not file.finding.document:
        why = "it is no written answer, and no code that counts uses it"
    elif any(grade.assignment.questions for grade in grades):
        why = "it is for another attempt or notebook, or a newer file has its name"
    else:
        why = "there is no written question for it to answer"
    return Evidence(replacement=f"{graded} is graded without it: {why}")


def _what_it_is(file: SubmittedFile) -> str:
    if not file.finding.may_be_work:
        return f"it is named after {file.notebook}"
    if file.finding.untouched:
        return f"it is the untouched starter of {file.notebook}"
    return f"it is {file.notebook}"


def _of_file(file: SubmittedFile, grade: Grade | None, is_asked_about: bool, use: str) -> Evidence:
    if is_asked_about:
        return Evidence(question=file.problem or "see below")
    counts = grade is not None and file in grade.attempt.files
    if file.out_of_scope and file.download.notebooks and not counts:
        names = ", ".join(file.download.notebooks)
        return Evidence(decision=f"{_what_it_is(file)}, and its download was passed for {names}")
    if file.out_of_scope and not counts:
        names = ", ".join(sorted(file.expected))
        return Evidence(replacement=f"{_what_it_is(file)}, and its download was for {names}")
    if file.passed_over == DRAFT and not counts:
        return Evidence(decision="you answered that drafts do not count")
    is_in_doubt = grade and not grade.excuse and (grade.doubts or grade.problem and counts)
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
        worth = "no more" if grade.saves_slip_days else "less"
        return Evidence(replacement=f"it would be worth {worth} than {shown.handin.file}")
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
        for name in marked_ids(grade.submission):
            holders[name].append(grade)
    for number, made in marks:
        source = f"decision {number}"
        if number in undone:
            evidence = Evidence(decision=f"decision {undone[number]} takes it back")
        else:
            evidence = Evidence(decision="the work that it was given to does not count")
        if (name := enclosures.notebook_id(made.handin)) not in holders:
            yield Item(made, "", None, source, *state_of(evidence))
        for grade in holders.get(name, ()):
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

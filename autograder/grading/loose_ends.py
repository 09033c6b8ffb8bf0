"""Questions about what was received and belongs to no attempt. Each holds the scores that it may change."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from autograder.course.listed import Key
from autograder.course.received import Download, Kind, Row
from autograder.formats.words import listed
from autograder.grading import extras
from autograder.grading.files import SubmittedFile, in_order
from autograder.grading.questions import Command, Question
from autograder.grading.submissions import Submissions
from autograder.lms import systems


def row_id(row: Row) -> str:
    return f"row {row.participant} {row.time}"


def wrong_notebook_question(file: SubmittedFile) -> str:
    return f"other-notebook-{file.upload.id}"


def missing_files_question(sheet: Download) -> str:
    return f"files-for-{sheet.id}"


def find(found: Submissions, answers: Mapping[str, str], overdue: Sequence[Key]) -> list[Question]:
    """`overdue` work would get a zero, so that waits for any question which may bring the work in."""
    return [
        *_unknown_files(found, overdue),
        *_strays(found, overdue),
        *_strangers(found, overdue),
        *_doubtful_teams(found),
        *_wrong_notebooks(found, answers, overdue),
        *_rows_without_files(found, answers),
    ]


def _zeros(overdue: Sequence[Key], notebooks: Collection[str]) -> dict[Key, tuple[Command, ...]]:
    return {key: () for key in overdue if key[1] in notebooks}


def _holding(students: Iterable[str], notebooks: Collection[str]) -> dict[Key, tuple[Command, ...]]:
    return {(student, notebook): () for student in students for notebook in sorted(notebooks)}


def stray_text(file: SubmittedFile) -> str:
    return (
        f"The file {file.handin.file} does not say whose it is: it has no LMS name, and is not "
        "in a folder named after a student."
    )


def _unknown_files(found: Submissions, overdue: Sequence[Key]) -> Iterator[Question]:
    for student, file in found.unknown:
        own = found.by_student[student]
        beside = {
            other.notebook for other in own if other.batch == file.batch and not other.problem
        }
        name = file.handin.id
        held = file.expected - beside if file.expected else frozenset(file.may_join)
        if file.download.kind is Kind.FIXES and file.may_join:
            held = frozenset(file.may_join)
        if not file.expected:
            held |= {notebook for owner, notebook in overdue if owner == student}
        yield Question(
            extras.asked(file, file.problem),
            (*extras.commands(file), ("fix", name, "FILE.ipynb"), ("ignore", name)),
            student,
            holds=_holding([student], held),
            about=frozenset(other.handin.id for other in own if other.problem == file.problem),
        )


def _strays(found: Submissions, overdue: Sequence[Key]) -> Iterator[Question]:
    for file in (file for file in found.strays if not file.passed_over):
        commands = (("assign", file.handin.id, "STUDENT"), ("ignore", file.handin.id))
        may_be = [file.notebook] if file.notebook else file.expected or [n for _, n in overdue]
        holds, about = _zeros(overdue, may_be), frozenset([file.handin.id])
        yield Question(stray_text(file), commands, "", file.notebook, holds, about)


def _strangers(found: Submissions, overdue: Sequence[Key]) -> Iterator[Question]:
    """The stranger's work may be a known student's later attempt."""
    for question, may_be in found.people.strangers():
        own = found.by_student.get(question.student, ())
        notebooks = {file.notebook for file in own if file.notebook and not file.passed_over}
        yield replace(question, holds=_holding(may_be, notebooks) | _zeros(overdue, notebooks))


def _doubtful_teams(found: Submissions) -> Iterator[Question]:
    by_download: dict[str, dict[Key, tuple[Command, ...]]] = defaultdict(dict)
    for download, upload in found.doubtful_teams:
        rows = found.participants.team_rows(upload.handins[0])
        members = filter(None, (found.people.of_row(row) for _, row in rows))
        by_download[download.source] |= _holding(members, found.started_in(upload))
    for source, holds in by_download.items():
        text = f"{source} came with no worksheet of its own, and its teams may have changed."
        yield Question(text, (("grade", source, "--roster", "WORKSHEET.csv"),), holds=holds)


def _wrong_notebooks(
    found: Submissions, answers: Mapping[str, str], overdue: Sequence[Key]
) -> Iterator[Question]:
    """Uploads that hold work, but none of what their download was for."""
    wanted: dict[str, set[str]] = defaultdict(set)
    for download in found.downloads:
        wanted[download.id].update(download.notebooks)
    files = {
        (file.upload.id, file.notebook): (student, file)
        for student, own in found.by_student.items()
        for file in own
        if file.sent_by in (student, "") and not file.is_fixed
    }
    wrong: dict[str, list[tuple[Download, str, SubmittedFile]]] = defaultdict(list)
    for download, upload in found.arrivals:
        asked = wanted[download.id] or found.usual[download.number]
        sent = found.started_in(upload)
        if download.kind is not Kind.DOWNLOAD or not sent or sent & asked:
            continue
        student, file = files.get((upload.id, max(sent)), ("", None))
        if file and wrong_notebook_question(file) not in answers:
            is_named = bool(wanted[download.id])
            if _was_meant_for(found, student, file, download, asked, is_named):
                wrong[download.id].append((download, student, file))
    for name, uploads in wrong.items():
        download = uploads[0][0]
        asked = wanted[name] or found.usual[download.number]
        yield from _about_wrong_notebooks(uploads, asked, overdue)


def _was_meant_for(
    found: Submissions,
    student: str,
    file: SubmittedFile,
    download: Download,
    asked: Collection[str],
    is_named: bool,
) -> bool:
    """Whether the student believes that this upload is their last word on what was `asked`."""
    own = found.by_student[student]
    is_old = file.first_seen < download.number and file.download.id != download.id
    if is_old and download.folder and download.folder == file.download.folder:
        return False  # a folder that gathers the whole term
    if is_old and file.notebook in found.usual[download.number]:
        return False
    sent_before = is_old or any(
        other.finding.attempt == file.finding.attempt and other.arrival < file.arrival
        for other in own
    )
    if not (is_named or file.handin.lms or sent_before):
        return False  # a folder may hold anything
    right = [other for other in own if other.notebook in asked and not other.passed_over]
    # Only in the same assignment can the wrong file have taken the place of the right one.
    if any(systems.source_of(other.handin) != systems.source_of(file.handin) for other in right):
        return False
    return not right or (bool(file.handin.lms) and in_order([*right, file])[-1] is file)


def _about_wrong_notebooks(
    uploads: list[tuple[Download, str, SubmittedFile]],
    asked: Collection[str],
    overdue: Sequence[Key],
) -> Iterator[Question]:
    download, names = uploads[0][0], ", ".join(sorted(asked))
    sent = sorted({file.notebook or "" for *_, file in uploads})
    about = frozenset(file.handin.id for *_, file in uploads)

    def commands(file: SubmittedFile) -> tuple[Command, ...]:
        nothing = ("answer", wrong_notebook_question(file), "missing")
        return ("fix", file.handin.id, "FILE.ipynb"), nothing

    if len(uploads) > 1 and 2 * len(uploads) > len(download.holds):
        yield Question(
            f"{download.source} was passed for {names}, but it holds {', '.join(sent)}.",
            (("grade", download.source, "-n", sent[-1]), ("ignore", download.id)),
            holds=_zeros(overdue, asked),
            about=about,
        )
        return
    for _, student, file in uploads:
        text = (
            f"{download.source} was for {names}, but {file.handin.file} is {file.notebook}. Put the "
            "right notebook in its place, or say that the work is missing."
        )
        holds, own = _holding([student], asked), frozenset([file.handin.id])
        yield Question(text, commands(file), student, holds=holds, about=own)


def _rows_without_files(found: Submissions, answers: Mapping[str, str]) -> Iterator[Question]:
    by_sheet: dict[int, tuple[Download, list[Row]]] = {}
    for sheet, row in found.participants.without_files():
        if missing_files_question(sheet) not in answers:
            by_sheet.setdefault(sheet.number, (sheet, []))[1].append(row)
    for sheet, rows in by_sheet.values():
        numbers = {row.participant for row in sheet.rows}
        files = (file for own in found.by_student.values() for file in own)
        notebooks = {n for f in files if f.row and f.row.participant in numbers for n in f.expected}
        names = listed([row.name for row in rows])
        yield Question(
            f"By {sheet.source}, these handed in, but no download has their files: {names}.",
            (
                ("grade", "DOWNLOAD.zip", "--roster", sheet.source),
                ("answer", missing_files_question(sheet), "missing"),
            ),
            holds=_holding(filter(None, map(found.people.of_row, rows)), notebooks),
            about=frozenset(map(row_id, rows)),
        )

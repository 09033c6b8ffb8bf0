"""Which of a student's files is the newer. The order in which downloads were passed is no evidence."""

from collections.abc import Mapping, Sequence

from autograder.course.received import Kind
from autograder.grading.clock import Clock, Span
from autograder.grading.contents import upload_number
from autograder.grading.files import SubmittedFile, in_order
from autograder.grading.readings import Doubt, Reading


def under(
    reading: Reading,
    files: Sequence[SubmittedFile],
    work: Mapping[SubmittedFile, str],
    clock: Clock,
) -> list[SubmittedFile]:
    """Oldest first. `work` is equal for two files that are the same attempt."""
    if len({work[file] for file in files}) == 1:
        return list(files)
    spans = {file: clock.span(file, reading) for file in files}
    ordered: list[SubmittedFile] = []
    for file in in_order(files, lambda file: spans[file].known):
        place = len(ordered)
        while place:
            other = ordered[place - 1]
            if work[other] == work[file] or _is_known_older(other, file, spans):
                break
            if _newer(reading, file, other) is file:
                break
            place -= 1
        ordered.insert(place, file)
    return ordered


def _is_known_older(
    a: SubmittedFile, b: SubmittedFile, spans: Mapping[SubmittedFile, Span]
) -> bool:
    if b.follows and b.follows.handin.id == a.handin.id:
        return True
    if 0 < a.handin.serial < b.handin.serial or spans[a].is_before(spans[b]):
        return True
    kinds = {a.download.kind, b.download.kind}
    if Kind.RECOVERED in kinds and kinds <= {Kind.RECOVERED, Kind.SUBMITTED}:
        return True  # the migration put them in the order in which they had been graded
    if a.batch == b.batch and upload_number(a.handin.file) < upload_number(b.handin.file):
        return True
    came_later = (a.download.number, a.first_seen) < (b.download.number, b.first_seen)
    if b.download.kind is Kind.SUBMITTED:
        # It was saved over the other, or over our copy of the attempt that counted.
        over_ours = b.handin.file.endswith(f"/{b.notebook}/{b.notebook}.ipynb")
        return came_later and (a.download.kind is Kind.SUBMITTED or over_ours)
    in_one_folder = bool(a.download.folder) and a.download.folder == b.download.folder
    went_back = b.first_seen < b.download.number
    return came_later and in_one_folder and (went_back or a.handin.modified <= b.handin.modified)


def _newer(reading: Reading, likelier: SubmittedFile, other: SubmittedFile) -> SubmittedFile:
    files = (likelier, other)
    own = tuple(("count", file.handin.id) for file in files)
    if likelier.download.id == other.download.id:
        text = (
            f"{likelier.handin.file} and {other.handin.file} hold different work, and nothing says "
            "which is meant."
        )
        return reading.choose(Doubt(f"{likelier.arrival} or {other.arrival}", text, own), files)
    first, second = sorted((file.download for file in files), key=lambda d: d.number)
    by_name = first.source != second.source
    options = {(f.download.source if by_name else f.download.id): f for f in files}
    text = (
        f"{first.source} ({first.id}) and {second.source} ({second.id}) hold different work by the "
        "same student, with no times to tell them apart. Which is the newer download?"
    )
    doubt = Doubt(f"newer-{first.id[:6]}-{second.id[:6]}", text, own_commands=own)
    # In a fixed order, so that one choice means the same for every pair of their files.
    return reading.ask(doubt, dict(sorted(options.items(), key=lambda o: -o[1].download.number)))

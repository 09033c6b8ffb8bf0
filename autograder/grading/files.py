"""One student's files: which compete, which give way to another, and which a fix replaces."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from autograder.course.received import Download, Handin, Kind, Row, Upload
from autograder.grading.contents import Naming, naming, upload_number
from autograder.grading.findings import Finding, is_sweep
from autograder.grading.participants import Bound
from flashcourse.core.paths import START_PAGE

OUT_OF_SCOPE = "is not one of the notebooks that its download was for"
DRAFT = "is a draft"
OVERWRITTEN = "was overwritten in submitted/"
USED_BEFORE = "is a fix that was used before"
BESIDE_OTHERS = "came with other files, and is no attempt by itself"


class Extra(NamedTuple):
    """A file that stands beside a notebook, such as a scan or a module."""

    handin: Handin
    path: str
    """From the notebook's folder."""
    document: str
    """Its `Finding.document`, unless it is another notebook's."""
    is_original: bool = False
    """It arrived together with the notebook."""


@dataclass(slots=True, eq=False)
class SubmittedFile:
    """A hand-in, as it stands for one student. `sift` changes the fields from `body` on."""

    handin: Handin
    upload: Upload
    download: Download
    arrival: int
    first_seen: int
    """The number of the first download that held this very file."""
    row: Row | None
    bound: Bound
    """What the row's time says of this file."""
    expected: frozenset[str]
    """The notebooks that its download was for."""
    body: Handin
    """The hand-in itself, or its fix."""
    finding: Finding
    notebook: str | None
    problem: str
    passed_over: str = ""
    """Why it does not compete; completes "The file ..."."""
    is_variant: bool = False
    """Passed over only for its name."""
    sent_by: str = ""
    """In a group, the member whose own upload it is."""
    time: datetime | None = None
    """Under the likeliest reading."""
    extras: Sequence[Extra] = ()
    """Oldest first. See `extras.py`."""
    follows: "SubmittedFile | None" = None
    """For a follow-up, the notebook that it is added to. `body` is then that notebook's."""
    may_join: tuple[str, ...] = ()
    """For a follow-up that is asked about, the notebooks whose written answer it may hold."""
    companions: Mapping[str, Handin] = field(default_factory=dict)
    """The modules and data that its code uses, by their paths from its folder."""
    enclosures: Sequence[Handin] = ()
    """The documents among its extras, where it has written questions."""

    @property
    def out_of_scope(self) -> bool:
        return self.passed_over == OUT_OF_SCOPE

    @property
    def is_fixed(self) -> bool:
        own = (self.handin.file, self.handin.digest)
        return not self.follows and (self.body.file, self.body.digest) != own

    @property
    def batch(self) -> str:
        """Equal for files that were handed in together."""
        if self.download.kind is Kind.SUBMITTED:
            return Kind.SUBMITTED
        return self.upload.id + self.handin.time if self.handin.lms else self.upload.id


def in_order(
    files: Sequence[SubmittedFile],
    time_of: Callable[[SubmittedFile], datetime | None] = lambda file: file.time,
) -> list[SubmittedFile]:
    """Oldest first, as far as times and file ids tell, and otherwise by arrival. See `order.py`."""
    if len(files) < 2:
        return list(files)
    ordered = sorted(
        files,
        key=lambda f: (
            f.download.number,
            upload_number(f.handin.file),
            f.first_seen,
            f.handin.modified,
            f.arrival,
        ),
    )
    evidence: list[Callable[[SubmittedFile], Any]] = [lambda f: f.handin.serial, time_of]
    for read in evidence:
        known = iter(sorted(filter(read, ordered), key=read))
        ordered = [next(known) if read(file) else file for file in ordered]
    return ordered


def sift(files: Sequence[SubmittedFile]) -> None:
    """`files` are in order of arrival."""
    for step in (_overwritten, _extras):
        step([file for file in files if not file.passed_over])
    _fixes([file for file in files if not file.passed_over or file.out_of_scope])
    for step in (_sent_again, _copies):
        step([file for file in files if not file.passed_over])


def _overwritten(files: list[SubmittedFile]) -> None:
    """Saving over a file in submitted/ withdraws it, unless it had a time."""
    last: dict[str, SubmittedFile] = {}
    for file in (f for f in files if f.download.kind is Kind.SUBMITTED):
        if earlier := last.get(file.handin.file):
            file.notebook = file.notebook or earlier.notebook
            if not earlier.handin.time or (earlier.problem and earlier.notebook is None):
                earlier.passed_over = OVERWRITTEN
        last[file.handin.file] = file


def _extras(files: list[SubmittedFile]) -> None:
    """A PDF, a picture or a scratch notebook matters only where nothing else came."""
    work = [file for file in files if file.finding.may_be_work]
    batches, notebooks = {f.batch for f in work}, {f.notebook for f in work}
    standing_in = set()
    extras = [file for file in files if not file.finding.may_be_work]
    for extra in sorted(extras, key=lambda f: f.notebook is None):
        beside_work = extra.batch in batches and extra.notebook in (None, *notebooks)
        harmless = beside_work or (work and is_sweep(extra.handin))
        if harmless or (extra.batch, extra.notebook) in standing_in:
            extra.passed_over = BESIDE_OTHERS
        else:
            standing_in |= {(extra.batch, extra.notebook), (extra.batch, None)}


def is_scratch(file: SubmittedFile) -> bool:
    """A notebook that is not the course's, which the student may think was graded."""
    name = file.handin.file
    return (
        not file.finding.may_be_work and name.endswith(".ipynb") and not name.endswith(START_PAGE)
    )


def _fixes(files: list[SubmittedFile]) -> None:
    """A fix lends its content to a hand-in, which keeps its time and its place."""
    uploaded = [file for file in files if file.download.kind is not Kind.FIXES]
    originals = [file for file in uploaded if not file.out_of_scope]
    damaged = in_order([file for file in originals if file.problem])
    used = set()
    for fix in files:
        explicit = fix.download.kind is Kind.FIXES
        if fix.problem or fix.out_of_scope or not (explicit or (damaged and _by_hand(fix))):
            continue
        if (
            fix.handin.digest,
            fix.handin.replaces,
        ) in used:  # a fixes folder is passed week by week
            fix.passed_over = USED_BEFORE
            continue
        if fix.handin.replaces:
            targets = [f for f in uploaded if f.handin.id == fix.handin.replaces]
            fix.passed_over = "is a fix for a hand-in that does not count"
        else:
            target = (
                _target(fix, damaged, originals) if explicit else _implied(fix, damaged, originals)
            )
            targets = [f for f in originals if target and _same_file(f.handin, target.handin)]
        for target in targets:
            used.add((fix.handin.digest, fix.handin.replaces))
            target.body, target.finding = fix.handin, fix.finding
            target.notebook, target.problem, target.passed_over = fix.notebook, "", ""
            fix.passed_over = f"is a fix for {target.handin.file}"


def _same_file(a: Handin, b: Handin) -> bool:
    """Also where one is from before the record, and its bytes are not known."""
    same_bytes = a.digest == b.digest or not (a.digest and b.digest)
    return same_bytes and a.file == b.file


def _by_hand(file: SubmittedFile) -> bool:
    recovered = file.download.kind is Kind.RECOVERED
    return not (file.handin.lms or file.handin.time or recovered)


def _fitting(fix: SubmittedFile, damaged: list[SubmittedFile]) -> list[SubmittedFile]:
    unplaced = [f for f in damaged if f.notebook is None]
    return [f for f in damaged if f.notebook == fix.notebook] or [
        f for f in unplaced if not f.expected or fix.notebook in f.expected
    ]


def _target(
    fix: SubmittedFile, damaged: list[SubmittedFile], originals: list[SubmittedFile]
) -> SubmittedFile | None:
    """The latest damaged file known when the fix came, or else the first one after it."""
    own = in_order([f for f in originals if f.notebook == fix.notebook])
    fitting = _fitting(fix, damaged) or ([] if own else [f for f in damaged if f.notebook is None])
    for candidates in (fitting, own):
        before = [f for f in candidates if f.arrival < fix.arrival]
        if candidates:
            return before[-1] if before else min(candidates, key=lambda f: f.arrival)
    return None


def _implied(
    fix: SubmittedFile, damaged: list[SubmittedFile], originals: list[SubmittedFile]
) -> SubmittedFile | None:
    """A file from any folder mends an LMS's damaged one, if that is the last thing to have come."""
    before = [f for f in originals if f.download.number < fix.download.number and not _by_hand(f)]
    last = in_order([f for f in before if f.notebook in (fix.notebook, None)])[-1:]
    return next((f for f in last if any(f is other for other in _fitting(fix, damaged))), None)


def _sent_again(files: list[SubmittedFile]) -> None:
    """An unknown file is settled once all that its download was for has come from this student."""
    if all(file.notebook for file in files):
        return
    ordered = in_order(files)
    for i, unknown in enumerate(ordered):
        if unknown.notebook is None and unknown.expected:
            later = {f.notebook for f in ordered[i:] if not f.problem and f.batch != unknown.batch}
            if unknown.expected <= later:
                unknown.passed_over = "could not be read, and the work was handed in again"


def _copies(files: list[SubmittedFile]) -> None:
    """Of files handed in together, `01.ipynb` is meant and `01-Copy1.ipynb` is not."""
    together = defaultdict(list)
    for file in files:
        if file.notebook and not file.finding.untouched:
            together[file.batch, file.notebook, file.time].append(file)
    for (_, notebook, _), rivals in together.items():
        if len(rivals) < 2:
            continue
        ranks = [naming(file.handin.file, notebook) for file in rivals]
        best = rivals[ranks.index(max(ranks))]
        for file, rank in zip(rivals, ranks, strict=True):
            # Two files with ids of their own may be two attempts, unless one is named after the other.
            variant = rank is Naming.COPY or notebook in file.handin.file
            if rank < max(ranks) and (variant or file.handin.serial == best.handin.serial):
                file.passed_over = f"lies beside {best.handin.file}, which has the better name"
                file.is_variant = True

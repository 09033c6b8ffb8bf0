"""Sort the whole record into submissions: all that one student sent for one notebook."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from autograder.course import roster
from autograder.course.decisions import Decisions, Group, Ignore
from autograder.course.folder import Course
from autograder.course.listed import Key
from autograder.course.received import Download, Handin, Kind, Received, Row, Upload
from autograder.grading import companions, enclosures, extras, findings
from autograder.grading.clock import Clock
from autograder.grading.files import DRAFT, OUT_OF_SCOPE, SubmittedFile, in_order, is_scratch, sift
from autograder.grading.participants import Arrival, Dated, Participants, Sighting, distinct
from autograder.grading.people import People
from autograder.grading.readings import Reading
from autograder.lms import systems


class Newer(NamedTuple):
    """A worksheet's row that is newer than every upload on record, and the last of those."""

    sheet: Download
    row: Row
    last: SubmittedFile


@dataclass
class Submission:
    student: str
    notebook: str
    files: list[SubmittedFile]
    """Oldest first, with those that were passed over. At least one was not."""
    set_here: Sequence[SubmittedFile] = ()
    """Those that were uploaded to the LMS assignment in which this notebook was set."""
    newer: Newer | None = None
    notes: list[str] = field(default_factory=list)
    partners: tuple[str, ...] = ()
    sweeps: list[Handin] = field(default_factory=list)
    last_extension: tuple[str, str] | None = None
    """See `Participants.last_extension`."""
    removed_by: str = ""
    """A worksheet by which the LMS no longer has this work."""

    @property
    def key(self) -> Key:
        return self.student, self.notebook

    @functools.cached_property
    def lms_extension(self) -> str:
        """The longest that any worksheet has."""
        return max((file.row.extension for file in self.set_here if file.row), default="")


def draft_question(download: Download) -> str:
    return f"drafts-{download.id}"


class Submissions:
    def __init__(self, course: Course, received: Received, decisions: Decisions) -> None:
        self._course, self._answers = course, decisions.answers()
        self._ignoring = {ignore.handin: (n, ignore) for n, ignore in decisions.numbered(Ignore)}
        self.downloads = [d for d in received.downloads if not self.ignored_by(d)]
        uploads = {upload.id: upload for d in received.downloads for upload in d.uploads}
        self.arrivals = list(self._arrivals(uploads))
        handins = {h.id: h for _, upload in self.arrivals for h in self.counted(upload)}
        self.findings = findings.examine_all(course, received, handins.values())
        self._match_recovered_files(handins)
        # A folder that is named after an LMS's id is the same sender, of whom the LMS says more.
        firsts = sorted(
            (upload.handins[0] for _, upload in self.arrivals), key=lambda h: bool(h.lms)
        )
        self.senders = {systems.source_of(handin): handin for handin in firsts}
        self.participants = Participants(self.downloads, self.senders.values())
        self.people = People(
            roster.load(course.root), self.senders, self._seen_in(), self.participants, decisions
        )
        self.clock = Clock(course, decisions, uploads)
        self.usual = self._usual_notebooks()
        """By download: the notebooks that most of its senders have worked on."""
        self.teams = self._teams(decisions.of(Group))
        self.doubtful_teams: list[Arrival] = []
        self._newer: dict[str, Sighting] = {}
        self.strays: list[SubmittedFile] = []
        """Files that do not say whose they are."""
        self.unknown: list[tuple[str, SubmittedFile]] = []
        """Files that a student sent, for no notebook that can be told."""
        self.by_student = self._distribute()
        self.by_key: dict[Key, Submission] = {}
        self._extras = extras.Gatherer(course, self.findings, self.clock, self._answers)
        for student in sorted(self.by_student):
            self._gather(student, self.by_student[student])
        self._find_partners()

    def ignored_by(self, item: Download | Handin) -> int:
        """The number of the decision, or 0."""
        number, ignore = self._ignoring.get(item.id, (0, None))
        passed_since = ignore and isinstance(item, Download) and item.number > ignore.through
        return 0 if passed_since else number

    def counted(self, upload: Upload) -> list[Handin]:
        return [h for h in upload.handins if not h.unpacked and h.id not in self._ignoring]

    def _arrivals(self, uploads: dict[str, Upload]) -> Iterator[Arrival]:
        for download in self.downloads:
            own = {upload.id: upload for upload in download.uploads}
            if download.kind is not Kind.SUBMITTED:  # where only what has changed is news
                own |= {name: uploads[name] for name in download.holds}
            yield from (
                Arrival(download, upload) for upload in own.values() if self.counted(upload)
            )

    def _match_recovered_files(self, handins: dict[str, Handin]) -> None:
        uploads = (upload for download, upload in self.arrivals if download.kind is Kind.RECOVERED)
        if recovered := {h.id: h for upload in uploads for h in self.counted(upload)}:
            others = (handin for name, handin in handins.items() if name not in recovered)
            self.findings |= findings.of_originals(self.findings, recovered.values(), others)

    def _seen_in(self) -> dict[str, set[int]]:
        """All of submitted/ counts as one download."""
        submitted = next((d.number for d in self.downloads if d.kind is Kind.SUBMITTED), 0)
        seen_in = defaultdict(set)
        for download, upload in self.arrivals:
            number = submitted if download.kind is Kind.SUBMITTED else download.number
            seen_in[systems.source_of(upload.handins[0])].add(number)
        return seen_in

    def started_in(self, upload: Upload) -> set[str]:
        found = (self.findings[handin.id] for handin in self.counted(upload))
        return {finding.notebook for finding in found if finding.notebook and not finding.untouched}

    def _usual_notebooks(self) -> dict[int, frozenset[str]]:
        counts: dict[int, Counter[str]] = defaultdict(Counter)
        for download, upload in self.arrivals:
            counts[download.number].update(self.started_in(upload))
        return {
            number: frozenset(name for name, n in own.items() if 2 * n > max(own.values()))
            for number, own in counts.items()
        }

    def _dated(self) -> list[Dated]:
        """Each time that a sender is known to have sent something, in order of arrival."""
        by_sender: dict[tuple[str, Kind, bool], list[Arrival]] = defaultdict(list)
        for arrival in self.arrivals:
            sender, kind = arrival.upload.handins[0], arrival.download.kind
            has_rows = systems.of(sender).has_worksheets and kind is not Kind.FIXES
            way = Kind.DOWNLOAD if has_rows else kind
            by_sender[systems.source_of(sender), way, has_rows].append(arrival)
        found = []
        for (source, kind, has_rows), arrivals in by_sender.items():
            if has_rows:
                self.doubtful_teams += self.participants.doubtful_teams(arrivals)
                dated, newer = self.participants.dates(arrivals, self._course.zone)
                found += dated
                if newer:
                    self._newer[source] = newer
            elif kind is Kind.SUBMITTED:
                found += [Dated(arrival, None) for arrival in arrivals]
            else:
                found += [Dated(arrival, None) for arrival in _news(arrivals)]
        return sorted(found, key=lambda dated: dated.arrival.download.number)

    def _files(self) -> Iterator[SubmittedFile]:
        scopes: dict[str, set[str]] = defaultdict(set)
        for download, upload in self.arrivals:
            scopes[upload.id].update(download.notebooks)
        likeliest, count = Reading(self._answers), 0
        first_seen: dict[str, int] = {}
        for (download, upload), row, bound in self._dated():
            scope, usual = scopes[upload.id], self.usual[download.number]
            expected = (usual & scope or frozenset(scope)) if scope else usual
            for handin in self.counted(upload):
                finding, count = self.findings[handin.id], count + 1
                file = SubmittedFile(
                    handin,
                    upload,
                    download,
                    arrival=count,
                    first_seen=first_seen.setdefault(handin.id, download.number),
                    row=row,
                    bound=bound,
                    expected=expected,
                    body=handin,
                    finding=finding,
                    notebook=finding.notebook,
                    problem=finding.problem,
                    sent_by=self.people.of_sender(handin),
                )
                file.time = self.clock.span(file, likeliest).known
                # A whole folder, sent to one assignment, holds the starters of the weeks to come.
                is_spare = finding.untouched and handin.lms and finding.notebook not in expected
                if finding.notebook not in (None, *scope) if scope else is_spare and expected:
                    file.passed_over = OUT_OF_SCOPE
                elif row and row.draft and self._answers.get(draft_question(download)) == "ignore":
                    file.passed_over = DRAFT
                yield file

    def _teams(self, groups: Sequence[Group]) -> dict[Key, list[str]]:
        """A student who joins a group leaves the one before."""
        teams: dict[Key, list[str]] = {}
        for group in groups:
            members = [self.people.student(word) or word for word in group.students]
            for notebook in group.notebooks:
                for member in members:
                    if member in (old := teams.get((member, notebook), [])):
                        old.remove(member)
                team = list(dict.fromkeys(members))
                teams |= {(member, notebook): team for member in team}
        return teams

    def _distribute(self) -> dict[str, list[SubmittedFile]]:
        """A member of a group gets a copy of the others' files."""
        by_student: dict[str, list[SubmittedFile]] = defaultdict(list)
        for file in self._files():
            owners = self.people.owners(file.download, file.upload, file.handin)
            if not owners:
                self.strays.append(file)
            # What is no notebook goes to the partners for all that came with it.
            notebooks = (
                {file.notebook} if file.notebook else self.started_in(file.upload) or file.expected
            )
            shared = [
                m for o in owners for n in sorted(notebooks) for m in self.teams.get((o, n), ())
            ]
            for n, student in enumerate(dict.fromkeys([*owners, *shared])):
                by_student[student].append(replace(file) if n else file)
        moved = {
            file.handin.digest: file
            for own in by_student.values()
            for file in own
            if file.handin.digest and not file.handin.lms
        }
        for stray in self.strays:
            again = moved.get(stray.handin.digest)
            if again and again.download.number > stray.download.number:
                stray.passed_over = f"came again as {again.handin.file}"
            elif not stray.finding.may_be_work:
                stray.passed_over = "is nobody's, and is not a notebook of this course"
        return by_student

    def _gather(self, student: str, files: list[SubmittedFile]) -> None:
        sift(files)
        self._extras.gather(files)
        companions.attach(files)
        enclosures.attach(files, self._course, self.findings)
        by_notebook = defaultdict(list)
        for file in files:
            by_notebook[file.notebook].append(file)
        unplaced = by_notebook.pop(None, [])
        open_files = {file.problem: file for file in unplaced if not file.passed_over}
        self.unknown += [(student, file) for file in open_files.values()]
        sweeps = [file for file in in_order(unplaced) if findings.is_sweep(file.handin)]
        for notebook, own in sorted(by_notebook.items()):
            if notebook is None or all(file.passed_over for file in own):
                continue
            own = in_order(own)
            batches, set_here = {file.batch for file in own}, _set_here(own, notebook)
            scratch = [
                f for f in unplaced if f.passed_over and f.batch == own[-1].batch and is_scratch(f)
            ]
            asked_for = notebook in self._course.with_sweeps
            wanted = {f.handin.digest: f.handin for f in sweeps if asked_for or f.batch in batches}
            newer = set_here and self._newer.get(systems.source_of(set_here[-1].handin))
            extensions = (self.participants.last_extension(file.handin) for file in set_here)
            self.by_key[student, notebook] = Submission(
                student,
                notebook,
                own,
                set_here,
                Newer(*newer, set_here[-1]) if newer else None,
                [f"{file.problem} It was ignored." for file in scratch],
                sweeps=list(wanted.values()),
                last_extension=max(filter(None, extensions), key=lambda e: e[1], default=None),
                removed_by=self.participants.removal(set_here[-1].handin) if set_here else "",
            )

    def _find_partners(self) -> None:
        holders = defaultdict(list)
        for submission in self.by_key.values():
            holders[submission.files[-1].arrival].append(submission)
        for team in holders.values():
            for submission in team:
                submission.partners = tuple(s.student for s in team if s is not submission)


def _news(arrivals: Sequence[Arrival]) -> list[Arrival]:
    """An upload that comes again is news only where it has come back to the folder that it was in."""
    seen: set[str] = set()
    news = []
    for arrival in distinct(arrivals):
        is_back = arrival.download.folder and arrival.download.kind is Kind.DOWNLOAD
        if arrival.upload.id not in seen or is_back:
            news.append(arrival)
        seen.add(arrival.upload.id)
    return news


def _set_here(files: Sequence[SubmittedFile], notebook: str) -> list[SubmittedFile]:
    """Whole folders, sent week after week, hold more notebooks each time."""
    uploads = [
        file
        for file in files
        if file.handin.lms and file.download.kind is not Kind.FIXES and not file.out_of_scope
        if notebook in file.expected or not file.expected
    ]
    fewest = min((len(file.expected) for file in uploads if file.expected), default=0)
    return [file for file in uploads if len(file.expected) <= fewest]

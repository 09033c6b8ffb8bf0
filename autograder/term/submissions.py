"""Sort the whole record into submissions: all that one student sent for one notebook."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from autograder import roster, times
from autograder.course import Course
from autograder.record.decisions import Decisions, Group, Ignore
from autograder.record.received import Delivery, Handin, Kind, Received, Row
from autograder.term import findings
from autograder.term.participants import Participants
from autograder.term.people import People
from autograder.term.problems import Problem
from autograder.term.sendings import OUT_OF_SCOPE, Sending, in_order, is_scratch, sift

Key = tuple[str, str]
"""A student and a notebook."""


@dataclass
class Submission:
    student: str
    notebook: str
    sendings: list[Sending] = field(default_factory=list)
    """Oldest first, with those that were passed over. At least one was not."""
    notes: list[str] = field(default_factory=list)
    partners: tuple[str, ...] = ()
    sweeps: list[Handin] = field(default_factory=list)

    @property
    def key(self) -> Key:
        return self.student, self.notebook


class Sorted:
    def __init__(self, course: Course, received: Received, decisions: Decisions) -> None:
        self._course = course
        self._ignored = {decision.handin for decision in decisions.of(Ignore)}
        deliveries = [d for d in received.deliveries if d.id not in self._ignored]
        held = {parcel for delivery in deliveries for parcel in delivery.holds}
        self._parcels = [
            (delivery, parcel)
            for delivery in received.deliveries
            for parcel in delivery.parcels
            if parcel.id in held and any(map(self._counts, parcel.handins))
        ]
        handins = [h for _, parcel in self._parcels for h in parcel.handins if self._counts(h)]
        self.findings = findings.examine_all(course, received, handins)
        self._scopes: dict[str, set[str]] = defaultdict(set)
        for delivery in deliveries:
            for parcel_id in delivery.holds if delivery.notebooks else ():
                self._scopes[parcel_id].update(delivery.notebooks)
        # A folder that is named after an LMS's id is the same sender, of whom the LMS says more.
        firsts = sorted(
            (parcel.handins[0] for _, parcel in self._parcels), key=lambda h: bool(h.lms)
        )
        self.senders = {handin.source: handin for handin in firsts}
        self.participants = Participants(deliveries, self.senders.values())
        self.people = People(
            roster.load(course.root),
            self.senders,
            self._seen_in(deliveries),
            self.participants,
            decisions,
        )
        self.problems = self.people.questions()
        self.strays: list[Sending] = []
        self.unknown: list[tuple[str, Sending]] = []
        """Files that a student sent, for no notebook that can be told."""
        self.teams = self._teams(decisions.of(Group))
        self.by_student = self._distribute(self._row_of_each_parcel())
        self.submissions: dict[Key, Submission] = {}
        for student in sorted(self.by_student):
            self._gather(student, self.by_student[student])
        self._find_partners()

    def _counts(self, handin: Handin) -> bool:
        return not handin.unpacked and handin.id not in self._ignored

    def _seen_in(self, deliveries: Sequence[Delivery]) -> dict[str, set[int]]:
        """All of submitted/ counts as one download."""
        sources = {parcel.id: parcel.handins[0].source for _, parcel in self._parcels}
        submitted = next((d.number for d in deliveries if d.kind is Kind.SUBMITTED), 0)
        seen_in = defaultdict(set)
        for delivery in deliveries:
            for parcel_id in sources.keys() & delivery.holds:
                number = submitted if delivery.kind is Kind.SUBMITTED else delivery.number
                seen_in[sources[parcel_id]].add(number)
        return seen_in

    def _row_of_each_parcel(self) -> dict[str, Row]:
        by_sender, rows = defaultdict(list), {}
        for delivery, parcel in self._parcels:
            if parcel.handins[0].lms == "moodle" and delivery.kind is not Kind.FIXES:
                by_sender[parcel.handins[0].source].append((delivery, parcel))
        for source, parcels in by_sender.items():
            if download := self.participants.doubtful_team(parcels):
                text = f"{download.source} came with no worksheet, and the team {source} may have changed."
                cure = ("grade", download.source, "--roster", "WORKSHEET.csv")
                self.problems.append(Problem("", None, text, (cure,)))
            for dated, sheet, row in self.participants.dates(parcels):
                if dated is not None:
                    rows[dated.id] = row
                else:
                    text = (
                        f"{sheet.source} shows that {row.name} handed in again at "
                        f"{row.time.replace('T', ' ')}, which is newer than the download on record."
                    )
                    cure = ("grade", "DOWNLOAD.zip", "--roster", sheet.source)
                    self.problems.append(
                        Problem(self.people.of_row(row) or row.name, None, text, (cure,))
                    )
        return rows

    def _sendings(self, rows: dict[str, Row]) -> Iterator[Sending]:
        notebooks: dict[int, Counter[str]] = defaultdict(Counter)
        for delivery, parcel in self._parcels:
            found = (self.findings[h.id] for h in parcel.handins if self._counts(h))
            notebooks[delivery.number].update(
                {f.notebook for f in found if f.notebook and not f.untouched}
            )
        usual = {
            number: frozenset(name for name, n in counts.items() if 2 * n > max(counts.values()))
            for number, counts in notebooks.items()
        }
        arrival = 0
        for delivery, parcel in self._parcels:
            row, scope = rows.get(parcel.id), self._scopes.get(parcel.id)
            expected = frozenset(scope) if scope else usual[delivery.number]
            for handin in filter(self._counts, parcel.handins):
                finding, arrival = self.findings[handin.id], arrival + 1
                problem, time = finding.problem, None
                try:
                    time = self._time(handin, row)
                except (ValueError, OverflowError) as error:
                    place = "the name of" if handin.lms else "the timestamp.txt beside"
                    problem = problem or f"No time can be read from {place} {handin.file}: {error}."
                # A whole folder, sent to one assignment, holds the starters of the weeks to come.
                spare = (
                    finding.untouched
                    and handin.lms
                    and expected
                    and finding.notebook not in expected
                )
                left_out = spare or (scope and finding.notebook not in (None, *scope))
                yield Sending(
                    *(handin, parcel, delivery, arrival, time, row, expected),
                    *(handin, finding, finding.notebook, problem),
                    OUT_OF_SCOPE if left_out else "",
                )

    def _time(self, handin: Handin, row: Row | None) -> datetime | None:
        text, zone = handin.time or (row.time if row else ""), self._course.zone
        return times.parse(text, zone, zone if handin.lms else UTC) if text else None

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

    def _distribute(self, rows: dict[str, Row]) -> dict[str, list[Sending]]:
        """A member of a group gets a copy of the others' files."""
        by_student, strays = defaultdict(list), []
        for sending in self._sendings(rows):
            owners = self.people.owners(sending.delivery, sending.parcel, sending.handin)
            if not owners and sending.finding.may_be_work and not sending.passed_over:
                strays.append(sending)
            shared = [
                m for owner in owners for m in self.teams.get((owner, sending.notebook or ""), ())
            ]
            for n, student in enumerate(dict.fromkeys([*owners, *shared])):
                by_student[student].append(replace(sending) if n else sending)
        # The same bytes under a student's name settle a file that had none.
        since = {
            s.handin.digest: s.delivery.number
            for own in by_student.values()
            for s in own
            if _is_moved(s)
        }
        self.strays = [s for s in strays if since.get(s.handin.digest, 0) <= s.delivery.number]
        return by_student

    def _gather(self, student: str, sendings: list[Sending]) -> None:
        sift(sendings)
        by_notebook = defaultdict(list)
        for sending in sendings:
            by_notebook[sending.notebook].append(sending)
        unplaced = by_notebook.pop(None, [])
        open_files = {s.problem: s for s in unplaced if not s.passed_over}
        self.unknown += [(student, sending) for sending in open_files.values()]
        sweeps = [s for s in in_order(unplaced) if findings.is_sweep(s.handin)]
        for notebook, own in sorted(by_notebook.items()):
            if notebook is None or all(sending.passed_over for sending in own):
                continue
            own = in_order(own)
            batches = {sending.batch for sending in own}
            scratch = [
                s for s in unplaced if s.passed_over and s.batch == own[-1].batch and is_scratch(s)
            ]
            asked_for = notebook in self._course.with_sweeps
            self.submissions[student, notebook] = Submission(
                student,
                notebook,
                own,
                [f"{s.problem} It was ignored." for s in scratch],
                sweeps=list(
                    {
                        s.handin.digest: s.handin for s in sweeps if asked_for or s.batch in batches
                    }.values()
                ),
            )

    def _find_partners(self) -> None:
        holders = defaultdict(list)
        for submission in self.submissions.values():
            holders[submission.sendings[-1].arrival].append(submission)
        for team in holders.values():
            for submission in team:
                submission.partners = tuple(s.student for s in team if s is not submission)


def _is_moved(sending: Sending) -> bool:
    return bool(sending.handin.digest) and not sending.handin.lms

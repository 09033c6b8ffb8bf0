"""What an LMS's worksheets say about the senders in its downloads: who they are, and when they sent."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from enum import Enum, auto
from typing import NamedTuple

from autograder.course.received import Download, Handin, Row, Upload
from autograder.course.roster import is_garbled, key, name_key
from autograder.formats import times
from autograder.lms import systems

Sighting = tuple[Download, Row]


class Arrival(NamedTuple):
    download: Download
    upload: Upload


class Bound(Enum):
    """How an upload's own time stands to that of a worksheet's row."""

    EXACT = auto()
    NOT_BEFORE = auto()
    NOT_AFTER = auto()


class Dated(NamedTuple):
    arrival: Arrival
    row: Row | None
    bound: Bound = Bound.EXACT


class Participants:
    def __init__(self, downloads: Sequence[Download], senders: Iterable[Handin]) -> None:
        """`senders` are those with a file that is not ignored."""
        everyone = (upload.handins[0] for download in downloads for upload in download.uploads)
        self._with_files = {key(h.sender) for h in everyone if systems.of(h).has_worksheets}
        self.all = [(sheet, row) for sheet in downloads for row in sheet.rows]
        self._by_number: dict[str, list[Sighting]] = defaultdict(list)
        self._by_group: dict[tuple[str, ...], list[Sighting]] = defaultdict(list)
        for sheet, row in self.all:
            self._by_number[row.participant].append((sheet, row))
            if row.group:
                self._by_group[name_key(row.group)].append((sheet, row))
        holds = {download.id: download.holds for download in downloads}
        self._beside: dict[str, set[int]] = defaultdict(set)
        for sheet in downloads:
            for upload in (upload for name in sheet.downloads for upload in holds.get(name, ())):
                self._beside[upload].add(sheet.number)
        numbered = [sender for sender in senders if systems.of(sender).has_worksheets]
        self._sent = Counter(key(sender.sender) for sender in numbered)
        self._sender_names = {name_key(sender.name) for sender in numbered}
        self._row_names = {name_key(row.name) for _, row in self.all}
        self._rows = {systems.source_of(sender): self._own_rows(sender) for sender in numbered}

    def rows(self, sender: Handin) -> list[Sighting]:
        """The sender's own, one from each worksheet that has them."""
        return self._rows.get(systems.source_of(sender), [])

    def _own_rows(self, sender: Handin) -> list[Sighting]:
        name, numbered = name_key(sender.name), self._by_number.get(key(sender.sender), [])
        same = [
            (sheet, row)
            for sheet, row in numbered
            if name in (name_key(row.name), name_key(f"{row.group}-{row.name}"))
            or is_garbled(row.name)
        ]
        # A change of name keeps the number. A number that has passed to a classmate looks different.
        renamed = (
            self._sent[key(sender.sender)] == 1
            and name not in self._row_names
            and name not in self._by_group
            and not any(name_key(row.name) in self._sender_names for _, row in numbered)
        )
        return same or (numbered if renamed else [])

    def _is_named_with_group(self, sender: Handin) -> bool:
        """In a team assignment, each member may get a copy of the files, under the group's name."""
        names = (f"{row.group}-{row.name}" for _, row in self.rows(sender) if row.group)
        return name_key(sender.name) in map(name_key, names)

    def name_of(self, sender: Handin) -> str:
        return self.rows(sender)[-1][1].name if self._is_named_with_group(sender) else sender.name

    def _in_order(self, sender: Handin) -> list[Sighting]:
        """The sender's rows that have a status, by when each worksheet was first passed."""
        firsts: dict[str, Sighting] = {}
        for sheet, row in self.rows(sender) or self.team_rows(sender):
            if row.status:
                firsts.setdefault(f"{sheet.id} {row.participant}", (sheet, row))
        return list(firsts.values())

    def last_extension(self, sender: Handin) -> tuple[str, str] | None:
        """The worksheet that was passed last, and the extension in it, which may be none."""
        sightings = self._in_order(sender)
        if not sightings:
            return None
        last = sightings[-1][0]
        return last.source, max(row.extension for sheet, row in sightings if sheet is last)

    def removal(self, sender: Handin) -> str:
        """A worksheet that is newer than the sender's last hand-in, and does not have it."""
        own = self.rows(sender)
        latest = max((row.time for _, row in own), default="")
        for sheet, row in own if latest else ():
            if not row.time and any(other.time > latest for other in sheet.rows):
                return sheet.source
        return ""

    def team(self, download: Download, upload: Upload) -> list[Row]:
        """Those who share this upload with its sender."""
        sender = upload.handins[0]
        if own := self.rows(sender):
            sheet, row = own[-1]
            members = self._by_group.get(name_key(row.group), []) if row.time else []
            return [
                other
                for its_sheet, other in members
                if its_sheet is sheet
                and other.time == row.time
                and (self._is_named_with_group(sender) or not self._sent[other.participant])
            ]
        sheet_of = self._team_sheet(download, upload)
        return [row for sheet, row in self.team_rows(sender) if sheet is sheet_of]

    def team_rows(self, sender: Handin) -> list[Sighting]:
        """A team's folder is named after the group, with a number that no worksheet has."""
        if not systems.of(sender).has_worksheets:
            return []
        return self._by_group.get(name_key(sender.name), [])

    def _team_sheet(self, download: Download, upload: Upload) -> Download | None:
        """The worksheet that came with the download, or else the next, or else the last."""
        sheets = [sheet for sheet, _ in self.team_rows(upload.handins[0])]
        beside = [sheet for sheet in sheets if sheet.number in self._beside[upload.id]]
        later = [sheet for sheet in sheets if sheet.number > download.number]
        return next(iter(beside or later or sheets[-1:]), None)

    def doubtful_teams(self, arrivals: Sequence[Arrival]) -> Iterator[Arrival]:
        """A team keeps its number from week to week, but maybe not its members."""
        sender = arrivals[0].upload.handins[0]
        members: dict[int, set[tuple[str, ...]]] = defaultdict(set)
        for sheet, row in () if self.rows(sender) else self.team_rows(sender):
            members[sheet.number].add(row.ids or (row.name,))
        if members and len({arrival.upload.id for arrival in arrivals}) > 1:
            for arrival in distinct(arrivals):
                beside = members.keys() & self._beside[arrival.upload.id]
                if len({frozenset(members[number]) for number in beside}) != 1:
                    yield arrival

    def without_files(self) -> list[Sighting]:
        """The participants who have a time in a worksheet, and are in no download."""
        found = {
            (row.participant, row.name): (sheet, row)
            for sheet, row in self.all
            if row.time and not row.draft and not self._sent[row.participant]
            if row.participant not in self._with_files
            if not self._team_has_sent(sheet, row)
        }
        return list(found.values())

    def _team_has_sent(self, sheet: Download, row: Row) -> bool:
        group = name_key(row.group)
        members = (other for its, other in self._by_group.get(group, ()) if its is sheet)
        return bool(group) and (
            group in self._sender_names
            or any(self._sent[other.participant] and other.time == row.time for other in members)
        )

    def dates(
        self, arrivals: Sequence[Arrival], zone: tzinfo
    ) -> tuple[list[Dated], Sighting | None]:
        """One sender's uploads, each with a row that describes it; and a row newer than all of them.

        A worksheet dates only the upload that was current when it was made.
        """
        sightings = self._sightings(arrivals)
        rows: dict[object, Row] = {}
        for _, row in sightings:
            # An extension lasts, even if an older worksheet is passed afterwards.
            rows[_moment(row)] = max(row, rows.get(_moment(row), row), key=_how_telling)
        firsts: dict[str, Arrival] = {}
        for arrival in arrivals:
            firsts.setdefault(arrival.upload.id, arrival)
        dated: dict[tuple[str, object], Dated] = {}
        for sheet, row in sightings:
            beside = {a.upload.id: a for a in arrivals if a.download.id in sheet.downloads}
            if len(beside) == 1:
                ((name, arrival),) = beside.items()
                dated.setdefault((name, _moment(row)), Dated(arrival, rows[_moment(row)]))
        dated = _without_stale_rows(dated)
        left_over = []
        for sheet, row in sightings:
            if any(moment == _moment(row) for _, moment in dated):
                continue
            undated = [a for name, a in firsts.items() if not any(name == n for n, _ in dated)]
            row = rows[_moment(row)]
            fitting = list(_fitting(sheet, row, undated, list(dated.values()), zone))
            dated |= {(found.arrival.upload.id, _moment(row)): found for found in fitting}
            if not fitting:
                left_over.append((sheet, row))
        found = list(dated.values())
        known = {d.arrival.upload.id for d in found}
        found += [Dated(a, None) for a in distinct(arrivals) if a.upload.id not in known]
        latest = max((d.row.time for d in found if d.row), default="")
        newer = [sighting for sighting in left_over if sighting[1].time > latest]
        return found, max(newer, key=lambda sighting: sighting[1].time, default=None)

    def _sightings(self, arrivals: Sequence[Arrival]) -> list[Sighting]:
        sender = arrivals[0].upload.handins[0]
        sightings = self.rows(sender)
        if not sightings:
            sheets = {id(self._team_sheet(*arrival)) for arrival in arrivals}
            sightings = [(s, row) for s, row in self.team_rows(sender) if id(s) in sheets]
        return [(sheet, row) for sheet, row in sightings if _moment(row) not in ("", None)]


def distinct(arrivals: Sequence[Arrival]) -> list[Arrival]:
    """One sender's, without those that only repeat the one before."""
    before = [None, *(arrival.upload for arrival in arrivals)]
    return [
        a for a, last in zip(arrivals, before, strict=False) if not last or a.upload.id != last.id
    ]


def _moment(row: Row) -> object:
    return row.time or row.seconds_late


def _how_telling(row: Row) -> tuple[object, ...]:
    return row.extension, row.seconds_late is not None, not row.draft, -(row.seconds_late or 0)


def _fitting(
    sheet: Download, row: Row, undated: Sequence[Arrival], dated: Sequence[Dated], zone: tzinfo
) -> Iterator[Dated]:
    """For a worksheet that did not come beside one download."""
    before = [a for a in undated if a.download.number < sheet.number]
    if not before:
        # A download that was passed after the worksheet may have been made after it too.
        yield from (Dated(arrival, row, Bound.NOT_BEFORE) for arrival in undated[:1])
        return
    before = [a for a in before if not _was_here_before(a.download, sheet, row, zone)]
    if len(before) > 1:
        yield from (Dated(arrival, row, Bound.NOT_AFTER) for arrival in before)
        return
    for arrival in before:
        overtaken = any(
            other.row and other.row.time < row.time
            for other in dated
            if sheet.is_template or other.arrival.download.number > arrival.download.number
        )
        yield Dated(arrival, row, Bound.NOT_AFTER if overtaken else Bound.EXACT)


def _was_here_before(download: Download, sheet: Download, row: Row, zone: tzinfo) -> bool:
    """Whether the row's time falls between the two commands, so that the download cannot hold it."""
    if not row.time or download.id in sheet.downloads:
        return False
    taken, then, seen = (
        times.parse(t, zone) for t in (download.received, row.time, sheet.received)
    )
    return taken < then <= seen


def _without_stale_rows(dated: dict[tuple[str, object], Dated]) -> dict[tuple[str, object], Dated]:
    """`dated` is by upload and time. A worksheet may have been passed beside the wrong download."""

    def sharing(moment: object) -> list[str]:
        return [upload for upload, other in dated if other == moment]

    with_own_row = {upload for upload, moment in dated if len(sharing(moment)) == 1}
    kept = {}
    for (upload, moment), found in dated.items():
        rivals = [name for name in sharing(moment) if name not in with_own_row] or [upload]
        if upload != rivals[0]:
            continue  # of two uploads that are given one time, this may be the older or the newer
        times_given = [
            other.row.time
            for (name, _), other in dated.items()
            if name == upload
            and other.row
            and other.arrival.download.id == found.arrival.download.id
            if len(sharing(_moment(other.row))) == 1
        ]
        if len(rivals) > 1:
            found = found._replace(bound=Bound.NOT_AFTER)
        elif found.row and found.row.time < max(times_given, default=""):
            found = found._replace(bound=Bound.NOT_BEFORE)  # one download was given two times
        kept[upload, moment] = found
    return kept

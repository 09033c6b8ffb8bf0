"""What Moodle's worksheets say about the senders in its downloads."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from autograder.record.received import Delivery, Handin, Parcel, Row
from autograder.roster import key, name_key

Sighting = tuple[Delivery, Row]


class Participants:
    def __init__(self, deliveries: Sequence[Delivery], senders: Iterable[Handin]) -> None:
        self.all = [(sheet, row) for sheet in deliveries for row in sheet.rows]
        self._by_number: dict[str, list[Sighting]] = defaultdict(list)
        self._by_group: dict[tuple[str, ...], list[Sighting]] = defaultdict(list)
        for sheet, row in self.all:
            self._by_number[row.participant].append((sheet, row))
            if row.group:
                self._by_group[name_key(row.group)].append((sheet, row))
        holds = {delivery.id: delivery.holds for delivery in deliveries}
        self._beside: dict[str, set[int]] = defaultdict(set)
        for sheet in deliveries:
            for parcel in (parcel for name in sheet.downloads for parcel in holds.get(name, ())):
                self._beside[parcel].add(sheet.number)
        from_moodle = [sender for sender in senders if sender.lms == "moodle"]
        self._sent = Counter(key(sender.sender) for sender in from_moodle)
        self._sender_names = {name_key(sender.name) for sender in from_moodle}
        self._row_names = {name_key(row.name) for _, row in self.all}
        self._rows = {sender.source: self._own_rows(sender) for sender in from_moodle}

    def rows(self, sender: Handin) -> list[Sighting]:
        """The sender's own, one from each worksheet that has them."""
        return self._rows.get(sender.source, [])

    def _own_rows(self, sender: Handin) -> list[Sighting]:
        name, numbered = name_key(sender.name), self._by_number.get(key(sender.sender), [])
        same = [
            (sheet, row)
            for sheet, row in numbered
            if name in (name_key(row.name), name_key(f"{row.group}-{row.name}"))
        ]
        # A change of name keeps the number. A number that has passed to a classmate looks different.
        renamed = (
            self._sent[key(sender.sender)] == 1
            and name not in self._row_names
            and name not in self._by_group
            and not any(name_key(row.name) in self._sender_names for _, row in numbered)
        )
        return same or (numbered if renamed else [])

    def team(self, delivery: Delivery, parcel: Parcel) -> list[Row]:
        """Those who share this parcel with its sender."""
        sender = parcel.handins[0]
        if own := self.rows(sender):
            sheet, row = own[-1]
            members = self._by_group.get(name_key(row.group), []) if row.time else []
            return [
                other
                for its_sheet, other in members
                if its_sheet is sheet
                and other.time == row.time
                and not self._sent[other.participant]
            ]
        sheet_of = self._team_sheet(delivery, parcel)
        return [row for sheet, row in self.team_rows(sender) if sheet is sheet_of]

    def team_rows(self, sender: Handin) -> list[Sighting]:
        """Moodle names a team's folder after the group, with a number that no worksheet has."""
        return self._by_group.get(name_key(sender.name), []) if sender.lms == "moodle" else []

    def _team_sheet(self, delivery: Delivery, parcel: Parcel) -> Delivery | None:
        """The worksheet that came with the download, or else the next, or else the last."""
        sheets = [sheet for sheet, _ in self.team_rows(parcel.handins[0])]
        beside = [sheet for sheet in sheets if sheet.number in self._beside[parcel.id]]
        later = [sheet for sheet in sheets if sheet.number > delivery.number]
        return next(iter(beside or later or sheets[-1:]), None)

    def doubtful_team(self, parcels: Sequence[tuple[Delivery, Parcel]]) -> Delivery | None:
        """A team keeps its number from week to week, but maybe not its members."""
        sender = parcels[0][1].handins[0]
        sheets = set() if self.rows(sender) else {s.number for s, _ in self.team_rows(sender)}
        unsure = (d for d, parcel in parcels if not sheets & self._beside[parcel.id])
        return next(unsure, None) if sheets and len(parcels) > 1 else None

    def without_files(self) -> dict[str, list[str]]:
        """By worksheet, the participants who have a time there and are in no download."""
        names: dict[str, dict[str, str]] = defaultdict(dict)
        for sheet, row in self.all:
            if row.time and not (self._sent[row.participant] or row.group):
                names[sheet.source][row.participant] = row.name
        return {sheet: list(found.values()) for sheet, found in names.items()}

    def dates(
        self, parcels: Sequence[tuple[Delivery, Parcel]]
    ) -> Iterator[tuple[Parcel | None, Delivery, Row]]:
        """Pair one sender's parcels with the rows that describe them; None for a row left over.

        A worksheet dates only the submission that was current when it was made. So the times go,
        in their order, to the undated parcels that came before them, or else to those that follow.
        """
        sender = parcels[0][1].handins[0]
        sightings = self.rows(sender)
        if not sightings:
            sheets = {id(self._team_sheet(*pair)) for pair in parcels}
            sightings = [(s, row) for s, row in self.team_rows(sender) if id(s) in sheets]
        distinct: dict[object, Sighting] = {}
        for sheet, row in sightings:
            if row.time or row.seconds_late is not None:
                first, old = distinct.get(moment := row.time or row.seconds_late, (sheet, row))
                # An extension lasts, even if an older worksheet is passed afterwards.
                distinct[moment] = (
                    first if first.downloads or not sheet.downloads else sheet,
                    max(row, old, key=lambda r: (r.extension, -(r.seconds_late or 0))),
                )
        arrivals = defaultdict(list)
        for sheet, row in distinct.values():
            arrivals[sum(delivery.number < sheet.number for delivery, _ in parcels)].append(
                (sheet, row)
            )
        undated: list[Parcel] = []
        waiting = arrivals[0]
        for count, (_, parcel) in enumerate(parcels, start=1):
            undated.append(parcel)
            waiting = sorted([*waiting, *arrivals[count]], key=lambda sighting: sighting[1].time)
            # A worksheet that came with a download is as new as that. Otherwise the oldest times fit.
            beside = (i + 1 for i, (sheet, _) in enumerate(waiting) if sheet.downloads)
            used = next(beside, len(undated))
            for sheet, row in waiting[:used][::-1][: len(undated)]:
                yield undated.pop(), sheet, row
            waiting = [sighting for sighting in waiting[used:] if not sighting[0].downloads]
        if waiting and waiting[-1][1].time:
            yield None, *waiting[-1]

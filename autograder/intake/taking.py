"""Put on record what a command was given: downloads, rosters and worksheets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autograder import roster, tables
from autograder.errors import Refused
from autograder.intake import handins, worksheets
from autograder.intake.worksheets import Worksheet
from autograder.record.decisions import Ignore
from autograder.record.received import Delivery, Kind
from autograder.term.opening import Record


def take(
    record: Record,
    paths: Sequence[Path],
    only: Sequence[str],
    lists: Sequence[Path],
    encoding: str | None,
) -> set[str]:
    """Returns the ids of the parcels in `paths`. Everything is read before anything is recorded."""
    course, received = record.course, record.received
    lists = [*lists, *(path for path in paths if path.suffix.lower() == ".csv")]
    downloads = [path for path in paths if path not in lists and path.resolve() != course.submitted]
    for path in downloads:
        if course.root.is_relative_to(path.resolve()):
            raise Refused(f"{path} holds the course itself. Pass a download, or no path at all.")
    sheets, people = [], []
    for path in lists:
        table = tables.read(path, _is_list, roster.WANTED, encoding, record.say)
        if worksheets.is_no_roster(table.header, table.rows):
            sheets.append(_delivery(Worksheet(path, table)))
        else:
            people += roster.people_in(table, path, record.say)
    deliveries = handins.collect(downloads, course.sources.keys(), received.keep)
    if people:
        roster.save(course.root, roster.merged(roster.load(course.root), people))
    parcels: set[str] = set()
    ids = []
    ignored = {decision.handin for decision in record.decisions.of(Ignore)}
    for delivery in (delivery for delivery in deliveries if delivery.parcels):
        added = received.add(replace(delivery, notebooks=tuple(only)))
        parcels.update(added.holds)
        ids.append(added.id)
        named = {name for d in received.deliveries if d.id == added.id for name in d.notebooks}
        if added.id in ignored:
            record.say(f"{delivery.source} is ignored, by an earlier decision.")
        elif named - set(only):
            record.say(
                f"Of {delivery.source}, these count, as said before: {', '.join(sorted(named))}."
            )
    for sheet in sheets:
        received.add(replace(sheet, downloads=tuple(ids)))
    if any(path.resolve() == course.submitted for path in paths):
        parcels.update(p for d in received.deliveries if d.kind is Kind.SUBMITTED for p in d.holds)
    return parcels


def _is_list(header: list[str], rows: list[list[str]]) -> bool:
    return roster.has_ids(header, rows) or worksheets.is_no_roster(header, rows)


def _delivery(sheet: Worksheet) -> Delivery:
    rows = tuple(filter(None, sheet.rows))
    return Delivery(Kind.WORKSHEET, sheet.path.name, rows=rows)


def take_template(record: Record, path: Path, encoding: str | None) -> Worksheet:
    """A worksheet to be filled in also has emails and times, which count if it is for work on record."""
    wanted = 'a column of "Participant N" below it'
    sheet = Worksheet(path, tables.read(path, worksheets.is_header, wanted, encoding, record.say))
    delivery = _delivery(sheet)
    senders = [p.handins[0] for d in record.received.deliveries for p in d.parcels]
    known = {word for s in senders if s.lms == "moodle" for word in (roster.key(s.sender), s.name)}
    if any(row.participant in known or row.group in known for row in delivery.rows):
        record.received.add(delivery)
    return sheet

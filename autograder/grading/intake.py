"""Put on record what a command was given: downloads, rosters and worksheets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autograder.course import inventory, roster
from autograder.course.decisions import Ignore
from autograder.course.received import Download, Kind, Row
from autograder.formats.errors import Refused
from autograder.formats.words import listed
from autograder.grading.term import Record
from autograder.lms import downloads, rosters, systems


def take(
    record: Record,
    paths: Sequence[Path],
    only: Sequence[str],
    lists: Sequence[Path],
    encoding: str | None,
) -> set[str]:
    """Returns the ids of the uploads in `paths`. Everything is read before anything is recorded."""
    course, received = record.course, record.received
    lists = [*lists, *(path for path in paths if path.suffix.lower() == ".csv")]
    places = [path for path in paths if path not in lists and path.resolve() != course.submitted]
    for path in places:
        if course.root.is_relative_to(path.resolve()):
            raise Refused(f"{path} holds the course itself. Pass a download, or no path at all.")
    sheets, people = [], []
    for path in lists:
        table = rosters.read(path, encoding, record.say)
        if system := rosters.worksheets_system(table.header, table.rows):
            sheets.append(_worksheet(path, rosters.participants_in(table, path, system)))
        else:
            people += rosters.people_in(table, path, record.say)
    inventory.check(course.root, new_roster=bool(people))
    found = downloads.collect(places, course.sources.keys(), received.keep)
    if people:
        before = roster.load(course.root)
        roster.save(course.root, after := roster.merged(before, people))
        if renamed := sorted({p.id for p in before} - {p.id for p in after}):
            record.say(
                f"This roster gives other ids to {listed(renamed)}. To have the old ones back, pass "
                "the old roster again."
            )
    added = [received.add(replace(d, notebooks=tuple(only))) for d in found if d.uploads]
    for sheet in sheets:
        received.add(replace(sheet, downloads=tuple(download.id for download in added)))
    for download in added:
        _remark_on(record, download, only)
    for download in (download for download in found if download.other_files):
        names = listed(download.other_files)
        record.say(f"In {download.source}, these are no notebooks and are nobody's: {names}.")
    if any(path.resolve() == course.submitted for path in paths):
        added += [download for download in received.downloads if download.kind is Kind.SUBMITTED]
    return {upload for download in added for upload in download.holds}


def _remark_on(record: Record, download: Download, only: Sequence[str]) -> None:
    """Where what was said before about this download still holds."""
    ignoring = [(n, d) for n, d in record.decisions.numbered(Ignore) if d.handin == download.id]
    number, through = (ignoring[-1][0], ignoring[-1][1].through) if ignoring else (0, 0)
    if download.number <= through:
        record.say(
            f"{download.source} is ignored, by decision {number}. To count it, undo that decision."
        )
        return
    passes = (d for d in record.received.downloads[through:] if d.id == download.id)
    if (named := {name for d in passes for name in d.notebooks}) - set(only):
        record.say(
            f"Of {download.source}, these count: {', '.join(sorted(named))}. To take one back, "
            f"ignore the download, {download.id}, and pass it again with the right -n."
        )


def _worksheet(path: Path, rows: Sequence[Row | None]) -> Download:
    return Download(Kind.WORKSHEET, path.name, rows=tuple(filter(None, rows)))


def take_template(record: Record, path: Path, rows: Sequence[Row | None]) -> None:
    """A worksheet to be filled in also has emails and times, which count if it is for work on record."""
    sheet = replace(_worksheet(path, rows), is_template=True)
    senders = [u.handins[0] for download in record.received.downloads for u in download.uploads]
    numbered = (sender for sender in senders if systems.of(sender).has_worksheets)
    known = {word for sender in numbered for word in (roster.key(sender.sender), sender.name)}
    if any(row.participant in known or row.group in known for row in sheet.rows):
        record.received.add(sheet)

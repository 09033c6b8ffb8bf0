"""When a file was handed in, and what moment a decision means, under one reading of the record."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from autograder.course.decisions import IN_TIME, LATE, Decisions, Due, HandedIn
from autograder.course.folder import Course
from autograder.course.received import Upload
from autograder.formats import times
from autograder.grading.files import SubmittedFile
from autograder.grading.participants import Bound
from autograder.grading.readings import Doubt, Reading
from autograder.lms import systems


class Span(NamedTuple):
    """All the moments that it may have been. None is no limit."""

    earliest: datetime | None = None
    latest: datetime | None = None

    @property
    def known(self) -> datetime | None:
        return self.earliest or self.latest

    def is_before(self, other: "Span") -> bool:
        return bool(self.latest and other.earliest and self.latest < other.earliest)


class Clock:
    def __init__(self, course: Course, decisions: Decisions, uploads: dict[str, Upload]) -> None:
        self._course, self._uploads = course, uploads
        self._decided = {decision.handin: decision for decision in decisions.of(HandedIn)}
        self._orders: dict[str, set[str]] = {}
        # A new course is in UTC, so UTC may only mean that nobody has set the zone.
        self._zones = {course.zone_name: course.zone}
        if course.zone_name.upper() == "UTC":
            latest = {due.notebook: due for due in decisions.of(Due)}
            for name in (due.zone for due in latest.values()):
                if (zone := times.zone_named(name)) and zone != UTC:
                    self._zones[name] = zone

    def zone(self, reading: Reading) -> tzinfo:
        """Of the LMS's times, and of any that the instructor gave with no zone."""
        if len(self._zones) == 1:
            return self._course.zone
        text = (
            f"A due date names the zone {list(self._zones)[1]}, but c.Exchange.timezone is still "
            "UTC. In which zone are the times that name none? Answer here, or set it there."
        )
        return reading.ask(Doubt("zone", text), self._zones)

    def moment(self, stored: str, read_in: str, reading: Reading) -> datetime:
        """A decision's time. If the instructor named no zone, it was `read_in` the course's of that day."""
        moment = datetime.fromisoformat(stored)
        if not read_in:
            return moment
        then, now = self._course.zone_called(read_in), self.zone(reading)
        if then is now:
            return moment
        on_todays_clock = times.in_utc(times.on_clock(moment, then), now)
        if read_in == self._course.zone_name:
            return on_todays_clock
        text = (
            f"Dates were given with no zone while the course was in {read_in}. It is now in "
            f"{self._course.zone_name}. In which zone were they meant?"
        )
        options = {self._course.zone_name: on_todays_clock, read_in: moment}
        return reading.ask(Doubt(f"dates-from-{read_in}", text), options)

    def span(self, file: SubmittedFile, reading: Reading) -> Span:
        decided = self._decided.get(file.handin.id)
        if decided and decided.time not in (IN_TIME, LATE):
            moment = self.moment(decided.time, decided.read_in, reading)
            return Span(moment, moment)
        text = systems.of(file.handin).time_of(file.handin) or (file.row.time if file.row else "")
        try:
            span = self._read(text, file, reading) if text else Span()
        except (ValueError, OverflowError):
            return Span()
        if file.bound is Bound.NOT_BEFORE:
            return Span(span.earliest, None)
        return Span(None, span.latest) if file.bound is Bound.NOT_AFTER else span

    def _read(self, text: str, file: SubmittedFile, reading: Reading) -> Span:
        written = times.read(text)
        clocks = written.clocks
        if len(clocks) > 1:
            settled = self._orders_in(file)
            clocks = {order: clocks[order] for order in settled} if len(settled) == 1 else clocks
        if len(clocks) > 1:
            question = (
                f"The dates in {file.download.source} are all in numbers. Does the day come first, "
                "or the month?"
            )
            clock = reading.ask(Doubt(f"dates-{file.download.id}", question), clocks)
        else:
            (clock,) = clocks.values()
        local = self._course.zone if written.zone else self.zone(reading)
        zone = times.zone_of(written, clock, local)
        if zone is None:
            return Span(clock - times.MOST_AHEAD, clock + times.MOST_BEHIND)
        moments = [times.in_utc(clock, zone, fold) for fold in (0, 1)]
        if not (written.zone or file.handin.lms):
            moments.append(clock)  # nbgrader would read this timestamp.txt in UTC
        return Span(min(moments), max(moments))

    def _orders_in(self, file: SubmittedFile) -> set[str]:
        """An LMS writes all the dates of a download one way, which a 13 among them gives away."""
        download = file.download
        if download.id not in self._orders:
            handins = (h for name in download.holds for h in self._uploads[name].handins if h.lms)
            self._orders[download.id] = _orders([systems.of(h).time_of(h) for h in handins])
        return self._orders[download.id]


def _orders(texts: Sequence[str]) -> set[str]:
    orders: set[str] = set()
    for text in filter(None, texts):
        with contextlib.suppress(ValueError):
            if len(clocks := times.read(text).clocks) == 1:
                orders |= clocks.keys() - {""}
    return orders

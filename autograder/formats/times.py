"""The one parser of dates and times. Moments are kept as nbgrader keeps them: in UTC, with no zone."""

import contextlib
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import pairwise

from dateutil import parser, tz

from autograder.formats.words import counted

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
# A clock somewhere on Earth can be this far ahead of UTC, and this far behind it.
MOST_AHEAD, MOST_BEHIND = timedelta(hours=14), timedelta(hours=12)

# Hours from UTC. Names with several meanings, such as CST, IST and BST, are left out.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONE_NAME = re.compile(r"(?<=[\d ])(?![AaPp][Mm]$)(?:[A-Z]{1,5}|utc|[A-Za-z]+/[\w/+-]+)$")
_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)")
_DAY_OR_MONTH = re.compile(r"(?<![\d/.:-])(\d\d?)[/.-] ?(\d\d?)[/.-] ?\d")
_EXAMPLE = 'such as "2027-02-01 23:59 America/New_York"'
# A date with no year is taken to be the one that lies this near a known date, if only one does.
_NEAR = timedelta(days=120)
_UNITS = {"year": 365 * 86400, "day": 86400, "hour": 3600, "minute": 60, "second": 1}
_ENGLISH_UNITS = {name[:3]: seconds for name, seconds in _UNITS.items()}


@dataclass(frozen=True)
class Written:
    """All that the text of a time says, with nothing guessed."""

    clocks: dict[str, datetime]
    """What a clock showed, by the order of day and month. The one key is "" if that is no matter."""
    zone: str = ""
    """A name or an offset, if the text has one."""

    @property
    def clock(self) -> datetime:
        if len(self.clocks) > 1:
            raise ValueError("does not say which number is the month; write it as in 2027-02-01")
        return next(iter(self.clocks.values()))


class _NoYear(ValueError):
    def __init__(self, clock: datetime) -> None:
        super().__init__(f"does not say which year; add it, {_EXAMPLE}")
        self.clock = clock


@functools.cache
def read(text: str) -> Written:
    """In any language. A date alone means the end of that day. Raises ValueError with the cause."""
    text = text.strip()
    name = match[0] if (match := _ZONE_NAME.search(text)) else ""
    rest = text.removesuffix(name).strip()
    if re.search(r"(?:UTC|GMT) ?[+-]", rest):  # programs disagree on which way it points
        raise ValueError("needs its offset written alone, as in +02:00")
    orders = [""]
    if numbers := _DAY_OR_MONTH.search(rest):
        first, second = map(int, numbers.groups())
        if first != second:
            orders = [order for order, n in ((DAY_FIRST, second), (MONTH_FIRST, first)) if n <= 12]
    clocks = {order: _clock(rest, order == DAY_FIRST) for order in orders or [""]}
    offset = f"{next(iter(clocks.values())):%z}"
    return Written({k: clock.replace(tzinfo=None) for k, clock in clocks.items()}, offset or name)


def _clock(text: str, day_first: bool) -> datetime:
    if ":" in text:
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text)
    if both := _in_english(text, day_first):
        first, second = both
        found = first if first.time() == second.time() else second.replace(minute=59, second=59)
        if first.date() == second.date():
            return found
        if (first.month, first.day) == (second.month, second.day):
            raise _NoYear(found)
    import dateparser  # slower, so only for languages other than English

    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    if _DAY_OR_MONTH.search(text):
        settings["DATE_ORDER"] = "DMY" if day_first else "MDY"
    clock = dateparser.parse(text, settings=settings)
    if clock is None:
        raise ValueError(f"is not a date and time, {_EXAMPLE}")
    has_no_time = clock.time() == datetime.min.time() and ":" not in text
    return clock.replace(hour=23, minute=59, second=59) if has_no_time else clock


def _in_english(text: str, day_first: bool) -> list[datetime]:
    """Two readings, which differ in whatever the text leaves out; or none, if it cannot be read."""
    defaults = (datetime(2000, 1, 1, 0), datetime(2004, 3, 2, 23))
    try:
        return [parser.parse(text, default=default, dayfirst=day_first) for default in defaults]
    except (ValueError, OverflowError):
        return []


def with_year(text: str, near: Iterable[datetime]) -> str:
    """Completes a time such as "Nov 4 at 1:15am", where the moments that it is `near` leave one year."""
    try:
        read(text)
    except _NoYear as missing:
        clocks = set()
        for moment in near:
            for year in range(moment.year - 1, moment.year + 2):
                with contextlib.suppress(ValueError):  # 29 February
                    clock = missing.clock.replace(year=year)
                    if abs(clock.replace(tzinfo=None) - moment) <= _NEAR:
                        clocks.add(clock)
        names_the_month = missing.clock.strftime("%b").lower() in text.lower()
        if len(clocks) == 1 and names_the_month:
            zone = _ZONE_NAME.search(text.strip())
            return f"{clocks.pop().isoformat()} {zone[0] if zone else ''}".strip()
    except (ValueError, OverflowError):
        pass  # `parse` says what is wrong with it
    return text


def zone_named(name: str) -> tzinfo | None:
    """None unless the name means one zone."""
    if name.upper() in _ZONES:
        return timezone(timedelta(hours=_ZONES[name.upper()]))
    if offset := _OFFSET.fullmatch(name):
        sign, hours, minutes = offset.groups()
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    return tz.gettz(name) if "/" in name else None


def zone_of(written: Written, clock: datetime, local: tzinfo) -> tzinfo | None:
    """`local` stands for no zone, and for a name with several meanings that is its own."""
    if not written.zone or clock.replace(tzinfo=local).tzname() == written.zone:
        return local
    return zone_named(written.zone)


def in_utc(clock: datetime, zone: tzinfo, fold: int = 0) -> datetime:
    """A `fold` of 1 is the second time that a clock shows this, on the night when it goes back."""
    return clock.replace(tzinfo=zone, fold=fold).astimezone(UTC).replace(tzinfo=None)


def on_clock(moment: datetime, zone: tzinfo) -> datetime:
    return moment.replace(tzinfo=UTC).astimezone(zone).replace(tzinfo=None)


def parse(text: str, local: tzinfo) -> datetime:
    """The one moment that a person means. Raises ValueError if there is none, or more than one."""
    try:
        written = read(text)
        if zone := zone_of(written, written.clock, local):
            return in_utc(written.clock, zone)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{text!r} {error}") from None
    raise ValueError(
        f"{written.zone} does not name one time zone; write the offset or the place, {_EXAMPLE}"
    )


def length(text: str) -> tuple[float, float] | None:
    """The least and the most seconds that "3 days 1 hour" can stand for, in any language."""
    amounts = [(int(n), _unit(word)) for n, word in re.findall(r"(\d{1,4})\s*([^\W\d]+)", text)]
    if len(amounts) == 2:
        # They are neighbours, so either tells the other. Dictionaries lack some plurals.
        (n, larger), (m, lesser) = amounts
        below = dict(pairwise(_UNITS.values()))
        above = {small: large for large, small in below.items()}
        amounts = [(n, larger or above.get(lesser, 0)), (m, lesser or below.get(larger, 0))]
    if not amounts or not all(unit for _, unit in amounts):
        return None
    least = sum(n * unit for n, unit in amounts)
    # Two units are given, unless the second would be 0.
    smaller = [unit for unit in _UNITS.values() if unit < amounts[0][1]]
    return least, least + max(smaller, default=1) - 1


@functools.cache
def _unit(word: str) -> int:
    """Its seconds, or 0 for a word that is no unit of time."""
    if re.fullmatch(r"(year|day|hour|min(ute)?|sec(ond)?)s?", word):
        return _ENGLISH_UNITS[word[:3]]
    import dateparser

    base = datetime(2002, 1, 1)
    then = dateparser.parse(
        f"1 {word}", settings={"RELATIVE_BASE": base, "PARSERS": ["relative-time"]}
    )
    seconds = round(abs((base - then).total_seconds())) if then else 0
    return seconds if seconds in _UNITS.values() else 0


def length_in_words(seconds: float) -> str:
    """In the two largest units, as in "2 days 3 hours"."""
    left = max(1, round(seconds))
    parts: list[tuple[int, str]] = []
    for name, unit in _UNITS.items():
        count, left = divmod(left, unit)
        if count or parts:
            parts.append((count, name))
    return " ".join(counted(count, name) for count, name in parts[:2] if count)


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


def shown(moment: datetime, local: tzinfo) -> str:
    clock = "%H:%M:%S" if moment.second else "%H:%M"
    return moment.replace(tzinfo=UTC).astimezone(local).strftime(f"%Y-%m-%d {clock} %Z")


def for_exchange(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S.%f} UTC"

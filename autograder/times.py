"""Read and show moments. All are kept as nbgrader keeps them: in UTC, with no zone attached."""

import contextlib
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from dateutil import parser, tz

# Hours from UTC. Names with several meanings, such as CST, IST and BST, are left out.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONE_NAME = re.compile(r"(?<=[\d ])(?![AaPp][Mm]$)(?:[A-Z]{1,5}|utc|[A-Za-z]+/[\w/+-]+)$")
_DAY_OR_MONTH = re.compile(r"(?<![\d/.:-])(\d\d?)[/.-](\d\d?)[/.-]\d")
_EXAMPLE = 'such as "2027-02-01 23:59 America/New_York"'


def parse(text: str, local: tzinfo, default: tzinfo | None = None) -> datetime:
    """`local` is the course's zone, and the `default` for a text that names none.

    A date alone means the end of that day. Raises ValueError with the cause.
    """
    text = text.strip()
    name = match[0] if (match := _ZONE_NAME.search(text)) else ""
    moment = _moment(text.removesuffix(name).strip())
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=_zone(name, moment, local) if name else default or local)
    return moment.astimezone(UTC).replace(tzinfo=None)


def _moment(text: str) -> datetime:
    if ":" in text:
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text)
    _refuse_ambiguous(text)
    if re.search(r"(?:UTC|GMT) ?[+-]", text):  # programs disagree on which way it points
        raise ValueError(f"{text!r} needs its offset written alone, as in +02:00")
    with contextlib.suppress(ValueError, OverflowError):
        first, second = (
            parser.parse(text, default=datetime(2000 + n, 1 + n, 1 + n, 23 * n)) for n in (0, 1)
        )
        if first.date() == second.date():
            return first if first == second else second.replace(minute=59, second=59)
    raise ValueError(f"{text!r} is not a date and time, {_EXAMPLE}")


def _refuse_ambiguous(text: str) -> None:
    if (match := _DAY_OR_MONTH.search(text)) and 0 < max(map(int, match.groups())) <= 12:
        raise ValueError(f"{text!r} does not say which number is the month")


def _zone(name: str, moment: datetime, local: tzinfo) -> tzinfo:
    if moment.replace(tzinfo=local).tzname() == name:
        return local
    if name.upper() in _ZONES:
        return timezone(timedelta(hours=_ZONES[name.upper()]))
    if "/" in name and (zone := tz.gettz(name)):
        return zone
    raise ValueError(
        f"{name} does not name one time zone; write the offset or the place, {_EXAMPLE}"
    )


def in_words(text: str) -> datetime:
    """A date and time as an LMS prints it, in any language. Raises ValueError with the cause."""
    _refuse_ambiguous(text)
    with contextlib.suppress(ValueError):
        return _moment(text)
    import dateparser  # slower, so only for languages other than English

    moment = dateparser.parse(text, settings={"STRICT_PARSING": True, "PARSERS": ["absolute-time"]})
    if moment is None:
        raise ValueError(f"{text!r} is not a date and time")
    return moment


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


def shown(moment: datetime, local: tzinfo) -> str:
    clock = "%H:%M:%S" if moment.second else "%H:%M"
    return moment.replace(tzinfo=UTC).astimezone(local).strftime(f"%Y-%m-%d {clock} %Z")


def for_exchange(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S.%f} UTC"

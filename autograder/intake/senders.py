"""Who handed a file in, and when, from the names that each LMS gives it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from dateutil import parser

_CANVAS_ANONYMOUS = re.compile(r"(?P<late>LATE_)?anon_(?P<id>[^_]+)_(?:(?P<serial>\d+)_)?.+")
_CANVAS = re.compile(
    r"(?P<name>[^_]*|\D*?)_(?P<late>(?:LATE|late)_)?(?P<id>\d+)_(?P<serial>\d+)_.+"
)
# Canvas puts a group's name where the student's would be, and that name may end in a number.
_CANVAS_GROUP = re.compile(
    r"(?P<name>\D*?(?:team|group|grupp?[eo]|groupe|pair|[eé]quip[eo]|группа)_\d{1,3}"
    r"|\D+_\d{1,3}(?=_LATE_)|\D+_\d{1,2}(?=_\d{3,}_\d{5,}_))"
    r"_(?P<late>LATE_)?(?P<id>[1-9]\d*)_(?P<serial>[1-9]\d*)_.+"
)
_MOODLE = re.compile(r"(?P<name>.*?)_(?P<id>\d+)_assignsubmission_(?:file|onlinetext)(?:_.*)?")
_BLACKBOARD = re.compile(r"(?P<head>.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})(?P<rest>_.+|\.txt)")
_BRIGHTSPACE = re.compile(
    r"(?P<id>\d+)-\d+ - (?P<name>.+?) - (?P<day>[^-]*\d{4}),? (?P<hour>\d\d?)[:_]?(?P<minute>\d\d)"
    r"\s*(?P<half>[AaPp][Mm])?(?: - .+)?"
)
_RECEIPT_NAME = re.compile(r"^\W*[^:\n]+: *(?P<name>.*) \((?P<id>[^()\n]+)\)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Sender:
    id: str
    name: str = ""
    lms: str = ""
    local_time: datetime | None = None
    flagged_late: bool = False
    serial: int = 0
    """Canvas's file id, which rises with each upload."""
    is_receipt: bool = False


def from_receipt(text: str) -> tuple[str, str] | None:
    """The name and the user name on the first line of a Blackboard receipt."""
    match = _RECEIPT_NAME.match(text)
    return (match["name"], match["id"]) if match else None


def reader(
    top_names: Iterable[str], usernames: dict[str, str]
) -> Callable[[Sequence[str]], Sender | None]:
    """A function from a file's path to its sender, for a download with these top-level names.

    Students choose how a name ends, and could make it look like another LMS's name for someone
    else. So the format that fits most of the download is tried first, and only at the top level.
    `usernames` maps Blackboard user names to full names.
    """
    names = set(top_names)
    formats: list[Callable[[str], Sender | None]]
    formats = [_moodle, _brightspace, partial(_blackboard, usernames=usernames), _canvas]
    formats.sort(key=lambda read: -sum(read(name) is not None for name in names))

    def identify(parts: Sequence[str]) -> Sender | None:
        is_folder = len(parts) > 1
        found = (read(parts[0]) for read in formats if not (is_folder and read is _canvas))
        return next(filter(None, found), Sender(parts[0]) if is_folder else None)

    return identify


def _canvas(name: str) -> Sender | None:
    match = (
        _CANVAS_ANONYMOUS.fullmatch(name)
        or _CANVAS_GROUP.fullmatch(name)
        or _CANVAS.fullmatch(name)
    )
    if match is None:
        return None
    person = match.groupdict().get("name", "")
    return Sender(
        match["id"],
        person,
        "canvas",
        flagged_late=bool(match["late"]),
        serial=int(match["serial"] or 0),
    )


def _moodle(name: str) -> Sender | None:
    match = _MOODLE.fullmatch(name)
    return Sender(match["id"], match["name"], "moodle") if match else None


def _blackboard(name: str, usernames: dict[str, str]) -> Sender | None:
    match = _BLACKBOARD.fullmatch(name)
    if match is None:
        return None
    # The title and the user name may both hold underscores; only a receipt says where one ends.
    words = match["head"].split("_")
    endings = ("_".join(words[start:]) for start in range(1, len(words)))
    username = next((ending for ending in endings if ending in usernames), words[-1])
    time = _time("{}-{}-{} {}:{}:{}".format(*match["time"].split("-")))
    return Sender(
        username,
        usernames.get(username, ""),
        "blackboard",
        time,
        is_receipt=match["rest"] == ".txt",
    )


def _brightspace(name: str) -> Sender | None:
    match = _BRIGHTSPACE.fullmatch(name)
    if match is None:
        return None
    time = _time(f"{match['day']} {match['hour']}:{match['minute']} {match['half'] or ''}")
    return Sender(match["id"], match["name"], "brightspace", time)


def _time(text: str) -> datetime | None:
    try:
        return parser.parse(text)
    except (ValueError, OverflowError):
        return None

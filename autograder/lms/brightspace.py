"""Brightspace: `<id>-<assignment> - <name> - <time>`, as a folder or before the file's own name."""

import contextlib
import re
from collections.abc import Mapping

from autograder.course.received import Handin
from autograder.formats import tables, times
from autograder.formats.errors import Refused
from autograder.formats.tables import Table
from autograder.lms.system import Sender, System, inserted

_UPLOAD = re.compile(
    r"(?P<id>\d+)-\d+ - (?P<name>.+?) - (?P<day>(?:(?! - ).)*\d{4}(?:(?! - ).)*?),? "
    r"(?P<hour>\d\d?)(?:[:_.]| ?h ?)?(?P<minute>\d\d)\s*(?P<half>[AaPp]\.? ?[Mm]\.?)?"
    r"(?: - (?P<file>.+))?"
)
_ITEM = re.compile(r"\s*Points Grade(?: *<[^>]*?MaxPoints: *(?P<points>\d[\d.,]*).*>| *<.*>)?\s*$")
_NOT_POINTS = re.compile(r"(?:Scheme Symbol|Text Grade)(?: *<.*>)?\s*$")
_END_OF_LINE = "end-of-line indicator"


def _time_in(name: re.Match[str]) -> str:
    half = re.sub(r"\W", "", name["half"] or "")
    return f"{name['day']} {name['hour']}:{name['minute']} {half}".strip()


class Brightspace(System):
    name, title = "brightspace", "Brightspace"
    exports_its_ids = False
    id_columns = ("org defined id",)
    excuse_by_hand = "choose Exempt, under Enter Grades,"
    feedback_advice = "for Brightspace: use Add Feedback Files"

    def sender(self, name: str, is_folder: bool, people: Mapping[str, str]) -> Sender | None:
        if (match := _UPLOAD.fullmatch(name)) is None:
            return None
        time = _time_in(match)
        with contextlib.suppress(ValueError):  # kept in words, it would be slow to read each time
            written = times.read(time)
            time = written.clock.isoformat() if "" in written.clocks else time
        return Sender(match["id"], match["name"], self.name, time)

    def time_of(self, handin: Handin) -> str:
        """A date in numbers is read from the name: an earlier release kept only its guess at one."""
        top = handin.file.partition("/")[0]
        match = _UPLOAD.fullmatch(top)
        if match and (handin.time == top or not any(map(str.isalpha, match["day"]))):
            return _time_in(match)
        return handin.time

    def own_path(self, handin: Handin) -> str:
        top, slash, inner = handin.file.partition("/")
        match = _UPLOAD.fullmatch(top)
        return f"{match['file']}{slash}{inner}" if match and match["file"] else inner

    def is_its_gradebook(self, table: Table) -> bool:
        return bool(self.grade_columns(table)) or table.column([_END_OF_LINE]) is not None

    def grade_columns(self, table: Table) -> list[int]:
        return [i for i, heading in enumerate(table.header) if _ITEM.search(heading)]

    def title_of(self, heading: str) -> str:
        return _ITEM.sub("", heading)

    def possible(self, table: Table, column: int) -> float | None:
        heading = table.header[column]
        if _NOT_POINTS.search(heading):
            raise Refused(f"{heading!r} takes no numbers. Export the gradebook with points grades.")
        match = _ITEM.search(heading)
        return tables.grouped_number(match["points"]) if match and match["points"] else None

    def with_column(self, table: Table, notebook: str) -> tuple[Table, int]:
        end = table.column([_END_OF_LINE])
        return inserted(
            table, len(table.header) if end is None else end, f"{notebook} Points Grade"
        )

    def feedback_path(self, handin: Handin, student: str, page: str) -> str:
        top, in_folder, _ = handin.file.partition("/")
        return f"{top}/{page}" if in_folder else f"{top.rpartition('.')[0]}_{page}"

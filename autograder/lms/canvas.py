"""Canvas: `<name>_[LATE_]<user id>_<file id>_<the student's own file name>`."""

import re
from collections.abc import Mapping, Sequence

from autograder.course.received import Handin
from autograder.formats import tables
from autograder.formats.errors import Refused
from autograder.formats.tables import Table, as_text, written
from autograder.lms.system import Addressee, NewGradebook, Sender, System

_LATE = r"(?P<late>(?:LATE|late)_)?"
_ANONYMOUS = re.compile(rf"{_LATE}anon_(?P<id>[^_]+)_(?:(?P<serial>\d+)_)?(?P<file>.+)")
# A group's name stands where the student's would, and it may end in a number of its own.
_NUMBERED_GROUP = re.compile(
    r"(?P<name>\D*?(?:team|group|grupp?[eo]|groupe|pair|[eé]quip[eo]|группа)_\d{1,3}"
    r"|\D+_\d{1,3}(?=_LATE_)|\D+_\d{1,2}(?=_\d{3,}_\d{5,}_))"
    rf"_{_LATE}(?P<id>[1-9]\d*)_(?P<serial>[1-9]\d*)_(?P<file>.+)"
)
# Canvas itself takes the first two parts that are all digits.
_NAME = r"(?P<name>[^_]*(?:_(?!\d+_)[^_]*)*?)"
_UPLOAD = re.compile(rf"{_NAME}_{_LATE}(?P<id>\d+)_(?P<serial>\d+)_(?P<file>.+)")
_LINK_OR_TEXT = re.compile(rf"{_NAME}_{_LATE}(?P<id>\d+)_(?P<file>(?:link|text)\.html)")
_ASSIGNMENT_ID = re.compile(r"\s*[(（]\d+[)）]\s*$")
_HEADER = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]


def _fields(name: str) -> dict[str, str] | None:
    for pattern in (_ANONYMOUS, _NUMBERED_GROUP, _UPLOAD, _LINK_OR_TEXT):
        if match := pattern.fullmatch(name):
            return {"name": "", "serial": ""} | match.groupdict("")
    return None


class Canvas(System):
    name, title = "canvas", "Canvas"
    flags_late = True
    id_columns = ("sis login id", "sis user id")
    own_penalty = (
        "Canvas takes its own deduction off an uploaded score too, unless that is turned off "
        "under Late Policies in its gradebook's settings."
    )
    feedback_advice = (
        "for Canvas: use Re-Upload Submissions. It shows each page under the name of the "
        "student's own file, so tell them to save it as .html"
    )

    def sender(self, name: str, is_folder: bool, people: Mapping[str, str]) -> Sender | None:
        if is_folder or (fields := _fields(name)) is None:
            return None
        late, serial = bool(fields["late"]), int(fields["serial"] or 0)
        return Sender(fields["id"], fields["name"], self.name, flagged_late=late, serial=serial)

    def own_path(self, handin: Handin) -> str:
        """Canvas adds -1, -2 and so on to a name that the student has used before."""
        top, _, inner = handin.file.partition("/")
        own = (_fields(top) or {"file": top})["file"]
        return re.sub(r"-\d+(?=\.\w+$)", "", own) + (f"/{inner}" if inner else "")

    def grade_columns(self, table: Table) -> list[int]:
        return [i for i, heading in enumerate(table.header) if _ASSIGNMENT_ID.search(heading)]

    def title_of(self, heading: str) -> str:
        return _ASSIGNMENT_ID.sub("", heading)

    def possible(self, table: Table, column: int) -> float | None:
        """The row of possible points has a label, which may be in any language, but no id."""
        ids = [i for name in _HEADER[1:4] if (i := table.column([name])) is not None] or [1]
        rows = (row for row in table.rows[:3] if not any(row[i].strip() for i in ids))
        return next(filter(None, (tables.number(row[column]) for row in rows)), None)

    def with_column(self, table: Table, notebook: str) -> None:
        return None

    def new_gradebook(
        self, students: Sequence[Addressee], points: Mapping[str, float]
    ) -> NewGradebook:
        rows = [["    Points Possible", "", "", "", "", *map(written, points.values())]]
        owners: list[str | None] = [None]
        for student in students:
            if ids := _ids_of(student):
                rows.append([as_text(student.name), *map(as_text, ids), "", *[""] * len(points)])
                owners.append(student.id)
        columns = {len(_HEADER) + n: [notebook] for n, notebook in enumerate(points)}
        return NewGradebook(Table([*_HEADER, *points], rows), owners, columns)

    def feedback_path(self, handin: Handin, student: str, page: str) -> str:
        # Canvas reads the first two numbers as the user and the file, so a group's number is left out.
        name = "".join(filter(str.isalpha, handin.name)) or "student"
        if _ANONYMOUS.fullmatch(handin.file.partition("/")[0]):
            name = "anon"
        return f"{name}_{handin.sender}_{handin.serial}_{page}"


def _ids_of(student: Addressee) -> tuple[str, str, str] | None:
    """For the three id columns. Canvas reads the digits at the start of an ID, whatever follows."""
    if anonymous := sorted(word for word in student.sender_ids if not word.isdecimal()):
        raise Refused(
            f"{anonymous[0]} is one of Canvas's anonymous ids, which its gradebook does not know. "
            "Post the grades to end anonymity, say who is who with `flashgrade assign`, and pass "
            "the gradebook as --template."
        )
    if len(student.sender_ids) == 1:
        return min(student.sender_ids), "", ""
    if not student.id.isdecimal():
        return "", "", student.id
    return (student.id, "", "") if student.ids_are_its_own else None

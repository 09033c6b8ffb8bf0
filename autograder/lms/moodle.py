"""Moodle: `<name>_<participant>_assignsubmission_file`, and each assignment's grading worksheet.

A worksheet's words come from a language pack, and a site may change them. So columns and statuses
are known by their words in a few languages, and otherwise by their shape.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from autograder.course import roster
from autograder.course.received import Handin, Row
from autograder.formats import tables, times
from autograder.formats.errors import Refused
from autograder.formats.tables import Table, as_text, plain
from autograder.lms import columns
from autograder.lms.system import Addressee, NewGradebook, Sender, System

_UPLOAD = re.compile(
    r"(?P<name>.*?)_(?P<id>\d+)_assignsubmission_(?:file|onlinetext)(?:_(?P<file>.*))?"
)
_PARTICIPANT = re.compile(r"\s*([^\W\d][^\d]{2,}?)\s?(\d+)\s*")
_PARTICIPANT_WORDS = ("participant", "teilnehmer", "участник", "参与者")
_STATUS = ("status", "statut", "estado", "estatus", "stato", "статус", "状态")
_GRADE = ("grade", "bewertung", "note", "calificación", "оценка", "成绩")
_MAXIMUM = ("maximum grade", "bestwertung", "note maximale", "calificación máxima")
_SCALE = ("scale", "skala", "barème", "escala", "шкала")
_GROUP = ("group", "gruppe", "groupe", "grupo", "группа", "группы")
_FEEDBACK = (
    *("feedback comments", "feedback als kommentar", "feedback par commentaires"),
    *("comentarios de retroalimentación", "отзыв в виде комментария"),
)
_SUBMITTED = (
    *("submitted for grading", "zur bewertung abgegeben", "remis pour évaluation"),
    *("enviado para calificar", "已经提交等待评分"),
)
_DRAFT = re.compile(r"[(（]|draft|entwurf|brouillon|borrador|черновик", re.IGNORECASE)
_NOTHING_OF_TIME = re.compile(
    r"graded|submission changes not allowed|not marked|in marking|marking completed|in review"
    r"|ready for release|released|bewertet|noté|calificado",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")
# Moodle's importer (mod/assign/feedback/offline/importgradeslib.php) refuses a file without these.
_REQUIRED = ["Identifier", "Grade", "Last modified (grade)"]


class Moodle(System):
    name, title = "moodle", "Moodle"
    has_worksheets = skips_some_grades = True
    excuse_by_hand = "tick Exclude, in its gradebook's Single view,"
    own_penalty = (
        "Moodle 5.0 and later takes its own penalty off too, if the assignment has Grade "
        "penalties set to Yes."
    )
    feedback_advice = "for Moodle: use Upload multiple feedback files in a zip"

    def sender(self, name: str, is_folder: bool, people: Mapping[str, str]) -> Sender | None:
        match = _UPLOAD.fullmatch(name)
        return Sender(match["id"], match["name"], self.name) if match else None

    def source_of(self, handin: Handin) -> str:
        """A participant's number may pass to another person in the next assignment."""
        return f"{handin.name}_{handin.sender}"

    def own_path(self, handin: Handin) -> str:
        top, _, inner = handin.file.partition("/")
        match = _UPLOAD.fullmatch(top)
        return "/".join(filter(None, (match and match["file"], inner)))

    def is_worksheet(self, header: list[str], rows: list[list[str]], surely: bool = False) -> bool:
        column = _identifier_column(header, rows)
        if column is None or not surely:
            return column is not None
        # A roster's ids may look like "user12" too.
        in_its_words = any(plain(row[column]).startswith(_PARTICIPANT_WORDS) for row in rows)
        return in_its_words or (column == 0 and len(_bracketed(header)) >= 2)

    def participants(self, table: Table) -> list[Row | None]:
        identifier = _identifier_column(table.header, table.rows) or 0
        ids = [column for column in columns.of_ids(table) if column != identifier]
        names = columns.of_names(table) or [(identifier + 1) % len(table.header)]
        group, time = table.column(_GROUP), _time_column(table)
        status = _status_column(table, max(identifier, *ids, *names))
        rows: list[Row | None] = []
        for cells in table.rows:
            if (number := _participant(cells[identifier])) is None:
                rows.append(None)
                continue
            rows.append(
                Row(
                    roster.key(number),
                    columns.joined(cells[column] for column in names),
                    tuple(cells[column].strip() for column in ids if plain(cells[column])),
                    "" if group is None else cells[group].strip(),
                    "" if time is None else _time(cells[time], number),
                    status="" if status is None else _as_moodle_wrote_it(cells[status]),
                )
            )
        grade = next(iter(self.grade_columns(table)), None)
        is_graded = [grade is not None and bool(plain(cells[grade])) for cells in table.rows]
        return _with_statuses(rows, is_graded)

    def feedback_column(self, table: Table) -> int | None:
        return table.column(_FEEDBACK)

    def grade_columns(self, table: Table) -> list[int]:
        """The grade stands before the maximum, or before the scale that takes the maximum's place."""
        if (grade := table.column(_GRADE)) is not None:
            return [grade]
        after = _scale_column(table) or _maximum_column(table)
        return [after - 1] if after else []

    def possible(self, table: Table, column: int) -> float | None:
        if _scale_column(table):
            raise Refused(
                "This assignment is graded on a scale, and Moodle skips numbers there. Set its "
                "grade type to Point, and download the worksheet again."
            )
        maximum = _maximum_column(table)
        if maximum is None or maximum == column:
            return None
        return next(filter(None, (tables.number(row[maximum]) for row in table.rows)), None)

    def upload_notes(self, table: Table) -> list[str]:
        in_english = _REQUIRED[0] in table.header
        lacking = [heading for heading in _REQUIRED if in_english and heading not in table.header]
        return [f"Moodle will refuse this file: the template has no column {h!r}." for h in lacking]

    def new_gradebook(
        self, students: Sequence[Addressee], points: Mapping[str, float]
    ) -> NewGradebook:
        rows, owners = [], []
        for student in students:
            if len(student.sender_ids) > 1:
                raise Refused(
                    "These notebooks came through several Moodle assignments, each with its own "
                    "participant numbers. Pass one's worksheet as --template, or its notebooks with -n."
                )
            # Where nobody came through Moodle, a folder may be named after the participant's number.
            by_folder = student.id.isdecimal() and not any(s.sender_ids for s in students)
            for number in [student.id] if by_folder else student.sender_ids:
                rows.append([f"Participant {number}", as_text(student.name), "", "-", ""])
                owners.append(student.id)
        header = ["Identifier", "Full name", *_REQUIRED[1:], "Feedback comments"]
        note = (
            "With no --template the grades are not scaled, the headings suit Moodle in English, and "
            "the upload replaces any feedback comments."
        )
        return NewGradebook(Table(header, rows), [*owners], {2: list(points)}, note)

    def feedback_path(self, handin: Handin, student: str, page: str) -> str:
        return f"{handin.name.replace('_', ' ')}_{handin.sender}_assignsubmission_file_/{page}"


# Columns


def _participant(cell: str) -> str | None:
    """The number in "Participant 12"."""
    match = _PARTICIPANT.fullmatch(cell)
    return match[2] if match else None


def _identifier_column(header: list[str], rows: list[list[str]]) -> int | None:
    if sum(map(bool, header)) < 3:
        return None
    for i, title in enumerate(header):
        numbered = sum(bool(_participant(row[i])) for row in rows)
        if not _participant(title) and 2 * numbered > len(rows):
            return i
    return None


def _bracketed(header: list[str]) -> list[int]:
    """Where "Last modified (submission)" and "Last modified (grade)" are, in any language."""
    return [i for i, title in enumerate(header) if title.rstrip().endswith((")", "）"))]


def _time_column(table: Table) -> int | None:
    bracketed, named = _bracketed(table.header), table.column(["last modified (submission)"])
    return bracketed[-2] if named is None and len(bracketed) >= 2 else named


def _status_column(table: Table, last_about_the_person: int) -> int | None:
    """It follows the columns about the person, of which a site may add some."""
    if (named := table.column(_STATUS)) is not None:
        return named
    later = range(last_about_the_person + 1, _time_column(table) or len(table.header))
    in_parts = (i for i in later if any(" - " in row[i] for row in table.rows))
    return next(in_parts, later[0] if later else None)


def _constant_columns(table: Table) -> dict[int, str]:
    """Those that hold the same for every participant."""
    identifier = _identifier_column(table.header, table.rows) or 0
    rows = [row for row in table.rows if _participant(row[identifier])]
    return {
        i: rows[0][i].strip()
        for i in range(2, len(table.header))
        if len({tables.number(row[i]) or row[i] for row in rows}) == 1
    }


def _maximum_column(table: Table) -> int | None:
    numbers = [i for i, value in _constant_columns(table).items() if tables.number(value)]
    return table.column(_MAXIMUM) or (numbers[-1] if numbers else None)


def _scale_column(table: Table) -> int | None:
    """It lists the scale's steps, one to a line."""
    end = _time_column(table) or 0
    lists = (i for i, value in _constant_columns(table).items() if "\n" in value and i < end)
    return table.column(_SCALE) or next(lists, None)


def _time(text: str, number: str) -> str:
    try:
        return times.read(text).clock.isoformat() if plain(text) else ""
    except ValueError as error:
        raise ValueError(f"participant {number}: {text!r} {error}") from None


# Statuses. Moodle joins these parts with " - " (col_status, in mod/assign/gradingtable.php): the
# state of the submission; how late it was; that it is locked, graded or in a marking workflow; and
# last the extension. Of a submission's parts, only the second has a length and only the last a date.


def _as_moodle_wrote_it(status: str) -> str:
    """A spreadsheet corrects a hyphen between spaces to a dash."""
    return re.sub(" [–—] ", " - ", " ".join(status.split()))


def _with_statuses(rows: Sequence[Row | None], is_graded: Sequence[bool]) -> list[Row | None]:
    def has_work(row: Row) -> bool:
        return bool(row.time) or row.status.lower().startswith(_SUBMITTED)

    statuses = [row.status.split(" - ") for row in rows if row and has_work(row)]
    states = Counter(parts[0] for parts in statuses if not _DRAFT.search(parts[0]))
    usual = max(states, key=lambda s: (s.lower() in _SUBMITTED, states[s]), default="")
    # What a whole class has in common is not one student's extension or lateness.
    shared = set.intersection(*map(set, statuses)) if len(statuses) > 2 else set()
    read: list[Row | None] = []
    for row, graded in zip(rows, is_graded, strict=True):
        if row and row.status:
            state, *parts = row.status.split(" - ")
            row, parts = _with_extension(row, parts)
            if has_work(row):
                row = _with_lateness(replace(row, draft=state != usual), parts, shared, graded)
        read.append(row)
    return read


def _with_extension(row: Row, parts: list[str]) -> tuple[Row, list[str]]:
    """Returns the parts that are left."""
    for i in (i for i, part in enumerate(parts) if _YEAR.search(part)):
        text = " - ".join(parts[i:])
        words = text.split()
        first_number = next(n for n, word in enumerate(words) if any(map(str.isdigit, word)))
        after_a_colon = re.split(r"(?<!\d)[:：]", text, maxsplit=1)[1:]
        endings = (" ".join(words[n:]) for n in (first_number, max(0, first_number - 1)))
        for date in (*after_a_colon, *endings):
            with contextlib.suppress(ValueError):
                return replace(row, extension=times.read(date).clock.isoformat()), parts[:i]
    return row, parts


def _with_lateness(row: Row, parts: list[str], shared: set[str], is_graded: bool) -> Row:
    for part in parts:
        if not _YEAR.search(part) and (length := times.length(part)):
            return replace(row, seconds_late=max(1, length[0]), most_seconds_late=length[1])
    unknown = [part for part in parts if not _NOTHING_OF_TIME.fullmatch(part)]
    with_numbers = any(character.isdigit() for part in unknown for character in part)
    own = [part for part in unknown if part not in shared]
    may_say_graded = is_graded and len(unknown) == len(parts)
    return row if with_numbers or len(own) > may_say_graded else replace(row, seconds_late=0)

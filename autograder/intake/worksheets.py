"""Moodle's grading worksheet, in any language: who each participant is, and when they handed in."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from autograder import roster, tables, times
from autograder.errors import Refused
from autograder.record.received import Row
from autograder.tables import Table, plain

_PARTICIPANT = re.compile(r"\s*([^\W\d][^\d]{2,}?)\s?(\d+)\s*")
_PARTICIPANT_WORDS = ("participant", "teilnehmer", "участник", "参与者")
_GRADE = ("grade", "bewertung", "note", "calificación", "оценка", "成绩")
_MAXIMUM = ("maximum grade", "bestwertung", "note maximale", "calificación máxima")
_GROUP = ("group", "gruppe", "groupe", "grupo", "группа", "группы")
_FEEDBACK = (
    *("feedback comments", "feedback als kommentar", "feedback par commentaires"),
    *("comentarios de retroalimentación", "отзыв в виде комментария"),
)
_UNITS = {"year": 365 * 86400, "day": 86400, "hour": 3600, "min": 60, "sec": 1}
_LATE = re.compile(r"((?:\d+ (?:year|day|hour|min|sec)\w* )+)late\b")
_EXTENSION = re.compile(r"Extension granted until: *(.+?\d:\d\d(?: ?[AaPp][Mm])?)")


def participant(cell: str) -> str | None:
    """The number in Moodle's "Participant 12"."""
    match = _PARTICIPANT.fullmatch(cell)
    return match[2] if match else None


def _identifier_column(header: list[str], rows: list[list[str]]) -> int | None:
    if sum(map(bool, header)) < 3:
        return None
    for i, title in enumerate(header):
        numbered = sum(bool(participant(row[i])) for row in rows)
        if not participant(title) and 2 * numbered > len(rows):
            return i
    return None


def is_header(header: list[str], rows: list[list[str]]) -> bool:
    return _identifier_column(header, rows) is not None


def is_no_roster(header: list[str], rows: list[list[str]]) -> bool:
    """Stricter than `is_header`, since a roster's ids may look like "user12" too."""
    column = _identifier_column(header, rows)
    if column is None:
        return False
    in_moodles_words = any(plain(row[column]).startswith(_PARTICIPANT_WORDS) for row in rows)
    return in_moodles_words or (column == 0 and len(_bracketed(header)) >= 2)


def _bracketed(header: list[str]) -> list[int]:
    """Where "Last modified (submission)" and "Last modified (grade)" are, in any language."""
    return [i for i, title in enumerate(header) if title.rstrip().endswith((")", "）"))]


@dataclass(frozen=True)
class Worksheet:
    path: Path
    table: Table

    @functools.cached_property
    def rows(self) -> list[Row | None]:
        """For each of the table's rows; None for one that is no participant's."""
        table = self.table
        identifier = _identifier_column(table.header, table.rows) or 0
        ids = [column for column in roster.id_columns(table) if column != identifier]
        ids += [
            column
            for column in range(len(table.header))
            if column not in ids
            and 2 * sum(bool(roster.EMAIL.fullmatch(row[column])) for row in table.rows)
            > len(table.rows)
        ]
        names = roster.name_columns(table) or [(identifier + 1) % len(table.header)]
        group, status, time = table.column(_GROUP), table.column(["status"]), self._time_column()

        def read(cells: list[str], number: str) -> Row:
            said = "" if status is None else cells[status]
            extension = _EXTENSION.search(said)
            return Row(
                roster.key(number),
                roster.joined(cells[column] for column in names),
                tuple(cells[column].strip() for column in ids if plain(cells[column])),
                "" if group is None else cells[group].strip(),
                "" if time is None else self._time(cells[time], number),
                _seconds_late(said),
                self._time(extension[1], number) if extension else "",
            )

        numbers = [participant(cells[identifier]) for cells in table.rows]
        return [read(c, n) if n else None for c, n in zip(table.rows, numbers, strict=True)]

    def _time_column(self) -> int | None:
        bracketed = _bracketed(self.table.header)
        named = self.table.column(["last modified (submission)"])
        return bracketed[-2] if named is None and len(bracketed) >= 2 else named

    def _time(self, text: str, number: str) -> str:
        try:
            return times.in_words(text).isoformat() if plain(text) else ""
        except ValueError as error:
            raise Refused(
                f"{self.path}, participant {number}: {error}. Download the worksheet again, and "
                "do not save it from a spreadsheet."
            ) from None

    @property
    def feedback_column(self) -> int | None:
        return self.table.column(_FEEDBACK)

    def grade_columns(self, grade: int | None) -> tuple[int, int | None]:
        """The grade's and the maximum's. The maximum follows the grade, and is one number throughout."""
        table = self.table
        rows = [cells for cells, row in zip(table.rows, self.rows, strict=True) if row]
        constant = [
            i
            for i in range(2, len(table.header))
            if tables.number(rows[0][i]) and len({tables.number(row[i]) for row in rows}) == 1
        ]
        maximum = table.column(_MAXIMUM) or (constant[-1] if constant else None)
        grade = table.column(_GRADE) if grade is None else grade
        if grade is None and maximum is None:
            raise Refused(
                f"Which column is the grade? Choose with --column from: {', '.join(table.header)}."
            )
        grade = grade if grade is not None else (maximum or 0) - 1
        return grade, None if maximum == grade else maximum


def _seconds_late(status: str) -> float | None:
    if late := _LATE.search(status):
        return sum(
            int(n) * _UNITS[unit] for n, unit in re.findall(rf"(\d+) ({'|'.join(_UNITS)})", late[1])
        )
    return 0 if status.lstrip().startswith("Submitted for grading") else None

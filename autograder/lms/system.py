"""What the grader asks of an LMS. The class itself answers for plain folders and plain CSV files.

A new LMS is a subclass in a module of its own, listed in `systems.py`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from autograder.course.received import Handin, Row
from autograder.formats.errors import Refused
from autograder.formats.files import File
from autograder.formats.tables import Table


@dataclass(frozen=True)
class Sender:
    """What the name of a file or folder in a download says."""

    id: str
    name: str = ""
    lms: str = ""
    time: str = ""
    flagged_late: bool = False
    serial: int = 0
    """A number that rises with each upload."""
    is_receipt: bool = False
    """The LMS wrote this file, and the student did not."""


class Addressee(NamedTuple):
    """A student who needs a row in a file that is made with no template."""

    id: str
    name: str
    sender_ids: frozenset[str]
    """Under which they uploaded these notebooks to this LMS. Empty if they did not."""
    ids_are_its_own: bool
    """False if the course's ids are known to be other than this LMS's."""


class NewGradebook(NamedTuple):
    table: Table
    students: list[str | None]
    """For each row."""
    columns: dict[int, list[str]]
    """The notebooks that go in each column."""
    note: str = ""


class System:
    name = ""
    """As `--to` and the record have it."""
    title = "a folder"

    flags_late = False
    """Its file names say whether an upload was late."""
    has_worksheets = False
    """It numbers people anew in each assignment, and that assignment's worksheet says who is who."""
    exports_its_ids = True
    """If not, a sender is found in its gradebook by name."""
    sender_column = ""
    """The heading in its gradebook over the ids of senders, where that is not the first id column."""
    id_columns: tuple[str, ...] = ()
    """Headings of its own over ids, in order of preference."""
    skips_some_grades = False
    """On upload it passes over an empty cell, and a number above the maximum."""
    excuse_by_hand = ""
    """What the instructor must do there. Empty if an upload excuses a student, by `EX`."""
    own_penalty = ""
    """How it would take a late penalty of its own off an uploaded score, if it can."""
    feedback_advice = "in folders named after the students, whose work came through no LMS"
    """Completes "3 pages ..."."""

    # Downloads

    def sender(self, name: str, is_folder: bool, people: Mapping[str, str]) -> Sender | None:
        """From a name at the top of a download. `people` is what `people_in` found."""
        return Sender(name) if is_folder else None

    def people_in(self, files: Iterable[File]) -> dict[str, str]:
        """Names by id, where a download holds them in files of the LMS's own."""
        return {}

    def receipts_with_text(self, files: Iterable[File]) -> set[str]:
        """The names of the receipts in a download that also hold text of the student's."""
        return set()

    def typed_in(self, handin: Handin, text: str) -> str:
        """What the student wrote in this text file: of a receipt, only what they typed."""
        return text

    def source_of(self, handin: Handin) -> str:
        """Equal for the files of one sender, and for no others."""
        return handin.sender or handin.id

    def time_of(self, handin: Handin) -> str:
        return handin.time

    def own_path(self, handin: Handin) -> str:
        """The file's path as the student had it."""
        return handin.file.partition("/")[2]

    # Worksheets

    def is_worksheet(self, header: list[str], rows: list[list[str]], surely: bool = False) -> bool:
        """Without `surely`, the instructor has said that it is one."""
        return False

    def participants(self, table: Table) -> list[Row | None]:
        """For each row of a worksheet; None for one that is nobody's. Raises ValueError."""
        raise NotImplementedError

    def feedback_column(self, table: Table) -> int | None:
        return None

    # Grades out

    def is_its_gradebook(self, table: Table) -> bool:
        return False

    def grade_columns(self, table: Table) -> list[int]:
        """Those that take a grade."""
        return list(range(len(table.header)))

    def title_of(self, heading: str) -> str:
        """A column's heading without what the LMS adds to it."""
        return heading

    def possible(self, table: Table, column: int) -> float | None:
        """The column's points. Raises Refused if the LMS would not take numbers in it."""
        return None

    def with_column(self, table: Table, notebook: str) -> tuple[Table, int] | None:
        """The table with a new column, and its place. None if an upload cannot add one."""
        return inserted(table, len(table.header), notebook)

    def for_upload(self, table: Table) -> Table:
        return table

    def upload_notes(self, table: Table) -> list[str]:
        return []

    def new_gradebook(
        self, students: Sequence[Addressee], points: Mapping[str, float]
    ) -> NewGradebook:
        raise Refused(f"Download the gradebook from {self.title}, and pass it as --template.")

    # Feedback out

    def feedback_path(self, handin: Handin, student: str, page: str) -> str:
        """Where a page lies in the ZIP that answers this upload."""
        return f"{student}/{page}"


def inserted(table: Table, place: int, heading: str) -> tuple[Table, int]:
    header = [*table.header[:place], heading, *table.header[place:]]
    rows = [[*row[:place], "", *row[place:]] for row in table.rows]
    return replace(table, header=header, rows=rows), place

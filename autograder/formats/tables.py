"""CSV files as spreadsheets and LMSs save them, and CSV that a spreadsheet shows as text."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograder.formats.errors import Refused

MAX_TABLE_BYTES = 20 * 2**20
_TITLE_ROWS = 20
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d{1,2})?")
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "gb18030", "cp932", "cp949")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    """As wide as the header, or wider. Blank rows are dropped."""
    delimiter: str = ","
    encoding: str = "utf-8-sig"
    above: list[list[str]] = field(default_factory=list)
    """Title rows."""
    quoted: bool = False
    """Whether every cell is in quotes, as some systems want."""

    def column(self, names: Sequence[str]) -> int | None:
        return find_column(self.header, names)

    @property
    def decimal_comma(self) -> bool:
        numbers = "".join(
            cell for row in self.rows for cell in row if _NUMBER.fullmatch(cell.strip())
        )
        return "," in numbers or (self.delimiter == ";" and "." not in numbers)


def written(score: float | None, decimal_comma: bool = False) -> str:
    text = "" if score is None else f"{round(score, 2):g}"
    return text.replace(".", ",") if decimal_comma else text


def plain(text: str) -> str:
    """For comparing: the letters and digits, in lower case."""
    return "".join(c for c in unicodedata.normalize("NFKC", text).casefold() if c.isalnum())


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The position of the first of `names` that the header has."""
    positions = {plain(title): i for i, title in reversed(list(enumerate(header)))}
    return next((positions[plain(name)] for name in names if plain(name) in positions), None)


def number(text: str) -> float | None:
    text = unicodedata.normalize("NFKC", text).strip()
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def grouped_number(text: str) -> float | None:
    """As a heading has it, where a comma may group thousands."""
    return number(re.sub(r",(?=\d{3}\b)", "", text))


def read(
    path: Path,
    is_header: Callable[[list[str], list[list[str]]], bool],
    wanted: str,
    encoding: str | None = None,
    say: Callable[[str], None] = print,
) -> Table:
    """Find the delimiter and the first row for which `is_header(row, rows below)` holds."""
    text, used = _decode(path, encoding)
    text = text.replace("\0", "").lstrip("\ufeff")
    tables = []
    for delimiter in ",;\t|":
        spaced = f'{delimiter} "' in text  # typed by hand; otherwise spaces are kept as they are
        try:
            reader = csv.reader(
                io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=spaced
            )
            rows = [row for row in reader if "".join(row).strip()]
        except csv.Error as error:
            raise Refused(f"{path} is not a CSV file: {error}.") from None
        for i, header in enumerate(rows[:_TITLE_ROWS]):
            below = [row + [""] * (len(header) - len(row)) for row in rows[i + 1 :]]
            if is_header(header, below):
                body = [row for row in below if row != header]  # repeated where files were joined
                quoted = text.startswith('"') and f'"{delimiter}"' in text.partition("\n")[0]
                tables.append(Table(header, body, delimiter, used, rows[:i], quoted))
                break
    if not tables:
        raise Refused(f"{path} has no header row with {wanted}. It begins: {text[:80]!r}")
    if encoding is None and used.lower() not in _UNICODE:
        say(f"{path} is not Unicode, and was read as {used}. If names look wrong, pass --encoding.")
    return max(tables, key=lambda table: len(table.header))


def _decode(path: Path, encoding: str | None) -> tuple[str, str]:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise Refused(f"{path} is larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB.")
        data = path.read_bytes()
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Refused(f"{path} is a spreadsheet's own format. Save it as CSV.")
    import chardet  # slow to import, and most commands read no table

    encoding = (
        encoding
        or chardet.detect(
            data,
            max_bytes=MAX_TABLE_BYTES,
            include_encodings=_UNICODE + _CODE_PAGES,
            compat_names=False,
        )["encoding"]
    )
    try:
        return data.decode(str(encoding)), str(encoding)
    except (UnicodeError, LookupError) as error:
        raise Refused(
            f"{path} cannot be read as text ({error}). Save it as CSV UTF-8, or pass --encoding."
        ) from None


def as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and cell.strip() != "-" and number(cell) is None else cell


def to_bytes(table: Table) -> bytes:
    """Cells are written as they are: whoever puts a user's text in one passes it through `as_text`."""
    out = io.StringIO()
    writer = csv.writer(
        out, delimiter=table.delimiter, quoting=csv.QUOTE_ALL if table.quoted else csv.QUOTE_MINIMAL
    )
    writer.writerows((*table.above, table.header, *table.rows))
    # ASCII is a guess that fits a file with no other letters, and UTF-8 writes those the same way.
    encoding = "utf-8" if table.encoding.lower() == "ascii" else table.encoding
    try:
        return out.getvalue().encode(encoding)
    except UnicodeEncodeError as error:
        raise Refused(
            f"The template's encoding, {encoding}, cannot hold {error.object[error.start]!r}. "
            "Save the template as CSV UTF-8."
        ) from None

"""Read an .ipynb file, however it was saved, into a list of cells."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MAX_NOTEBOOK_BYTES = 50 * 2**20
MAX_CELLS = 2000
MAX_CODE_CHARS = 1_000_000

_OTHER_FORMATS = {
    b"%PDF": "a PDF",
    b"PK\x03\x04": "a ZIP archive or an Office document",
    b"<!doctype html": "an HTML page",
    b"<html": "an HTML page",
}


Document = dict[str, Any]
"""A whole notebook, as its JSON has it."""


class Unreadable(Exception):
    """The file is not a notebook that can be used. The text completes "The file ..."."""


@dataclass(frozen=True)
class Cell:
    kind: str
    source: str
    id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    outputs: tuple[dict[str, Any], ...] = field(default=(), compare=False, repr=False)
    """The outputs and pasted pictures, as the file has them. They are not validated."""

    @property
    def nbgrader(self) -> dict[str, Any]:
        return mapping(self.metadata.get("nbgrader"))

    @property
    def settings(self) -> dict[str, Any]:
        """The course's own metadata."""
        return mapping(self.metadata.get("flashcourse"))

    @property
    def name(self) -> str:
        """nbgrader's id for the cell or, where an editor has dropped that, the cell's own."""
        return str(self.nbgrader.get("grade_id") or self.id)


def mapping(value: object) -> dict[str, Any]:
    """A value from a file that should be a JSON object. Empty if it is anything else."""
    return value if isinstance(value, dict) else {}


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_NOTEBOOK_BYTES:
        raise Unreadable(
            f"is larger than the limit of {MAX_NOTEBOOK_BYTES // 2**20} MiB; "
            "clear its outputs and save it again"
        )


def _read(path: Path) -> bytes:
    try:
        check_size(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from error


def read_cells(path: Path) -> list[Cell]:
    return parse_cells(_read(path))


def read_document(path: Path) -> Document:
    """For a notebook that will be written again, so no character of it may be lost."""
    data = _read(path)
    document = mapping(_parse_json(data))
    cells_of(document)
    try:
        data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise Unreadable("is not saved as UTF-8, which Jupyter needs") from None
    return document


def parse_cells(data: bytes) -> list[Cell]:
    check_size(len(data))
    return cells_of(mapping(_parse_json(data)))


def cells_of(document: Document) -> list[Cell]:
    """Only what grading needs must be well formed."""
    cells = document.get("cells")
    if not isinstance(cells, list) or not all(isinstance(cell, dict) for cell in cells):
        raise Unreadable("is JSON, but not a Jupyter notebook in format 4")
    if len(cells) > MAX_CELLS:
        raise Unreadable(f"has {len(cells)} cells, over the limit of {MAX_CELLS}")
    parsed = [_cell(cell) for cell in cells]
    if sum(len(cell.source) for cell in parsed if cell.kind == "code") > MAX_CODE_CHARS:
        raise Unreadable(f"has more code than the limit of {MAX_CODE_CHARS:,} characters")
    return parsed


def _parse_json(data: bytes) -> object:
    head = data[:64].lstrip().lower()
    if not data.strip():
        raise Unreadable("is empty")
    for signature, name in _OTHER_FORMATS.items():
        if head.startswith(signature.lower()):
            raise Unreadable(f"is {name}, not a notebook")
    # An editor that saved in a local code page spoils only comments and strings.
    text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        return json.loads(text, strict=False)
    except RecursionError:
        raise Unreadable("is nested too deeply to be a notebook") from None
    except ValueError as error:
        if not text.lstrip().startswith("{"):
            raise Unreadable("is not a notebook: it is not JSON") from None
        if "\n<<<<<<< " in text:
            raise Unreadable("is not valid JSON: it holds an unresolved merge conflict") from None
        raise Unreadable(f"is truncated or damaged: it is not valid JSON ({error})") from None


def _cell(raw: dict[str, Any]) -> Cell:
    source = raw.get("source") or ""
    text = "".join(map(str, source)) if isinstance(source, list) else str(source)
    # A lone surrogate is legal in JSON, but cannot be compiled or written to a page.
    text = text.encode(errors="replace").decode().replace("\r\n", "\n").lstrip("\ufeff")
    metadata = mapping(raw.get("metadata"))
    cell_id = raw.get("id") or metadata.get("id") or ""
    outputs = raw["outputs"] if isinstance(raw.get("outputs"), list) else []
    pasted = [{"data": data} for data in mapping(raw.get("attachments")).values()]
    shown = tuple(map(mapping, (*outputs, *pasted)))
    return Cell(str(raw.get("cell_type")), text, str(cell_id), metadata, shown)

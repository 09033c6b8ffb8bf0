"""A course folder's files: written whole, removed with their empty folders, and sealed by a digest."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from flashcourse.core.files import write as write

_SEAL = b', "seal": "'


def remove(path: Path, top: Path) -> None:
    """Delete a file, and the folders below `top` that this leaves empty."""
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for folder in path.relative_to(top).parents[:-1]:
            (top / folder).rmdir()


def digest(content: object) -> str:
    """Of bytes, or of plain data by its `repr`."""
    data = content if isinstance(content, bytes) else repr(content).encode(errors="replace")
    return hashlib.sha256(data).hexdigest()


def stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def stamp_of(path: Path | str) -> str:
    """Changes when the file does, and is empty if there is none."""
    try:
        return stamp(os.stat(path))  # noqa: PTH116  (called for every file of a term)
    except OSError:
        return ""


def save_cache(path: Path, document: dict[str, Any]) -> None:
    """JSON whose last field is a digest of the rest, so that any damage shows."""
    body = json.dumps(document, default=vars).encode()[:-1]
    write(path, body + _SEAL + digest(body).encode() + b'"}', durable=False)


def is_sealed(data: bytes) -> bool:
    body, _, seal = data.rpartition(_SEAL)
    return seal == digest(body).encode() + b'"}'


def load_cache(path: Path) -> dict[str, Any]:
    """Empty if the file is lost or damaged."""
    with contextlib.suppress(OSError, ValueError):
        if is_sealed(data := path.read_bytes()):
            return dict(json.loads(data))
    return {}

"""The record's JSON files. Unlike a cache, one that is damaged stops the command."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from autograder.formats import storage
from autograder.formats.errors import Refused

FOLDER = "record"
FORMAT = 2

T = TypeVar("T")


def save(path: Path, **fields: object) -> None:
    storage.write(path, json.dumps({"format": FORMAT, **fields}, default=vars))


def load(path: Path, build: Callable[[dict[str, Any]], T]) -> T:
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("format") > FORMAT:
            raise Refused(f"{path} was written by a newer FlashCourse. Upgrade to read it.")
        return build(fields)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        raise lost(path) from None


def lost(path: Path) -> Refused:
    return Refused(f"{path} is lost or damaged, and grades depend on it. Restore it from a backup.")


def format_of(path: Path) -> int:
    return int(json.loads(path.read_bytes())["format"])


def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }

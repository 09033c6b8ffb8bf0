"""What the tests found, cached as COURSE/results/<student>/<notebook>.json."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autograder.course.documents import with_tuples
from autograder.formats import storage
from autograder.formats.errors import Refused
from autograder.formats.words import inert
from flashcourse.core.verdict import State, Verdict
from flashcourse.notebook.picking import Piece
from flashcourse.running.marking import Mark

FORMAT = 4
_FIRST_SEALED = 3
UNKNOWN_NOTEBOOK = "unknown"


@dataclass(frozen=True)
class Result:
    student: str
    notebook: str | None
    name: str = ""
    lms_id: str = ""
    file: str = ""
    timestamp: str | None = None
    """When it was handed in: ISO 8601, in UTC."""
    flagged_late: bool = False
    secret: str = ""
    """By which nbgrader's exchange returns feedback to the sender alone."""
    notes: tuple[str, ...] = ()
    """From intake. These are not repairs."""
    problem: str = ""
    """Why it needs attention."""
    repairs: tuple[str, ...] = ()
    tests: tuple[Mark, ...] = ()
    code: tuple[Piece, ...] = ()
    digest: str = ""
    """Of all that the marks depend on. Work whose digest is unchanged is not run again."""
    isolated: bool = False
    others: tuple["Result", ...] = ()
    """For the student's attempts that do not count, where they had to be run to know that."""


def path_of(root: Path, student: str, notebook: str | None) -> Path:
    return root / "results" / inert(student) / f"{notebook or UNKNOWN_NOTEBOOK}.json"


def save(root: Path, result: Result) -> None:
    path = path_of(root, result.student, result.notebook)
    storage.save_cache(path, {"format": FORMAT, **_fields(result)})


def _fields(result: Result) -> dict[str, Any]:
    tests = [
        {name: v.json() if isinstance(v, Verdict) else v for name, v in vars(mark).items()}
        for mark in result.tests
    ]
    return vars(result) | {"tests": tests, "others": [_fields(other) for other in result.others]}


def load(path: Path) -> Result | None:
    """None for a file that is missing or damaged: grading again makes it anew."""
    try:
        fields = json.loads(data := path.read_bytes())
        version, _ = fields.pop("format"), fields.pop("seal", None)
        if version > FORMAT:
            raise Refused(f"{path} was written by a newer FlashCourse. Upgrade to read it.")
        if version >= _FIRST_SEALED and not storage.is_sealed(data):
            return None
        # The marks of an earlier format are never reused: they may show hidden inputs.
        return _result(fields if version == FORMAT else fields | {"digest": "", "others": ()})
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _mark(fields: dict[str, Any]) -> Mark:
    if "verdict" in fields:
        names = ("verdict", "for_student")
        fields |= {name: Verdict.from_json(fields[name]) for name in names if fields.get(name)}
        return Mark(**fields)
    state = State.PASSED if fields["score"] else State.FAILED
    verdict = Verdict(state, fields["exercise"], state.value, evidence=fields["message"])
    return Mark(fields["id"], fields["max_score"], verdict)


def _result(fields: dict[str, Any]) -> Result:
    fields["tests"] = [_mark(mark) for mark in fields["tests"]]
    fields["code"] = [Piece(**with_tuples(piece)) for piece in fields["code"]]
    fields["others"] = [_result(other) for other in fields.get("others", ())]
    return Result(**with_tuples(fields))


def need_a_record(root: Path) -> bool:
    """Whether they come from a release that kept one."""
    return any(storage.is_sealed(path.read_bytes()) for path in (root / "results").glob("*/*.json"))


def load_all(root: Path) -> Iterator[Result]:
    return filter(None, map(load, (root / "results").glob("*/*.json")))

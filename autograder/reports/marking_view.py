"""What a marker sees of one submission. A student's outputs become plain text or bitmaps."""

import base64
import contextlib
import mimetypes
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Literal

from autograder.course.received import Handin, Received
from autograder.formats.files import PAGES
from autograder.formats.words import inert
from autograder.grading import document_text, written
from autograder.grading.grades import Grade
from autograder.grading.term import Term
from autograder.lms import systems
from autograder.reports import notes
from flashcourse.notebook.assignment import without_secrets
from flashcourse.notebook.reading import Cell, parse_cells

MAX_OUTPUT_CHARS = 10_000
MAX_OUTPUTS = 20
MAX_SWEEP_BYTES = 2**20
MAX_PICTURE_BYTES = 2 * 2**20
_BITMAPS = ("image/png", "image/jpeg")
_COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


@dataclass(frozen=True)
class Shown:
    kind: str
    """"stdout", "stderr", or a bitmap's media type."""
    content: str
    """Text, or base64."""


@dataclass(frozen=True)
class Block:
    kind: Literal["question", "text", "note", "enclosure", "code"]
    """The instructor's Markdown, the student's, the grader's plain words, a document, or code."""
    text: str
    outputs: Sequence[Shown] = ()
    flags: dict[str, Any] = field(default_factory=dict)
    """nbgrader's, from the source notebook."""
    for_markers: bool = False
    """Students must not see it."""


def blocks(term: Term, grade: Grade, alias: str = "") -> list[Block]:
    """The course's graded cells in their order, with the student's own in between.

    With an `alias`, the grader's notes and the names of files are left out: they tell whose it is.
    """
    received, source = term.record.received, term.course.sources[grade.notebook]
    cells = [] if grade.attempt.problem else parse_cells(received.read(grade.attempt.shown.body))
    questions = {question.id: question for question in grade.assignment.questions}
    answers = {
        name: written.answer(q, cells, source) for name, q in questions.items() if not q.is_task
    }
    added = _added(cells, source, grade, [cell for answer in answers.values() for cell in answer])
    marks = {mark.id: mark for mark in grade.result.tests}
    code = {name: piece for piece in grade.result.code for name in piece.graded}
    theirs = {cell.name: cell for cell in cells}
    found = [Block("note", "\n".join([notes.arithmetic(grade), *notes.for_student(grade)]))]
    found = [] if alias else found
    found += [_sweep(received, handin, alias) for handin in grade.submission.sweeps]
    found += added[""]
    for cell in (cell for cell in source if cell.nbgrader):
        name, flags, text = cell.name, cell.nbgrader, without_secrets(cell.source)
        kind: Literal["text", "code"] = "code" if cell.kind == "code" else "text"
        if name in answers:
            text = "\n\n".join(
                part.source if kind == "code" else _as_markdown(part) for part in answers[name]
            )
            found.append(Block("question", without_secrets(questions[name].prompt)))
            found += _scheme(term, grade, name)
            found.append(Block(kind, text, _outputs(answers[name]), flags))
            found += [_enclosure(received, grade, h, alias) for h in grade.attempt.shown.enclosures]
        elif flags.get("solution"):
            own = cells[code[name].number - 1] if name in code else theirs.get(name, Cell("", ""))
            found.append(
                Block(kind, code[name].text if name in code else own.source, _outputs([own]), flags)
            )
        elif mark := marks.get(name):
            found.append(
                Block(
                    "code",
                    text,
                    [Shown("stdout" if mark.passed else "stderr", str(mark.public))],
                    flags,
                )
            )
            if mark.for_student and not mark.passed:
                found.append(Block("note", f"For markers only: {mark.message}", for_markers=True))
        else:
            found.append(Block("code" if cell.kind == "code" else "question", text, (), flags))
            found += _scheme(term, grade, name) if name in questions else []
        found += added[name]
    return found


def _scheme(term: Term, grade: Grade, cell: str) -> list[Block]:
    scheme = term.policies.scheme(grade.notebook, cell)
    return [Block("question", f"**Mark scheme**\n\n{scheme}", for_markers=True)] if scheme else []


def _nameless(handin: Handin) -> str:
    suffix = PurePosixPath(handin.file).suffix
    return f"file{suffix}" if re.fullmatch(r"\.\w{1,5}", suffix) else "file"


def enclosure_path(grade: Grade, handin: Handin, alias: str = "") -> str:
    """Of its copy, in the folder that goes with a marking sheet. A page is copied as plain text."""
    name = _nameless(handin) if alias else inert(PurePosixPath(handin.file).name)[-60:]
    if name.lower().endswith(PAGES):
        name += ".txt"
    return f"{alias or inert(grade.student)}/{handin.id}_{name}"


def _enclosure(received: Received, grade: Grade, handin: Handin, alias: str) -> Block:
    kind, data = mimetypes.guess_type(handin.file)[0] or "", received.read(handin)
    name = _nameless(handin) if alias else PurePosixPath(systems.of(handin).own_path(handin)).name
    text = f"{name} was handed in for this notebook, and may hold this answer."
    if kind in _BITMAPS and len(data) <= MAX_PICTURE_BYTES:
        return Block("enclosure", text, [Shown(kind, base64.b64encode(data).decode())])
    words = document_text.text_of(handin, data)
    if words is None or len(words) > MAX_OUTPUT_CHARS:
        path = enclosure_path(grade, handin, alias)
        text += f" With a marking sheet comes a folder of files. This is {path}."
    return Block("enclosure", text, [Shown("stdout", _plain(words))] if words else ())


def _as_markdown(cell: Cell) -> str:
    if cell.kind != "code":
        return cell.source
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", cell.source))])
    return f"{fence}python\n{cell.source}\n{fence}"


def _added(
    cells: Sequence[Cell], source: Sequence[Cell], grade: Grade, shown: Sequence[Cell]
) -> dict[str, list[Block]]:
    """The student's prose, their other code, and demos that drew something: by the cell above."""
    ours = {cell.name for cell in source if cell.nbgrader}
    prose = {id(cell) for cell in written.own_prose(cells, source)}
    graded = {piece.number: bool(piece.graded) for piece in grade.result.code}
    added, above = defaultdict(list), ""
    for number, cell in enumerate(cells, start=1):
        if cell.name in ours:
            above = cell.name
        elif graded.get(number) or cell in shown:
            continue
        elif id(cell) in prose:
            added[above].append(Block("text", cell.source, _outputs([cell])))
        elif cell.kind == "code" and (number in graded or cell.outputs):
            added[above].append(Block("code", cell.source, _outputs([cell])))
    return added


def _outputs(cells: Sequence[Cell]) -> list[Shown]:
    return [
        output for cell in cells for raw in cell.outputs[:MAX_OUTPUTS] for output in _output(raw)
    ]


def _output(raw: dict[str, Any]) -> Iterator[Shown]:
    data = raw["data"] if isinstance(raw.get("data"), dict) else {}
    for kind in _BITMAPS:
        with contextlib.suppress(KeyError, ValueError):
            yield Shown(kind, base64.b64encode(base64.b64decode(_joined(data[kind]))).decode())
            return
    if "ename" in raw:
        yield Shown("stderr", _plain(f"{raw['ename']}: {raw.get('evalue')}"))
    elif text := raw.get("text") or data.get("text/plain"):
        yield Shown("stdout", _plain(_joined(text)))
    elif data:
        yield Shown("stdout", "(An output that is neither text nor a bitmap is left out.)")


def _joined(value: object) -> str:
    return "".join(map(str, value)) if isinstance(value, list) else str(value)


def _plain(text: str) -> str:
    text = _COLOURS.sub("", text).encode(errors="replace").decode()
    return (
        text
        if len(text) <= MAX_OUTPUT_CHARS
        else f"{text[:MAX_OUTPUT_CHARS]}\n(The rest is left out.)"
    )


def _sweep(received: Received, handin: Handin, alias: str) -> Block:
    from flashcourse.lab import results, table  # these bring torch

    path, name = received.path_of(handin.digest), "sweep.json" if alias else handin.file
    try:
        if path.stat().st_size > MAX_SWEEP_BYTES:
            raise ValueError("it is too large")
        text = table.text(results.load(path))
    except Exception:  # the file is the student's, and may hold anything
        return Block("note", f"{name} was handed in, but does not hold a sweep's results.")
    heading = f"# {name}, as the student handed it in. Its figures are not checked."
    return Block("code", _plain(heading), [Shown("stdout", _plain(text))])

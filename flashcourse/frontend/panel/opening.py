"""The site's "Open notebook": all that a reader has typed into a file, sorted for a page to keep."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from flashcourse.core import paths
from flashcourse.notebook import dependence, folds, matching, replies, stamps, syntax
from flashcourse.notebook.assignment import DEMO_LINE, GIVEN_PREFIX, Assignment, released
from flashcourse.notebook.matching import Match
from flashcourse.notebook.picking import pick, recognise
from flashcourse.notebook.reading import Cell, Document, mapping, parse_cells, read_cells


def _todays(lesson: str, document: Document) -> list[Cell]:
    """In the file's language. The site keeps a folder of notebooks for each."""
    language = stamps.settings(document).get("language")
    editions = paths.NOTEBOOKS.glob(f"*/{lesson}.ipynb")
    english = paths.NOTEBOOKS / f"{lesson}.ipynb"
    return read_cells(next((file for file in editions if file.parent.name == language), english))


def _code(
    cells: list[Cell], matches: list[Match], assignment: Assignment, written: set[str]
) -> dict[str, str]:
    """A page has no other cells that run, so a helper joins the first answer that needs it."""
    work, answers = pick(cells, assignment), {}
    theirs = {p for p in work.pieces if not matches[p.number - 1].is_ours}
    left = {p for p in theirs if not p.graded and cells[p.number - 1].name not in written}
    # Another try at an exercise must not take the place of the one that counts.
    left -= {p for p in left if syntax.defined_names(p.python) & assignment.exercises.keys()}
    for name, exercise in assignment.exercises.items():
        needed = dependence.needed(exercise, work, assignment.given.values())
        own = [piece for piece in needed if name in piece.graded or piece in left]
        if any(name in piece.graded and piece in theirs for piece in own):
            answers[name] = "\n\n\n".join(piece.text for piece in own)
            left -= set(own)
    return answers


def _in_words(cell: Cell) -> str:
    """The guess or the quiz reply that a cell's metadata holds, under its question."""
    stored, quiz = replies.of(cell), folds.quiz_in(cell)
    given = mapping(stored.get("reply")).get("given") or stored.get("guess")
    if isinstance(given, list) and quiz:
        given = "; ".join(option.label for i, option in enumerate(quiz.options) if i in given)
    return f"> {replies.question_in(cell)}\n\n{given}" if given else ""


def _reply(cell: Cell, todays: Cell | None) -> object:
    """As today's question would store it. None if that cannot take it."""
    stored = replies.carried(cell, todays) if todays else None
    match stored:
        case {"guess": str(guess)}:
            return guess
        case {"reply": {"given": str() | list() as given} as reply}:
            return {"given": given, "rightAtFirst": reply.get("rightAtFirst") is True}
    return None


def _earlier_versions(cell: Cell) -> Iterator[str]:
    kept = mapping(cell.settings.get("kept"))
    older = kept["older"] if isinstance(kept.get("older"), list) else []
    return (each for each in (kept.get("beforeReset"), *older) if isinstance(each, str))


def _note(cell: Cell, after: str) -> dict[str, str]:
    """Code becomes a demo. The page does not run it, so the grader must not either."""
    kind = cell.kind if cell.kind in ("code", "markdown") else "raw"
    needs_a_heading = kind == "code" and not syntax.is_demo(cell.source)
    source = f"{DEMO_LINE}\n{cell.source}" if needs_a_heading else cell.source
    return {"after": after, "kind": kind, "source": source}


def _is_among(cell: Cell, answers: Sequence[str]) -> bool:
    return cell.kind == "code" and any(f"\n{cell.source}\n" in f"\n{each}\n" for each in answers)


def read(file: bytes) -> dict[str, Any]:
    """`Read` in web/src/site/types.ts describes the result. Raises Unreadable."""
    cells = parse_cells(file)
    document = json.loads(file.decode(json.detect_encoding(file), "replace"), strict=False)
    assignment = recognise(cells, released())
    today = _todays(assignment.name, document)
    stamp = stamps.read(document) or stamps.likeliest(
        assignment.name, cells, [stamps.of_cells(today)]
    )
    matches = matching.match(cells, stamp, today)
    tested = {test.exercise for test in assignment.tests}
    written = {cell.name for cell in today if cell.nbgrader.get("solution")} - tested
    answers = _code(cells, matches, assignment, written)
    code = list(answers.values())
    notes, given, panels, after = [], [], {}, today[0].id
    for cell, found in zip(cells, matches, strict=True):
        todays = None if found.place is None else today[found.place]
        after = todays.id if todays else after
        is_for_colab = cell.source.startswith(GIVEN_PREFIX) and "hosted.welcome(" in cell.source
        if cell.source.strip() and not (found.is_ours or is_for_colab or _is_among(cell, code)):
            if todays and todays.name in written:
                answers[todays.name] = cell.source
            else:
                notes.append(_note(cell, after))
        if words := _in_words(cell):
            note = _note(Cell("markdown", words), after)
            given.append({"cell": found.place, "value": _reply(cell, todays), "note": note})
        versions = list(_earlier_versions(cell))
        if todays and (name := assignment.exercise_of(todays.name)) in assignment.exercises:
            hints = mapping(cell.settings.get("kept")).get("hints")
            if versions or isinstance(hints, int):
                panels[name] = {
                    "versions": versions,
                    "hints": hints if isinstance(hints, int) else 0,
                }
        else:
            notes += [_note(Cell("code", version), after) for version in versions]
    lesson = assignment.name
    return {
        "lesson": lesson,
        "answers": answers,
        "panels": panels,
        "replies": given,
        "notes": notes,
    }

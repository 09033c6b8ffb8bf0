"""Which messages, comments and labels of plots a student of a lesson can meet."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from autograder.publish import phrases
from flashcourse import published
from flashcourse.core import paths
from flashcourse.frontend.languages.entries import MESSAGE, PLOT
from flashcourse.notebook import comments, syntax
from flashcourse.notebook.assignment import without_solutions
from flashcourse.notebook.reading import Cell

Entry = tuple[str, str | None, str]
"""The English, its context, and the file that it comes from."""

_ROOT = paths.PACKAGE.parent
_IN_EVERY_LESSON = (
    *(f"flashcourse/core/{n}.py" for n in ("attempt", "calls", "checking", "results", "verdict")),
    *(f"flashcourse/notebook/{n}.py" for n in ("explanations", "picking")),
    *(f"flashcourse/running/{n}.py" for n in ("hidden", "meter", "process", "student", "withheld")),
    *("flashcourse/lesson/*.py", "flashcourse/debug/*.py"),
    *("flashcourse/frontend/panel/browser.py", "autograder/reports/notes.py"),
)
_UNITS = ("day", "hour", "minute", "second")
_LENGTHS = [length for unit in _UNITS for length in (f"1 {unit}", f"{{count}} {unit}s")]
# What reading the source cannot find: single words, and text that is cut, computed or read from data.
_UNSEEN = {
    MESSAGE: (
        *(
            "passed",
            "twice",
            "yours",
            "expected",
            "difference",
            "GPT-2 layer {layer}",
            "head {head}",
        ),
        *("it raised {kind}", "it raised {kind}: {text}"),
        *("To be marked.", "Not marked.", "Marked by hand.", "Left blank."),
        *("Still to be marked: {unmarked}.", "The quiz is still to be marked.", "late by {length}"),
        *(f"{length} {{rest}}" for length in _LENGTHS[:-2]),
        *_LENGTHS,
    ),
    PLOT: (
        *("blocked", "computed", "flash", "masked", "matmul", "memory", "naive", "once", "plain"),
        *("random", "recomputing", "score", "scores", "skipped", "standard"),
        *("memory-bound", "compute-bound", "layer {layer}", "head {head}", "one core of this CPU"),
        *(f"{{size}} {unit}" for unit in ("B", "kB", "MB", "GB", "TB")),
    ),
}
# Text in those files that reads like a message, but is compared with, or is not for a student.
_NOT_SHOWN = re.compile(
    r"changed input|the form of the result|second output|number of gradients|invalid gradient|, and"
    r"|.*(CUDA|NVIDIA).*|raise NotImplementedError|The notebook \{error\}\.|.*\{to_be_marked\}.*"
    r"|\(vectorized\)|run \{runs\}"
)
_FOR_INSTRUCTORS = ("arithmetic",)
_QUOTED = re.compile(r'published\.quoted\("(\w+)"\)')
_MODULE = re.compile(r"\b((?:checks|plots)\.\w+)\.")


@functools.cache
def _tree(file: Path) -> ast.Module:
    tree = ast.parse(file.read_bytes())
    tree.body = [node for node in tree.body if getattr(node, "name", "") not in _FOR_INSTRUCTORS]
    return tree


def _of_file(file: Path) -> Iterator[Entry]:
    context = PLOT if file.parent.name == "plots" else MESSAGE
    for english in phrases.of_code(_tree(file), by_line=context == MESSAGE):
        if not _NOT_SHOWN.fullmatch(english):
            yield english, context, file.relative_to(_ROOT).as_posix()


def in_every_lesson() -> Iterator[Entry]:
    for file in (file for pattern in _IN_EVERY_LESSON for file in sorted(_ROOT.glob(pattern))):
        yield from _of_file(file)
    for context, words in _UNSEEN.items():
        yield from ((english, context, "autograder/publish/shown_text.py") for english in words)


def _with_imports(modules: Iterable[str]) -> list[Path]:
    """The files of these modules, and of the checks, rules and plots that they import."""
    found, pending = set[Path](), list(modules)
    while pending:
        name = pending.pop()
        path = _ROOT.joinpath(*name.split("."))
        if not re.match(r"flashcourse\.(checks|judging|plots|probes)\.", name):
            continue
        for file in {
            f for f in (path.with_suffix(".py"), path / "__init__.py") if f.exists()
        } - found:
            found.add(file)
            for node in ast.walk(_tree(file)):
                if isinstance(node, ast.ImportFrom) and node.module:
                    pending += [node.module, *(f"{node.module}.{each.name}" for each in node.names)]
    return sorted(found)


def _of_cell(cell: Cell) -> Iterator[tuple[str, str]]:
    if cell.nbgrader.get("solution") and not cell.nbgrader.get("grade"):
        found: list[str] = []
        comments.rewrite(without_solutions(cell.source), found.append)
        yield from ((english, MESSAGE) for words in found for english in phrases.of_text(words))
    elif syntax.is_demo(cell.source) and "plots." in cell.source:
        tree = syntax.parse(cell.source.lstrip().partition("\n")[2])
        drawn = (node for node in (tree.body if tree else ()) if "print(" not in ast.unparse(node))
        yield from ((english, PLOT) for node in drawn for english in phrases.of_code(node, False))
        for quoted in map(published.quoted, _QUOTED.findall(cell.source)):
            yield from ((words, PLOT) for words in quoted.values() if isinstance(words, str))


def of_lesson(cells: Sequence[Cell], file: str) -> Iterator[Entry]:
    code = [cell for cell in cells if cell.kind == "code"]
    for cell in code:
        yield from ((english, context, file) for english, context in _of_cell(cell))
    named = (f"flashcourse.{name}" for cell in code for name in _MODULE.findall(cell.source))
    for module in _with_imports(named):
        yield from _of_file(module)

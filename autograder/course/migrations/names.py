"""Give the code in a course folder today's names for the modules of ours that have moved."""

import contextlib
import copy
import re
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from autograder.course import config, folder, lessons
from autograder.course.folder import Course
from autograder.formats import storage
from autograder.formats.words import Say
from flashcourse.notebook import renames
from flashcourse.notebook.reading import Unreadable, read_cells

_USES_THE_COURSE = re.compile(r"\bflashcourse\.\w|\bfrom flashcourse import\b")


def open_course(root: Path, say: Say) -> Course:
    """Open a course for a command, after rewriting what would no longer run."""
    if (root / config.FILE).is_file():
        for module in root.glob("*.py"):  # the settings, and the plug-ins that they import
            _rewrite_module(root, module, say)
    course = folder.open_course(root)
    for name in course.source_names():
        for module in course.source_file(name).parent.rglob("*.py"):
            _rewrite_module(course.root, module, say)
        if has_old_names(course.source_file(name)):
            with course.locked(say):
                _rewrite_source(course, name, say)
    return course


def has_old_names(notebook: Path) -> bool:
    """False for a file that cannot be read, which is left for the command to report."""
    with contextlib.suppress(Unreadable):
        code = (cell.source for cell in read_cells(notebook) if cell.kind == "code")
        return any(renames.rewrite(source) != source for source in code)
    return False


def _rewrite_module(root: Path, file: Path, say: Say) -> None:
    # Latin-1 gives back the same bytes, whatever the file's encoding is.
    code = file.read_bytes().decode("latin-1") if file.is_file() else ""
    if _USES_THE_COURSE.search(code) and (new := renames.rewrite(code)) != code:
        _replace(root, file, new.encode("latin-1"), say)


def _rewrite_source(course: Course, name: str, say: Say) -> None:
    file = course.source_file(name)
    try:
        old = nbformat.read(file, 4)
    except (ValueError, AttributeError, AssertionError, nbformat.ValidationError):
        return  # as in has_old_names
    new = copy.deepcopy(old)
    for cell in new.cells:
        if cell.cell_type == "code":
            cell.source = renames.rewrite(cell.source)
    if new != old:  # another command may have done it while this one waited for the lock
        bases = lessons.Bases(course.root)
        bases.note({name: _with_new_names(bases.of(name, old), old, new)})
        _replace(course.root, file, f"{nbformat.writes(new)}\n".encode(), say)


def _with_new_names(base: lessons.Outline, old: NotebookNode, new: NotebookNode) -> lessons.Outline:
    """Without this, `init --update` would take a rewritten cell for the instructor's own."""
    cells = {
        (lessons.key_of(before), lessons.summary(before).text): after
        for before, after in zip(old.cells, new.cells, strict=True)
    }
    outline = {}
    for key, summary in base.items():
        if cell := cells.get((key, summary.text)):
            outline[lessons.key_of(cell)] = summary._replace(text=lessons.summary(cell).text)
        else:
            outline[key] = summary
    return outline


def _replace(root: Path, file: Path, content: bytes, say: Say) -> None:
    old = folder.shelve(root, file)
    storage.write(file, content)
    say(
        f"{file} named modules that have moved, and now has their new names. The old file is {old}."
    )

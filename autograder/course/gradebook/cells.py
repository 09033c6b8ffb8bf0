"""Keep the gradebook's cells in step with the source notebooks, and release those to students."""

import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from nbgrader import api
from nbgrader.converters import GenerateAssignment, NbGraderException
from nbgrader.coursedir import CourseDirectory

from autograder.course.folder import Course
from autograder.course.gradebook.book import Book
from autograder.course.migrations.names import has_old_names
from autograder.formats import storage
from autograder.formats.errors import Refused


def release(course: Course, name: str) -> None:
    """The notebook is made elsewhere, and put in place only if that works.

    nbgrader deletes the last release first, and takes brackets in a folder's name for a pattern.
    """
    with tempfile.TemporaryDirectory() as scratch:
        layout = CourseDirectory(config=course.config)
        layout.root, layout.assignment_id, layout.db_url = scratch, name, course.layout.db_url
        source, made = (Path(scratch, course.relative(s, ".", name)) for s in ("source", "release"))
        shutil.copytree(course.folder("source", ".", name), source)
        converter = GenerateAssignment(coursedir=layout, config=course.config)
        converter.log = logging.getLogger(__name__)
        converter.log.setLevel(logging.ERROR)  # it warns of each assignment that it adds
        try:
            converter.start()
        except NbGraderException as error:
            raise Refused(f"nbgrader could not release {name}: {error}") from None
        target = course.folder("release", ".", name)
        files = {file.relative_to(made) for file in made.rglob("*") if file.is_file()}
        for file in files:
            storage.write(target / file, (made / file).read_bytes())
    for old in [file for file in target.rglob("*") if file.is_file()]:
        if old.relative_to(target) not in files:
            storage.remove(old, target)


def align(course: Course, book: Book, say: Callable[[str], None]) -> None:
    """Submissions are kept. What people typed must be on record already, since rows may go."""
    changed = False
    for name in course.sources:
        if name not in book.sheets:
            release(course, name)
            changed = True
        else:
            changed |= _align(course, book.gradebook, name, say)
            if has_old_names(course.folder("release", ".", name) / f"{name}.ipynb"):
                changed |= _release_with_new_names(course, name, say)
    if changed:
        book.read()


def _release_with_new_names(course: Course, name: str, say: Callable[[str], None]) -> bool:
    """A source notebook that cannot be released can still be graded, so this does not stop a command."""
    try:
        release(course, name)
    except Refused as error:
        say(f"The released {name} names modules that have moved, and {error}")
        return False
    say(f"{name} is released again, with the new names of the modules that have moved.")
    return True


def _align(course: Course, book: api.Gradebook, name: str, say: Callable[[str], None]) -> bool:
    notebook, cells = book.find_notebook(name, name), course.sources[name]
    changed = False
    for kind, rows, flags in (
        (api.GradeCell, notebook.grade_cells, ["grade"]),
        (api.TaskCell, notebook.task_cells, ["task"]),
        (api.SolutionCell, notebook.solution_cells, ["solution"]),
        (api.SourceCell, list(notebook.source_cells), ["grade", "solution", "locked", "task"]),
    ):
        wanted = {cell.name: cell for cell in cells if any(map(cell.nbgrader.get, flags))}
        known = {row.name: row for row in rows}
        changed |= wanted.keys() != known.keys()
        for row in (known[gone] for gone in known.keys() - wanted.keys()):
            grades, comments = (getattr(row, table, None) or [] for table in ("grades", "comments"))
            if any(grade.manual_score is not None for grade in grades):
                say(
                    f"The cell {row.name!r} is gone from {name}, but has manual scores. They stay on "
                    "record, and count again if it comes back."
                )
            for dead in (*grades, *comments, row):
                book.db.delete(dead)
        for cell in wanted.values():
            row = known.get(cell.name) or kind(name=cell.name, notebook=notebook)
            book.db.add(row)
            if kind is not api.SolutionCell:
                row.cell_type = cell.kind
            if kind in (api.GradeCell, api.TaskCell):
                changed |= row.max_score != (points := float(cell.nbgrader.get("points", 0)))
                row.max_score = points
    book.db.commit()
    return changed

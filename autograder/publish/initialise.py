"""Make a course folder, or bring one up to date with its source notebooks."""

from collections.abc import Sequence
from pathlib import Path

from nbformat import NotebookNode

from autograder.course import config
from autograder.course.folder import Course, choose
from autograder.course.gradebook import cells
from autograder.course.lessons import Bases, outline
from autograder.course.migrations.names import open_course
from autograder.formats import storage
from autograder.formats.words import Say
from autograder.grading.term import opened
from autograder.publish import editing, notebooks, updating


def initialise(root: Path, wanted: Sequence[str], update: bool, say: Say) -> Course:
    """Existing source notebooks are kept. With `update`, they take what has changed in the lessons.

    With none `wanted`, a new course gets every lesson, and an existing one gains none.
    """
    lessons = {lesson.stem: lesson for lesson in notebooks.lessons()}
    names = choose(wanted, lessons)
    if not (root / config.FILE).exists():
        root.mkdir(parents=True, exist_ok=True)
        if not any(root.iterdir()):
            root.chmod(0o700)  # it will hold the answers and the grades
        storage.write(root / config.FILE, config.NEW)
    course = open_course(root, say)
    with course.locked(say):
        present = {name: editing.read(course, name) for name in course.source_names()}
        names = [name for name in names if wanted or not present or name in present]
        installed = {name: notebooks.source_notebook(lessons[name]) for name in names}
        taken = {name: installed[name] for name in names if update or name not in present}
        bases = Bases(course.root)
        sources = present | taken
        for name in taken.keys() & present.keys():
            base = bases.of(name, present[name])
            sources[name] = updating.merged(name, base, present[name], taken[name], say)
        for name, source in sources.items():  # any refusal comes before the first write
            if name in present:
                editing.check(name, source)
        for name, source in sorted(sources.items()):
            _write_source(course, name, source, present.get(name), installed.get(name), say)
        bases.note({name: outline(lesson) for name, lesson in taken.items()})
        course.submitted.mkdir(exist_ok=True)
    release(course, course.source_names(), say)
    return course


def _write_source(
    course: Course,
    name: str,
    source: NotebookNode,
    old: NotebookNode | None,
    lesson: NotebookNode | None,
    say: Say,
) -> None:
    if old is None:
        storage.write(course.source_file(name), notebooks.to_text(source))
    elif source is not old and outline(source) != outline(old):
        say(f"{name}: updated, with your own changes kept.")
        editing.save(course, name, source, say)
    elif editing.print_points(old):
        say(f"{name}: the points that students read now match those that count.")
        editing.save(course, name, old, say)
    elif source is old and lesson and outline(old) != outline(lesson):
        say(f"{name}: the source notebook differs from the installed one, and is kept.")
    for remark in editing.loose_ends(name, source):
        say(remark)


def release(course: Course, names: Sequence[str], say: Say) -> None:
    """Write the students' copies of these notebooks, and give the gradebook their cells."""
    with opened(course, say) as record:
        known = set(record.book.sheets)
        record.term()  # which releases those that the gradebook lacks
        for name in known.intersection(names):
            cells.release(course, name)

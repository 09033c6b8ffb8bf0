"""The course's side of a notebook: its given code, its exercises and its tests."""

import functools
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from flashcourse.core import paths
from flashcourse.notebook.folds import hints_in
from flashcourse.notebook.reading import Cell, read_cells

DEFAULT_TEST_SECONDS = 60.0

# First lines that the build writes. They identify a cell after an editor has dropped its metadata.
DEMO_LINE = "%%demo"
GIVEN_PREFIX = "# Given:"
TEST_PREFIX = "# Check:"
DEBUG_PREFIX = "# Debug:"
STUB = "# TODO: replace this line and the next with your code\nraise NotImplementedError"

_SECRET = re.compile(
    r"^[^\n]*BEGIN (HIDDEN TESTS|MARK SCHEME).*?(END \1[^\n]*|\Z)", re.DOTALL | re.MULTILINE
)
_SOLUTION = re.compile(
    r"^([ \t]*)[^\n]*BEGIN SOLUTION.*?END SOLUTION[^\n]*", re.DOTALL | re.MULTILINE
)


@dataclass(frozen=True)
class Test:
    __test__ = False

    id: str
    exercise: str
    points: float
    source: str
    seconds: float = DEFAULT_TEST_SECONDS


@dataclass(frozen=True)
class Exercise:
    name: str
    """The name of the function that it asks for."""
    source: str
    """Its answer cell: the reference in a source notebook, and the starter in a released one."""
    hints: tuple[str, ...] = ()
    tests: tuple[Test, ...] = ()
    example: str = ""
    """What the Run button runs: a few lines that end in an expression."""

    @property
    def starter(self) -> str:
        return without_solutions(self.source)

    @property
    def points(self) -> float:
        return sum(test.points for test in self.tests)

    @property
    def is_drill(self) -> bool:
        """Whether it has tests but no points."""
        return bool(self.tests) and not self.points


@dataclass(frozen=True)
class Question:
    """A cell that a person marks."""

    id: str
    points: float
    prompt: str
    is_task: bool = False
    """A task, in nbgrader, has no answer cell. It asks for work anywhere in the notebook."""


@dataclass(frozen=True)
class Assignment:
    name: str
    given: dict[str, str]
    """Source of the set-up and given cells, by id."""
    exercises: dict[str, Exercise]
    tests: tuple[Test, ...]
    ungraded: tuple[str, ...]
    """Source of the demos and other code that grading does not run."""
    questions: tuple[Question, ...] = ()

    @property
    def max_score(self) -> float:
        """The points of the tests, without the written questions."""
        return sum(test.points for test in self.tests)

    @functools.cached_property
    def points(self) -> dict[str, float]:
        """The points of each test and written question, by its id."""
        return {t.id: t.points for t in self.tests} | {q.id: q.points for q in self.questions}

    @functools.cached_property
    def total_points(self) -> float:
        """The points of the tests and the written questions together."""
        return sum(self.points.values())

    def exercise_of(self, cell: str) -> str:
        """The exercise that a test belongs to. For a question, its own id."""
        return next((test.exercise for test in self.tests if test.id == cell), cell)


def without_solutions(source: str) -> str:
    """A cell with a stub in place of each solution."""
    return _SOLUTION.sub(lambda region: textwrap.indent(STUB, region[1]), source)


def without_secrets(source: str) -> str:
    """A cell without its hidden tests and its marking scheme."""
    return _SECRET.sub("", source).rstrip()


def mark_scheme(source: str) -> str:
    """What stands between a cell's markers of a marking scheme."""
    regions = (region[0] for region in _SECRET.finditer(source) if region[1] == "MARK SCHEME")
    lines = (line for region in regions for line in region.splitlines())
    return "\n".join(line for line in lines if not re.search("(BEGIN|END) MARK SCHEME", line))


def from_cells(name: str, cells: Sequence[Cell]) -> Assignment:
    """Sort a course notebook's cells by their nbgrader metadata.

    A test belongs to the answer cell above it, and a written answer to the prose above it.
    """
    given: dict[str, str] = {}
    answers: dict[str, Cell] = {}
    tests, ungraded, questions, prose = [], [], [], ""
    for cell in cells:
        flags = cell.nbgrader
        if flags.get("task"):
            questions.append(Question(cell.name, flags.get("points", 0), cell.source, is_task=True))
            continue
        if flags.get("grade") and (flags.get("solution") or cell.kind != "code"):
            questions.append(Question(cell.name, flags.get("points", 0), prose))
            if f"def {cell.name}(" not in cell.source:
                continue
        if cell.kind != "code":
            prose = prose if flags.get("solution") else cell.source
            continue
        if flags.get("solution"):
            answers[cell.name] = cell
        elif flags.get("grade"):
            seconds = cell.settings.get("seconds") or DEFAULT_TEST_SECONDS
            exercise = next(reversed(answers), "")
            tests.append(Test(cell.name, exercise, flags["points"], cell.source, seconds))
        elif flags.get("locked") and not cell.source.startswith(DEMO_LINE):
            given[cell.name] = cell.source
        else:
            ungraded.append(cell.source)
    exercises = {
        exercise: Exercise(
            exercise,
            answer.source,
            tuple(hint for cell in cells for hint in hints_in(cell.source, exercise)),
            tuple(test for test in tests if test.exercise == exercise),
            str(answer.settings.get("example", "")),
        )
        for exercise, answer in answers.items()
    }
    return Assignment(name, given, exercises, tuple(tests), tuple(ungraded), tuple(questions))


@functools.cache
def released() -> tuple[Assignment, ...]:
    """The student notebooks that ship with the package."""
    files = sorted(paths.NOTEBOOKS.glob("*.ipynb"))
    return tuple(from_cells(file.stem, read_cells(file)) for file in files)


def holding(exercise: str, assignments: Sequence[Assignment]) -> Assignment:
    """The assignment that has `exercise`. Exercise names are unique across the course."""
    for assignment in assignments:
        if exercise in assignment.exercises:
            return assignment
    raise LookupError(f"The course has no exercise called {exercise!r}.")

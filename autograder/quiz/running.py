"""Run a program, or a changed copy of it, in the grader's worker."""

import ast
import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from autograder.quiz.calls import Call
from autograder.quiz.program import IMPORTS, Program, Unfit
from autograder.quiz.subjects import Subject
from flashcourse.core.checking import CheckFailed
from flashcourse.notebook.assignment import Assignment
from flashcourse.notebook.picking import Piece, Work
from flashcourse.probes.rerunning import TICK
from flashcourse.running.limits import START_SECONDS, Limits
from flashcourse.running.process import StudentProcess
from flashcourse.running.spawning import Launch
from flashcourse.running.student import Student

CALL_SECONDS = 10.0
CLEARLY_DIFFERENT = 1e-2
_ROUNDING = {"numpy": 1e-9, "torch": 1e-9, "triton": 1e-4}
_PROBE = Piece(1, "from flashcourse.probes.rerunning import rerun", graded=("rerun",))


class Note(NamedTuple):
    """What one line gave one name, the `count`-th time that it ran."""

    line: int
    name: str
    program: tuple[int, ...]
    """The ids of the Triton program. Empty outside a kernel."""
    count: int  # type: ignore[assignment]
    shape: tuple[int, ...] | None
    entries: np.ndarray | None


@dataclass(frozen=True)
class Outcome:
    result: list[np.ndarray]
    raised: str
    doubt: str
    """Why this run proves nothing."""
    launched: list[str]
    notes: list[Note]


class Worker:
    """One student's process. It starts when first needed, and again if it is lost."""

    def __init__(self, launch: Launch) -> None:
        nothing = Assignment("", {}, {}, (), ())
        start = partial(StudentProcess, launch=launch)
        self._student = Student(nothing, Work((_PROBE,)), Limits(), start)
        self._imported: set[str] = set()

    def run(
        self, source: str, name: str, call: Call, draw: int, library: str, fill: float
    ) -> Outcome:
        """Raises Unfit if the code passes a limit or gives a reply that cannot be read."""
        try:
            if library not in self._imported:  # which takes longer than a call may
                self._ask(START_SECONDS, "def f(): return 0", "f", (), {}, library, 0.0)
                self._imported.add(library)
            arguments = (source, name, call.arrays(draw), dict(call.keywords), library, fill)
            reply = self._ask(CALL_SECONDS, *arguments)
        except CheckFailed as stop:
            self._imported.clear()
            raise Unfit(f"was stopped: {stop.headline}") from None
        try:
            fields = reply["value"]
            return Outcome(
                [np.asarray(array, float) for array in fields["result"]],
                str(fields["raised"])[:40],
                str(fields["doubt"])[:80],
                list(fields["launched"]),
                [Note(*note) for note in fields["notes"]],
            )
        except (KeyError, TypeError, ValueError):
            raise Unfit("gave a result that cannot be read") from None

    def _ask(self, seconds: float, *arguments: Any) -> dict[str, Any]:
        self._student.begin_test(seconds)
        return self._student.ask(("call", "rerun", operator.call, arguments, {}))

    def close(self) -> None:
        self._student.close()


class Runner:
    """Runs one answer."""

    def __init__(self, worker: Worker, program: Program, subject: Subject) -> None:
        self._worker, self.program, self.subject = worker, program, subject
        self._originals: dict[tuple[str, int], Outcome] = {}
        self._prepared: dict[str, str] = {}
        names = {node.id for node in ast.walk(program.tree) if isinstance(node, ast.Name)}
        self._imports = [line for name, line in IMPORTS.items() if name in names]

    def run(self, source: str, call: Call, draw: int = 0, fill: float = 0.0) -> Outcome:
        if source not in self._prepared:
            whole = [*self._imports, _with_counted_loops(source), self.subject.driver]
            self._prepared[source] = "\n".join(whole)
        name = "driver" if self.subject.driver else self.program.exercise
        library = self.subject.library
        return self._worker.run(self._prepared[source], name, call, draw, library, fill)

    def original(self, call: Call, draw: int = 0) -> Outcome:
        """Of the code as it was handed in. Raises Unfit unless that is a certain result."""
        if (call.text, draw) not in self._originals:
            outcome = self.run(self.program.source, call, draw)
            if outcome.doubt or outcome.raised:
                why = outcome.doubt or f"it raises {outcome.raised}"
                raise Unfit(f"gives no certain result for {call.text}: {why}")
            again = outcome if draw else self.run(self.program.source, call, draw, math.nan)
            if self.differs(outcome, again) is not False:
                raise Unfit(f"does not always give the same result for {call.text}")
            self._originals[call.text, draw] = outcome
        return self._originals[call.text, draw]

    def differs(self, original: Outcome, other: Outcome) -> bool | None:
        """None where that is not certain, as for a difference that could be rounding."""
        if other.doubt:
            return None
        gap = math.inf if other.raised else distance(original, other)
        if gap > CLEARLY_DIFFERENT:
            return True
        return False if gap <= _ROUNDING[self.subject.library] else None


def distance(a: Outcome, b: Outcome) -> float:
    """The largest difference of two results, relative where the numbers are above 1."""
    if [x.shape for x in a.result] != [y.shape for y in b.result]:
        return math.inf
    with np.errstate(all="ignore"):
        gaps = [
            np.where(x == y, 0, abs(x - y) / np.maximum(1, abs(x)))
            for x, y in zip(a.result, b.result, strict=True)
        ]
    return max((float(np.nan_to_num(gap, nan=math.inf).max(initial=0)) for gap in gaps), default=0)


def _with_counted_loops(source: str) -> str:
    """A changed line can make a loop endless. Counting finds that alike on a slow and a fast machine."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.While):
            node.body.insert(0, ast.parse(f"{TICK}()").body[0])
    return ast.unparse(tree)

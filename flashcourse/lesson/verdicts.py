"""Give every test cell a verdict, and put one in place of a traceback that only means "not started"."""

import re
import sys
from traceback import walk_tb
from typing import Any

from flashcourse import debug
from flashcourse.core import checking
from flashcourse.core.attempt import describe, failure_from
from flashcourse.core.checking import CheckFailed, Crashed, NotStarted
from flashcourse.core.speech import say
from flashcourse.core.verdict import State
from flashcourse.notebook import explanations, syntax
from flashcourse.notebook.assignment import TEST_PREFIX, released

_SET_UP = "the set-up cell at the top of the notebook"

_tested = _source = ""
"""The exercise whose test cell is running, if one is, and that cell."""


def unfinished(error: BaseException) -> CheckFailed | None:
    """The failure for an exercise that is untouched or whose cell has not been run."""
    if isinstance(error, NotStarted):
        return explanations.explained(error, error.verdict.exercise)
    report = describe(error)
    if report["not_started"] and report["function"]:
        function = report["function"]
        return explanations.explained(NotStarted(function, stub=report["stub"]), function)
    return _not_run(error.name or "") if isinstance(error, NameError | Crashed) else None


def _not_run(name: str) -> CheckFailed | None:
    """For a name that is missing since this kernel has not run the cell that defines it."""
    if any(name in lesson.exercises for lesson in released()):
        cure = "Run your answer's cell, then this one again. A new kernel has run none."
        return NotStarted(name, cure).amend(rule="this kernel does not have it yet")
    here = [lesson for lesson in released() if _tested in lesson.exercises]
    set_up = "checks" in vars(sys.modules["__main__"])
    for lesson in here if set_up else released():
        for number, source in enumerate(lesson.given.values()):
            if name in syntax.defined_names(source):
                cell = f"the given cell that defines {name}" if number and set_up else _SET_UP
                cure = f"Run {cell}, then your answer's cell, then this one again."
                return NotStarted(cause=cure).amend(rule=f"this kernel does not have {name} yet")
    return None


def exercise_of(cell: str) -> str:
    """For a test that the installed course lacks, the first function of the notebook's that it names."""
    words, names = re.findall(r"\w+", cell.partition("\n")[2]), vars(sys.modules["__main__"])
    owners = [test.exercise for a in released() for test in a.tests if test.source == cell]
    owners += [w for w in words if getattr(names.get(w), "__module__", "") == "__main__"]
    return owners[0] if owners else "this test"


def before_cell(info: Any) -> None:
    global _tested, _source
    _source = info.raw_cell
    _tested = exercise_of(info.raw_cell) if info.raw_cell.startswith(TEST_PREFIX) else ""


def _calls_a_check(cell: str) -> bool:
    """Whether it names the course's checks, a spec's, or one that a given cell defines."""
    code, names = cell.partition("\n")[2], vars(sys.modules["__main__"])
    given = (hasattr(names.get(name), "claim") for name in re.findall(r"(\w+)\(", code))
    return bool(re.search(r"\bchecks\.\w|\.(check|compiles)\(", code)) or any(given)


def after_cell(result: Any) -> None:
    """Checks print their own verdicts. Plain asserts do not."""
    if _tested and result is not None and result.success and not _calls_a_check(_source):
        print(checking.passed(_tested).text(say))
    if result is not None and isinstance(result.error_in_exec, debug.NoFailure):
        result.error_in_exec = None  # or a cell left over from debugging would end Run All


def _in_a_test(error: Exception) -> CheckFailed | None:
    """What the grader would say. It has nothing to say of a test that is itself broken."""
    report = describe(error)
    line = next((each.number for each in report["lines"] if not each.in_function), 0)
    called = {frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)}
    if _tested in called and not isinstance(error, CheckFailed):
        lines = [each for each in report["lines"] if each.in_function]
        error = failure_from(report | {"lines": lines})
    if isinstance(error, checking.BROKEN_TEST):
        return None
    failure = explanations.explained(checking.failed(_tested, error), _tested)
    return explanations.without_hidden_prints(failure, _source, line)


def show(shell: Any, kind: type, error: Exception, traceback: Any, tb_offset: Any = None) -> None:
    """An IPython exception handler. The cell still counts as failed, unless it had nothing to debug."""
    if isinstance(error, debug.NoFailure):
        print(error.verdict.text(say))
    elif failure := unfinished(error) or (_tested and _in_a_test(error)):
        if _tested and failure.state is State.FAILED and debug.remember(failure):
            failure.add_note(debug.HINT)
        shell.showtraceback((type(failure), failure, traceback))
    else:
        shell.showtraceback((kind, error, traceback), tb_offset=tb_offset)

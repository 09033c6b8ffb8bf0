"""Mark an answer through the grader's proxy, but in this process. The tests use it too."""

import functools
import itertools
import pickle
from typing import Any

from benchmarks.lessons import assignment_of
from flashcourse.core import wire
from flashcourse.core.attempt import attempt
from flashcourse.core.calls import Proxy
from flashcourse.notebook import dependence, syntax
from flashcourse.notebook.namespace import Namespace
from flashcourse.running import marking


def built_on(exercise: str, source: str) -> list[str]:
    """The reference cells above this exercise's that `source` uses, in order."""
    exercises = assignment_of(exercise).exercises
    above = [exercises[name].source for name in itertools.takewhile(exercise.__ne__, exercises)]
    used = dependence.used_by([source], above, ignored=syntax.defined_names(source))
    return [above[position] for position in sorted(used)]


def proxy(exercise: str, source: str) -> Proxy:
    """The answer as the grader sees it, but run in this process, which spares it the imports."""
    notebook, given = Namespace(), assignment_of(exercise).given.values()
    for cell in (*given, *built_on(exercise, source), source):
        for statement in range(notebook.open(f"<cell {abs(hash(cell))}>", cell)):
            notebook.step(statement)
    notebook.keep(exercise)

    def ask(request: tuple[Any, ...]) -> Any:
        _, *arguments = pickle.loads(pickle.dumps(request))
        return wire.decode(attempt(functools.partial(notebook.call, *arguments)))

    return Proxy(exercise, ask)


def mark_by_proxy(exercise: str, source: str) -> marking.Marks:
    """The marks of the exercise's own tests. The answer must neither hang nor crash its process."""
    home = assignment_of(exercise)
    namespace = marking.given_namespace(home) | {exercise: proxy(exercise, source)}
    tests = home.exercises[exercise].tests
    return marking.Marks(tuple(marking.run_test(test, namespace) for test in tests), ())

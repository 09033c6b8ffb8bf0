"""Decide what a launch on CPU tensors does: run it under guard, unless a tool has taken over."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from flashcourse.core.attempt import describe
from flashcourse.workbench import error_hints
from flashcourse.workbench.internals import interpreting, launches
from flashcourse.workbench.internals.launches import Call
from flashcourse.workbench.lines import is_authors
from flashcourse.workbench.memory import Memory
from flashcourse.workbench.provenance import Follower
from flashcourse.workbench.watching import LaunchWatcher, Scrutiny

Handler = Callable[[Call], None]


def interpret(call: Call, watcher: LaunchWatcher, follower: Follower | None = None) -> None:
    """An error ends at the author's line, where a debugger should land, and carries its cure."""
    try:
        interpreting.interpret(call, watcher, follower)
    except Exception as error:
        last = step = error.__traceback__
        while step is not None:
            last, step = step if is_authors(step.tb_frame) else last, step.tb_next
        if last is not None:
            last.tb_next = None
        report = describe(error)
        cure = error_hints.of(report["kind"], report["text"], report["lines"])
        words = [f"{report['kind']}: {report['text']}", *map(str, report["lines"]), cure]
        if cure:
            error.add_note(cure)
        # IPython shows these lines in place of a traceback.
        vars(error)["_render_traceback_"] = functools.partial(list, tuple(filter(None, words)))
        raise


def _guarded(call: Call) -> None:
    interpret(call, LaunchWatcher(call.name, Memory(), Scrutiny()))


_handlers: list[Handler] = [_guarded]


@functools.cache
def install() -> None:
    launches.divert_cpu_launches(lambda call: _handlers[-1](call))


@contextlib.contextmanager
def handled_by(handler: Handler) -> Iterator[None]:
    install()
    _handlers.append(handler)
    try:
        yield
    finally:
        _handlers.pop()

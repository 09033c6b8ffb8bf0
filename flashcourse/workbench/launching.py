"""Decide what a launch on CPU tensors does: run with its accesses checked, or be traced or compiled."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from flashcourse.core.attempt import describe, is_authors
from flashcourse.workbench import error_hints
from flashcourse.workbench.internals import interpreting, launches
from flashcourse.workbench.internals.launches import Call
from flashcourse.workbench.memory import Memory
from flashcourse.workbench.provenance import Follower
from flashcourse.workbench.watching import LaunchWatcher, TraceOptions

Handler = Callable[[Call], None]


def interpret(call: Call, watcher: LaunchWatcher, follower: Follower | None = None) -> None:
    """Run a launch. An error's traceback ends at the author's line, for a debugger, and has a hint."""
    try:
        interpreting.interpret(call, watcher, follower)
    except Exception as error:
        last = step = error.__traceback__
        while step is not None:
            last, step = step if is_authors(step.tb_frame) else last, step.tb_next
        if last is not None:
            last.tb_next = None
        report = describe(error)
        hint = error_hints.of(report["kind"], report["text"], report["lines"])
        words = [f"{report['kind']}: {report['text']}", *map(str, report["lines"]), hint]
        if hint:
            error.add_note(hint)
        # IPython shows these lines in place of a traceback.
        vars(error)["_render_traceback_"] = functools.partial(list, tuple(filter(None, words)))
        raise


def _guarded(call: Call) -> None:
    interpret(call, LaunchWatcher(call.name, Memory(), TraceOptions()))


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

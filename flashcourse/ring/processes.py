"""Start the ranks' processes, and end them."""

import contextlib
import functools
import io
import marshal
import os
import pickle
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch

from flashcourse.core import subprocesses
from flashcourse.ring import rank

Process = subprocesses.Child | subprocesses.Fork


def can_fork() -> bool:
    """A fork saves each rank seconds of importing torch, but CUDA and macOS do not survive one."""
    return sys.platform == "linux" and not torch.cuda.is_available()


def _serialise(plan: rank.Plan) -> bytes:
    try:
        import cloudpickle  # sends a function from a cell by value
    except ImportError:
        return pickle.dumps(plan)

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, CodeType):  # cloudpickle may drop the name of its cell
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    buffer = io.BytesIO()
    Pickler(buffer).dump(plan)
    return buffer.getvalue()


def _start(plan: rank.Plan, stack: contextlib.ExitStack) -> Iterator[Process]:
    numbers = range(len(plan.devices))
    if can_fork():
        for number in numbers:
            yield subprocesses.Fork(functools.partial(rank.main, plan, number))
        return
    from filelock import FileLock

    stack.enter_context(FileLock(plan.file("launcher")))  # tells the ranks that we are alive
    # multiprocessing's "spawn" would run the user's script again in each rank.
    plan.file("plan").write_bytes(_serialise(plan))
    environment = subprocesses.environment([*map(os.path.abspath, sys.path)])
    for number in numbers:
        command = subprocesses.python("-m", rank.__name__, str(plan.file("plan")), str(number))
        with plan.file("output", number).open("ab") as output:
            yield subprocesses.Child(
                command, stdout=output, stderr=output, env=environment, own_group=True
            )


@contextlib.contextmanager
def running(plan: rank.Plan) -> Iterator[list[Process]]:
    """Start one process for each rank. However the block ends, none is left."""
    started: list[Process] = []
    with contextlib.ExitStack() as stack:
        try:
            started.extend(_start(plan, stack))
            yield started
        finally:
            for process in started:  # all of them first, so that they end at the same time
                process.kill()
            for process in started:
                process.close()

"""The student's process: runs their cells, then answers calls from the tests.

It holds no test and no expected value.
"""

import contextlib
import functools
import gc
import os
import pickle
import sys
from pathlib import Path
from typing import Any

from flashcourse.core import subprocesses, wire
from flashcourse.core.attempt import attempt
from flashcourse.notebook.namespace import Namespace
from flashcourse.running import keyrings, withheld


def _set_limits(memory_bytes: int, file_bytes: int, tasks: int) -> None:
    if sys.platform != "linux":
        return
    import resource

    wanted = {
        resource.RLIMIT_DATA: memory_bytes,
        resource.RLIMIT_FSIZE: file_bytes,
        resource.RLIMIT_CORE: 0,
    }
    if tasks:
        wanted[resource.RLIMIT_NPROC] = tasks
    for kind, value in wanted.items():
        with contextlib.suppress(ValueError):  # the limit in force is already lower
            resource.setrlimit(kind, (value, value))


def serve(memory_bytes: int, file_bytes: int, tasks: int) -> None:
    """Answer requests on standard input until it ends."""
    subprocesses.exit_with_parent()  # an endless loop must not outlive a grader that was killed
    _set_limits(memory_bytes, file_bytes, tasks)
    keyrings_closed = keyrings.deny()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    sys.path.append(str(Path.cwd()))
    withheld.refuse_imports()
    notebook, pid = Namespace(), os.getpid()
    sys.modules["__main__"] = notebook.module

    def obey(message: bytes) -> Any:
        method, *args = pickle.loads(message)
        return getattr(notebook, method)(*args)

    gc.freeze()
    gc.enable()
    wire.send(replies, wire.encode({"value": keyrings_closed}))
    with contextlib.suppress(EOFError):
        while True:
            message = wire.receive(requests)
            reply = attempt(functools.partial(obey, message))
            if os.getpid() != pid:  # a forked copy must not answer too
                break
            wire.send(replies, reply)
    os._exit(0)

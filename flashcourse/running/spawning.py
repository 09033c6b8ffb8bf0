"""Start a worker as a new Python, with or without a command that isolates it."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence

from flashcourse.core import paths, subprocesses
from flashcourse.running.limits import Limits

_SYSTEM_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "SYSTEMROOT")
_FIXED_VARIABLES = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "MPLBACKEND": "Agg",
    "USER": "student",
}


# Collecting garbage during the imports finds none, slowly.
_WORKER = (
    "import gc, sys; gc.disable(); from flashcourse.running.worker import serve; "
    "serve(*map(int, sys.argv[1:]))"
)


def _environment(home: str) -> dict[str, str]:
    """A small, fixed environment: the same for every submission, and with no secrets in it."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _SYSTEM_VARIABLES or name.startswith("OPENBLAS_")
    }
    import_path = [str(paths.PACKAGE.parent), *(p for p in sys.path if p.endswith("-packages"))]
    places = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), home)
    return inherited | _FIXED_VARIABLES | places | {"PYTHONPATH": os.pathsep.join(import_path)}


class Spawned:
    """A running `worker.serve`. `prefix` is a command that isolates the worker and gives it a /tmp."""

    def __init__(self, limits: Limits, prefix: Sequence[str] = ()) -> None:
        self._scratch = tempfile.TemporaryDirectory(
            prefix="flashcourse-", ignore_cleanup_errors=True
        )
        # Outside a user namespace the kernel would count all of the user's tasks against it.
        rlimits = (limits.memory_bytes, limits.disk_bytes, limits.threads if prefix else 0)
        # Errors go to a pipe and not to the log, so that no file of ours is open in the sandbox.
        self._child = child = subprocesses.Child(
            [*prefix, *subprocesses.python("-c", _WORKER, *map(str, rlimits))],
            stdin=subprocesses.PIPE,
            stdout=subprocesses.PIPE,
            stderr=subprocesses.PIPE,
            cwd=self._scratch.name,
            env=_environment("/tmp" if prefix else self._scratch.name),
            own_group=True,
            sandboxed="--unshare-pid" in prefix,
        )
        self.pid, self.requests, self.replies = child.pid, child.stdin, child.stdout

    def kill(self) -> None:
        """End it and all that it started. Any thread may call this."""
        self._child.kill()

    def close(self) -> str:
        """End it, release everything, and return its error message if it could not start."""
        with self._scratch:
            return self._child.close().output


Launch = Callable[[Limits], Spawned]

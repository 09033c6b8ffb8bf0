"""Start a child process, wait for it within a time limit, and end it with all that it started.

Only the standard library is required. With psutil, `kill` also finds descendants that are outside
the child's process group.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

from flashcourse.core import paths

if TYPE_CHECKING:
    import psutil

PIPE = subprocess.PIPE
Stream = int | IO[bytes]

KILL_SECONDS = 5.0
"""How long `run` waits for a killed process. One that is stuck in a driver may never end."""
_MAX_LINE_CHARS = 300
_PR_SET_PDEATHSIG = 1


def python(*arguments: str) -> list[str]:
    """The command for a new Python, which imports nothing from its working directory."""
    return [sys.executable, "-P", *arguments]


def environment(import_path: Sequence[str] | None = None, **variables: str) -> dict[str, str]:
    """This process's environment, in which a new Python imports this copy of `flashcourse`.

    `import_path` replaces the rest of PYTHONPATH.
    """
    rest = [os.getenv("PYTHONPATH", "")] if import_path is None else import_path
    path = os.pathsep.join(filter(None, [str(paths.PACKAGE.parent), *rest]))
    return os.environ | {"PYTHONPATH": path} | variables


def tree(pid: int) -> "list[psutil.Process]":
    """A process and its descendants, or an empty list if it has ended. This needs psutil."""
    import psutil

    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def kill_tree(pid: int) -> None:
    """Kill a process and its descendants. Without psutil, this does nothing."""
    try:
        import psutil
    except ImportError:
        return
    for process in tree(pid):
        with contextlib.suppress(psutil.Error):
            process.kill()


def kill_group(pid: int) -> None:
    """Kill the process group that `pid` leads or led. Windows has no such groups."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


@dataclass(frozen=True)
class Finished:
    status: int | None
    """The exit status, or None if the process did not end in time."""
    output: str
    """What it wrote to the streams that were logged."""

    @property
    def last_line(self) -> str:
        return self.output.rpartition("\n")[2][:_MAX_LINE_CHARS]


class Child:
    """A running command. It must be closed, as a `with` block does.

    By default it reads nothing, and its output is logged for `close` to return. The log is a file,
    so the child never blocks on it, and reading it never waits for a child that is stuck.

    With `own_group`, Ctrl-C in the terminal does not reach it, and `kill` also ends descendants
    whose parent has gone. `sandboxed` says that its descendants die with it, which saves a search.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        stdin: Stream = subprocess.DEVNULL,
        stdout: Stream | None = None,
        stderr: Stream | None = None,
        cwd: Path | str | None = None,
        env: Mapping[str, str] | None = None,
        own_group: bool = False,
        sandboxed: bool = False,
    ) -> None:
        self._own_group, self._sandboxed = own_group, sandboxed
        with contextlib.ExitStack() as streams:
            self._log = streams.enter_context(tempfile.TemporaryFile())
            self._process = process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=self._log if stdout is None else stdout,
                stderr=self._log if stderr is None else stderr,
                cwd=cwd,
                env=env,
                start_new_session=own_group,
            )
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                streams.enter_context(pipe)
            self._streams = streams.pop_all()
        self.pid = process.pid
        self._finished: Finished | None = None

    @property
    def stdin(self) -> IO[bytes]:
        assert self._process.stdin, "start the child with stdin=PIPE"
        return self._process.stdin

    @property
    def stdout(self) -> IO[bytes]:
        assert self._process.stdout, "start the child with stdout=PIPE"
        return self._process.stdout

    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._process.poll()

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit status, or None if it is still running after `seconds`."""
        try:
            return self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def kill(self) -> None:
        """End it and all that it started. Any thread may call this, even after `close`."""
        if self._finished:  # its id may belong to another process by now
            return
        if not self._sandboxed and self._process.returncode is None:
            kill_tree(self.pid)
        if self._own_group:
            kill_group(self.pid)
        self._process.kill()

    def close(self, seconds: float | None = None) -> Finished:
        """Kill it, wait up to `seconds` for its end, and release its streams."""
        if self._finished is None:
            self.kill()
            status = self.wait(seconds)
            with contextlib.suppress(BrokenPipeError), self._streams:
                self._log.seek(0)
                output = (self._process.stderr or self._log).read()
            self._finished = Finished(status, output.decode(errors="replace").strip())
        return self._finished

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Fork:
    """A copy of this process that calls `function`, in a process group of its own. Linux only.

    It is watched and ended as a `Child` is.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        import multiprocessing

        def main() -> None:
            os.setpgid(0, 0)
            function()

        self._process = multiprocessing.get_context("fork").Process(target=main)
        with warnings.catch_warnings(action="ignore"):  # about threads, which the copy lacks
            self._process.start()
        assert self._process.pid
        self.pid = self._process.pid

    def status(self) -> int | None:
        return self._process.exitcode

    def kill(self) -> None:
        kill_group(self.pid)
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.join()


def run(command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None) -> Finished:
    """Run a command for at most `seconds`. Raises OSError if it cannot be started."""
    child = Child(command, env=env)
    try:
        status = child.wait(seconds)
    finally:
        output = child.close(KILL_SECONDS).output
    return Finished(status, output)


def exit_with_parent() -> None:
    """In a child on Linux: be killed, whatever is running, when the thread that started us ends."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def exit_when_input_closes() -> None:
    """In a child on Linux: exit when the parent's end of our input pipe closes, as at its death.

    Unlike `exit_with_parent`, this suits a child that outlives the thread that started it.
    """

    def watch() -> None:
        hang_up = select.poll()
        hang_up.register(0, select.POLLHUP)
        hang_up.poll()
        os._exit(1)

    if sys.platform == "linux":
        threading.Thread(target=watch, daemon=True).start()

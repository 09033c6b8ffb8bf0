"""Workers forked from a Python that has done a lesson's imports, which saves seconds an answer.

Each is still a process of its own, with the grader's environment, limits and pipes.
"""

import atexit
import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from flashcourse.core import subprocesses
from flashcourse.running import spawning

PARENT = Path(__file__).with_name("fork_parent.py")


@functools.cache
def _parent(library):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    home = tempfile.TemporaryDirectory(prefix="flashcourse-")
    with theirs:
        command = [sys.executable, "-P", PARENT, library]
        environment = spawning._environment(home.name)
        process = subprocess.Popen(command, stdin=theirs, env=environment, start_new_session=True)
    for step in (home.cleanup, process.wait, ours.close):
        atexit.register(step)
    return ours


class Forked(spawning.Spawned):
    """`library` is "numpy", "torch" or "triton". Only one such worker may live at a time."""

    def __init__(self, library, limits):
        self._parent = _parent(library)
        self._scratch = tempfile.TemporaryDirectory(
            prefix="flashcourse-", ignore_cleanup_errors=True
        )
        (its_input, requests), (replies, its_output) = os.pipe(), os.pipe()
        order = json.dumps([self._scratch.name, limits.memory_bytes, limits.disk_bytes])
        socket.send_fds(self._parent, [order.encode()], [its_input, its_output])
        os.close(its_input)
        os.close(its_output)
        self.requests, self.replies = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
        self.pid = int(self._parent.recv(64))

    def kill(self):
        subprocesses.kill_tree(self.pid)
        subprocesses.kill_group(self.pid)

    def close(self):
        self.kill()
        assert self._parent.recv(64) == b"ended"
        with contextlib.suppress(BrokenPipeError), self.replies:
            self.requests.close()
        self._scratch.cleanup()
        return ""

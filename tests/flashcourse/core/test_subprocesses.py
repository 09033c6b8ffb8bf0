"""Child processes: their output, their time limit, and that none is left behind."""

import os
import signal
import sys
import time

import pytest

from flashcourse.core import subprocesses
from flashcourse.core.subprocesses import PIPE, Child, python
from tests.support.waiting import is_gone

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process groups")


def test_run_gives_the_status_and_both_streams():
    finished = subprocesses.run(["sh", "-c", "echo out; echo err >&2; exit 3"], 60)
    assert (finished.status, finished.output, finished.last_line) == (3, "out\nerr", "err")


def test_run_ends_a_command_and_its_descendants_at_the_time_limit():
    finished = subprocesses.run(["sh", "-c", "setsid sleep 600 & echo $!; wait"], 2)
    assert finished.status is None and is_gone(int(finished.output))


def test_a_missing_program_raises(tmp_path):
    with pytest.raises(FileNotFoundError):
        subprocesses.run([str(tmp_path / "absent")], 60)


@pytest.mark.parametrize("has_psutil", [True, False])
def test_a_group_is_ended_even_after_its_leader(monkeypatch, has_psutil):
    with monkeypatch.context() as patch:
        if not has_psutil:
            patch.setitem(sys.modules, "psutil", None)
        child = Child(["sh", "-c", "sleep 600 & echo $!"], own_group=True)
        assert child.wait(60) == 0
        orphan = int(child.close().output)
    assert is_gone(orphan)


def test_a_child_is_ended_without_psutil_and_may_be_closed_twice(monkeypatch):
    monkeypatch.setitem(sys.modules, "psutil", None)
    with Child(["sleep", "600"]) as child:
        assert child.status() is None and child.wait(0.01) is None
    assert child.close().status == -signal.SIGKILL


def test_a_fork_leads_a_group_and_reports_its_status():
    fork = subprocesses.Fork(lambda: os._exit(7 if os.getpgid(0) == os.getpid() else 1))
    while fork.status() is None:
        time.sleep(0.01)
    fork.close()
    assert fork.status() == 7


@pytest.mark.parametrize("how", ["exit_with_parent", "exit_when_input_closes"])
def test_a_child_does_not_outlive_a_killed_parent(how):
    start = "import os, time; from flashcourse.core.subprocesses import *; "
    child = f"{start}{how}(); print(os.getpid(), flush=True); time.sleep(600)"
    parent = f"{start}Child(python('-c', {child!r}), stdin=PIPE, stdout=1).wait()"
    with Child(python("-c", parent), stdout=PIPE, env=subprocesses.environment()) as process:
        pid = int(process.stdout.readline())
        os.kill(process.pid, signal.SIGKILL)
        assert is_gone(pid)

"""The launcher of notebook 08: what it returns, what it says, and that it leaves nothing behind."""

import _thread
import functools
import linecache
import os
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist

from autograder.grading import sandbox
from flashcourse import dense
from flashcourse.core.checking import CheckFailed
from flashcourse.lab import devices
from flashcourse.ring import journal, processes, rank, ranks, shards
from flashcourse.ring.watch import Watch
from flashcourse.running.limits import Limits
from tests.answers import ring as answers
from tests.support import course
from tests.support.waiting import is_gone

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


def cell(source):
    """The function `job`, defined as a notebook would define it: in no file."""
    name = f"<cell {hash(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {"__name__": "__main__", "dist": dist, "torch": torch, "os": os, "time": time}
    exec(compile(source, name, "exec"), namespace)
    return namespace["job"]


def failure_of(source, size=3, **options):
    return str(ranks.launch([cell(source)], ranks.on_cpu(size), **options).failure)


def test_four_ranks_run_when_there_is_no_ring_of_gpus(monkeypatch, capsys):
    def job(x):
        total = torch.tensor([x * dist.get_rank()])
        dist.all_reduce(total)
        print("hello")
        return dist.get_rank(), dist.get_backend(), total.item()

    monkeypatch.setattr(devices, "free", lambda: [devices.Device("cuda:0", "alone")])
    assert ranks.run(job, 10) == [(r, "gloo", 60) for r in range(4)]
    assert "[rank 3] hello" in capsys.readouterr().out


RAISES = "def job():\n    x = 1 / (dist.get_rank() - 1)\n    dist.barrier()\n"


@pytest.mark.parametrize("fork", [True, False])
def test_an_exception_names_the_rank_and_the_line_of_the_cell(monkeypatch, fork):
    if not fork:  # as under CUDA and on macOS
        monkeypatch.setattr(processes, "can_fork", lambda: False)
    with pytest.raises(CheckFailed) as caught:
        ranks.run(cell(RAISES), devices=ranks.on_cpu(2))
    assert caught.value.headline.startswith("rank 1 raised ZeroDivisionError")
    assert caught.value.details == ("Line 2, in job:  x = 1 / (dist.get_rank() - 1)",)


def test_a_deadlock_names_every_rank_and_its_line():
    message = failure_of(
        "def job():\n"
        "    if dist.get_rank() == 0:\n"
        "        dist.recv(torch.zeros(1), 2)\n"
        "    if dist.get_rank() == 1:\n"
        "        dist.all_reduce(torch.zeros(1))\n"
    )
    assert "Rank 0 is waiting to receive from rank 2. Line 3, in job:  dist.recv(" in message
    assert "Rank 1 is waiting in allreduce. Line 5" in message
    assert "Rank 2 has returned" in message


def test_a_rank_that_dies_is_blamed_and_not_those_that_lose_it():
    source = "def job():\n    if dist.get_rank() == 2:\n        os._exit(7)\n    dist.barrier()\n"
    assert "rank 2's process ended with exit status 7" in failure_of(source)


def test_an_endless_loop_is_stopped_at_its_line():
    source = "def job():\n    while dist.get_rank() == 1: pass\n"
    assert re.search(r"rank 1 is still computing.*\n  Line 2", failure_of(source, cpu_seconds=0.5))


def test_a_rank_that_gets_no_time_on_a_core_is_not_a_deadlock():
    """The worst of a busy machine: a rank is frozen, in mid-wait, for longer than our beat_limit."""
    frozen_seconds = 1.5 * rank.WAITING_BEATS * rank.BEAT_SECONDS

    def job():
        pid = torch.tensor([os.getpid()])
        dist.broadcast(pid, 1)
        if dist.get_rank() == 1:
            dist.recv(pid, 0)
        else:
            time.sleep(3 * rank.BEAT_SECONDS)
            os.kill(pid.item(), signal.SIGSTOP)
            threading.Timer(frozen_seconds, os.kill, (pid.item(), signal.SIGCONT)).start()
            dist.send(torch.tensor([5]), 1)
        dist.barrier()
        return pid.item()

    outcome = ranks.launch([job], ranks.on_cpu(2), cpu_seconds=2)
    assert outcome.failure is None and outcome.results[0][1] == 5


def test_jobs_before_a_failure_keep_their_results():
    outcome = ranks.launch([dist.get_rank, cell(RAISES), dist.get_rank], ranks.on_cpu(2))
    assert outcome.results == [[0, 1]] and "rank 1" in outcome.failure.headline


def test_what_a_rank_started_is_ended_with_it():
    (pid,) = ranks.run(lambda: subprocess.Popen(["sleep", "600"]).pid, devices=ranks.on_cpu(1))
    assert is_gone(pid)


def test_ctrl_c_ends_the_ranks():
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        ranks.run(time.sleep, 600, devices=ranks.on_cpu(2))


@pytest.mark.parametrize("fork", [True, False])
def test_ranks_end_themselves_when_the_kernel_is_killed(tmp_path, fork):
    script = (
        "import os, time\nfrom flashcourse.ring import processes, ranks\n"
        f"processes.can_fork = lambda: {fork}\n"
        "def job():\n"
        "    open('pid', 'w').write(str(os.getpid()))\n"
        "    os.kill(os.getppid(), 9)\n"
        "    time.sleep(600)\n"
        "ranks.run(job, devices=ranks.on_cpu(1))\n"
    )
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert is_gone(int((tmp_path / "pid").read_text()))


def test_a_rank_need_not_be_the_launchers_child(monkeypatch, tmp_path):
    """A Windows venv's python.exe starts the real one and waits: CPython's PC/venvlauncher.c."""
    redirector = tmp_path / "python"
    redirector.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    redirector.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(redirector))
    monkeypatch.setattr(processes, "can_fork", lambda: False)
    job = cell("def job():\n    time.sleep(0.5)\n    return os.getpid(), os.getppid()\n")
    ((pid, parent),) = ranks.run(job, devices=ranks.on_cpu(1))
    assert parent != os.getpid()
    assert is_gone(pid)


def test_a_rank_that_spins_in_joining_is_reported(monkeypatch):
    """NCCL on consumer GPUs hangs in its first all-reduce, with the host polling the stream at full
    speed: the backtrace in NVIDIA/nccl-tests, issue 117."""

    def spin(tensor):
        while True:
            pass

    monkeypatch.setattr(processes, "can_fork", lambda: True)
    monkeypatch.setattr(dist, "all_reduce", spin)
    monkeypatch.setattr(rank, "JOINING_BEATS", 20)
    message = failure_of("def job():\n    pass\n", size=2)
    assert "did not join" in message and "rank 0, rank 1" in message
    assert "NCCL_P2P_DISABLE=1" in message


def test_the_time_to_join_runs_from_when_the_last_rank_has_started():
    beat = {"kind": "beat", "state": {"activity": journal.JOINING}, "beat_limit": 5}
    watch = Watch(2, cpu_seconds=1)
    for _ in range(50):  # rank 1 is still importing torch
        watch.read([[beat], []])
    for _ in range(5):
        assert watch.failure([None, None]) is None
        watch.read([[beat], [beat]])
    watch.read([[beat], [beat]])
    assert "did not join" in watch.failure([None, None]).headline


def test_the_checks_tell_right_from_wrong_inside_the_sandbox():
    try:
        box = sandbox.prepare(Limits())
    except sandbox.NoSandbox as reason:
        pytest.skip(str(reason))
    marks = course.mark_answer("ring_attention", answers.KEEPS_SHARDS.source, launch=box.launch)
    assert [mark.id for mark in marks.tests if not mark.passed] == ["ring_memory"]
    assert "holding all of K and V" in marks.tests[-1].message


def test_attend_is_attention_and_skips_the_future():
    q, k, v = torch.randn(3, 1, 300, 8, dtype=torch.float64)
    positions = torch.arange(300)
    for mask in ((), (positions, positions)):
        expected = dense.attention(q[0].numpy(), k[0].numpy(), v[0].numpy(), bool(mask))
        for got, right in zip(shards.attend(q, k, v, *mask), expected, strict=True):
            np.testing.assert_allclose(got[0], right, atol=1e-12)
    O, L = shards.attend(q, k, v, positions, positions + 300)
    assert not O.any() and L.isneginf().all()
    count = functools.partial(shards.scores_computed, q, k, v, positions)
    assert (count(positions), count(positions + 300)) == (128 * 128 + 128 * 256 + 44 * 300, 0)

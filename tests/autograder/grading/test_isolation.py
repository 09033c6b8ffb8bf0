"""What student code can reach and use in the sandbox. Each probe is an answer that reports back."""

import contextlib
import dataclasses
import errno
import os
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from autograder.grading import sandbox
from flashcourse.core.calls import Proxy
from flashcourse.notebook import assignment
from flashcourse.notebook.picking import Piece, Work
from flashcourse.running import keyrings, spawning
from flashcourse.running.limits import Limits
from flashcourse.running.marking import mark_work
from flashcourse.running.process import StudentProcess
from tests.support.instructor import flashgrade, need_sandbox, work, write_tree
from tests.support.paths import ROOT

LIMITS = Limits(test_seconds=10, memory_bytes=2**30, disk_bytes=8 * 2**20)


@pytest.fixture(scope="module")
def box():
    need_sandbox()
    return sandbox.prepare(LIMITS)


def outcome(box, body, limits=LIMITS):
    """What `body` returns in the sandbox, or how it failed."""
    source = f"import os, sys, time\ndef probe():\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    test = assignment.Test("t", "probe", 1, "assert False, str(probe())")
    lesson = assignment.Assignment(
        "a", {}, {"probe": assignment.Exercise("probe", "")}, (test,), ()
    )
    marks = mark_work(lesson, Work((Piece(1, source, graded=("probe",)),)), limits, box.launch)
    return marks.tests[0].verdict.rule


def test_private_files_cannot_be_seen(box, tmp_path):
    private = [
        *(ROOT / name for name in ("solutions", "autograder", "flashkernels", "tests", ".git")),
        tmp_path,
        *(path for path in Path.home().glob(".*") if path.is_file()),
    ]
    assert all(path.exists() for path in private[:4])
    assert (
        outcome(box, f"return [p for p in {list(map(str, private))} if os.path.exists(p)]") == "[]"
    )
    assert "ModuleNotFoundError" in outcome(box, "import autograder.build")


def test_a_course_inside_a_visible_folder_is_masked(box):
    visible = ROOT / "flashcourse" / "plots"
    body = f"return len(os.listdir({str(visible)!r})) > 0"
    assert outcome(box, body) == "True"
    assert outcome(sandbox.prepare(LIMITS, [visible]), body) == "False"


def test_the_instructors_environment_and_processes_cannot_be_seen(box, monkeypatch):
    monkeypatch.setenv("LMS_TOKEN", "secret")
    assert outcome(box, "return 'LMS_TOKEN' in os.environ") == "False"
    names = "sorted(open(f'/proc/{n}/comm').read()[:6] for n in os.listdir('/proc') if n.isdigit())"
    assert outcome(box, f"return {names}") == str(["bwrap\n", "python"])


def test_a_worker_has_no_rights_and_can_gain_none(box):
    body = """
        status = dict(line.split() for line in open('/proc/self/status') if len(line.split()) == 2)
        return [int(status[name + ':'], 16) for name in ('CapPrm', 'CapEff', 'CapAmb', 'NoNewPrivs')]
    """
    assert outcome(box, body) == "[0, 0, 0, 1]"
    assert outcome(box, "return os.getuid() != 0") == "True"


def test_a_worker_shares_no_namespace_with_the_grader_or_another_worker(box):
    spaces = ("mnt", "net", "ipc", "uts", "pid")
    with (
        contextlib.closing(StudentProcess(LIMITS, box.launch)) as first,
        contextlib.closing(StudentProcess(LIMITS, box.launch)) as second,
    ):
        seen = [str(Path("/proc/self/ns", space).readlink()) for space in spaces]
        source = f"import os\ndef f(): return [os.readlink('/proc/self/ns/' + s) for s in {spaces}]"
        for process in (first, second):
            for request in (("define", "<cell>", source), ("keep", "f")):
                process.ask(request)
            seen += Proxy("f", process.ask)()
    assert len(set(seen)) == 3 * len(spaces)


def test_python_itself_is_read_only(box):
    body = "return bool(os.statvfs('/proc/self/exe').f_flag & os.ST_RDONLY)"
    assert outcome(box, body) == "True"


def test_the_kernels_keyrings_are_closed(box):
    if os.uname().machine not in keyrings.CALLS:
        pytest.skip("the calls' numbers on this machine are not known")
    body = f"""
        import ctypes
        syscall = ctypes.CDLL(None, use_errno=True).syscall
        calls = {keyrings.CALLS[os.uname().machine][1]}
        return {{(syscall(n, *[ctypes.c_long(0)] * 5), ctypes.get_errno()) for n in calls}}
    """
    assert outcome(box, body) == str({(-1, errno.ENOSYS)})
    assert box.warning == ""


@pytest.mark.slow
def test_grade_says_when_the_keyrings_stay_open(box, course_dir, tmp_path, monkeypatch):
    unknown_machine = "from flashcourse.running import keyrings; keyrings.CALLS.clear(); "
    monkeypatch.setattr(spawning, "_WORKER", unknown_machine + spawning._WORKER)
    graded = flashgrade("grade", course_dir, write_tree(tmp_path / "in", {"s/x.ipynb": work()}))
    assert graded.exit_code == 0 and "keyrings cannot be installed" in graded.output


def test_changes_to_modules_do_not_reach_the_next_student(box):
    body = "import numpy; seen = hasattr(numpy, 'mark'); numpy.mark = 1; return seen"
    assert [outcome(box, body) for _ in range(2)] == ["False", "False"]


@pytest.mark.parametrize("ending", ["return 0", "os._exit(0)"])
def test_no_process_outlives_its_student(box, ending):
    seconds = f"60.{os.getpid()}"
    daemon = f"import subprocess; subprocess.Popen(['sleep', '{seconds}'], start_new_session=True)"
    assert "Error" not in outcome(box, f"{daemon}\n{ending}")

    def left():
        return [p for p in psutil.process_iter(["cmdline"]) if seconds in (p.info["cmdline"] or ())]

    psutil.wait_procs(left(), 5, None)
    assert left() == []


def test_a_server_on_the_graders_machine_cannot_be_reached(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
        body = f"import socket; socket.create_connection({server.getsockname()}, 2)"
        assert "ConnectionRefusedError" in outcome(box, body)
    assert outcome(box, "import socket; return [n for _, n in socket.if_nameindex()]") == "['lo']"


def test_nothing_is_left_for_the_next_student(box):
    write = f"""
        written = []
        for folder in ['/tmp', '/dev/shm', '/dev', '/dev/pts', '/', sys.prefix + '/lib', {str(ROOT / "flashcourse")!r}]:
            try:
                open(folder + '/left_behind', 'x').close()
                written.append(folder)
            except OSError:
                pass
        return written
    """
    assert [outcome(box, write) for _ in range(2)] == ["['/tmp', '/dev/shm']"] * 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return len(bytearray(2 * 2**30))", "MemoryError"),
        ("import mmap\nm = mmap.mmap(-1, 2**31)\nfor i in range(0, 2**31, 4096): m[i] = 1\ntime.sleep(5)", "GiB of memory"),
        ("for i in range(99): open(f'/tmp/{i}', 'wb').write(bytes(2**20))", "No space left"),
        ("for _ in range(60):\n    if not os.fork(): time.sleep(20); os._exit(0)\ntime.sleep(5)", "more than 32 processes"),
        ("return bytes(100 * 2**20)", "larger than 64 MiB"),
        ("for _ in range(200): print('x' * 2**20); os.write(2, bytes(2**20))\nreturn 'done'", "done"),
        ("import resource; return resource.getrlimit(resource.RLIMIT_NPROC)", "(256, 256)"),
    ],
)  # fmt: skip
def test_limits(box, body, message):
    assert message in outcome(box, body)


def test_the_sandboxs_own_processes_do_not_count(box):
    body = "for _ in range(31):\n    if not os.fork(): time.sleep(20); os._exit(0)\ntime.sleep(0.7)\nreturn 'done'"
    assert outcome(box, body) == "done"


def test_memory_that_processes_share_counts_once(box):
    body = """
        import multiprocessing, numpy
        array = numpy.ones(200 * 2**20, 'uint8')
        with multiprocessing.get_context('fork').Pool(8):
            time.sleep(0.7)
        return 'done'
    """
    assert outcome(box, body) == "done"


def test_the_kernel_enforces_the_process_limit_on_the_student(box):
    body = """
        import threading
        threading.stack_size(2**16)
        try:
            for _ in range(40): threading.Thread(target=time.sleep, args=[9], daemon=True).start()
        except RuntimeError as error:
            return error.args[0]
    """
    message = outcome(box, body, dataclasses.replace(LIMITS, threads=20))
    assert "can't start new thread" in message or "more than 20 threads" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", ["work()", "t = threading.Thread(target=work); t.start(); t.join()"]
)
def test_a_busy_machine_does_not_cause_a_time_out(box, start):
    """The answer shares one core with six others, so it waits far longer than its limit."""
    core = min(os.sched_getaffinity(0))
    pin = f"os.sched_setaffinity(0, [{core}])"
    spin = f"import os, time\n{pin}\nos.setsid()\nend = time.time() + 60\nwhile time.time() < end: pass"
    rivals = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(6)]
    body = f"""
        {pin}
        wall, cpu = time.time(), time.process_time()
        import threading
        def work():
            while time.process_time() - cpu < 0.7: pass
        {start}
        return time.time() - wall
    """
    try:
        waited = outcome(box, body, dataclasses.replace(LIMITS, test_seconds=1.2))
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    assert float(waited) > 1.2


@pytest.mark.slow
def test_without_bubblewrap_grade_refuses_unless_told(course_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *args, **kwargs: None)
    handed_in = write_tree(tmp_path / "in", {"s/x.ipynb": work()})
    refused = flashgrade("grade", course_dir, handed_in)
    assert refused.exit_code == 2
    assert "apt install bubblewrap" in refused.output and "--no-sandbox" in refused.output
    assert flashgrade("grade", course_dir, handed_in, "--no-sandbox").exit_code == 0
    assert "10 of 10 points" in flashgrade("self", handed_in / "s").output


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="these tests are already running as an ordinary user")
def test_all_of_this_as_an_ordinary_user(box):
    """Run this file again as `nobody`, in a view of the machine in which that user can reach Python."""
    trees = sorted({ROOT, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()})
    private = {p for tree in trees for p in tree.parents if not p.stat().st_mode & 0o001}
    view = ["bwrap", "--dev-bind", "/", "/", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    view += [word for folder in sorted(private) for word in ("--tmpfs", folder)]
    for tree in trees:
        view += [word for parent in reversed(tree.parents) for word in ("--dir", parent)]
        view += ["--ro-bind", tree, tree]
    view += ["--perms", "1777", "--tmpfs", "/var/tmp", "--chdir", ROOT]
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    user += ["env", "HOME=/var/tmp", "TMPDIR=/var/tmp", "USER=nobody", "LOGNAME=nobody"]
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "not busy and not without_bubblewrap and not stay_open",
    ]
    run = subprocess.run([*view, *user, *tests], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert " 1 skipped" in run.stdout, run.stdout

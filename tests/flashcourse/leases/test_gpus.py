"""Leases as notebooks, sweeps and rings take them, on the GPUs of tests/support/simulated_box.py."""

import contextlib
import functools
import sys
import threading

import psutil
import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook

from flashcourse import workbench
from flashcourse.lab import backends, devices, sweep
from flashcourse.lab.results import Measurement, Status
from flashcourse.lab.workloads import Workload
from flashcourse.leases import gpus, holding, queue
from flashcourse.leases.queue import Lease
from flashcourse.leases.scheduling import Request
from flashcourse.ring import processes, ranks
from tests.support import course, simulated_box
from tests.support.simulated_box import ADA, T4
from tests.support.waiting import is_gone, until

LOADS = {"a": (97, 900), "b": (0, 9000), "c": (0, 15000), "d": (2, 3)}
SIZES = [Workload(1, 1, T, 16, "float16") for T in range(1, 13)]


@pytest.fixture
def box(monkeypatch, tmp_path):
    def build(models=(ADA,) * 4, **options):
        simulated_box.build(monkeypatch, tmp_path, models, **options)
        monkeypatch.setattr(gpus, "SETTLE_SECONDS", 0)
        monkeypatch.setattr(gpus, "_with_context", [])
        monkeypatch.setattr(holding, "POLL_SECONDS", 0.01)
        return simulated_box.install(functools.partial(monkeypatch.setattr, raising=False))

    return build


@pytest.fixture
def other():
    """Somebody else asks for GPUs."""
    with contextlib.ExitStack() as stack:

        def ask(uuids, count=1):
            lease = Lease(Request("theirs", tuple(uuids), count))
            stack.callback(lease.close)
            lease.claim()
            return lease

        yield ask


def held():
    return [
        ("".join(t.held), t.request.alone) for t in queue.tickets() if t.request.work != "theirs"
    ]


@pytest.mark.parametrize(
    ("models", "options", "chosen"),
    [
        ([ADA] * 4, {"loads": LOADS}, ["cuda:1", "cuda:3"]),
        ([ADA] * 4, {"loads": LOADS, "visible": "da"}, ["cuda:0"]),
        ([ADA] * 2, {}, ["cuda:0", "cuda:1"]),
        ([ADA] * 2, {"loads": {"b": (99, 1)}}, ["cuda:0"]),
        ([ADA] * 2, {"loads": LOADS, "nvml": "not installed"}, ["cuda:0", "cuda:1"]),
        ([T4, ADA], {}, ["cuda:1"]),
    ],
)
def test_gpus_of_one_model_that_outside_work_leaves_free_are_chosen(box, models, options, chosen):
    box(models, **options)
    assert [gpu.name for gpu in devices.free()] == gpus.available() == chosen


def test_the_load_of_a_lease_is_not_outside_work(box, other):
    box(loads=LOADS, visible="ac")
    shared = [f"{ADA['name']} (cuda:{n}, shared with other work)" for n in (1, 0)]
    assert list(map(str, devices.free())) == shared and not ranks.choose()[0].is_gpu
    other("a")
    assert list(map(str, devices.free())) == [f"{ADA['name']} (cuda:0)"]


@pytest.mark.filterwarnings("ignore:CUDA initialization")
@pytest.mark.parametrize("options", [{"visible": ""}, {"driver": "550.54.15"}])
def test_with_no_usable_gpu_it_is_the_cpu_and_no_queue(box, options):
    box(**options)
    with workbench.card(alone=True) as device:
        assert device == "cpu"
    assert not queue.location().exists()


def test_a_gpu_is_known_by_its_uuid_and_only_it_gets_a_context(box, other):
    state = box(visible="dcb")
    assert workbench.start() == "cuda" and state.contexts == set()
    other("d")
    with workbench.card() as device:
        assert (device, torch.cuda.current_device(), held()) == ("cuda:1", 1, [("c", False)])
        with workbench.card(alone=True) as inner:
            assert (inner, held()) == (device, [("c", True)])
        state.cached_bytes, state.synchronised = 10**9, []
    assert (held(), state.cached_bytes, state.synchronised, state.contexts) == ([], 0, [1], {1})


def test_a_gpu_that_has_failed_is_given_back_and_the_first_error_is_shown(box, monkeypatch):
    box()

    def fail():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(torch._C, "_cuda_synchronize", fail)
    with pytest.raises(KeyError), workbench.card():
        raise KeyError
    with pytest.raises(RuntimeError, match="illegal"), workbench.card():
        pass
    assert held() == []


@pytest.mark.slow
def test_notebooks_of_the_first_release_hold_a_gpu_for_a_cell_and_none_when_idle(
    box, other, tmp_path
):
    box()
    other("a")
    setup = """
import flashcourse, torch
from flashcourse import lab, leases, workbench
from tests.support.simulated_box import state
flashcourse.begin()
DEVICE = workbench.start()
def look():
    ours = [(t.held, t.request.alone) for t in leases.queue.tickets()[1:]]
    print(ours, torch.cuda.current_device(), state.cached_bytes)
    state.cached_bytes = 5
"""
    expected = {
        setup: "",
        "%%demo\nif DEVICE == 'cuda': look()": "[(('b',), False)] 1 0",
        "%%demo\ndevice = lab.devices.one(); look(); 1 / 0": "[(('b',), True)] 1 0",
        "with workbench.card():\n    lab.devices.one(); look()": "[(('b',), True)] 1 0",
        "%%demo\nlook()": "[] 1 0",
    }
    cells = [new_code_cell(source, metadata={"tags": ["raises-exception"]}) for source in expected]
    for cell in course.execute(new_notebook(cells=cells), tmp_path).cells:
        printed = "".join(output.get("text", "") for output in cell.outputs).strip()
        assert printed == expected[cell.source], cell


def test_a_ring_holds_all_its_gpus_while_its_ranks_live(box, other, monkeypatch):
    box()
    theirs, seen = other("c"), []

    @contextlib.contextmanager
    def running(plan):
        seen.append(held())
        yield {}["no NCCL here"]

    def leave():
        seen.append(until(held))
        theirs.close()

    monkeypatch.setattr(processes, "running", running)
    threading.Thread(target=leave).start()
    with pytest.raises(KeyError):
        ranks.launch([print], ranks.choose())
    assert [*seen, held()] == [[("", True)], [("abcd", True)], []]


@pytest.fixture
def workers(monkeypatch):
    """In place of the measuring processes. Each cell waits to be let through."""

    class Worker:
        through, alive = threading.Semaphore(0), set()

        def __init__(self, device):
            self.device = device

        def ask(self, function, *args, limit_seconds):
            self.alive.add(self.device.name)
            assert (gpus.uuids()[self.device.name], True) in held()
            if function is sweep.rooflines.find:
                return "roof"
            assert self.through.acquire(timeout=90)
            return Measurement(args[0].name, args[1], self.device.name, Status.OK)

        def kill(self):
            self.through.release()

        def stop(self):
            self.alive.discard(self.device.name)

    monkeypatch.setattr(sweep, "Worker", Worker)
    return Worker


def test_a_sweep_gives_a_gpu_to_whoever_waits_and_takes_it_back(box, other, workers):
    box()

    def visit():
        try:
            until(lambda: len(workers.alive) == 4)
            theirs = other("abcd")
            workers.through.release()
            (gpu,) = until(theirs.claim)
            seen.append(f"cuda:{'abcd'.index(gpu)}" in workers.alive)
            theirs.close()
            seen.append(until(lambda: len(workers.alive) == 4))
        finally:
            workers.through.release(len(SIZES))

    seen = []
    threading.Thread(target=visit).start()
    with workbench.card(alone=True):  # its own lease must not keep it out
        found = sweep.run([backends.MATH], SIZES, devices.free())
    assert seen == [False, True] and held() == []
    assert [cell.status for cell in found.cells] == [Status.OK] * len(SIZES)
    assert (found.roof, len(found.devices)) == ("roof", 4)


def test_a_sweep_that_never_gets_a_gpu_says_where_it_stood(box, other, workers, capsys):
    box()
    other("abcd", count=4)
    found = sweep.run([backends.MATH], SIZES, devices.free(), limit_seconds=0.3)
    assert {cell.status for cell in found.cells} == {Status.NOT_RUN} and held() == []
    assert "number 1 in the queue" in capsys.readouterr().err


@pytest.mark.slow
def test_a_measurement_ends_with_the_kernel_whose_lease_it_ran_under(tmp_path):
    work = f"open({str(tmp_path / 'began')!r}, 'w'); import time; time.sleep(600)"
    script = f"from flashcourse.lab import devices, worker\nworker.Worker(devices.cpu()).ask(exec, {work!r}, limit_seconds=600)"
    kernel = psutil.Popen([sys.executable, "-c", script])
    try:
        until((tmp_path / "began").exists)
        (child,) = kernel.children()
    finally:
        kernel.kill()
        kernel.wait()
    assert is_gone(child.pid)

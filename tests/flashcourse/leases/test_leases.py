"""The queue for the GPUs: its rules, and real processes in it. No torch here."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flashcourse.leases import holding, listing, queue, scheduling
from flashcourse.leases.queue import Lease
from flashcourse.leases.scheduling import Ticket
from flashcourse.leases.sharing import Share
from tests.support import lease_holders
from tests.support.lease_holders import GPUS
from tests.support.waiting import until

DEMO, TIMING, RING = lease_holders.REQUESTS.values()
ONLY_A = replace(TIMING, gpus=("a",))


@pytest.fixture
def folder(monkeypatch):
    """Like /tmp: everybody can write there, and it has the sticky bit."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o1777)
        monkeypatch.setenv(queue.VARIABLE, f"{name}/leases")
        yield Path(name)


@pytest.fixture
def ask(folder):
    with contextlib.ExitStack() as stack:
        yield lambda request: stack.enter_context(contextlib.closing(Lease(request)))


def ticket(number, request, held="", since=0):
    return Ticket(str(number), number, "ada", 1, request, since, tuple(held))


def test_demos_spread_out_then_share_but_never_with_a_timing():
    tickets = [ticket(0, TIMING, "a"), *(ticket(n, DEMO) for n in range(1, 15))]
    granted = [gpu for (gpu,) in scheduling.grants(tickets, 0).values()]
    assert granted == list("bcd") * scheduling.MAX_SHARING


def test_a_notebook_goes_back_to_the_gpu_that_has_its_context():
    tickets = [ticket(0, DEMO, "c"), ticket(1, replace(DEMO, with_context=("c",)))]
    assert scheduling.grants(tickets, 0) == {"1": ("c",)}


def test_later_demos_do_not_keep_a_timing_out():
    tickets = [*(ticket(n, DEMO, gpu) for n, gpu in enumerate(GPUS)), ticket(4, TIMING)]
    assert scheduling.grants([*tickets, ticket(5, DEMO)], 0) == {}


def test_a_ring_lends_gpus_only_while_it_could_not_start_anyway():
    ring, later = ticket(5, RING), ticket(7, TIMING)
    assert scheduling.grants([ticket(1, TIMING, "a"), ring, later], 0) == {"7": ("b",)}
    assert scheduling.grants([ticket(6, TIMING, "a"), ring, later], 0) == {}
    assert scheduling.grants([ring, later], 0) == {"5": GPUS}


def test_an_endless_loop_and_a_ring_behind_it_do_not_stop_the_class():
    tickets = [ticket(5, RING), ticket(6, DEMO, "a"), ticket(7, TIMING)]
    assert scheduling.grants(tickets, scheduling.LONG_SECONDS + 1) == {"7": ("b",)}


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([DEMO, TIMING, ONLY_A]), min_size=8, max_size=30), st.randoms())
def test_a_ring_is_not_starved_by_a_stream_that_never_ends(requests, random):
    """Each learner asks again at once. Leases last from one to three steps."""
    tickets = [ticket(n, request) for n, request in enumerate([*requests, RING])]
    ring, ends = tickets[-1].name, {}
    for now in range(3 * (len(requests) + 2)):
        granted = scheduling.grants(tickets, now)
        if ring in granted:
            return
        ends |= {name: now + random.randint(0, 2) for name in granted}
        tickets = [
            replace(t, held=granted[t.name], since=now) if t.name in granted else t for t in tickets
        ]
        for done in [t for t in tickets if ends.get(t.name) == now]:
            tickets.append(ticket(max(t.number for t in tickets) + 1, done.request))
            tickets.remove(done)
    pytest.fail("the ring never had its turn")


def settle(shares, held):
    """Let each sweep end a comparison and ask for more, until nothing changes."""
    for _ in range(6):
        for share in shares:
            for lease in list(held[share]):
                if lease.must_release():
                    held[share].remove(lease)
                    share.release(lease)
            held[share] += filter(None, [share.acquire()])
    return [len(held[share]) for share in shares]


def test_a_sweep_takes_every_gpu_alone_and_its_share_in_company(ask, monkeypatch):
    shares = [Share(TIMING) for _ in range(5)]
    held = {share: [] for share in shares}
    assert settle(shares[:1], held) == [4]
    assert settle(shares[:2], held) == [2, 2]
    timing = ask(TIMING)
    settle(shares[:2], held)
    assert timing.claim() and sorted(settle(shares[:2], held)) == [1, 2]
    timing.close()
    assert settle(shares, held) == [1, 1, 1, 1, 0]
    assert "number 1 in the queue" in shares[4].position()
    assert not held[shares[0]][0].must_release()
    monkeypatch.setattr(scheduling, "SLICE_SECONDS", 0)
    assert held[shares[0]][0].must_release()
    for share in shares:
        share.close()
    assert queue.tickets() == []


def test_a_sweep_makes_way_for_a_ring_when_its_turn_is_over(ask, monkeypatch):
    share = Share(TIMING)
    held = {share: []}
    settle([share], held)
    ring = ask(RING)
    assert settle([share], held) == [4]
    monkeypatch.setattr(scheduling, "SLICE_SECONDS", 0)
    assert settle([share], held) == [0] and ring.claim() == GPUS
    share.close()


def test_waiters_are_served_in_turn_and_see_their_place(ask, capsys):
    first, second, third = (ask(ONLY_A) for _ in range(3))
    assert not third.claim() and first.claim() and not second.claim()
    with pytest.raises(TimeoutError), holding.hold(ONLY_A, limit_seconds=0.25):
        pytest.fail("it jumped the queue")
    assert capsys.readouterr().err.count("Waiting for a GPU: number 3 in the queue. In use by") == 1
    lines = listing.lines(queue.tickets(), {"a": "cuda:0"})
    assert ["holds cuda:0 for timing" in lines[0], "waits at number 2" in lines[2]] == [True] * 2
    first.close()
    assert not third.claim() and second.claim()


def test_a_stopped_waiter_is_passed_over_and_keeps_its_place(ask):
    stopped, second, third = (ask(ONLY_A) for _ in range(3))
    os.utime(queue.location() / f"{stopped.ticket.name}.ticket", (0, 0))
    assert second.claim() and not stopped.claim()
    second.close()
    assert not third.claim() and stopped.claim()


def test_nested_blocks_never_wait_for_themselves(folder):
    def state():
        return [(t.held, t.request.alone) for t in queue.tickets()]

    with holding.hold(replace(DEMO, gpus=("c",))):
        with holding.hold(replace(TIMING, gpus=("c",)), 0), holding.hold(DEMO, 0) as inner:
            assert inner == ("c",) and state() == [(("c",), True)]
        with pytest.raises(KeyError), holding.hold(RING, 0):
            assert state() == [(GPUS, True)]
            raise KeyError
        assert state() == [(("c",), False)]
    assert state() == []


def test_the_queue_survives_damage_and_tidying(ask):
    holder, waiter = ask(ONLY_A), ask(ONLY_A)
    holder.claim()
    for name, content in {"empty": "", "list": "[]", "other": '{"format": 2}'}.items():
        (queue.location() / f"{name}.ticket").write_text(content)
    (queue.location() / f"{waiter.ticket.name}.ticket").unlink()
    assert not waiter.claim() and len(queue.tickets()) == 2
    holder.close()
    assert waiter.claim()
    waiter.close()
    assert sorted(path.name for path in queue.location().iterdir()) == ["README", "guard"]


@pytest.mark.parametrize(("place", "cause"), [("", "sticky bit"), ("no/such", "No such file")])
def test_an_unfit_folder_is_named_with_its_cure(folder, monkeypatch, place, cause):
    monkeypatch.setenv(queue.VARIABLE, str(folder / place))
    with pytest.raises(queue.NoLease, match=f"{cause}.*\n.*install -d -m 0777"):
        Lease(TIMING)


@contextlib.contextmanager
def learners(folder, plans):
    """Yields what is at work. Each learner has an account of its own, if we can give it one."""
    uids = [61000 + n if os.geteuid() == 0 else 0 for n in range(len(plans))]
    command = [
        sys.executable,
        "-m",
        lease_holders.__name__,
        folder,
        json.dumps(list(zip(uids, plans, strict=True))),
    ]
    with (folder / "errors").open("w") as errors:
        teacher = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
        )
    with teacher:
        try:
            yield (
                teacher,
                lambda: sorted(folder.glob("at_work/*"), key=lambda p: int(p.name.split()[3])),
            )
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(teacher.pid, signal.SIGKILL)


def test_a_ticket_keeps_the_keys_that_earlier_releases_read(folder):
    with contextlib.closing(Lease(replace(ONLY_A, with_context=("b",)))) as lease:
        (stored,) = (json.loads(path.read_bytes()) for path in queue.location().glob("*.ticket"))
        assert queue.tickets() == [lease.ticket]
    assert stored.keys() == {"format", "name", "number", "user", "pid", "wish", "since", "held"}
    assert stored["format"] == 1 and stored["wish"] == {
        "work": "timing", "cards": ["a"], "count": 1, "alone": True, "warm": ["b"], "sweep": ""
    }  # fmt: skip


def test_a_killed_kernel_frees_its_gpus_at_once_for_another_account(folder):
    with learners(folder, [["ring"], ["ring"]]) as (teacher, at_work):
        (first,) = until(at_work)
        until(lambda: len(queue.tickets()) == 2)
        owners = {path.stat().st_uid for path in queue.location().glob("*.ticket")}
        os.kill(int(first.name.split()[0]), signal.SIGKILL)
        second = until(lambda: at_work()[1:])[0]
        second.unlink()
        assert sorted(json.loads(teacher.communicate()[0])) == [-signal.SIGKILL, 0]
    assert len(owners) == 1 + (os.geteuid() == 0)
    assert not list(queue.location().glob("*.ticket"))


def is_settled(marks):
    """Whether no GPU is idle while someone could use it. Worked out here, and not by `scheduling`."""
    tickets = queue.tickets()
    holders, waiting = [t for t in tickets if t.held], [t for t in tickets if not t.held]
    at_work = Counter(gpu for mark in marks for gpu in mark.name.split()[2])
    if not marks or at_work != Counter(gpu for holder in holders for gpu in holder.held):
        return False
    if len(at_work) == len(GPUS) or all(t.request.count > 1 for t in waiting):
        return True
    # GPUs are kept for a ring once nobody who came before it is in its way.
    firm = [
        t.number
        for t in holders
        if not t.request.sweep or time.time() - t.since < scheduling.SLICE_SECONDS
    ]
    return any(t.request.count > 1 and t.number < min(firm, default=1e9) for t in waiting)


@pytest.mark.slow
def test_thirty_learners_on_four_gpus(folder):
    extras = {0: ["sweep"], 1: ["ring"], 2: ["sweep"]}
    plans = [
        [*extras.get(n % 10, []), *["timing", "demo"][:: 1 if n % 2 else -1]] for n in range(30)
    ]
    with learners(folder, plans) as (teacher, at_work):
        while until(lambda: teacher.poll() is not None or is_settled(at_work())):
            if teacher.poll() is not None:
                break
            at_work()[0].unlink()
        assert json.loads(teacher.stdout.read()) == [0] * 30, (folder / "errors").read_text()
    begun = [json.loads(line) for line in (folder / "log").read_text().splitlines()]
    assert Counter(name.split()[1] for name, _ in begun) == {
        "timing": 30,
        "demo": 30,
        "ring": 3,
        "sweep": 18,
    }
    for name, present in begun:
        _, work, gpus, _ = name.split()
        beside = [
            other.split()[1]
            for other in present
            if other != name and set(other.split()[2]) & set(gpus)
        ]
        assert beside == [] or {work, *beside} == {"demo"}, (name, present)
        assert len(gpus) == (4 if work == "ring" else 1)
    assert "in the queue. In use by" in (folder / "errors").read_text()
    assert queue.tickets() == []

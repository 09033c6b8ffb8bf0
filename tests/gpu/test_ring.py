"""Notebook 08 over NCCL. With one card the ring has one rank, which sends to itself."""

import functools

import pytest
import torch
import torch.distributed as dist

from flashcourse.lab import devices
from flashcourse.ring import experiments, messages, ranks, shards
from tests.gpu import lessons

pytestmark = [
    pytest.mark.gpu(no_stand_in="it needs NCCL"),
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
]


def pass_a_number():
    me, size = dist.get_rank(), dist.get_world_size()
    mine, theirs = (torch.full((4,), float(x), device=ranks.device()) for x in (me, -1))
    transfers = [(dist.isend, mine, (me + 1) % size), (dist.irecv, theirs, (me - 1) % size)]
    for request in dist.batch_isend_irecv([dist.P2POp(*t) for t in transfers]):
        request.wait()
    return dist.get_backend(), theirs[0].item(), [(m.kind, m.n_bytes) for m in messages.history]


def ring_error(causal):
    ring, merge = (
        lessons.answer("08_ring_attention", n) for n in ("ring_attention", "merge_outputs")
    )
    Q, K, V = torch.randn(3, 1, 2, 1021, 64, generator=torch.Generator().manual_seed(0))
    positions = shards.contiguous(1021, dist.get_world_size())
    mine = positions[dist.get_rank()]
    q, k, v = (X[0, :, mine].to(ranks.device()) for X in (Q, K, V))
    O, _ = ring(q, k, v, positions, shards.attend, merge, causal)
    whole = torch.nn.functional.scaled_dot_product_attention(Q, K, V, is_causal=causal)
    return (O.cpu() - whole[0, :, mine]).abs().max().item()


def fail_on_the_last_rank():
    if dist.get_rank() == dist.get_world_size() - 1:
        raise KeyError("shard")
    dist.barrier()


def stall():
    if dist.get_rank() == 0:
        dist.recv(torch.zeros(1, device=ranks.device()), 1)
        torch.cuda.synchronize()


@pytest.fixture(scope="module")
def outcome():
    """One launch for all, since starting CUDA and NCCL is the slow part."""
    errors = [functools.partial(ring_error, causal) for causal in (False, True)]
    ratio = functools.partial(experiments._step_ratio, 1024)
    return ranks.launch([pass_a_number, *errors, ratio, fail_on_the_last_rank], devices.free())


def results_of(outcome, job):
    assert len(outcome.results) > job, f"{outcome.failure}\n{outcome.printed}"
    return outcome.results[job]


def test_batched_transfers_arrive_and_are_counted(outcome):
    found = results_of(outcome, 0)
    counted = [("send", 16), ("receive", 16)]
    assert found == [("nccl", (r - 1) % len(found), counted) for r in range(len(found))]


@pytest.mark.parametrize("job", [1, 2], ids=["full", "causal"])
def test_the_ring_equals_one_device(outcome, job):
    assert max(results_of(outcome, job)) < 1e-4


def test_a_step_can_be_timed(outcome):
    assert min(results_of(outcome, 3)) > 0


def test_an_exception_names_its_rank(outcome):
    assert f"rank {len(outcome.printed) - 1} raised KeyError" in str(outcome.failure)


def test_a_stall_names_its_line():
    cards = devices.free()
    if len(cards) < 2:
        pytest.skip("needs two free GPUs")
    message = str(ranks.launch([stall], cards[:2]).failure)
    assert "deadlock" in message and "in stall:" in message

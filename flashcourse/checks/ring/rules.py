"""The rules on a ring's messages, judged from each rank's record."""

from collections.abc import Iterator, Sequence

from flashcourse.checks.ring.cases import Record, Shards
from flashcourse.core.checking import CheckFailed
from flashcourse.judging.diagnosis import Wrong
from flashcourse.judging.fairness import CHANGED_INPUT, Skipped

_ONE_SHARD = "Gathering K and V puts the whole sequence on every rank. Send one shard at a time."


def _transfers(records: Sequence[Record]) -> Iterator[tuple[int, Record]]:
    for rank, record in enumerate(records):
        yield from ((rank, m) for m in record["messages"] if m["kind"] != "barrier")


def require_ring(case: Shards, records: Sequence[Record]) -> None:
    for _, message in _transfers(records):
        if message["kind"] not in ("send", "receive"):
            rule = f"it uses the collective {message['kind']}"
            raise Skipped(rule, "", _ONE_SHARD, lines=[message["place"]])
    if len(records) > 1 and not any(_transfers(records)):
        raise Skipped("it sends nothing", "", "A rank's queries need the other ranks' keys too.")
    whole = (call["keys"] == sum(case.sizes) for record in records for call in record["attended"])
    if len(records) > 2 and any(whole):
        raise Skipped("it attends to the whole sequence at once", "", _ONE_SHARD)


def faults(records: Sequence[Record]) -> Iterator[Wrong]:
    """Those that need not show in the values."""
    size = len(records)
    for rank, message in _transfers(records):
        kind, peer, lines = message["kind"], message["peer"], [message["place"]]
        step, word = (1, "to") if kind == "send" else (-1, "from")
        if peer not in (None, (rank + step) % size):
            yield Wrong(
                f"rank {rank} {kind}s {word} rank {peer}",
                "Shards move in one direction. "
                "Send to rank + 1 and receive from rank - 1, modulo the number of ranks.",
                lines=lines,
            ).named("direction")
        if message["abandoned"]:
            rule = f"rank {rank} returned without waiting for its request to {kind}"
            cause = "Call wait() on every request, including the sends."
            yield Wrong(rule, cause, lines=lines).named("abandoned")
        if message["disturbed"]:
            rule = f"on rank {rank}, a tensor changed while it was being sent"
            yield Wrong(rule, "Receive into a separate buffer.", lines=lines).named("disturbed")
    for changed in filter(None, (record["changed"] for record in records)):
        cause = "A rank still needs its own shard afterwards, so never use an input as a receive buffer."
        yield Wrong(f"it changed its input {', '.join(changed)}", cause).named(CHANGED_INPUT)


def wasteful(case: Shards, records: Sequence[Record]) -> Iterator[CheckFailed]:
    """What would cost time on GPUs, or hang there."""
    size = len(records)
    for rank, record in enumerate(records):
        sends = [message for message in record["messages"] if message["kind"] == "send"]
        sent, after = sum(m["n_bytes"] for m in sends), sends[0]["peer"] if sends else None
        needed = sum(case.shard_bytes(r) for r in range(size) if r != after)
        if sent > needed:
            yield CheckFailed(
                f"rank {rank} sends {sent:,} bytes where {needed:,} are enough",
                "Send only K and V, with no padding. Send nothing in the last step: "
                "that would only return each shard to its owner.",
            )
    for rank, message in _transfers(records):
        during = range(message["started"], message["finished"])
        busy = any(call["when"] in during for call in records[rank]["attended"])
        if message["n_bytes"] and not (busy or case.causal):
            yield CheckFailed(
                f"rank {rank} computes nothing while its {message['kind']} is in progress",
                "The order in a step is: start the transfers, call attend, and only then wait.",
                lines=[message["place"]],
            )
        if not message["batched"]:
            yield CheckFailed(
                f"rank {rank} starts a {message['kind']} separately from the step's other transfers",
                "Separate calls work on gloo, but NCCL runs them in order, and can deadlock. Pass "
                "both the sends and the receives to one dist.batch_isend_irecv.",
                lines=[message["place"]],
            )

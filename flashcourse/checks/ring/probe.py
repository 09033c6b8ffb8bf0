"""Run a ring attention on gloo ranks, and record what each of them did."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from flashcourse.core.attempt import MAX_PRINTED_CHARS
from flashcourse.core.calls import call_and_compare
from flashcourse.core.checking import CheckFailed, NotStarted
from flashcourse.core.verdict import Verdict
from flashcourse.lab import profiles
from flashcourse.ring import messages, rank, ranks, shards

# The cases take milliseconds. This is time on a core, so a busy machine does not use it up.
CPU_SECONDS = 5
_NEXT_CASE, _GLOO_ABORTS = "\f", "terminate called"


def unshifted_merge(a: Sequence[Tensor], b: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The textbook's sums, with no maximum taken out: enough for the checks' small scores."""
    weights = torch.stack([a[1], b[1]]).exp()
    total = weights.sum(0)
    numerator = torch.einsum("p...,p...d->...d", weights, torch.stack([a[0], b[0]]))
    return numerator / (total + 1e-300)[..., None], total.log()


def _on_rank(answer: Callable[..., Any], case: dict[str, Any]) -> dict[str, Any]:
    print(end=_NEXT_CASE)
    positions = [torch.tensor(part) for part in case["positions"]]
    mine = case["positions"][dist.get_rank()]
    q, k, v = (torch.from_numpy(case[name][:, mine]).contiguous() for name in "QKV")
    attended = []

    def attend(
        q: Tensor, k: Tensor, v: Tensor, q_positions: Any = None, k_positions: Any = None
    ) -> tuple[Tensor, Tensor]:
        result = shards.attend(q, k, v, q_positions, k_positions)
        attended.append(
            {
                "when": messages.tick(),
                # The inputs are random, so one entry tells whose shard this is.
                "k": k[:1, :1, :1].sum().item(),
                "v": v[:1, :1, :1].sum().item(),
                "keys": k.shape[1],
                "k_positions": None if k_positions is None else k_positions.tolist(),
                "q_positions": None if q_positions is None else q_positions.tolist(),
            }
        )
        return result

    arguments = q, k, v, positions, attend, unshifted_merge
    options = {"causal": True} if case["causal"] else {}
    if case["weigh"]:

        def call() -> None:
            answer(*arguments, **options)
            messages.settle()  # a request that outlives the profiler can abort the process

        # The CPU has no workspace to leave out, and buffers that an answer keeps must count.
        return {"peak": profiles.peak_bytes(call, rank.device, warm_up=False)}
    result, changed = call_and_compare(answer, *arguments, **options)
    messages.settle()
    sent = [asdict(message) for message in messages.history]
    return {"result": result, "changed": changed, "attended": attended, "messages": sent}


def run(answer: Callable[..., Any], cases: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each case, up to one that stops the ranks: their records, or the verdict as JSON."""
    jobs = [functools.partial(_on_rank, answer, case) for case in cases]
    devices = ranks.on_cpu(len(cases[0]["positions"]))
    outcome = ranks.launch(jobs, devices, strict=True, cpu_seconds=CPU_SECONDS)
    failure = outcome.failure
    if isinstance(failure, NotStarted):
        return [{"stub": failure.stub}]
    ends: list[dict[str, Any]] = [{"records": records} for records in outcome.results]
    ends += [{"failure": failure.verdict.json()}] if failure else []
    for number, end in enumerate(ends, 1):
        own = (text.partition(_GLOO_ABORTS)[0] for text in outcome.printed)
        parts = ("".join(text.split(_NEXT_CASE)[number : number + 1]) for text in own)
        lines = (f"[rank {r}] {line}" for r, part in enumerate(parts) for line in part.splitlines())
        end["printed"] = "\n".join(lines)[:MAX_PRINTED_CHARS]
    return ends


def show(answer: Callable[..., Any], /, **case: Any) -> Any:
    """For debugging: print what the ranks print, and return what each returns."""
    (end,) = run(answer, [case | {"weigh": False}])
    print(end.get("printed", ""))
    if "failure" in end:
        raise CheckFailed.of(Verdict.from_json(end["failure"]))
    return [record["result"] for record in end.get("records", ())]

"""Why a rank's result is wrong, from the shards and positions that it handed to `attend`."""

import math
from collections import Counter

from flashcourse.checks.ring.cases import Record, Shards


def _owners(case: Shards, name: str) -> dict[float, int]:
    firsts = [part[0] for part in case.inputs["positions"]]
    return {float(x): rank for rank, x in enumerate(case.inputs[name][0, firsts, 0])}


def misplaced(case: Shards, rank: int, record: Record) -> str:
    """What is wrong with the positions that `attend` got, if anything."""
    positions, owners = case.inputs["positions"], _owners(case, "K")
    for call in record["attended"]:
        if (owner := owners.get(call["k"])) is None:
            continue
        if call["k_positions"] is None:
            if case.causal and positions[owner][-1] > positions[rank][0]:
                return f"Rank {owner}'s shard has keys that must be masked, but `attend` got no positions."
        elif not case.causal:
            return "`attend` masks whenever it gets positions. If `causal` is false, pass no positions."
        elif call["q_positions"] != positions[rank]:
            return (
                "The queries never move, so q_positions must always be this rank's own positions."
            )
        elif call["k_positions"] != positions[owner]:
            advice = (
                "A shard moves to the next rank at each step. On which rank did this shard start?"
            )
            return f"It masked rank {owner}'s keys with positions that are not theirs. {advice}"
    return ""


def cause(case: Shards, rank: int, record: Record) -> str:
    calls, positions, causal = record["attended"], case.inputs["positions"], case.causal
    k_owner, v_owner = _owners(case, "K"), _owners(case, "V")
    if any(math.isnan(call["k"] + call["v"]) for call in calls):
        early = "A buffer was used before its wait() returned."
        return f"{early} Until then, its contents are undefined."
    for call in calls:
        owner, other = k_owner.get(call["k"]), v_owner.get(call["v"])
        if call["k"] in v_owner:
            return "`attend` got V in place of K. Messages arrive in the order in which they were sent."
        if None not in (owner, other) and other != owner:
            advice = "Send both K and V at each step."
            return f"It paired the keys of rank {owner} with the values of rank {other}. {advice}"
    if masks := misplaced(case, rank, record):
        return masks
    seen = Counter(k_owner.get(call["k"]) for call in calls)
    needed = [r for r, part in enumerate(positions) if not causal or part[0] <= positions[rank][-1]]
    if twice := [r for r in needed if seen[r] > 1]:
        advice = "In each step, use and send the shard that arrived in the previous step."
        return f"It attended to rank {twice[0]}'s shard {seen[twice[0]]} times. {advice}"
    if missing := [r for r in needed if not seen[r]]:
        advice = "Check the number of steps."
        if causal:
            advice = "Only the positions, not the rank numbers, say which keys are masked."
        return f"It never attended to rank {missing[0]}'s shard. {advice}"
    return "`attend` got the right shards. Is each of its results merged into (O, L), exactly once?"

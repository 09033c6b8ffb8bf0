"""Synthetic answers to notebook 08."""

from tests.answers import Answer, edit

MERGE = """
def merge_outputs(a, b):
    (Oa, La), (Ob, Lb) = a, b
    top = torch.maximum(La, Lb)
    top = top.masked_fill(top == -math.inf, 0)
    wa, wb = (La - top).exp(), (Lb - top).exp()
    O = (wa[..., None] * Oa + wb[..., None] * Ob) / (wa + wb).clamp(min=1)[..., None]
    return O, top + (wa + wb).log()
"""
SIGMOID = """
def merge_outputs(a, b):
    share = torch.sigmoid(b[1] - a[1]).nan_to_num(0.0).unsqueeze(-1)
    return [torch.lerp(a[0], b[0], share), torch.stack([a[1], b[1]]).logsumexp(0)]
"""

HEAD = """
def ring_attention(q, k, v, positions, attend, merge, causal=False):
    r, P = dist.get_rank(), dist.get_world_size()
    after, before = (r + 1) % P, (r - 1) % P
    H, n, d = q.shape
    out = torch.zeros_like(q), q.new_full((H, n), -math.inf)
"""
RING = f"""{HEAD}
    kv = torch.stack([k, v])
    for s in range(P):
        source, requests = (r - s) % P, []
        if s < P - 1:
            new = k.new_empty(2, H, len(positions[source - 1]), d)
            requests = dist.batch_isend_irecv([dist.P2POp(dist.isend, kv, after), dist.P2POp(dist.irecv, new, before)])
        where = dict(q_positions=positions[r], k_positions=positions[source]) if causal else {{}}
        out = merge(out, attend(q, kv[0], kv[1], **where))
        for request in requests:
            request.wait()
        if requests:
            kv = new
    return out
"""
ATTEND = "        out = merge(out, attend(q, kv[0], kv[1], **where))\n"
WAIT = "        for request in requests:\n            request.wait()\n"
START = "requests = dist.batch_isend_irecv([dist.P2POp(dist.isend, kv, after), dist.P2POp(dist.irecv, new, before)])"

# Two flat buffers that take turns, and the wait at the start of the next step.
TWO_BUFFERS = f"""
from torch.distributed import P2POp, batch_isend_irecv, irecv, isend
{HEAD}
    room = k.new_empty(2, 2 * H * d * max(map(len, positions)))
    view = lambda s: room[s % 2, : 2 * H * d * len(positions[r - s])].view(2, H, -1, d)
    view(0).copy_(torch.stack([k, v]))
    pending = []
    for s in range(P):
        while pending:
            pending.pop().wait()
        if s + 1 < P:
            pending = batch_isend_irecv([P2POp(irecv, view(s + 1), before), P2POp(isend, view(s), after)])
        print("step", s)
        out = merge(attend(q, *view(s), *[positions[r], positions[r - s]] * causal), out)
    dist.barrier()
    return list(out)
"""

ALL_GATHER = f"""{HEAD}
    shards = [k.new_empty(2, H, n, d) for _ in positions]
    dist.all_gather(shards, torch.stack([k, v]))
    return attend(q, *torch.cat(shards, dim=2))
"""

ZIGZAG = """
def balanced_positions(T, ranks):
    pieces = torch.arange(T).chunk(2 * ranks)
    return [torch.cat([pieces[r], pieces[-1 - r]]) for r in range(ranks)]
"""
PAIRED = "torch.cat([pieces[r], pieces[-1 - r]])"
FOLDED = """
def balanced_positions(T, ranks):
    owner = lambda i: min(i, T - 1 - i) * 2 * ranks // T
    return tuple([i for i in range(T) if owner(i) == r] for r in reversed(range(ranks)))
"""

BYTES = """
def ring_bytes(T, ranks, heads, d, bytes_per_elem=2):
    return 2 * T * heads * d * bytes_per_elem * (1 - 1 / ranks)
"""


def merger(name, cause, *changes, ci_only=True):
    return Answer("merge_outputs", name, edit(MERGE, *changes), cause, ci_only)


def ring(name, cause, *changes, ci_only=True):
    return Answer("ring_attention", name, edit(RING, *changes), cause, ci_only)


def layout(name, cause, source, *changes, ci_only=True):
    return Answer("balanced_positions", name, edit(source, *changes), cause, ci_only)


KEEPS_SHARDS = ring(
    "keeps_every_shard",
    "holding all of K and V",
    *("    for s in", "    kept = []\n    for s in", ATTEND, ATTEND + "        kept.append(kv)\n"),
    ci_only=False,
)

ANSWERS = [
    merger("by_the_maximum", None, ci_only=False),
    Answer("merge_outputs", "sigmoid", SIGMOID, ci_only=True),
    merger(
        "no_guard",
        "neither part",
        "    top = top.masked_fill(top == -math.inf, 0)\n",
        "",
        ci_only=False,
    ),
    merger(
        "unshifted",
        "far from 0",
        "torch.maximum(La, Lb)",
        "torch.zeros_like(La)",
        "min=1",
        "min=1e-30",
    ),
    merger("plain_average", "not get equal weights", "return O,", "return (Oa + Ob) / 2,"),
    merger("adds_logarithms", "multiplies them", "top + (wa + wb).log()", "La + Lb"),
    merger("numpy_result", "torch tensor", "return O,", "return O.numpy(),"),
    ring("stacked", None, ci_only=False),
    Answer("ring_attention", "two_buffers", TWO_BUFFERS, ci_only=True),
    ring(
        "skips_future_shards",
        None,
        *(
            ATTEND,
            "        if not causal or positions[source][0] <= positions[r][-1]:\n    " + ATTEND,
        ),
    ),
    ring(
        "merges_at_the_end",
        None,
        *("    for s in", "    parts = []\n    for s in"),
        *(ATTEND, "        parts.append(attend(q, kv[0], kv[1], **where))\n"),
        *(
            "    return out",
            "    for part in parts:\n        out = merge(out, part)\n    return out",
        ),
    ),
    KEEPS_SHARDS,
    Answer("ring_attention", "all_gather", ALL_GATHER, "collective all_?gather", ci_only=True),
    ring(
        "blocking_sends",
        r"(?s)deadlock.*Rank 3 is waiting to send to rank 0. Line \d+.*dist.send",
        *(START, "dist.send(kv, after); dist.recv(new, before); kv = new"),
    ),
    ring(
        "leaves_early",
        r"(?s)deadlock.*Rank 0 has returned.*shards that it does not need",
        *("        if s < P", "        if causal and s > r:\n            break\n        if s < P"),
    ),
    ring(
        "unbatched",
        "NCCL runs them in order",
        START,
        "requests = [dist.isend(kv, after), dist.irecv(new, before)]",
    ),
    ring(
        "sends_in_a_batch_of_their_own",
        "both the sends and the receives",
        "after), dist",
        "after)]) + dist.batch_isend_irecv([dist",
    ),
    ring("never_waits", "without waiting", WAIT, ""),
    ring(
        "gathers_round_the_ring",
        "whole sequence at once",
        "    for s in",
        "    kept = []\n    for s in",
        ATTEND,
        "        kept.append(kv)\n",
        "    return out",
        "    return attend(q, *torch.cat(kept, 2))",
    ),
    Answer(
        "ring_attention",
        "own_shard_only",
        f"{HEAD}    return attend(q, k, v)",
        "sends nothing",
        ci_only=True,
    ),
    ring("equal_buffers", "receive buffer has", "len(positions[source - 1])", "n"),
    ring("float32_buffer", "the dtype", "k.new_empty", "torch.empty"),
    ring(
        "wrong_owner",
        "positions that are not theirs",
        "positions[source])",
        "positions[(r + s) % P])",
    ),
    ring("ignores_causal", "got no positions", "if causal else", "if False else"),
    ring("always_masks", "pass no positions", "if causal else", "if True else"),
    ring(
        "rank_order_as_time",
        "Only the positions",
        ATTEND,
        "        if not causal or source <= r:\n    " + ATTEND,
    ),
    ring("never_swaps", "shard 4 times", "kv = new", "pass"),
    ring("reads_before_wait", "before its wait", "kv[0], kv[1]", "*(new if s < P - 1 else kv)"),
    ring("receives_into_the_send", "changed while it was being sent", "irecv, new", "irecv, kv"),
    ring("forgets_the_send", "without waiting", "in requests:", "in requests[1:]:"),
    ring("backwards", "in one direction", "(r + 1) % P, (r - 1) % P", "(r - 1) % P, (r + 1) % P"),
    ring("sends_shards_home", "return each shard to its owner", "s < P - 1", "P > 1"),
    ring("waits_first", "computes nothing", ATTEND + WAIT, WAIT + ATTEND),
    ring(
        "keeps_the_last_part",
        "merged into",
        "merge(out, attend(q, kv[0], kv[1], **where))",
        "attend(q, *kv, **where)",
    ),
    ring(
        "no_wraparound",
        r"(?s)rank 3 raised IndexError.*Line \d+",
        "    H, n, d",
        "    positions[r + 1]\n    H, n, d",
    ),
    layout("chunks", None, ZIGZAG, ci_only=False),
    layout("folded", None, FOLDED),
    layout(
        "consecutive",
        "uneven",
        ZIGZAG,
        PAIRED,
        "torch.cat(pieces[2 * r : 2 * r + 2])",
        ci_only=False,
    ),
    layout(
        "late_piece_first",
        "ascending",
        ZIGZAG,
        "pieces[r], pieces[-1 - r]",
        "pieces[-1 - r], pieces[r]",
    ),
    layout("off_by_one", "exactly once", ZIGZAG, "-1 - r", "-r"),
    layout("single_rows", "two runs", FOLDED, "* 2 * ranks // T", "% ranks"),
    Answer("ring_bytes", "share_of_the_whole", BYTES),
    Answer("ring_bytes", "every_step", edit(BYTES, " * (1 - 1 / ranks)", ""), "last step"),
    Answer(
        "ring_bytes",
        "keys_only",
        edit(BYTES, "2 * T", "T"),
        "A factor of 2 is missing",
        ci_only=True,
    ),
]

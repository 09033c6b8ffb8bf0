"""What a rank does with one shard, which notebook 08 takes as given."""

import math

import torch
from torch import Tensor

STRIP_ROWS = 128


def contiguous(T: int, ranks: int) -> list[Tensor]:
    """Each rank's positions when the sequence is cut into consecutive, nearly equal shards."""
    return list(torch.arange(T).tensor_split(ranks))


def _strips(rows: int, keys: int, at: Tensor | None, of: Tensor | None) -> list[tuple[slice, int]]:
    """Each strip of queries, and how many of the keys come early enough for one of them."""
    strips = [slice(start, start + STRIP_ROWS) for start in range(0, rows, STRIP_ROWS)]
    if at is None or of is None:
        return [(strip, keys) for strip in strips]
    if len(at) != rows or len(of) != keys:
        raise ValueError(
            f"attend got q and k of lengths {rows} and {keys}, but positions of lengths {len(at)} "
            f"and {len(of)}. Are these the positions of the shard that this rank holds now?"
        )
    return [(strip, int((of <= at[strip].max()).sum())) for strip in strips]


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_positions: Tensor | None = None,
    k_positions: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """(O, L) of q, of shape (H, n, d), over these keys alone; causal if given ascending positions.

    A row that may see none of the keys gets O = 0 and L = -inf. This stands in for a flash kernel:
    it is plain PyTorch, a strip of queries at a time, and leaves out the keys in a strip's future.
    """
    if (q_positions is None) != (k_positions is None):
        raise ValueError("attend needs the positions of both the queries and the keys, or neither")
    strips = _strips(q.shape[1], k.shape[1], q_positions, k_positions)
    if q_positions is not None and k_positions is not None:
        q_positions, k_positions = q_positions.to(q.device), k_positions.to(q.device)
    O, L = q.new_empty(*q.shape[:2], v.shape[2]), q.new_empty(q.shape[:2])
    for strip, seen in strips:
        S = q[:, strip] @ k[:, :seen].mT / math.sqrt(q.shape[2])
        if q_positions is not None and k_positions is not None:
            S.masked_fill_(k_positions[:seen] > q_positions[strip, None], -math.inf)
        L[:, strip] = S.logsumexp(-1)
        O[:, strip] = S.sub_(L[:, strip, None].nan_to_num(neginf=0)).exp_() @ v[:, :seen]
    return O, L


def scores_computed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_positions: Tensor | None = None,
    k_positions: Tensor | None = None,
) -> int:
    """How many scores `attend` computes for these arguments, masked ones included."""
    strips = _strips(q.shape[1], k.shape[1], q_positions, k_positions)
    return sum(q[:, strip, 0].numel() * seen for strip, seen in strips)

"""Decoding from a paged cache: one query for each sequence and head, with the keys split up.

The query heads that share a KV head are the rows of one tile, so the cache is read once for all of
them. Each split leaves an output and a logsumexp, and a second kernel merges those.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tuning
from .blocks import LOG2_E, strides_of
from .cards import card_of
from .softmax import LOWEST, weigh, with_positive_scale
from .tilings import Tiling, decoding_candidates

PROGRAMS_PER_SM = 8
FEWEST_KEYS_PER_SPLIT = 256
SPLITS_AT_A_TIME = 16


@triton.jit
def _load_tokens(CACHE, strides, head, pages, slots, inside, D: tl.constexpr):
    tokens = pages.to(tl.int64) * strides[0] + slots.to(tl.int64) * strides[1]
    columns = head * strides[2] + tl.arange(0, D).to(tl.int64) * strides[3]
    return tl.load(CACHE + tokens[:, None] + columns[None, :], mask=inside[:, None], other=0.0)


@triton.jit(do_not_specialize=("kv_heads", "group", "splits", "n_pages", "capacity", "tuning_key"))
def decode_kernel(
    Q, K, V, TABLE, LENGTHS, OUT, LSE_LOG2, q_strides, k_strides, v_strides, table_strides,
    kv_heads, group, splits, n_pages, capacity, scale, tuning_key,
    D: tl.constexpr, PAGE: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """OUT is (B, H, splits, d) and LSE_LOG2 is (B, H, splits). With one split it may be None."""
    # Heads vary faster than splits, so programs that run together read neighbouring bytes.
    program, parts = tl.program_id(0), tl.cdiv(group, BLOCK_Q)
    members, program = program % parts * BLOCK_Q + tl.arange(0, BLOCK_Q), program // parts
    kv_head, program = (program % kv_heads).to(tl.int64), program // kv_heads
    split, batch = program % splits, (program // splits).to(tl.int64)
    heads, columns = kv_head * group + members, tl.arange(0, D).to(tl.int64)
    Q += batch * q_strides[0] + heads[:, None] * q_strides[1] + columns[None, :] * q_strides[2]
    q = tl.load(Q, mask=members[:, None] < group, other=0.0)
    TABLE += batch * table_strides[0]

    # Bad lengths and page numbers give a wrong result, but cannot leave the tensors.
    length = tl.minimum(tl.maximum(tl.load(LENGTHS + batch), 0), capacity).to(tl.int32)
    share = tl.cdiv(tl.cdiv(length, BLOCK_K), splits) * BLOCK_K
    end = tl.minimum((split + 1) * share, length)
    m = tl.full([BLOCK_Q], LOWEST, tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, D], tl.float32)
    for start in range(split * share, end, BLOCK_K):
        keys = start + tl.arange(0, BLOCK_K)
        inside = keys < end
        if PAGE % BLOCK_K == 0:  # the tile lies in one page
            pages = tl.load(TABLE + (start // PAGE).to(tl.int64) * table_strides[1])
            slots = start % PAGE + tl.arange(0, BLOCK_K)
        else:
            entries = (keys // PAGE).to(tl.int64) * table_strides[1]
            pages, slots = tl.load(TABLE + entries, mask=inside, other=0), keys % PAGE
        pages = tl.minimum(tl.maximum(pages, 0), n_pages - 1)
        k = _load_tokens(K, k_strides, kv_head, pages, slots, inside, D)
        v = _load_tokens(V, v_strides, kv_head, pages, slots, inside, D)
        s = tl.dot(q, tl.trans(k), input_precision="ieee")
        m, l, p, alpha = weigh(m, l, tl.where(inside[None, :], s, float("-inf")), scale * LOG2_E)
        acc = tl.dot(p.to(v.dtype), v, acc * alpha, input_precision="ieee")

    l = tl.where(l == 0, 1.0, l)  # a split with no keys leaves zeros, and the lowest logsumexp
    rows = (batch * kv_heads * group + heads) * splits + split
    out = acc * (1 / l)[:, None]
    tl.store(OUT + rows[:, None] * D + columns[None, :], out, mask=members[:, None] < group)
    if LSE_LOG2 is not None:
        tl.store(LSE_LOG2 + rows, m + tl.log2(l), mask=members < group)


@triton.jit(do_not_specialize=("splits",))
def merge_kernel(PARTS, LSE_LOG2, O, splits, D: tl.constexpr, BLOCK: tl.constexpr):
    """A softmax over the splits of one sequence and head, with their logsumexps for scores."""
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, D)
    m = tl.full([1], LOWEST, tl.float32)
    l = tl.zeros([1], tl.float32)
    acc = tl.zeros([1, D], tl.float32)
    for start in range(0, splits, BLOCK):
        some = start + tl.arange(0, BLOCK)
        at, inside = row * splits + some, some < splits
        lse = tl.load(LSE_LOG2 + at, mask=inside, other=float("-inf"))
        parts = tl.load(PARTS + at[:, None] * D + columns[None, :], mask=inside[:, None], other=0.0)
        m, l, p, alpha = weigh(m, l, lse[None, :], 1.0)
        acc = acc * alpha + tl.sum(p.reshape(BLOCK, 1) * parts, axis=0)[None, :]
    tl.store(O + row * D + columns[None, :], acc / l[:, None])


def default_splits(programs: int, capacity: int, sms: int) -> int:
    """Enough to fill the card, while a split of the longest sequence still repays its merging."""
    wanted = -(-PROGRAMS_PER_SM * sms // programs)
    return max(min(wanted, capacity // FEWEST_KEYS_PER_SPLIT), 1)


def decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    splits: int | None = None,
    arch: int | None = None,
    *,
    scale: float | None = None,
    tiling: Tiling | None = None,
) -> Tensor:
    """As `paged_decode`, unchecked. `arch` overrides the device's own, and `tiling` the autotuner."""
    (B, H, d), (n_pages, page, kv_heads, _) = q.shape, k_cache.shape
    q, scale = with_positive_scale(q, d**-0.5 if scale is None else scale)
    group, capacity = H // kv_heads, block_table.shape[1] * page
    splits = splits or default_splits(B * kv_heads, capacity, card_of(q.device).sms)
    splits = min(splits, capacity)  # any more would all be empty
    o = q.new_empty(q.shape)
    parts, lse_log2 = o, None
    if splits > 1:
        parts = q.new_empty((B, H, splits, d), dtype=torch.float32)
        lse_log2 = q.new_empty((B, H, splits), dtype=torch.float32)
    tuning.launch(
        decode_kernel, lambda tiles: (-(-group // tiles["BLOCK_Q"]) * kv_heads * splits * B,),
        (tiling,) if tiling else decoding_candidates(q, arch),
        tuning.key(q.device, (q.dtype, d, page, splits > 1), capacity // splits),
        Q=q, K=k_cache, V=v_cache, TABLE=block_table, LENGTHS=lengths.contiguous(),
        OUT=parts, LSE_LOG2=lse_log2, q_strides=q.stride(), k_strides=strides_of(k_cache, 1),
        v_strides=strides_of(v_cache, 1), table_strides=block_table.stride(),
        kv_heads=kv_heads, group=group, splits=splits, n_pages=n_pages, capacity=capacity,
        scale=float(scale), D=d, PAGE=page,
    )  # fmt: skip
    if splits > 1:
        merge_kernel[(B * H,)](parts, lse_log2, o, splits, d, SPLITS_AT_A_TIME, num_warps=1)
    return o

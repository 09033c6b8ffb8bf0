"""Causal attention on a paged cache, with the keys split among programs.

A tile's rows are a sequence's queries, each with all the heads that share one KV head. So decoding
reads the cache once for the whole group. Each split leaves an output and a logsumexp, and a second
kernel merges those.
"""

import triton
import triton.language as tl

from .bands import visible
from .blocks import padded, within
from .sequences import QUERIES, find_sequence, nan_if_invalid
from .softmax import LOG2_E, LOWEST, capped, normalise, weigh

ENTRIES_AT_A_TIME = tl.constexpr(128)


@triton.jit
def _count_stray_pages(TABLE, stride, begin, end, n_pages, PAGE: tl.constexpr):
    """Among the pages that hold the keys from `begin` to `end`, those that are not in the cache."""
    strays, past = 0, tl.where(begin < end, tl.cdiv(end, PAGE), 0)
    for start in range(begin // PAGE, past, ENTRIES_AT_A_TIME):
        entries = start + tl.arange(0, ENTRIES_AT_A_TIME)
        pages = tl.load(TABLE + entries.to(tl.int64) * stride, mask=entries < past, other=0)
        strays += tl.sum(((pages < 0) | (pages >= n_pages)).to(tl.int32))
    return strays


@triton.jit
def _pages_of(TABLE, stride, start, begin, end, PAGE: tl.constexpr, BLOCK_K: tl.constexpr):
    """The page of each key of the tile, or one number where a tile lies in one page."""
    if PAGE % BLOCK_K == 0:
        keys, inside = start, start < end
    else:
        keys = start + tl.arange(0, BLOCK_K)
        inside = (keys >= begin) & (keys < end)
    return tl.load(TABLE + tl.cast(keys // PAGE, tl.int64) * stride, mask=inside, other=0)


@triton.jit
def _load_tokens(CACHE, strides, head, pages, slots, inside, D: tl.constexpr):
    tokens = pages.to(tl.int64) * strides[0] + slots.to(tl.int64) * strides[1]
    columns = head * strides[2] + tl.arange(0, padded(D)).to(tl.int64) * strides[3]
    return tl.load(CACHE + tokens[:, None] + columns[None, :], mask=within(inside, D), other=0.0)


@triton.jit(
    do_not_specialize=(
        "boundaries", "kv_heads", "group", "splits", "n_pages", "capacity", "window", "lse_offset",
        "tuning_key",
    )
)  # fmt: skip
def paged_kernel(
    Q, K, V, TABLE, LENGTHS, SINKS, BOUNDS, OUT, LSE,
    q_strides, k_strides, v_strides, table_strides, lengths_stride, lse_offset,
    boundaries, kv_heads, group, splits, n_pages, capacity, window, scale_log2, tanh_scale,
    tuning_key,
    D: tl.constexpr, DV: tl.constexpr, PAGE: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """OUT is (T, H, splits, dv), and (T, H, splits) logsumexps lie from `LSE + lse_offset`.

    Without BOUNDS each sequence has one query.
    """
    # Heads vary faster than splits, so programs that run together read neighbouring bytes.
    kv_head, program = (tl.program_id(0) % kv_heads).to(tl.int64), tl.program_id(0) // kv_heads
    split, slot = program % splits, program // splits
    if BOUNDS is None:
        sequence, block = slot // tl.cdiv(group, BLOCK_Q), slot % tl.cdiv(group, BLOCK_Q)
        first, n_q = sequence, 1
        length = tl.load(LENGTHS + sequence.to(tl.int64) * lengths_stride)
    else:
        sequence, first, n_q, block = find_sequence(
            BOUNDS, boundaries, slot, group, BLOCK_Q, QUERIES
        )
        if block * BLOCK_Q >= n_q * group:
            return
        LENGTHS += sequence.to(tl.int64) * lengths_stride
        length = tl.load(LENGTHS, mask=sequence < boundaries - 1, other=0)  # padding has no keys
    valid = (length == 0) | (length >= n_q) & (length <= capacity)
    length = tl.where(valid, length, 0).to(tl.int32)
    TABLE += sequence.to(tl.int64) * table_strides[0]

    rows = block * BLOCK_Q + tl.arange(0, BLOCK_Q)
    stored, positions = rows < n_q * group, length - n_q + rows // group
    tokens, heads = (first + rows // group).to(tl.int64), kv_head * group + rows % group
    columns = tl.arange(0, padded(D)).to(tl.int64)
    Q += (tokens * q_strides[0] + heads * q_strides[1])[:, None] + columns[None, :] * q_strides[2]
    q = tl.load(Q, mask=within(stored, D), other=0.0)

    # This split's share of the keys that some row sees. No other key or table entry is read.
    begin = 0
    if window is not None:
        begin = tl.maximum(length - n_q + block * BLOCK_Q // group - window + 1, 0)
    end = tl.minimum(length - n_q + tl.cdiv((block + 1) * BLOCK_Q, group), length)
    end = tl.maximum(end, begin)
    share = tl.cdiv(tl.cdiv(end, BLOCK_K) - begin // BLOCK_K, splits) * BLOCK_K
    low = begin // BLOCK_K * BLOCK_K + split * share
    begin, end = tl.maximum(begin, low), tl.minimum(end, low + share)
    valid &= _count_stray_pages(TABLE, table_strides[1], begin, end, n_pages, PAGE) == 0
    end = tl.where(valid, end, 0)

    m = tl.full([BLOCK_Q], LOWEST, tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, padded(DV)], tl.float32)
    pages = _pages_of(TABLE, table_strides[1], low, begin, end, PAGE, BLOCK_K)
    for start in range(low, end, BLOCK_K):
        keys = tl.multiple_of(start, BLOCK_K) + tl.arange(0, BLOCK_K)
        inside = keys < end
        if window is not None:
            inside &= keys >= begin
        slots = start % PAGE + tl.arange(0, BLOCK_K) if PAGE % BLOCK_K == 0 else keys % PAGE
        k = _load_tokens(K, k_strides, kv_head, pages, slots, inside, D)
        v = _load_tokens(V, v_strides, kv_head, pages, slots, inside, DV)
        # Loaded an iteration early. In the iteration that uses them, Triton would give them half of
        # the pipeline's stages, and leave K and V one buffer each.
        pages = _pages_of(TABLE, table_strides[1], start + BLOCK_K, begin, end, PAGE, BLOCK_K)
        s = capped(tl.dot(q, tl.trans(k), input_precision="ieee"), tanh_scale)
        if BOUNDS is None:
            seen = inside[None, :]
        else:
            seen = visible(positions[:, None], keys[None, :], length, window, True)
        m, l, p, alpha = weigh(m, l, tl.where(seen, s, float("-inf")), scale_log2)
        acc = tl.dot(p.to(v.dtype), v, acc * alpha, input_precision="ieee")

    l = nan_if_invalid(BOUNDS, tl.where(valid, l, float("nan")))
    o, lse = normalise(m, l, acc, SINKS, heads)
    at = (tokens * kv_heads * group + heads) * splits + split
    tl.store(OUT + at[:, None] * DV + tl.arange(0, padded(DV))[None, :], o, mask=within(stored, DV))
    if LSE is not None:
        tl.store(LSE + lse_offset + at, lse, mask=stored)


@triton.jit(do_not_specialize=("lse_offset", "H", "splits"))
def merge_kernel(
    PARTS, SINKS, O, LSE, lse_offset, H, splits, DV: tl.constexpr, BLOCK: tl.constexpr
):
    """A softmax over the splits of one query and head, with their logsumexps for scores."""
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, padded(DV))[None, :]
    m = tl.full([1], LOWEST, tl.float32)
    l = tl.zeros([1], tl.float32)
    acc = tl.zeros([1, padded(DV)], tl.float32)
    for start in range(0, splits, BLOCK):
        some = start + tl.arange(0, BLOCK)
        at, inside = row * splits + some, some < splits
        scores = tl.load(PARTS + lse_offset + at, mask=inside, other=float("-inf"))
        parts = tl.load(PARTS + at[:, None] * DV + columns, mask=within(inside, DV), other=0.0)
        m, l, p, alpha = weigh(m, l, scores[None, :], LOG2_E)
        acc = acc * alpha + tl.sum(p.reshape(BLOCK, 1) * parts, axis=0)[None, :]
    o, lse = normalise(m, l, acc, SINKS, row % H)
    tl.store(O + row * DV + columns, o, mask=columns < DV)
    if LSE is not None:
        tl.store(LSE + row + tl.arange(0, 1), lse)

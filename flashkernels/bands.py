"""Which tiles a block needs, and which of them need a mask.

Queries are aligned with the last keys, so row r has the position r + Tk - Tq. Under the causal mask
position i sees the keys j ≤ i, and with a window those with i - window < j ≤ i. Either way a block
of queries sees one band of keys, and a block of keys is seen by one band of queries. Only the tiles
at a band's two ends need a mask, so each kernel has one loop without masks and one with them.

A `band` is (begin, unmasked_begin, unmasked_end, end). The tiles between the middle two need no mask.
"""

import triton
import triton.language as tl


@triton.jit
def _in_tiles(begin, unmasked_begin, unmasked_end, end, length, STEP: tl.constexpr):
    """From the bounds of what some of the block sees, and of what all of it sees."""
    begin = tl.maximum(begin, 0) // STEP * STEP
    end = tl.maximum(tl.minimum(end, length), begin)
    unmasked_end = tl.maximum(tl.minimum(unmasked_end, end) // STEP * STEP, begin)
    unmasked_begin = tl.minimum(tl.cdiv(tl.maximum(unmasked_begin, 0), STEP) * STEP, unmasked_end)
    return begin, unmasked_begin, unmasked_end, end


@triton.jit
def key_band(
    start, Tq, Tk, window, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr, CAUSAL: tl.constexpr
):
    """The keys that are seen by the queries from row `start`."""
    earliest = start + Tk - Tq
    latest = tl.minimum(earliest + BLOCK_Q, Tk) - 1
    begin, unmasked_begin, unmasked_end, end = 0, 0, Tk, Tk
    if CAUSAL:
        unmasked_end, end = earliest + 1, latest + 1
    if window is not None:
        begin, unmasked_begin = earliest - window + 1, latest - window + 1
    return _in_tiles(begin, unmasked_begin, unmasked_end, end, Tk, BLOCK_K)


@triton.jit
def query_band(
    start, Tq, Tk, window, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr, CAUSAL: tl.constexpr
):
    """The rows of the queries that see the keys from `start`."""
    earliest = start + Tq - Tk
    latest = tl.minimum(earliest + BLOCK_K, Tq) - 1
    begin, unmasked_begin, unmasked_end, end = 0, 0, Tq, Tq
    if CAUSAL:
        begin, unmasked_begin = earliest, latest
    if window is not None:
        unmasked_end, end = earliest + window, latest + window
    return _in_tiles(begin, unmasked_begin, unmasked_end, end, Tq, BLOCK_Q)


@triton.jit
def loop_bounds(band, MASKED: tl.constexpr):
    """The masked loop counts through the band as if its unmasked tiles were cut out."""
    begin, unmasked_begin, unmasked_end, end = band
    if MASKED:
        low, high = begin, end - (unmasked_end - unmasked_begin)
    else:
        low, high = unmasked_begin, unmasked_end
    return low, high


@triton.jit
def tile_start(band, count, STEP: tl.constexpr, MASKED: tl.constexpr):
    """The first row of the tile that a loop has counted to."""
    if MASKED:
        count += tl.where(count < band[1], 0, band[2] - band[1])
    return tl.multiple_of(count, STEP)


@triton.jit
def visible(positions, keys, Tk, window, CAUSAL: tl.constexpr):
    """For a row and a column of indices, either way round."""
    # Under the causal mask, a key past Tk is in the future of every row that is stored.
    seen = keys <= positions if CAUSAL else keys < Tk
    if window is not None:
        seen &= keys > positions - window
    return seen


@triton.jit
def unpadded(KEY_MASK, strides, k_view, keys):
    """Which of these keys the caller's mask lets queries see."""
    KEY_MASK += tl.cast(k_view[2], tl.int64) * strides[0]
    return tl.load(KEY_MASK + keys.to(tl.int64) * strides[1], mask=keys < k_view[5], other=0) != 0

"""Checks of `grouped_attention`, `windowed_attention` and `packed_attention`, in notebook 13."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from flashcourse.checks.attention_kernels import counts
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.attention_kernels.difficulties import (
    ONE_SEQUENCE,
    OWN_KV_HEADS,
    basics,
    with_fields,
)
from flashcourse.checks.attention_kernels.variants import (
    VariantSpec,
    in_float64,
    require_wide_offset,
)
from flashcourse.checks.owners import VALUES
from flashcourse.core.answer import Answer
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Ease, Mistakes, Rung
from flashcourse.judging.fairness import Skipped
from flashcourse.workbench import reference

_SIMPLEST = "This is notebook 5's causal attention. Check each address, and then each formula."
_LEAN = "it skips fully masked tiles, has no race, and compiles"


def _batch_rung(case: Batch) -> Rung[Batch]:
    cause = "Every address must include the batch index, times that tensor's own batch stride."
    return Rung("with several batch entries", cause, case, owner=VALUES, eases=[ONE_SEQUENCE])


def _wrong_groups(case: Batch) -> Mistakes:
    q, k, v = in_float64(case.batched())
    (H, queries), (kv_heads, T) = q.shape[1:3], k.shape[1:3]
    if 1 < kv_heads < H:
        dealt = torch.arange(H) % kv_heads
        cause = (
            "The query heads take the KV heads in rotation, as `%` would give. Instead, "
            "neighbouring query heads must share a KV head."
        )
        yield reference.batched(q, k[:, dealt], v[:, dealt]), cause
    if queries < T:
        cause = (
            "The causal mask has top-left alignment. It needs bottom-right alignment: the last "
            "query is at the position of the last key."
        )
        yield reference.batched(q, k[:, :, :queries], v[:, :, :queries]), cause
        cause = "Every query sees every key. Only the last query may see them all."
        yield reference.attend(q, k, v, torch.tensor(True)), cause


def _require_no_copy(answer: Answer) -> None:
    case = Batch((256,), H=4, kv_heads=2, queries=16)
    q, k, _ = case.batched()
    if (made := _GROUPED.observe(answer, case).allocated_bytes) >= 2 * q.nbytes + k.nbytes:
        raise Skipped(
            "it copies k or v, or pads q",
            f"It allocates {made:,} bytes for an output of {q.nbytes:,}.",
            "Let each program compute the index of its KV head, and read that head in place.",
        )


_GROUPED = VariantSpec(
    "grouped_attention",
    reference.batched,
    [
        *basics(Batch((128,)), _SIMPLEST),
        _batch_rung(Batch((20, 20), H=2)),
        Rung(
            "with fewer KV heads than query heads",
            "Each set of `group` neighbouring query heads reads the same head of k and of v. The "
            "addresses of q and o still use the query head.",
            *(Batch((20, 20), H, kv_heads=kv) for H, kv in ((2, 1), (4, 2), (6, 2))),
            owner="groups",
            eases=[OWN_KV_HEADS],
        ),
        Rung(
            "with fewer queries than keys",
            "Row i is at position i + T - n, where n is the number of queries. The mask and the "
            "loop's end need positions. The addresses of q and o need row indices, which are "
            "below n.",
            *(Batch((T,), queries=n) for T, n in ((9, 3), (129, 1), (200, 70), (193, 128))),
            owner="offset",
            eases=[with_fields("with as many queries as keys", queries=0)],
        ),
    ],
    algorithm=[_require_no_copy],
    mistakes=_wrong_groups,
)
grouped_values = _GROUPED.values_check(
    "with no grouping and as many queries as keys, it is causal attention"
)
grouped_heads = _GROUPED.values_check("neighbouring heads share a KV head, with no copy", "groups")
grouped_offset = _GROUPED.values_check("the causal mask has bottom-right alignment", "offset")


def grouped_tiles(answer: Answer, T: int, queries: int) -> None:
    case = Batch((T,), queries=queries)
    advice = "End the loop after the key at the position of the block's last row."
    several = Batch((70, 70), H=4, kv_heads=2)
    _GROUPED.method_check(_LEAN, several, _GROUPED.skips_masked_tiles(case, advice))(answer)


def _wrong_windows(case: Batch) -> Mistakes:
    q, k, v, window = in_float64(case.batched())
    if window < q.shape[2]:
        rule = "The window includes the key at the row's own position."
        yield reference.batched(q, k, v, window + 1), f"It sees one key too many. {rule}"
        if window > 1:
            yield reference.batched(q, k, v, window - 1), "It sees one key too few."
        cause = (
            "Keys before the window still get weight. The loop's bounds are not a mask: they "
            "apply to the whole block, and each row has its own window."
        )
        yield reference.batched(q, k, v), cause


def _require_skipping(answer: Answer) -> None:
    seen = _WINDOWED.counted(answer, case := Batch((640,), window=16))
    counts.require_tiles(seen)
    late = (seen.keys_read[tile.program] for tile in seen.tiles if tile.rows[0] >= 512)
    if (most := max(late, default=0) // case.d) > 512:
        raise Skipped(
            "it loops over all earlier keys",
            f"With T=640 and window=16, a program for the last rows loads {most} keys.",
            "Start the loop near the first key that the block's first row sees.",
        )


def _empty_rows(case: Batch) -> str:
    if case.window >= case.lengths[0]:
        return ""
    if case.lengths[0] <= kernel_rules.SMALLEST_TILE:
        return "Some row sees no key, not even its own. Look at the loop's start, and at the mask."
    if case.special:
        return (
            "A row that has seen no key must keep m = -inf. Replace -inf only in the value that "
            "you subtract, and not in the m that you return."
        )
    return (
        "A row that has seen no key yet has m = -inf, and -inf - (-inf) is NaN. For such a row, "
        "subtract some finite number instead."
    )


_NO_WINDOW = with_fields("with a window that covers the whole sequence", window=1000)
_WINDOWED = VariantSpec(
    "windowed_attention",
    reference.batched,
    [
        *basics(
            Batch((128,), window=1000),
            "This window holds every key, so it is causal attention. Can your loop start below "
            "key 0? load_rows masks rows from n on, but not negative rows.",
            with_fields("with a window of 1", window=1),
        ),
        _batch_rung(Batch((20, 20), H=2, window=20)),
        Rung(
            "when the window is shorter than T",
            "Row i sees the keys j with i - window < j ≤ i.",
            *(Batch((12,), window=window) for window in (5, 1)),
            owner="edge",
            eases=[_NO_WINDOW],
        ),
        Rung(
            "when early tiles are outside the window",
            "It is right within one tile. The loop must reach back to the earliest key that the "
            "block's first row sees.",
            *(Batch((200,), window=window) for window in (40, 1, 66, 34)),
            Batch((130,), window=18, tiles=(64, 16)),
            Batch((70,), window=18, tiles=(16, 32)),
            owner="far",
            eases=[_NO_WINDOW],
        ),
    ],
    algorithm=[_require_skipping],
    mistakes=_wrong_windows,
    non_finite=_empty_rows,
)
window_values = _WINDOWED.values_check("with a long window it is causal attention")
window_edge = _WINDOWED.values_check("each row sees exactly the keys in its window", "edge")
window_far = _WINDOWED.values_check("it is right when a row is fully masked in a tile", "far")


def window_tiles(answer: Answer, T: int, window: int) -> None:
    case = Batch((T,), window=window)
    advice = (
        "Start the loop at the earliest key that the block's first row sees, and end it after "
        "the last key that its last row sees."
    )
    several = Batch((70, 70), H=2, window=70)
    _WINDOWED.method_check(_LEAN, several, _WINDOWED.skips_masked_tiles(case, advice))(answer)


def _wrong_packing(case: Batch) -> Mistakes:
    q, k, v, starts, _ = in_float64(case.packed())
    if np.count_nonzero(case.lengths) > 1:
        cause = (
            "Rows see the sequences before their own. The keys of sequence s begin at row "
            "cu_seqlens[s]."
        )
        yield reference.packed(q, k, v, starts[[0, -1]]), cause


def _require_packed(answer: Answer) -> None:
    one, many = Batch((128,)), Batch((128, *[1] * 7))
    alone, together = (_PACKED.observe(answer, case) for case in (one, many))
    if together.launches > alone.launches:
        evidence = f"Eight sequences take {together.launches} launches."
        cause = "Put the sequences on an axis of the grid, and read cu_seqlens in the kernel."
        raise Skipped("it launches a kernel for each sequence", evidence, cause)
    if together.allocated_bytes > 4 * alone.allocated_bytes:
        evidence = (
            f"With only seven more tokens, it allocates {together.allocated_bytes:,} bytes in "
            f"place of {alone.allocated_bytes:,}."
        )
        raise Skipped(
            "it pads the sequences", evidence, "Read each sequence in place, with no padded copy."
        )
    seen = _PACKED.counted(answer, case := Batch((256, 256)))
    if (most := max(seen.keys_read, default=0) // case.d) > 384:
        evidence = f"With two sequences of 256, one program loads {most} keys."
        cause = (
            "A mask can hide the other sequences' keys, but it does not save the work. Loop only "
            "over the keys of the program's own sequence."
        )
        raise Skipped("it loops over the keys of other sequences", evidence, cause)


_FILLED = Ease[Batch](
    "on sequences of one length",
    lambda c: replace(c, lengths=(128,) * min(2, len(c.lengths))),
)
_PACKED = VariantSpec(
    "packed_attention",
    reference.packed,
    [
        *basics(Batch((128,)), f"{_SIMPLEST} Here the rows are axis 0, and the heads axis 1."),
        Rung(
            "with several sequences",
            "Sequence s begins at row cu_seqlens[s], in all of q, k, v and o. Count its "
            "positions and its length from that row.",
            Batch((128, 128)),
            Batch((128, 128), H=2),
            owner="boundaries",
            eases=[ONE_SEQUENCE],
        ),
        Rung(
            "when the lengths differ",
            "Mask the loads and the store with the sequence's own length, which may be 0. The "
            "grid is sized for the longest sequence.",
            *(Batch(lengths) for lengths in ((5, 3), (3, 70), (70, 3), (0, 4, 0, 0, 2, 0))),
            owner="uneven",
            eases=[_FILLED, ONE_SEQUENCE],
        ),
    ],
    inputs=Batch.packed,
    axes=("row", "head"),
    algorithm=[_require_packed],
    mistakes=_wrong_packing,
)
packed_values = _PACKED.values_check("on one sequence it is causal attention")
packed_boundaries = _PACKED.values_check("no query sees a key of another sequence", "boundaries")
packed_uneven = _PACKED.values_check("lengths may differ, and may be 0", "uneven")


def packed_tiles(answer: Answer, lengths: tuple[int, ...]) -> None:
    """The lengths are multiples of every tile."""
    starts = torch.tensor([0, *itertools.accumulate(lengths)])
    mask = reference.same_sequence(starts).tril()

    def require_needed(answer: Answer) -> None:
        seen = _PACKED.counted(answer, Batch(lengths))
        counts.require_no_idle_work(seen)
        counts.require_no_waste(
            seen,
            counts.needed_under(mask),
            "End the loop at the block's last row.",
        )

    def require_wide_offsets(answer: Answer) -> None:
        """Only the second sequence's first row, times its stride, reaches the limit."""
        given = Batch((64, 1), H=8, d=128, dtype=torch.float16).packed()
        require_wide_offset(answer, "a sequence's", *given)

    _PACKED.method_check(_LEAN, Batch((70, 3, 9), H=2), require_needed, require_wide_offsets)(
        answer
    )

"""The rungs that the blocked forward and backward passes share, and the test that owns each."""

from collections.abc import Iterator, Sequence

import numpy as np

from flashcourse.checks.blocked import cases
from flashcourse.checks.blocked.cases import Case, random_case, shifted
from flashcourse.checks.owners import CAUSAL, EXTREMES, RAGGED, VALUES
from flashcourse.judging.diagnosis import Rung


def tiny(causal: bool, *sizes: tuple[int, int, int]) -> list[Case]:
    return [random_case(*size, causal) for size in sizes]


def shape_rungs(
    one_tile: str, several_tiles: str, first: Sequence[Case] = ()
) -> Iterator[Rung[Case]]:
    """The non-causal rungs. The two causes that differ between the passes are arguments."""
    yield Rung(
        "even when everything fits in one tile",
        one_tile,
        *tiny(False, (5, 5, 5)),
        owner=VALUES,
        eases=[cases.ONE_ROW, cases.ONE_COLUMN, cases.ONE_PAIR],
    )
    yield Rung(
        "when dv differs from d",
        "V and O have head dimension dv, but Q and K have head dimension d. The scale uses d.",
        *(random_case(5, 5, 5, dv=dv) for dv in (7, 1)),
        owner=VALUES,
        eases=[cases.DV_EQUAL_TO_D],
    )
    yield Rung(
        "once there is more than one block",
        several_tiles,
        *first,
        *tiny(False, (4, 2, 2), (6, 2, 2), (12, 3, 3)),
        owner=VALUES,
        eases=[cases.ONE_ROW, cases.ONE_KEY_BLOCK, cases.ONE_QUERY_BLOCK, cases.ONE_TILE],
    )
    yield Rung(
        "when T is not a multiple of the block size",
        "It is right when the blocks divide T, so look at the partial last block (the tail). "
        "The loop must include it, and its arrays must have only as many rows as it has.",
        *tiny(False, (5, 2, 2), (8, 3, 3), (3, 5, 5), (1, 2, 2)),
        owner=RAGGED,
        eases=[cases.NO_TAIL, cases.NO_ONES],
    )
    yield Rung(
        "when block_q and block_k differ",
        "It is right for equal blocks. Is one block size used in place of the other? Or is a "
        "vector with one number for each row broadcast along the wrong axis?",
        *tiny(False, (6, 2, 3), (6, 3, 2), (6, 6, 2), (6, 2, 6), (7, 2, 3), (7, 3, 2)),
        owner=RAGGED,
        eases=[cases.EQUAL_BLOCKS, cases.NO_ONES],
    )
    yield Rung(
        "for blocks of size 1",
        "Does `squeeze`, or an index in place of a slice, drop an axis of length 1?",
        *tiny(False, (1, 1, 1), (3, 1, 1), (3, 1, 2), (3, 2, 1)),
        owner=RAGGED,
        eases=[cases.NO_ONES],
    )


def causal_rungs() -> Iterator[Rung[Case]]:
    def rung(when: str, cause: str, *sizes: tuple[int, int, int]) -> Rung[Case]:
        eases = [cases.NO_ONES, cases.ONE_TILE, cases.NO_MASK]
        return Rung(when, cause, *tiny(True, *sizes), owner=CAUSAL, eases=eases)

    positions = (
        "The mask must compare positions in the whole sequence, not within the tile. Then check "
        "that you skip only the tiles whose first key is after their last query row."
    )
    cause = "Query i attends to the keys j ≤ i. Set the other scores to -inf before they are used."
    yield rung("with causal=True, even in one tile", cause, (5, 5, 5))
    yield rung("with causal=True and several tiles", positions, (4, 2, 2), (9, 3, 3))
    cause = (
        "If a tile's first key has the same position as its last query, that pair is allowed, "
        "so do not skip the tile."
    )
    yield rung("with causal=True and blocks of size 1", cause, (3, 1, 1))
    cause = "In the tail the tile is smaller, and its mask must have the same shape."
    yield rung("with causal=True and a partial last block", cause, (5, 2, 2), (3, 5, 5), (1, 2, 2))
    yield rung(
        "with causal=True and unequal blocks",
        f"With unequal blocks the diagonal does not pass through the tiles' corners. {positions}",
        *((4, 2, 4), (4, 4, 2), (6, 2, 3), (6, 3, 2), (7, 5, 2), (7, 2, 5), (3, 1, 2)),
    )


def extreme(when: str, cause: str, *tried: Case) -> Rung[Case]:
    return Rung(when, cause, *tried, owner=EXTREMES, outputs="OL", eases=[cases.SMALL_SCORES])


def huge_scores(plain: Case, *offsets: float) -> Rung[Case]:
    cause = "Some step loses precision. Is anything clipped, or kept in float32? Use float64."
    return extreme("for scores of a million and more", cause, *(shifted(plain, x) for x in offsets))


def low_scores(causal: Case) -> Rung[Case]:
    cause = "A finite mask value, such as -1e9, outweighs unmasked scores that are lower. Mask with -inf."
    tried = shifted(causal, -1e3), shifted(causal, -1e10)
    return extreme("with causal=True and very low scores", cause, *tried)


def high_future(causal: Case) -> Rung[Case]:
    """The contract's lowest score, with its highest in every later key."""
    return extreme(
        "when future scores are far above the unmasked scores",
        "Adding a finite mask value is not enough when a masked score is very high. Replace masked "
        "scores with -inf.",
        shifted(causal, np.where(np.arange(causal.T), 1e10, -1e10)),
    )

"""Checks of `sectors_touched` and `conflict_degree`, which are drills in notebook 12."""

from collections.abc import Iterable, Mapping

import numpy as np

from flashcourse.judging.formulas import Point, formula

Indices = Iterable[int]


def _block(rows: Indices, columns: Indices) -> dict[str, np.ndarray]:
    return {"rows": np.array([*rows]), "columns": np.array([*columns])}


def load(
    rows: Indices, columns: Indices, strides: tuple[int, int], itemsize: int
) -> Mapping[str, object]:
    """The arguments of `sectors_touched`."""
    return {**_block(rows, columns), "strides": strides, "itemsize": itemsize}


def read(rows: Indices, columns: Indices, d: int, max_phase: int = 0) -> Mapping[str, object]:
    """The arguments of `conflict_degree`. A `max_phase` of 0 leaves it at its default."""
    return {**_block(rows, columns), "d": d, **({"max_phase": max_phase} if max_phase else {})}


_BY_SIZE = (
    "The number of bytes is not enough: it matters where they are. Find each element's sector."
)

sectors = formula(
    "sectors_touched",
    "it counts the sectors that a load touches",
    Point(
        load([0], range(0, 96, 8), (128, 1), 2),
        6,
        "Find each element's address in bytes, then its sector, and count the different sectors.",
        {
            12: "That is one for each element, but elements in one sector count once. Also check "
            "that a column is multiplied by strides[1].",
            3: "Strides count elements. Multiply by `itemsize` to get bytes.",
            2: "A sector has 32 bytes. The 128 bytes of a cache line are four sectors.",
            **dict.fromkeys((0, 0.75, 1), _BY_SIZE),
        },
    ),
    Point(
        load(range(3), range(2), (64, 1), 2),
        3,
        "The load reads every row with every column. A row is strides[0] elements after the last.",
        {9: "The sectors between two rows are not touched. Count only those that hold an element."},
    ),
    Point(
        load(range(2), range(3), (1, 64), 2),
        3,
        "This matrix is transposed: a column is strides[1] elements after the last.",
        {6: "Two rows share each sector here. Count the sectors of the whole load together."},
    ),
    Point(
        load([1], range(8), (12, 1), 2),
        2,
        "Sectors start at multiples of 32 bytes, and this row starts in the middle of one.",
    ),
    Point(load([0], [0, 8], (64, 1), 4), 2, "An element has `itemsize` bytes, which is 4 here."),
)

conflicts = formula(
    "conflict_degree",
    "it finds the bank conflicts, with and without a swizzle",
    Point(
        read(range(4), [0], 64),
        4,
        "All these elements are in one bank, and each is in a different word.",
        {3: "Count all the words that the bank serves. With no conflict, the degree is 1."},
    ),
    Point(
        read(range(4), range(2), 64),
        4,
        "Two neighbouring elements share a word, and a bank serves each word only once.",
    ),
    Point(
        read(range(8), [0], 16),
        2,
        "A row has d elements of 2 bytes, and a word has 4 bytes. There are 32 banks.",
        dict.fromkeys(
            (4, 8), "Take the bank from the word's number, not the element's or the byte's."
        ),
    ),
    Point(read(range(3), [0], 32), 2, "The banks work in parallel, so the busiest one decides."),
    Point(
        read(range(8), [0], 64, 8),
        1,
        "Find each element's chunk, move the chunk, and keep the element's place within it.",
        {
            8: "That is the degree with no swizzle. Use `max_phase`.",
            2: "Apply XOR to the number of the chunk, not to the number of the column.",
        },
    ),
    Point(read(range(8), [0], 64, 2), 4, "A row's phase is its number modulo `max_phase`."),
    Point(
        read(range(2), [8, 16], 64, 4), 1, "Combine the chunk and the phase with XOR, which is `^`."
    ),
    Point(read(range(2), [0, 10], 64, 2), 1, "An element keeps its place within its chunk."),
)

"""Checks of the exercises in notebook 03 that count tiles and their bytes."""

from flashcourse.core.answer import Answer
from flashcourse.core.checking import check
from flashcourse.core.results import as_number, unpack
from flashcourse.judging import formulas
from flashcourse.judging.diagnosis import Mistakes
from flashcourse.judging.formulas import Point, Worked, formula

_ROUND_UP = "A partial last block still counts as a block: round the number of blocks up."
_ELEMENT_SIZE = "Use bytes_per_elem for what is stored in the inputs' dtype, and only for that."
_RULE = "A tile counts when its first key is at or before its last query row."
_DIAGONAL = f"A tile whose only allowed pair is on the diagonal counts. {_RULE}"


def _blocks(T: int, block_q: int, block_k: int, causal: bool) -> dict[str, int]:
    return {"T": T, "block_q": block_q, "block_k": block_k, "causal": causal}


def _wrong_counts(right: float, T: int, block_q: int, **_: int) -> Mistakes:
    """With the mask, and equal blocks that divide T."""
    side = T // block_q
    yield side**2, "`causal` is ignored: fully masked tiles should not be counted."
    yield (
        side**2 / 2,
        "It is more than half: tiles on the diagonal are partly masked, but still computed.",
    )
    yield (
        right - side,
        "Tiles on the diagonal are left out. They are partly masked, but still computed.",
    )
    too_many = (
        "There is one tile too many for each query block: a block's end is one past its last row."
    )
    yield right + side - 1, f"{too_many} {_RULE}"


count_blocks = formula(
    "count_blocks",
    "the number of tiles is right",
    Point(
        _blocks(12, 2, 3, False),
        24,
        "Without a mask, each query block has one tile for each key block.",
    ),
    Point(_blocks(13, 2, 3, False), 35, _ROUND_UP),
    Point(_blocks(12, 3, 3, True), 10, _RULE, _wrong_counts),
    Point(_blocks(12, 6, 2, True), 9, f"It is right only for equal blocks. {_RULE}"),
    Point(_blocks(12, 2, 3, True), 16, f"It is right only for equal blocks. {_RULE}"),
    Point(_blocks(4, 1, 1, True), 10, _DIAGONAL),
    Point(_blocks(5, 4, 1, True), 9, "The last query block is partial: its last row is T - 1."),
)


def _wrong_naive(right: float, T: int, bytes_per_elem: int) -> Mistakes:
    yield right * 2, "Count only P. S is not kept."
    for fixed_size in (1, 2):
        yield right / bytes_per_elem * fixed_size, _ELEMENT_SIZE
    yield _FLASH.right, "The order is (naive, flash)."


def _wrong_flash(right: float, T: int, bytes_per_elem: int) -> Mistakes:
    dtype = "L is float32 whatever the inputs' dtype is, so bytes_per_elem does not apply to it."
    yield T * bytes_per_elem, dtype
    yield right * 2, "m and l are combined into the single number L, in float32."


_ROWS = {"T": 7, "bytes_per_elem": 3}
_PAIRS = "Naive attention keeps one probability for each pair of tokens."
_NAIVE = Point(_ROWS, 147, _PAIRS, _wrong_naive)
_FLASH = Point(
    _ROWS, 28, "FlashAttention keeps only L, which is one float32 for each row.", _wrong_flash
)


@check("extra_memory", "both sizes are right")
def extra_memory(answer: Answer, worked: Worked) -> None:
    worked = list(worked)
    for index, (name, point) in enumerate((("naive", _NAIVE), ("flash", _FLASH))):

        def read(result: object, index: int = index, name: str = name) -> float:
            return as_number(unpack(result, ("naive", "flash"))[index], name)

        part = [(arguments, pair[index]) for arguments, pair in worked]
        formulas.require_values(answer, part, [point], read, what=f"for {name} it")


def _wrong_sram(right: float, block_q: int, block_k: int, d: int, bytes_per_elem: int) -> Mistakes:
    scores, acc, row = 4 * block_q * block_k, 4 * block_q * d, d * bytes_per_elem
    float32 = "The scores and the accumulator are float32, 4 bytes each, whatever the inputs are."
    for narrowed in (scores + acc, scores, acc):
        yield right - narrowed * (1 - bytes_per_elem / 4), float32
    yield right - scores, "The tile of scores is missing."
    yield right - acc, "The accumulator is missing."
    yield right - block_k * row, "K and V each have a block on the chip; only one is counted."
    yield right - scores - acc, "The tile of scores and the accumulator are both missing."
    yield right + (block_q - block_k) * row, "Q has block_q rows; K and V each have block_k rows."
    cause = "The accumulator has one row for each query: block_q rows."
    yield right + acc * (block_k / block_q - 1), cause
    yield right + 2 * 4 * block_q, "Leave out m and l, as the contract says."


_TILE = {"block_q": 3, "block_k": 5, "d": 7, "bytes_per_elem": 2}
_FIVE = "Five arrays are on the chip: blocks of Q, K and V, the tile of scores and the accumulator."
sram_bytes = formula(
    "sram_bytes",
    "the SRAM size is right",
    Point(_TILE, 326, _FIVE, _wrong_sram),
    Point(_TILE | {"bytes_per_elem": 1}, 235, _ELEMENT_SIZE),
)


def _wrong_traffic(right: float, T: int, d: int, block_q: int, bytes_per_elem: int) -> Mistakes:
    matrix = T * d * bytes_per_elem
    reread = right - 2 * matrix
    yield 4 * matrix, "That is the best case. K and V are read again for each query block."
    yield reread, "The read of Q and the write of O are missing."
    yield right - matrix, "Q is read and O is written: only one of them is counted."
    yield right - reread / 2, "Each query block reads both K and V; only one is counted."
    yield 2 * reread, "Only K and V are re-read. Q is read once, and O is written once."
    yield right / bytes_per_elem, _ELEMENT_SIZE
    yield right + 4 * T, "Leave out L, as the contract says."


def _padded(right: float, T: int, d: int, block_q: int, bytes_per_elem: int) -> Mistakes:
    """Of Q and O, and of all four."""
    padding = -T % block_q
    for values in (right + 2 * padding * d * bytes_per_elem, right * (T + padding) / T):
        yield values, "The last block is partial, and is not padded: count only the T real rows."


_HEAD = {"T": 15, "d": 7, "block_q": 3, "bytes_per_elem": 2}
_ONCE = "Q is read once and O written once; K and V are read once for each query block."
flash_hbm_bytes = formula(
    "flash_hbm_bytes",
    "the memory traffic is right",
    Point(_HEAD, 2520, _ONCE, _wrong_traffic),
    Point(_HEAD | {"T": 16}, 3136, _ROUND_UP, _padded),
    Point(_HEAD | {"bytes_per_elem": 4}, 5040, _ELEMENT_SIZE),
)

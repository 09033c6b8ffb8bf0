"""Checks of the cost model in notebook 01."""

from flashcourse.judging.diagnosis import Mistakes
from flashcourse.judging.formulas import Point, formula

_ELEMENT_SIZE = "The result is in bytes: multiply the number of entries by bytes_per_elem."


def _wrong_flops(right: float, T: int, d: int) -> Mistakes:
    terms = "each term is a multiply and an add"
    yield right / 2, f"Half of the FLOP are missing. There are two matmuls, and {terms}."
    yield right / 4, f"There are two matmuls, and {terms}, which is two FLOP."
    swapped = right * d / T
    cause = "T and d are swapped: the score matrix is T×T, and each entry is a sum of d terms."
    yield swapped, cause
    cause = "P is T×T and V is T×d, so the second matmul costs as much as the first."
    yield (right + swapped) / 2, cause
    cause = "Count 2k FLOP for a sum of k products, not 2k - 1, as the contract says."
    yield right - T * (T + d), cause
    yield right * 2, "Each matmul is counted twice. A multiply and an add are two FLOP, not four."
    for each_score in range(1, 8):
        yield right + each_score * T * T, "Leave out the softmax and the scaling."


_MATMULS = "Write down the three dimensions of each matmul, and count nothing else."
_SMALL = Point({"T": 5, "d": 3}, 300, _MATMULS, _wrong_flops)
attention_flops = formula("attention_flops", "the FLOP count is right", _SMALL)


def _wrong_traffic(right: float, T: int, d: int, bytes_per_elem: int) -> Mistakes:
    square, tall = T * T * bytes_per_elem, T * d * bytes_per_elem
    cause = "S and P are each moved twice: one kernel writes the matrix, and the next reads it."
    yield right - 2 * square, cause
    cause = "There are two T×T matrices, S and P, and each is written and then read."
    yield right - 3 * square, cause
    yield right - square, "One T×T transfer is missing: S and P are each written and then read."
    yield right - 4 * tall, "Q, K, V and O are missing. They are small, but count them too."
    yield right - tall, "One T×d matrix is missing: Q, K and V are read, and O is written."
    yield right + 4 * tall, "Q, K, V and O are each read or written only once."
    yield 4 * tall, "S and P are missing, and they are nearly all of the traffic."
    yield right / bytes_per_elem, _ELEMENT_SIZE


_HEAD = {"T": 7, "d": 3, "bytes_per_elem": 2}
naive_hbm_bytes = formula(
    "naive_hbm_bytes",
    "the memory traffic is right",
    Point(_HEAD, 560, "Count one matrix for each arrow in the diagram.", _wrong_traffic),
    Point(_HEAD | {"bytes_per_elem": 4}, 1120, _ELEMENT_SIZE),
)


def _wrong_times(right: float, flops: float, flops_per_s: float, **traffic: float) -> Mistakes:
    """Where the traffic takes longer."""
    shorter = flops / flops_per_s
    cause = "The two times are added. In this model they overlap, so only the longer time counts."
    yield right + shorter, cause
    yield shorter, "That is the shorter time. The kernel must also wait for the traffic to finish."
    yield right * 1e3, "Return seconds, not milliseconds."
    swapped = flops / traffic["bytes_per_s"]
    yield swapped, "The rates are swapped: divide FLOP by FLOP/s, and bytes by bytes/s."
    yield 1 / shorter, "The division is inverted: a time is an amount divided by a rate."
    yield flops / right, "That is the throughput, in FLOP/s. Return the time."


def _traffic_only(right: float, n_bytes: float, bytes_per_s: float, **_: float) -> Mistakes:
    yield n_bytes / bytes_per_s, "Only the traffic is counted. Here the arithmetic takes longer."


_BOTH = "Work out a time for the arithmetic and a time for the traffic, then combine them."
_KERNEL = {"flops": 30.0, "n_bytes": 14.0, "flops_per_s": 10.0, "bytes_per_s": 4.0}
roofline_time = formula(
    "roofline_time",
    "the time is the longer of the two times",
    Point(_KERNEL, 3.5, _BOTH, _wrong_times),
    Point(_KERNEL | {"flops": 50.0}, 5.0, _BOTH, _traffic_only),
)


def _wrong_copies(
    right: float, T: int, heads: int, batch: int, layers: int, bytes_per_elem: int
) -> Mistakes:
    yield right / T, "Each head's P has T×T entries, not T."
    yield right / heads, "`heads` is not used: each head has its own P."
    yield right / batch, "`batch` is not used: each sequence has its own P."
    cause = "`layers` is not used: every layer keeps its P until the backward pass."
    yield right / layers, cause
    yield right / bytes_per_elem, _ELEMENT_SIZE
    yield right * 2, "Count P alone. S is not kept."


_MODEL = {"T": 3, "heads": 5, "batch": 7, "layers": 11, "bytes_per_elem": 2}
_EACH = "There is one T×T matrix for each head of each sequence in each layer."
saved_probability_bytes = formula(
    "saved_probability_bytes",
    "every copy of P is counted",
    Point(_MODEL, 6930, _EACH, _wrong_copies),
    Point(_MODEL | {"bytes_per_elem": 4}, 13860, _ELEMENT_SIZE),
)

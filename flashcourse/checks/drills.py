"""Checks of the drills in notebooks 05 and 06, each of which is one kernel on a matrix."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.judging.kernel_rules import Observation, require_no_hazard
from flashcourse.judging.kernel_spec import KernelSpec, Operands, against

Sizes = Iterable[tuple[int, int]]
_BELOW_ZERO, _LARGE = "all below zero", "alternate rows near +300 and -300"
_ROWS = (
    "Rows past M need a mask too. The mask of a vector has one axis, and that of a tile has two."
)


def _matrix(M: int, N: int, **more: Any) -> Operands:
    return Operands({"M": M, "N": N}, **more)


def _values(case: Operands) -> list[Tensor]:
    (x,) = case.random("MN")
    far = 300 - 600 * (torch.arange(len(x)) % 2)
    return [{"": x, _BELOW_ZERO: -1 - x.abs(), _LARGE: x + far[:, None]}[case.special]]


def _drill(spec: KernelSpec[Operands], claim: str) -> Callable[..., None]:
    def checked(answer: Answer, sizes: Sizes, seed: int = 0) -> None:
        rungs = [case for rung in spec.difficulties for case in rung.cases]
        spec.check(answer, [*rungs, *(_matrix(*size, seed=seed) for size in sizes)], claim)

    return checked


def _require_stored(seen: Observation, case: Operands) -> None:
    if not seen.most_stored:
        raise CheckFailed("its kernel stores nothing", "The kernel must do the copying.")


copy = _drill(
    KernelSpec(
        "triton_copy",
        _values,
        against(torch.clone),
        [
            Rung(
                "even for whole tiles",
                "An address is the pointer, plus the row index times the first stride, plus the "
                "column index times the second. The row indices need `[:, None]`, and the column "
                "indices `[None, :]`.",
                _matrix(32, 32),
            ),
            Rung(
                "for a partial tile",
                "Mask both axes, and join the two conditions with `&`.",
                _matrix(5, 16),
                _matrix(16, 5),
            ),
            Rung(
                "when x is not contiguous",
                "x and y each have their own two strides.",
                *(_matrix(20, 24, layout=layout) for layout in (1, 2)),
            ),
        ],
        [_require_stored, require_no_hazard],
    ),
    "it copies any matrix, a tile at a time",
)

row_max = _drill(
    KernelSpec(
        "triton_row_max",
        _values,
        against(lambda x: x.amax(1)),
        [
            Rung("even for a whole tile", "Reduce along axis 1.", _matrix(16, 16)),
            Rung("for a partial tile", _ROWS, _matrix(20, 16)),
            Rung(
                "when every entry is below zero",
                "The padding takes part in the maximum. Set `other` to a number that is never "
                "the maximum.",
                _matrix(16, 5, special=_BELOW_ZERO),
            ),
        ],
        [require_no_hazard],
    ),
    "it finds each row's maximum",
)


def _wrong_softmax(case: Operands, _: str) -> Mistakes:
    x = _values(case)[0].double()
    weights = (x - x.amax(1, keepdim=True)).exp()
    yield weights.numpy(), "The weights are never divided by their sum."
    if x.shape[0] == x.shape[1]:
        lined_up = (
            "A vector with one number for each row lines up with the columns when it is "
            "broadcast. Add `[:, None]` to line it up with the rows."
        )
        yield (weights / weights.sum(1)).numpy(), lined_up
        yield (x - x.amax(1)).softmax(1).numpy(), lined_up


row_softmax = _drill(
    KernelSpec(
        "triton_row_softmax",
        _values,
        against(lambda x: x.softmax(1)),
        [
            Rung("even for a whole tile", "Both reductions are along axis 1.", _matrix(16, 16)),
            Rung(
                "for a partial tile",
                "Padding must get no weight. Which value has an exponential of 0?",
                _matrix(20, 5),
            ),
            Rung(
                "for large entries",
                "Subtract each row's maximum before the exponential.",
                _matrix(16, 16, special=_LARGE),
            ),
        ],
        [require_no_hazard],
        variants=_wrong_softmax,
    ),
    "each row is a softmax",
)

row_sum = _drill(
    KernelSpec(
        "triton_row_sum",
        _values,
        against(lambda x: x.sum(1)),
        [
            Rung("even for one tile", "Reduce along axis 1.", _matrix(16, 16)),
            Rung(
                "once there are several tiles",
                "Each iteration loads the next block of columns, and adds to the total.",
                _matrix(16, 64),
            ),
            Rung(
                "for a partial tile",
                f"Load zeros for the masked positions. {_ROWS}",
                _matrix(20, 21),
            ),
        ],
        [require_no_hazard],
    ),
    "it sums rows of any length",
)

row_dots = _drill(
    KernelSpec(
        "triton_row_dots",
        lambda case: case.random("MN", "MN"),
        against(
            lambda a, b: (
                (a.double() * b.double()).sum(1).to(torch.promote_types(a.dtype, torch.float32))
            )
        ),
        [
            Rung(
                "even for a whole tile",
                "Multiply entry by entry, and sum along axis 1.",
                _matrix(16, 16),
            ),
            Rung("for a partial tile", _ROWS, _matrix(20, 16)),
            Rung(
                "in float16",
                "Convert both blocks to float32 before multiplying. A product in float16 has "
                "already lost digits.",
                _matrix(16, 64, dtype=torch.float16),
            ),
        ],
        [require_no_hazard],
    ),
    "it takes each row's dot product, in float32",
)
